//! Tests what makes a narrow grant enough to work with: the namespaces on the way to it exist, and
//! it can be given straight to one person.

use crate::support::*;

#[test]
fn a_namespace_exists_for_exactly_those_who_see_it_listed() {
    let server = Server::start();
    let all = ["a", "a.b", "a.b.c", "a.d", "ns"];
    for name in &all[..4] {
        let levels: Vec<_> = name.split('.').collect();
        let body = json!({"namespace": levels, "properties": {"note": "private"}});
        server.post("namespaces", body).ok();
    }
    server
        .post("namespaces/a%1Fb/tables", table("t", json!({})))
        .ok();

    let cases: [(&str, &str, &[&str]); 5] = [
        ("a.b/t", "TABLE_READ_DATA", &["a", "a.b"]),
        ("a.b", "TABLE_FULL_METADATA", &["a", "a.b", "a.b.c"]),
        ("a.b", "TABLE_DROP", &["a", "a.b"]),
        ("", "VIEW_LIST", &all),
        ("", "POLICY_LIST", &[]),
    ];
    for (number, (object, privilege, visible)) in cases.into_iter().enumerate() {
        let user = server.user(&format!("user{number}"), &[(object, privilege)]);
        for name in all {
            let levels: Vec<_> = name.split('.').collect();
            let parent = levels[..levels.len() - 1].join("%1F");
            let listed = user.get(&format!("namespaces?parent={parent}")).ok()["namespaces"].take();
            let is_visible = visible.contains(&name);
            let context = format!("{privilege} on {object}: {name}");
            assert_eq!(
                listed.as_array().unwrap().contains(&json!(levels)),
                is_visible,
                "{context}"
            );

            let path = format!("namespaces/{}", levels.join("%1F"));
            assert_eq!(
                user.head(&path),
                if is_visible { 204 } else { 403 },
                "{context}"
            );
            if is_visible {
                assert_eq!(
                    user.get(&path).ok(),
                    json!({"namespace": levels, "properties": {}})
                );
            } else {
                user.get(&path).refused(403, "NAMESPACE_READ_PROPERTIES");
            }
        }
        assert_eq!(user.head("namespaces/a%1Fnope"), 404);
    }
    let reader = server.user("reader", &[("a.b", "NAMESPACE_READ_PROPERTIES")]);
    assert_eq!(
        reader.get("namespaces/a%1Fb").ok()["properties"]["note"],
        "private"
    );
    assert_eq!(reader.get("namespaces/a").ok()["properties"], json!({}));
}

#[test]
fn the_same_holds_in_an_external_catalog() {
    let server = Server::start();
    server.create_jdbc_catalog();
    let external = server.at("old");
    for name in ["ns", "other"] {
        let body = json!({"namespace": [name], "properties": {"note": "private"}});
        external.post("namespaces", body).ok();
    }
    external.create_table("t", json!({}));
    let (client_id, secret) = server.create_principal("ana");
    server
        .post("m/catalogs/old/own-role", json!({"principal": "ana"}))
        .ok();
    let grants = "m/catalogs/old/catalog-roles/personal-ana/grants";
    server
        .put(grants, grant("ns/t", "TABLE_READ_DATA"))
        .expect(201);

    let ana = external.log_in(&client_id, &secret, "");
    assert_eq!(
        [ana.head("namespaces/ns"), ana.head("namespaces/other")],
        [204, 403]
    );
    assert_eq!(ana.get("namespaces/ns").ok()["properties"], json!({}));
}

#[test]
fn an_own_role_reaches_nobody_else() {
    let server = Server::start();
    let own_role = |holder: Value| server.post("m/catalogs/default/own-role", holder);
    let names = |path: &str, field: &str| each(&server.get(path).ok()[field], "name");
    server.create_principal("ana");
    let role = own_role(json!({"principal": "ana"})).ok();
    assert_eq!(role["name"], "personal-ana");
    assert_eq!(own_role(json!({"principal": "ana"})).ok(), role);
    assert_eq!(
        names("m/principal-roles/personal-ana/principals", "principals"),
        json!(["ana"])
    );
    assert_eq!(
        names(
            "m/principal-roles/personal-ana/catalog-roles/default",
            "roles"
        ),
        json!(["personal-ana"])
    );

    // A new principal of the same name must not inherit the old one's grants.
    server.delete("m/principals/ana").expect(204);
    server.create_principal("ana");
    own_role(json!({"principal": "ana"})).refused(409, "not its only holder");
    assert_eq!(
        names("m/principals/ana/principal-roles", "roles"),
        json!([])
    );

    server
        .post("m/principal-roles", json!({"name": "catalog_admin"}))
        .expect(201);
    own_role(json!({"principalRole": "catalog_admin"})).refused(409, "not its only holder");

    let roles = || {
        [
            names("m/principal-roles", "roles"),
            names("m/catalogs/default/catalog-roles", "roles"),
        ]
    };
    let manager = server.user("manager", &[("", "CATALOG_MANAGE_ACCESS")]);
    let reader = server.user("reader", &[("", "TABLE_READ_DATA")]);
    let before = roles();
    own_role(json!({"principal": "nobody"})).refused(404, "nobody");
    own_role(json!({"principalRole": "nobody"})).refused(404, "nobody");
    server
        .post("m/catalogs/nope/own-role", json!({"principal": "reader"}))
        .refused(404, "nope");
    let path = "m/catalogs/default/own-role";
    manager
        .post(path, json!({"principal": "reader"}))
        .expect(403);
    reader
        .post(path, json!({"principalRole": "reader"}))
        .expect(403);
    assert_eq!(roles(), before);

    server
        .post("m/principal-roles", json!({"name": "team"}))
        .expect(201);
    assert_eq!(
        manager.post(path, json!({"principalRole": "team"})).ok()["name"],
        "team"
    );
}

#[test]
fn the_same_holds_where_a_namespace_is_spread_over_routed_catalogs() {
    let server = Server::start();
    server.create_catalog("new", &server.site.location("new"), json!({}));
    server.at("new").create_namespace(&["ns"]);
    server.at("new").create_namespace(&["ns", "moved"]);
    server.create_namespace(&["other"]);
    let routes = json!([{"namespace": "ns.moved", "catalog": "new"}]);
    let connection =
        json!({"connectionType": "ROUTED", "defaultCatalog": "default", "routes": routes});
    let routed = json!({"name": "all", "type": "EXTERNAL", "connectionConfigInfo": connection});
    server.post("m/catalogs", routed).expect(201);

    let user = server.user("user", &[("other", "TABLE_LIST")]).at("all");
    assert_eq!(user.head("namespaces/ns"), 403);
    server
        .post("m/catalogs/new/own-role", json!({"principalRole": "user"}))
        .ok();
    server
        .put(
            "m/catalogs/new/catalog-roles/user/grants",
            grant("ns.moved", "TABLE_LIST"),
        )
        .expect(201);
    assert_eq!(
        user.get("namespaces").ok()["namespaces"],
        json!([["ns"], ["other"]])
    );
    assert_eq!(user.get("namespaces/ns").ok()["properties"], json!({}));
}
