//! Each `polaris.config.*` property of a catalog is obeyed, or gets a warning.

use super::catalog_with;
use crate::support::*;

const TABLES: &str = "namespaces/ns/tables";

fn set_location(location: &str) -> Value {
    json!([{"action": "set-location", "location": location}])
}

#[test]
fn a_catalog_can_forbid_purges() {
    let server = Server::start();
    let purge = "namespaces/ns/tables/t?purgeRequested=true";
    for (name, key, value) in [
        ("a", "polaris.config.drop-with-purge.enabled", "false"),
        ("b", "drop-with-purge.enabled", "FALSE"),
        ("c", "polaris.config.drop-with-purge.enabled", "no"),
    ] {
        let client = catalog_with(&server, name, json!({key: value}));
        let created = client.create_table("t", json!({}));
        client.delete(purge).refused(403, key);
        assert_eq!(client.load("t")["metadata"], created["metadata"]);
        client.delete("namespaces/ns/tables/t").expect(204);
    }
    let both = json!({"polaris.config.drop-with-purge.enabled": "True", "drop-with-purge.enabled": "false"});
    let client = catalog_with(&server, "d", both);
    client.create_table("t", json!({}));
    client.delete(purge).expect(204);

    server.create_jdbc_catalog();
    let grants = "m/catalogs/old/catalog-roles/catalog_admin/grants";
    server
        .put(grants, grant("", "CATALOG_MANAGE_CONTENT"))
        .expect(201);
    let properties = json!({"polaris.config.drop-with-purge.enabled": "false"});
    server
        .put("m/catalogs/old", json!({"properties": properties}))
        .ok();
    let external = server.at("old");
    external.create_namespace(&["ns"]);
    external.create_table("t", json!({}));
    external.delete(purge).refused(403, "allows no purge");
}

#[test]
fn tables_can_be_kept_in_their_namespaces_folder() {
    let server = Server::start();
    let key = "polaris.config.allow.unstructured.table.location";
    let client = catalog_with(&server, "c", json!({}));
    let at = |path: &str| server.site.location(&format!("c/{path}"));
    let earlier = client.create_table("earlier", json!({"location": at("elsewhere/earlier")}));
    let loose = client.create_table("loose", json!({"location": at("elsewhere/loose")}));
    client.delete("namespaces/ns/tables/loose").expect(204);
    server
        .put("m/catalogs/c", json!({"properties": {key: "false"}}))
        .ok();

    for extra in [
        json!({"location": at("other/t")}),
        json!({"location": at("ns")}),
        json!({"location": at("nsx/t"), "stage-create": true}),
        json!({"properties": {"write.data.path": at("other/t")}}),
    ] {
        client.post(TABLES, table("t", extra)).refused(403, key);
    }
    let view = merged(view("v"), json!({"location": at("other/v")}));
    client.post("namespaces/ns/views", view).refused(403, key);
    client
        .register("r", &loose["metadata-location"], false)
        .refused(403, key);

    client.create_table("t", json!({}));
    client.create_table("u", json!({"location": at("ns/deep/u")}));
    client
        .commit("t", set_location(&at("other/t")))
        .refused(403, key);
    let committed = client.commit("earlier", set_property("k", "v")).ok();
    assert_eq!(
        committed["metadata"]["location"],
        earlier["metadata"]["location"]
    );
}

#[test]
fn a_catalog_can_choose_every_location_itself() {
    let server = Server::start();
    let key = "polaris.config.allow.client-specified.table.location";
    for (name, has_suffix) in [("a", "true"), ("b", "false")] {
        let client = catalog_with(
            &server,
            name,
            json!({key: "false", "nunatak.folder-suffix": has_suffix}),
        );
        let own = server.site.location(&format!("{name}/ns/own"));
        for extra in [
            json!({"location": own}),
            json!({"properties": {"write.data.path": own}}),
        ] {
            client
                .post(TABLES, table("t", extra.clone()))
                .refused(400, key);
            client
                .post("namespaces/ns/views", merged(view("v"), extra))
                .refused(400, key);
        }

        let mut staged = client.create_table("t", json!({"stage-create": true}))["metadata"].take();
        client
            .post(&format!("{TABLES}/t"), completion(&staged))
            .ok();
        staged["location"] = json!(own);
        client
            .post(&format!("{TABLES}/u"), completion(&staged))
            .refused(400, key);

        client.post("namespaces/ns/views", view("v")).ok();
        for updates in [
            set_location(&own),
            set_property("write.metadata.path", &own),
        ] {
            client.commit("t", updates.clone()).refused(400, key);
            let change = commit(json!([]), updates);
            client
                .post("namespaces/ns/views/v", change.clone())
                .refused(400, key);
            let changes = transaction(&[("ns.t", change)]);
            client
                .post("transactions/commit", changes)
                .refused(400, key);
        }
        client.commit("t", set_property("k", "v")).ok();
    }
}

