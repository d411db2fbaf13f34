//! Tests the life of a view, from its creation to its registration under a new name.

use crate::support::*;

#[test]
fn a_view_is_replaced_renamed_dropped_and_registered_again() {
    let server = Server::start();
    let created = server.post("namespaces/ns/views", view("v")).ok();
    let replace = |uuid: &Value| {
        server.post(
            "namespaces/ns/views/v",
            commit(
                json!([{"type": "assert-view-uuid", "uuid": uuid}]),
                json!([
                    {"action": "add-view-version", "view-version": view_version("select 2")},
                    {"action": "set-current-view-version", "view-version-id": -1},
                ]),
            ),
        )
    };
    replace(&json!("another")).refused(409, "CommitFailedException");
    let replaced = replace(&created["metadata"]["view-uuid"]).ok();
    assert_eq!(
        each(&replaced["metadata"]["version-log"], "version-id"),
        json!([1, 2])
    );

    server.rename("views", "ns.v", "ns.w").expect(204);
    assert_eq!(
        each(
            &server.get("namespaces/ns/views").ok()["identifiers"],
            "name"
        ),
        json!(["w"])
    );
    assert_eq!(
        server.get("namespaces/ns/tables").ok()["identifiers"],
        json!([])
    );
    server.delete("namespaces/ns/views/w").expect(204);

    server
        .register("x", &replaced["metadata-location"], false)
        .refused(400, "Not valid table metadata");
    server
        .post(
            "namespaces/ns/register-view",
            json!({"name": "x", "metadata-location": replaced["metadata-location"]}),
        )
        .ok();
    assert_eq!(server.restart().get("namespaces/ns/views/x").ok(), replaced);
}
