//! Tests every privilege against every operation on a catalog.
//!
//! The expectations are written as Polaris states them, as the privileges that suffice for each
//! operation. They share nothing with the gate's tables, so a mistake there cannot hide itself.

mod cases;
mod table_cases;

use cases::{Case, cases};
use nunatak_api_spec::management::Privilege;

use crate::support::*;

#[test]
fn each_privilege_allows_exactly_the_operations_that_it_does_in_polaris() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    let replace_dropped = || {
        server.post("namespaces/ns/tables", table("doomed", json!({})));
        server.post("namespaces/ns/views", view("doomed-view"));
    };
    replace_dropped();
    let user = server.user("user", &[]);
    let cases = cases();
    let mut granted = 0;

    for privilege in Privilege::ALL.iter().map(ToString::to_string) {
        if server.put(&grants_of("user"), grant("", &privilege)).status != 201 {
            continue;
        }
        granted += 1;
        for Case {
            method,
            path,
            body,
            allowed,
        } in &cases
        {
            let reply = Reply::of(user.request(method, path).json(body));
            assert!(
                reply.status < 500 && !reply.body.to_string().contains("Invalid request body"),
                "{reply:?}"
            );
            let expected = allowed.split(' ').any(|name| name == privilege);
            assert_eq!(
                reply.status != 403,
                expected,
                "{privilege}: {method} {path} {body}: {}",
                reply.body
            );
            // A malformed body, like a large one, first has its caller screened.
            if expected && matches!(*method, "POST" | "PUT") {
                let reply = Reply::of(user.request(method, path).body("{"));
                assert_ne!(reply.status, 403, "{privilege}: {method} {path}: {reply:?}");
            }
            if reply.status < 300 && path.contains("doomed") {
                replace_dropped();
            }
        }
        // A listing is never refused. It is complete with the right privilege, and is otherwise
        // empty here, since the user has no grant on any single object.
        let may = |path| user.head(&format!("namespaces/ns{path}")) == 204;
        let namespaces = may("");
        let shows_properties = user.get("namespaces/ns").body["properties"]["location"].is_string();
        let readers = cases::or_metadata(
            "NAMESPACE_FULL_METADATA NAMESPACE_WRITE_PROPERTIES NAMESPACE_READ_PROPERTIES",
        );
        assert_eq!(
            shows_properties,
            readers.split(' ').any(|name| name == privilege),
            "{privilege}"
        );
        let tables = may("/tables/t");
        let views = may("/views/v");
        let shows = |path: &str, key: &str| user.get(path).ok()[key] != json!([]);
        assert_eq!(
            shows("namespaces", "namespaces"),
            namespaces || tables || views,
            "{privilege}"
        );
        assert_eq!(
            [
                shows("namespaces/ns/tables", "identifiers"),
                shows("namespaces/ns/views", "identifiers")
            ],
            [tables, views]
        );
        server
            .post(&grants_of("user"), grant("", &privilege))
            .expect(201);
    }
    assert_eq!(
        granted, 51,
        "the number of catalog privileges in Polaris's specification"
    );
}

#[test]
fn what_can_be_granted_depends_on_the_object() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    server.user("user", &[]);
    for (object, count) in [("ns", 49), ("ns/t", 28), ("ns:v", 6)] {
        let accepted = |privilege: &&Privilege| {
            server
                .put(&grants_of("user"), grant(object, &privilege.to_string()))
                .status
                == 201
        };
        assert_eq!(
            Privilege::ALL.iter().filter(accepted).count(),
            count,
            "{object}"
        );
    }
    server
        .put(&grants_of("user"), grant("", "SERVICE_MANAGE_ACCESS"))
        .refused(400, "cannot be granted");
    server
        .put(&grants_of("user"), grant("ns/v", "TABLE_LIST"))
        .refused(404, "NoSuchTableException");
}

#[test]
fn an_operation_on_several_objects_needs_privileges_on_each() {
    let server = Server::start();
    server.create_namespace(&["other"]);
    for name in ["a", "b"] {
        server.create_table(name, json!({}));
    }
    let user = server.user(
        "user",
        &[
            ("ns/a", "TABLE_DROP"),
            ("ns/a", "TABLE_ADD_SNAPSHOT"),
            ("ns/a", "TABLE_SET_PROPERTIES"),
        ],
    );
    let change = commit(json!([]), set_property("k", "v"));
    user.post(
        "transactions/commit",
        transaction(&[("ns.a", change.clone()), ("ns.b", change)]),
    )
    .refused(403, "on table ns.b");
    user.commit("a", append("main", 1, 1, json!({})))
        .refused(403, "lacks TABLE_SET_SNAPSHOT_REF on");
    user.rename("tables", "ns.a", "other.a")
        .refused(403, "TABLE_CREATE on namespace other");
    server
        .put(&grants_of("user"), grant("other", "TABLE_CREATE"))
        .expect(201);
    user.rename("tables", "ns.a", "other.a").expect(204);
}
