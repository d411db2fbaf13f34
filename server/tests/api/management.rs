//! Tests principals, their secrets, roles and grants through the management API.

use crate::support::*;

#[test]
fn principals_and_roles_are_versioned() {
    let server = Server::start();
    for (collection, wrapper) in [
        ("principals", "principal"),
        ("principal-roles", "principalRole"),
        ("catalogs/default/catalog-roles", "catalogRole"),
    ] {
        let all = format!("m/{collection}");
        let one = format!("m/{collection}/a%2Fb");
        let body = |name| json!({wrapper: {"name": name, "properties": {"k": "1"}}});
        server.post(&all, body("a/b")).expect(201);
        server
            .post(&all, body("a/b"))
            .refused(409, "already exists");
        server
            .post(&all, body(" SYSTEM$x"))
            .refused(400, "reserved");
        let update = json!({"currentEntityVersion": 1, "properties": {"j": "2"}});
        let updated = server.put(&one, update.clone()).ok();
        assert_eq!(
            (&updated["entityVersion"], &updated["properties"]),
            (&json!(2), &json!({"j": "2"}))
        );
        server
            .put(&one, update.clone())
            .refused(409, "entityVersion");
        assert_eq!(server.get(&one).ok(), updated);
        server.delete(&one).expect(204);
        for reply in [
            server.get(&one),
            server.put(&one, update),
            server.delete(&one),
        ] {
            reply.refused(404, "NotFoundException");
        }
    }
}

#[test]
fn a_new_catalog_has_polariss_admin_role() {
    let server = Server::start();
    server
        .post(
            "m/catalogs",
            catalog("new", &server.site.location("new"), json!({})),
        )
        .expect(201);
    let role = "m/catalogs/new/catalog-roles/catalog_admin";
    assert_eq!(
        each(
            &server.get(&format!("{role}/grants")).ok()["grants"],
            "privilege"
        ),
        json!(["CATALOG_MANAGE_ACCESS", "CATALOG_MANAGE_METADATA"])
    );
    assert_eq!(
        each(
            &server.get(&format!("{role}/principal-roles")).ok()["roles"],
            "name"
        ),
        json!(["service_admin"])
    );
}

#[test]
fn rotating_keeps_one_earlier_secret_and_resetting_keeps_none() {
    let server = Server::start();
    let (id, first) = server.create_principal("alice");
    let alice = server.log_in(&id, &first, "");
    let rotate = || credential(&alice.post("m/principals/alice/rotate", json!({})).ok()).1;
    let works = |secret: &str| server.try_log_in(&id, secret, "").status == 200;
    let second = rotate();
    let third = rotate();
    assert_eq!(
        [works(&first), works(&second), works(&third)],
        [false, true, true]
    );

    let (_, fourth) =
        credential(&Reply::of(server.request("POST", "m/principals/alice/reset")).ok());
    assert_eq!(
        [works(&second), works(&third), works(&fourth)],
        [false, false, true]
    );
    server
        .post("m/principals/alice/reset", json!({"clientId": "root"}))
        .refused(409, "client id");
    server
        .post("m/principals/alice/reset", json!({"clientId": "a:b"}))
        .refused(400, "client id");
    let mistyped = server.post(
        "m/principals/alice/reset",
        json!({"clientSecret": 987654321}),
    );
    assert!(!mistyped.expect(400).to_string().contains("987654321"));

    let everything = [
        server.get("m/principals").ok().to_string(),
        server.get("m/audit").ok().to_string(),
        server.process.output(),
    ]
    .concat();
    assert!(
        [first, second, third, fourth]
            .iter()
            .all(|secret| !everything.contains(secret))
    );
}

#[test]
fn rotation_neither_outlives_a_reset_nor_widens_a_token() {
    let server = Server::start();
    let (id, secret) = server.create_principal("alice");
    server.give_role("alice", "lister", &[]);
    let rotate = |client: &Client| client.post("m/principals/alice/rotate", json!({}));
    rotate(&server.log_in(&id, &secret, "PRINCIPAL_ROLE:lister"))
        .refused(403, "limited to some roles");

    let alice = server.log_in(&id, &secret, "");
    let from_reset = race(7, |index| {
        if index == 0 {
            let reply = server.post("m/principals/alice/reset", json!({})).ok();
            let (_, secret) = credential(&reply);
            return Some(secret);
        }
        // The others rotate the secret until the reset has revoked their token.
        while rotate(&alice).status == 200 {}
        None
    });
    let secret = from_reset[0].as_ref().unwrap();
    // A rotation keeps one earlier secret. So the reset's secret survives this rotation only if no
    // other rotation came after the reset.
    rotate(&server.log_in(&id, secret, "")).ok();
    assert_eq!(server.try_log_in(&id, secret, "").status, 200);
}

#[test]
fn only_a_service_administrator_changes_where_a_catalog_is_stored() {
    let server = Server::start();
    let manager = server.user("manager", &[("", "CATALOG_MANAGE_CONTENT")]);
    manager
        .put(
            "m/catalogs/default",
            json!({"storageConfigInfo": {"storageType": "FILE"}}),
        )
        .ok();
    let elsewhere = json!({
        "storageConfigInfo": {"storageType": "S3"},
        "properties": {"default-base-location": "s3://b/x"},
    });
    manager
        .put("m/catalogs/default", elsewhere.clone())
        .refused(403, "SERVICE_MANAGE_ACCESS");
    let named = json!({"storageConfigInfo": {"storageType": "FILE", "storageName": "x"}});
    server
        .put("m/catalogs/default", named)
        .refused(400, "storageName");
    server.put("m/catalogs/default", elsewhere).ok();
}