#[test]
fn metadata_can_be_kept_in_its_tables_location() {
    let server = Server::start();
    let key = "polaris.config.allow.external.metadata.file.location";
    let client = catalog_with(&server, "c", json!({}));
    let at = |path: &str| server.site.location(&format!("c/{path}"));
    let metadata_at = |path: &str| json!({"properties": {"write.metadata.path": at(path)}});
    client.create_table("earlier", metadata_at("m1"));
    let loose = client.create_table("loose", metadata_at("m2"));
    client.delete("namespaces/ns/tables/loose").expect(204);
    server
        .put("m/catalogs/c", json!({"properties": {key: "false"}}))
        .ok();

    client
        .post(TABLES, table("t", metadata_at("m3")))
        .refused(400, key);
    client
        .register("r", &loose["metadata-location"], false)
        .refused(400, key);
    client.create_table(
        "t",
        merged(metadata_at("t/own"), json!({"location": at("t")})),
    );
    client
        .commit("t", set_property("write.metadata.path", &at("m3")))
        .refused(400, key);
    client
        .commit("t", set_location(&at("moved")))
        .refused(400, key);
    client.commit("earlier", set_property("k", "v")).ok();

    let either = json!({key: "false", "polaris.config.allow.external.table.location": "true"});
    server
        .put("m/catalogs/c", json!({"properties": either}))
        .ok();
    client.create_table("u", metadata_at("m3"));
}

#[test]
fn namespaces_can_be_kept_in_their_usual_folders() {
    let server = Server::start();
    let key = "polaris.config.namespace-custom-location.enabled";
    let client = catalog_with(&server, "c", json!({key: "false"}));
    let at = |path: &str| json!({"location": server.site.location(&format!("c/{path}"))});
    let create = |levels: &[&str], path| {
        client.post(
            "namespaces",
            json!({"namespace": levels, "properties": at(path)}),
        )
    };
    create(&["a"], "ns").refused(400, key);
    create(&["ns", "a"], "a").refused(400, key);
    create(&["a"], "a/").ok();
    create(&["ns", "a"], "ns/a").ok();
    let update = |path| client.post("namespaces/ns%1Fa/properties", json!({"updates": at(path)}));
    update("a").refused(400, key);
    update("ns/a/").ok();
}

#[test]
fn a_tables_folder_can_be_just_its_name() {
    let server = Server::start();
    let polaris = "polaris.config.default-unique-table-location.enabled";
    let location = |created: Value| text(&created["metadata"]["location"]).to_owned();
    for (name, properties) in [
        ("a", json!({"nunatak.folder-suffix": "false"})),
        ("b", json!({polaris: "false"})),
    ] {
        let client = catalog_with(&server, name, properties);
        let plain = |table: &str| server.site.location(&format!("{name}/ns/{table}"));
        let long = "orders_".repeat(10);
        for table in ["t", &long] {
            assert_eq!(
                location(client.create_table(table, json!({}))),
                plain(table)
            );
        }
        assert_eq!(
            location(client.post("namespaces/ns/views", view("v")).ok()),
            plain("v")
        );

        // These would not be alone in the folder of their name.
        client.create_namespace(&["ns", "inner"]);
        let theirs = local_path(&json!(plain("raw")));
        std::fs::create_dir_all(&theirs).unwrap();
        std::fs::write(theirs.join("orders.csv"), "1").unwrap();
        for (table, folder) in [("../x", "___x-"), ("inner", "inner-"), ("raw", "raw-")] {
            let created = location(client.create_table(table, json!({})));
            assert!(created.starts_with(&plain(folder)), "{created}");
        }

        client.rename("tables", "ns.t", "ns.renamed").expect(204);
        let second = location(client.create_table("t", json!({})));
        assert!(second.starts_with(&plain("t-")), "{second}");
    }
    let client = catalog_with(
        &server,
        "c",
        json!({polaris: "false", "nunatak.folder-suffix": "true"}),
    );
    assert!(location(client.create_table("t", json!({}))).contains("/ns/t-"));
    server
        .put(
            "m/catalogs/c",
            json!({"properties": {"nunatak.folder-suffix": "off"}}),
        )
        .refused(400, "true or false");
}

#[test]
fn a_purge_in_a_reused_folder_spares_the_table_that_was_dropped_there() {
    let server = Server::start();
    let properties = json!({"nunatak.folder-suffix": "false", "nunatak.drop-hold": "0"});
    let client = catalog_with(&server, "c", properties);
    let first = client.create_table("t", json!({}));
    client.delete("namespaces/ns/tables/t").expect(204);
    let second = client.create_table("t", json!({}));
    assert_eq!(
        first["metadata"]["location"],
        second["metadata"]["location"]
    );

    client
        .delete("namespaces/ns/tables/t?purgeRequested=true")
        .expect(204);
    eventually("the second table is purged", || {
        !local_path(&second["metadata-location"]).exists()
    });
    client
        .register("again", &first["metadata-location"], false)
        .ok();

    let location = client.create_table("u", json!({}))["metadata"]["location"].take();
    for _ in 0..3 {
        client
            .delete("namespaces/ns/tables/u?purgeRequested=true")
            .expect(204);
        assert_eq!(
            client.create_table("u", json!({}))["metadata"]["location"],
            location
        );
    }
}

