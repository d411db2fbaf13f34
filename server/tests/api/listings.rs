//! Tests that a listing shows only what the caller may see.

use crate::support::*;

#[test]
fn a_caller_sees_the_way_to_what_it_was_granted() {
    let server = Server::start();
    for levels in [
        &["a"][..],
        &["a", "b"],
        &["a", "b", "c"],
        &["a", "hidden"],
        &["hidden"],
    ] {
        server.create_namespace(levels);
    }
    for name in ["t1", "t2", "t3", "hidden"] {
        server.create_table(name, json!({}));
    }
    server.post("namespaces/ns/views", view("v")).ok();
    let user = server.user(
        "user",
        &[
            ("a.b", "TABLE_READ_DATA"),
            ("ns/t1", "TABLE_READ_DATA"),
            ("ns/t3", "TABLE_DROP"),
        ],
    );
    server.give_role(
        "user",
        "second",
        &[("ns/t2", "TABLE_LIST"), ("ns/t3", "TABLE_LIST")],
    );

    let namespaces =
        |query: &str| user.get(&format!("namespaces?{query}")).ok()["namespaces"].clone();
    assert_eq!(namespaces(""), json!([["a"], ["ns"]]));
    assert_eq!(namespaces("parent=a"), json!([["a", "b"]]));
    assert_eq!(namespaces("parent=a%1Fb"), json!([["a", "b", "c"]]));
    assert_eq!(namespaces("parent=hidden"), json!([]));
    assert_eq!(
        user.get("namespaces/ns/views").ok()["identifiers"],
        json!([])
    );

    let second_page = |path: &str, size: u8| {
        let first = user.get(&format!("{path}?pageToken=&pageSize={size}")).ok();
        user.get(&format!(
            "{path}?pageToken={}&pageSize={size}",
            text(&first["next-page-token"])
        ))
        .ok()
    };
    assert_eq!(
        each(
            &user.get("namespaces/ns/tables").ok()["identifiers"],
            "name"
        ),
        json!(["t1", "t2", "t3"])
    );
    assert_eq!(
        second_page("namespaces/ns/tables", 2),
        json!({"identifiers": [identifier("ns.t3")], "next-page-token": null})
    );
    assert_eq!(
        second_page("namespaces", 1),
        json!({"namespaces": [["ns"]], "next-page-token": null})
    );
}

#[test]
fn a_caller_sees_the_catalogs_that_it_has_a_grant_in() {
    let server = Server::start();
    server.create_catalog("hidden", &server.site.location("hidden"), json!({}));
    let listed = server
        .user("user", &[("ns", "TABLE_LIST")])
        .get("m/catalogs")
        .ok();
    assert_eq!(each(&listed["catalogs"], "name"), json!(["default"]));
    assert_eq!(
        listed["catalogs"][0]["storageConfigInfo"],
        json!({"storageType": "FILE"})
    );
}