#[test]
fn revoking_what_was_not_granted_is_an_error_and_a_role_can_be_explained() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.user("user", &[("ns", "TABLE_READ_DATA")]);
    server
        .post(&grants_of("user"), grant("ns/t", "TABLE_READ_DATA"))
        .refused(400, "no grant");
    server
        .delete("m/principals/root/principal-roles/user")
        .refused(400, "not assigned");
    let access = server
        .get("m/catalogs/default/access?principalRole=user&namespace=ns&table=t")
        .ok();
    assert!(
        each(&access["privileges"], "privilege")
            .as_array()
            .unwrap()
            .contains(&json!("TABLE_READ_DATA"))
    );
}

#[test]
fn a_first_secret_can_be_good_for_nothing_but_rotation() {
    let server = Server::start();
    let request = json!({
        "principal": {"name": "alice", "clientId": "root"},
        "credentialRotationRequired": true,
    });
    let (id, first) = credential(&server.post("m/principals", request).expect(201));
    server.give_role("alice", "lister", &[("", "NAMESPACE_LIST")]);
    let early = server.log_in(&id, &first, "");
    early.get("namespaces").refused(403, "must rotate");
    early.get("m/catalogs").refused(403, "must rotate");
    let (_, second) = credential(&early.post("m/principals/alice/rotate", json!({})).ok());
    assert_eq!(
        [
            server.try_log_in(&id, &first, "").status,
            early.get("namespaces").status
        ],
        [401, 401]
    );
    server.log_in(&id, &second, "").get("namespaces").ok();
}

#[test]
fn a_revocation_cascades_only_on_request() {
    let server = Server::start();
    server.create_namespace(&["ns", "child"]);
    server.create_namespace(&["other"]);
    server.create_table("t", json!({}));
    let objects = ["ns", "ns.child", "ns/t", "other"];
    server.user(
        "user",
        &[
            &objects.map(|object| (object, "TABLE_LIST"))[..],
            &[("ns/t", "TABLE_DROP")],
        ]
        .concat(),
    );
    let remaining = || server.get(&grants_of("user")).ok()["grants"].clone();
    server
        .post(&grants_of("user"), grant("ns", "TABLE_LIST"))
        .expect(201);
    assert_eq!(remaining().as_array().unwrap().len(), 4);
    server
        .post(
            &format!("{}?cascade=true", grants_of("user")),
            grant("ns", "TABLE_LIST"),
        )
        .expect(201);
    assert_eq!(
        remaining(),
        json!([
            grant("ns/t", "TABLE_DROP")["grant"],
            grant("other", "TABLE_LIST")["grant"]
        ])
    );
}

#[test]
fn the_last_administrator_cannot_be_locked_out() {
    let server = Server::start();
    for path in [
        "m/principals/root",
        "m/principals/root/principal-roles/service_admin",
        "m/principal-roles/service_admin/catalog-roles/default/catalog_admin",
    ] {
        server.delete(path).refused(400, "lock out");
    }
    server
        .post(
            &grants_of("catalog_admin"),
            grant("", "CATALOG_MANAGE_ACCESS"),
        )
        .refused(400, "lock out");
    server
        .delete("m/principal-roles/service_admin")
        .refused(400, "built in");
    server
        .delete("m/catalogs/default/catalog-roles/catalog_admin")
        .refused(400, "built in");

    let second = server.user("second", &[]);
    server
        .put(
            "m/principals/second/principal-roles",
            json!({"principalRole": {"name": "service_admin"}}),
        )
        .expect(201);
    let duel = [
        (&server.root, "m/principals/second"),
        (&second, "m/principals/root"),
    ];
    let statuses = race(2, |index| duel[index].0.delete(duel[index].1).status);
    assert_eq!(
        statuses.iter().filter(|status| **status == 204).count(),
        1,
        "{statuses:?}"
    );
}

#[test]
fn root_can_be_reset_offline_even_after_it_was_deleted() {
    let server = Server::start();
    let second = server.user("second", &[]);
    server
        .put(
            "m/principals/second/principal-roles",
            json!({"principalRole": {"name": "service_admin"}}),
        )
        .expect(201);
    let reset = |variables: &[(&str, &str)]| {
        let output = server.site.command(variables).arg("reset-root").output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };

    let printed = reset(&[]);
    let last_word = printed.trim().rsplit(' ').next().unwrap();
    let (client_id, secret) = last_word.split_once(':').unwrap();
    server.get("m/principals").refused(401, "revoked");
    server
        .log_in(client_id, secret, "")
        .get("m/principals")
        .ok();

    second.delete("m/principals/root").expect(204);
    assert!(!reset(&[("NUNATAK_ROOT_CREDENTIAL", "admin:hunter2")]).contains("hunter2"));
    assert_eq!(
        server
            .log_in("admin", "hunter2", "")
            .get("m/audit?action=reset-root")
            .ok()["records"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    let unused = Site::embedded();
    assert!(
        !unused
            .command(&[])
            .arg("reset-root")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(!unused.path("nunatak-data").exists());
}