#[test]
fn a_property_that_is_not_obeyed_gets_a_warning() {
    let server = Server::start();
    let warnings = |catalog: &str, key: &str, value: &str| {
        let path = format!("m/catalogs/{catalog}");
        let updated = server.put(&path, json!({"properties": {key: value}})).ok();
        assert_eq!(updated["properties"][key], value);
        assert_eq!(server.get(&path).ok()["warnings"], updated["warnings"]);
        updated["warnings"].clone()
    };
    server.create_jdbc_catalog();
    for (catalog, key, value, reason) in [
        (
            "default",
            "allow.overlapping.table.location",
            "true",
            "share a folder",
        ),
        (
            "default",
            "cleanup.on.namespace.drop",
            "true",
            "deletes no file",
        ),
        (
            "default",
            "enable-fine-grained-update-table-privileges",
            "false",
            "always allows",
        ),
        ("default", "iceberg-commit-max-retries", "9", "12 times"),
        (
            "default",
            "drop-with-purge.enabeld",
            "false",
            "no such setting",
        ),
        (
            "default",
            "drop-with-purge.enabled",
            "yes",
            "counts as false",
        ),
        ("default", "enable.credential.vending", "false", "INTERNAL"),
        (
            "old",
            "allow.unstructured.table.location",
            "false",
            "with a connection",
        ),
    ] {
        let key = format!("polaris.config.{key}");
        let found = warnings(catalog, &key, value);
        assert_eq!(found.as_array().unwrap().len(), 1, "{key}");
        let warning = text(&found[0]);
        assert!(
            warning.starts_with(&key) && warning.contains(reason),
            "{warning}"
        );
    }
    let listed = server.get("m/catalogs").ok();
    assert!(
        listed["catalogs"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["warnings"].is_array())
    );

    for (key, value) in [
        ("polaris.config.allow.overlapping.table.location", "false"),
        ("polaris.config.list-pagination-enabled", "true"),
        ("polaris.config.drop-with-purge.enabled", "true"),
        ("polaris.config.drop-with-purge.enabled", "false"),
        ("polaris.owner", "ana"),
    ] {
        assert_eq!(warnings("default", key, value), Value::Null, "{key}");
    }
}

#[test]
fn the_prefix_that_polaris_reserves_is_free_on_other_objects() {
    let server = Server::start();
    let properties = json!({"polaris.owner": "ana"});
    for path in [
        "m/principals",
        "m/principal-roles",
        "m/catalogs/default/catalog-roles",
    ] {
        let body = json!({"name": "n", "properties": properties});
        server.post(path, body).expect(201);
        assert_eq!(
            server.get(&format!("{path}/n")).ok()["properties"],
            properties
        );
    }
    let namespace = json!({"namespace": ["n"], "properties": properties});
    server.post("namespaces", namespace).ok();
    let loaded = server.get("namespaces/n").ok();
    assert_eq!(loaded["properties"]["polaris.owner"], "ana");
    let body = table("t", json!({"properties": properties}));
    let created = server.post(TABLES, body).ok();
    assert_eq!(created["metadata"]["properties"]["polaris.owner"], "ana");
}

#[test]
fn an_import_keeps_its_tables_where_they_are() {
    let server = Server::start();
    server.create_jdbc_catalog();
    server.at("old").create_namespace(&["ns"]);
    server.at("old").create_table("t", json!({}));
    let properties = json!({"polaris.config.allow.unstructured.table.location": "false"});
    server
        .put("m/catalogs/default", json!({"properties": properties}))
        .ok();
    server
        .post("m/catalogs/default/imports", json!({"from": "old"}))
        .expect(202);
    eventually("the table is imported", || {
        server.head("namespaces/ns/tables/t") == 204
    });
}

#[test]
fn the_catalogs_own_default_folder_is_no_choice_of_the_client() {
    let server = Server::start();
    let properties = json!({
        "polaris.config.allow.client-specified.table.location": "false",
        "table-default.write.data.path": server.site.location("c/data"),
    });
    let client = catalog_with(&server, "c", properties);
    let mut staged = client.create_table("t", json!({"stage-create": true}))["metadata"].take();
    client
        .post(&format!("{TABLES}/t"), completion(&staged))
        .ok();
    staged["location"] = json!(server.site.location("c/ns/u"));
    client
        .post(&format!("{TABLES}/u"), completion(&staged))
        .refused(400, "may not set location");
}
