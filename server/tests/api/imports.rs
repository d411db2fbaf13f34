//! Tests imports from another catalog. The source is usually a JDBC catalog on SQLite, and
//! `tests/federation/test_imports.py` tests the other backends.

use crate::support::*;

const IMPORTS: &str = "m/catalogs/default/imports";

/// Starts a server with the external catalog `old`, which has the namespace `ns`. Also returns a
/// client at that catalog.
fn with_source() -> (Server, Client) {
    let server = Server::start();
    server.create_jdbc_catalog();
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    (server, old)
}

/// Starts an import from `old`, and returns the import's path.
fn start(server: &Server, options: Value) -> String {
    let request = merged(json!({"from": "old"}), options);
    let started = server.post(IMPORTS, request).expect(202);
    format!("{IMPORTS}/{}", text(&started["id"]))
}

/// Waits for an import to finish. Returns an object that maps the name of each table and view to
/// its outcome, or to the reason for the outcome if there is one.
fn outcomes(server: &Server, path: &str) -> Value {
    eventually("the import has ended", || {
        !["listing", "running"].contains(&text(&server.get(path).ok()["state"]))
    });
    assert_eq!(server.get(path).ok()["state"], "finished");
    let page = server.get(&format!("{path}/items")).ok();
    let mut outcomes = json!({});
    for item in page["items"].as_array().unwrap() {
        // The item of a namespace has no name.
        if let Some(name) = item["name"].as_str() {
            let outcome = text(&item["outcome"]);
            outcomes[name] = item["reason"].as_str().unwrap_or(outcome).into();
        }
    }
    outcomes
}

fn import(server: &Server, options: Value) -> Value {
    outcomes(server, &start(server, options))
}

/// The location of a table's current metadata file.
fn file(catalog: &Client, name: &str) -> Value {
    catalog.load(name)["metadata-location"].take()
}

#[test]
fn namespaces_tables_and_views_are_adopted_without_a_new_file() {
    let (server, old) = with_source();
    old.create_table("t", json!({}));
    old.post("namespaces/ns/views", view("v")).ok();
    old.post(
        "namespaces",
        json!({"namespace": ["a"], "properties": {"owner": "ana"}}),
    )
    .ok();
    old.create_namespace(&["a", "b"]);
    for namespace in ["a", "a%1Fb"] {
        old.post(
            &format!("namespaces/{namespace}/tables"),
            table(&format!("in{}", namespace.len()), json!({})),
        )
        .ok();
    }
    let files = || files_below(&server.site.warehouse());
    let before = files();

    let all = json!({"in1": "imported", "in5": "imported", "t": "imported", "v": "imported"});
    assert_eq!(import(&server, json!({"dryRun": true})), all);
    assert_eq!(
        (
            server.get("namespaces").ok()["namespaces"].take(),
            server.names("namespaces/ns/tables")
        ),
        (json!([["ns"]]), json!([]))
    );

    assert_eq!(
        import(&server, json!({"namespaces": [["a", "b"]]})),
        json!({"in5": "imported"})
    );
    assert_eq!(
        server.get("namespaces/a").ok()["properties"]["owner"],
        "ana"
    );
    assert_eq!(
        import(&server, json!({})),
        merged(all, json!({"in5": "unchanged"}))
    );
    assert_eq!((file(&server, "t"), files()), (file(&old, "t"), before));
    server.get("namespaces/ns/views/v").ok();
    assert_eq!(
        each(
            &server.get("m/audit?action=import-view").ok()["records"],
            "principal"
        ),
        json!(["root"])
    );
    assert_eq!(
        each(&server.get(IMPORTS).ok()["imports"], "total"),
        json!([7, 3, 7])
    );
}

#[test]
fn what_cannot_be_taken_is_reported_and_holds_up_nothing() {
    let (server, old) = with_source();
    for name in ["fine", "lost", "taken"] {
        old.create_table(name, json!({}));
    }
    std::fs::remove_file(local_path(&file(&old, "lost"))).unwrap();
    let own = server.create_table("taken", json!({}))["metadata-location"].take();
    for options in [json!({"dryRun": true}), json!({"sourceEntries": "remove"})] {
        let report = import(&server, options);
        assert!(["imported", "released"].contains(&text(&report["fine"])));
        assert!(
            text(&report["lost"]).contains("does not exist")
                && text(&report["taken"]).contains("another table"),
            "{report}"
        );
    }
    assert_eq!(
        (old.names("namespaces/ns/tables"), file(&server, "taken")),
        (json!(["lost", "taken"]), own)
    );

    let path = start(&server, json!({"namespaces": [["nope"]]}));
    eventually("it has failed", || {
        server.get(&path).ok()["error"] == "Namespace does not exist: nope"
    });
}

#[test]
fn names_that_differ_only_in_case_do_not_replace_each_other() {
    let (server, old) = with_source();
    for name in ["T", "t"] {
        old.create_table(name, json!({}));
    }
    server.create_catalog(
        "loose",
        &server.site.location(""),
        json!({"nunatak.case-sensitive": "false"}),
    );
    let started = server
        .post(
            "m/catalogs/loose/imports",
            json!({"from": "old", "sourceEntries": "keep"}),
        )
        .expect(202);
    let report = outcomes(
        &server,
        &format!("m/catalogs/loose/imports/{}", text(&started["id"])),
    );
    assert_eq!(
        report,
        json!({"T": "imported", "t": "Catalog loose has another table of this name"})
    );
    assert_eq!(file(&server.at("loose"), "t"), file(&old, "T"));
}

#[test]
fn a_change_in_the_source_is_followed_unless_the_target_has_changed_too() {
    let (server, old) = with_source();
    for name in ["source", "target", "both"] {
        old.create_table(name, json!({}));
    }
    import(&server, json!({}));
    for (catalog, name) in [
        (&old, "source"),
        (&*server, "target"),
        (&old, "both"),
        (&*server, "both"),
    ] {
        catalog.commit(name, set_property("k", "v")).ok();
    }
    let report = import(&server, json!({}));
    assert_eq!(
        (&report["source"], &report["target"]),
        (&json!("updated"), &json!("unchanged"))
    );
    assert_eq!(file(&server, "source"), file(&old, "source"));

    let report = import(&server, json!({"sourceEntries": "remove"}));
    assert!(text(&report["both"]).contains("Both catalogs have changed it"));
    assert_eq!(old.names("namespaces/ns/tables"), json!(["both"]));
    assert_eq!(server.load("target")["metadata"]["properties"]["k"], "v");
}

#[test]
fn files_are_protected_until_the_source_has_let_go() {
    let (server, old) = with_source();
    let tidy = json!({
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "1",
    });
    for name in ["early", "late"] {
        old.create_table(name, json!({"properties": tidy}));
        old.commit(name, append("main", 1, 1, json!({}))).ok();
    }
    import(&server, json!({}));
    let expire = || json!([{"action": "remove-snapshots", "snapshot-ids": [1]}]);
    server.commit("late", append("main", 2, 2, json!({}))).ok();
    server
        .commit("late", expire())
        .refused(403, "until catalog old has let go");
    server
        .commit("late", set_property("k", "v"))
        .refused(403, "turn off write.metadata.delete-after-commit");
    assert_eq!(
        files_below(&local_path(&old.load("late")["metadata"]["location"])).len(),
        3
    );
    server
        .commit(
            "late",
            set_property("write.metadata.delete-after-commit.enabled", "false"),
        )
        .ok();
    let early = local_path(&file(&old, "early"));
    let late = local_path(&file(&old, "late"));
    server.hold_drops_for("0");
    server
        .delete("namespaces/ns/tables/early?purgeRequested=true")
        .expect(204);

    old.rename("tables", "ns.late", "ns.renamed").expect(204);
    assert!(
        text(&import(&server, json!({"sourceEntries": "remove"}))["late"])
            .contains("no entry of this name")
    );
    server.commit("late", expire()).refused(403, "has let go");
    assert_eq!(
        import(&server, json!({"sourceEntries": "retired"}))["late"],
        "released"
    );
    assert!(late.exists());
    server.commit("late", expire()).ok();
    server
        .delete("namespaces/ns/tables/late?purgeRequested=true")
        .expect(204);
    eventually("the released table is purged", || !late.exists());
    assert!(early.exists());
}

#[test]
fn no_commit_is_lost_while_a_read_only_import_is_released() {
    let (server, old) = with_source();
    old.create_table("t", json!({}));
    import(&server, json!({"readOnly": true}));
    server
        .commit("t", set_property("k", "v"))
        .refused(409, "read-only until");
    let acknowledged = race(3, |racer| {
        if racer == 0 {
            eventually("it is released", || {
                import(&server, json!({"sourceEntries": "remove"}))["t"] == "released"
            });
            return Vec::new();
        }
        let catalog = if racer == 1 { &old } else { &*server };
        let keys = (0..40).map(|n| format!("k{racer}-{n}"));
        keys.filter(|key| catalog.commit("t", set_property(key, "v")).status == 200)
            .collect()
    });
    let properties =
        server.commit("t", set_property("last", "v")).ok()["metadata"]["properties"].take();
    assert!(
        acknowledged
            .concat()
            .iter()
            .all(|key| properties[key] == "v"),
        "{acknowledged:?} {properties}"
    );
    assert_eq!(old.names("namespaces/ns/tables"), json!([]));
}

#[test]
fn a_route_leads_to_the_source_until_a_read_only_import_is_released() {
    let (server, old) = with_source();
    old.create_table("t", json!({}));
    import(&server, json!({"readOnly": true}));
    let connection = json!({"connectionType": "ROUTED", "defaultCatalog": "default"});
    server
        .post(
            "m/catalogs",
            json!({"name": "all", "type": "EXTERNAL", "connectionConfigInfo": connection}),
        )
        .expect(201);
    let all = server.at("all");
    let ana = server.user("ana", &[("", "TABLE_READ_DATA")]).at("all");

    all.commit("t", set_property("before", "v")).ok();
    assert_eq!(file(&all, "t"), file(&old, "t"));
    ana.get("namespaces/ns/tables/t")
        .refused(403, "no grant in catalog old");
    all.post("namespaces/ns/tables", table("t", json!({})))
        .refused(409, "AlreadyExistsException");
    all.delete("namespaces/ns/tables/t")
        .refused(403, "has to keep its name");
    all.rename("tables", "ns.t", "ns.u")
        .refused(403, "has to keep its name");
    server
        .delete("m/catalogs/old")
        .refused(400, "has not been released");

    import(&server, json!({"sourceEntries": "remove"}));
    all.commit("t", set_property("after", "v")).ok();
    let properties = ana.load("t")["metadata"]["properties"].take();
    assert_eq!(
        (&properties["before"], &properties["after"]),
        (&json!("v"), &json!("v"))
    );
}

#[test]
fn an_import_goes_on_after_a_crash() {
    let (server, old) = with_source();
    for name in ["a", "b", "c"] {
        old.create_table(name, json!({}));
    }
    let path = start(&server, json!({}));
    outcomes(&server, &path);
    // This sets up the state after a crash that came just as the source removed `a`, with `b` and
    // `c` still to do.
    old.delete("namespaces/ns/tables/a").expect(204);
    server.delete("namespaces/ns/tables/c").expect(204);
    server.site.execute(
        r#"UPDATE imports SET state = 'running', request = REPLACE(request, '"keep"', '"remove"');
           UPDATE import_items SET outcome = CASE name WHEN 'a' THEN 'releasing' ELSE 'pending' END
           WHERE name IS NOT NULL;
           INSERT INTO jobs (id, task, due_ms, attempt)
           SELECT id, '{"kind":"import"}', 0, 1 FROM imports WHERE TRUE
           ON CONFLICT (id) DO UPDATE SET due_ms = 0, attempt = 2"#,
    );
    assert_eq!(
        outcomes(&server, &path),
        json!({"a": "released", "b": "released", "c": "released"})
    );
    assert_eq!(
        server
            .site
            .execute("UPDATE tabulars SET origin = NULL WHERE origin IS NOT NULL"),
        0
    );
    assert_eq!(
        (
            server.names("namespaces/ns/tables"),
            old.names("namespaces/ns/tables")
        ),
        (json!(["a", "b", "c"]), json!([]))
    );
}

#[test]
fn a_table_moves_between_managed_catalogs_without_its_grants() {
    let server = Server::start();
    server.create_catalog("old", &server.site.location("old"), json!({}));
    let old = server.at("old");
    old.create_namespace(&["ns"]);
    let before = old.create_table("t", json!({}))["metadata-location"].take();
    old.post(
        "namespaces/ns/generic-tables",
        json!({"name": "g", "format": "csv"}),
    )
    .ok();
    let grants = "m/catalogs/old/catalog-roles/catalog_admin/grants";
    server.put(grants, grant("ns/t", "TABLE_DROP")).expect(201);

    server
        .post(IMPORTS, json!({"from": "old"}))
        .refused(400, "--release");
    assert_eq!(
        import(&server, json!({"sourceEntries": "remove"})),
        json!({"t": "released", "g": "released"})
    );
    assert_eq!(
        (file(&server, "t"), old.names("namespaces/ns/tables")),
        (before, json!([]))
    );
    assert!(!server.get(grants).ok().to_string().contains("TABLE_DROP"));
    server.commit("t", set_property("k", "v")).ok();
}

#[test]
fn an_import_needs_rights_on_both_catalogs_and_a_managed_target() {
    let (server, _) = with_source();
    let ana = server.user("ana", &[("", "CATALOG_MANAGE_METADATA")]);
    ana.post(IMPORTS, json!({"from": "old"}))
        .refused(403, "no grant in catalog old");
    server
        .user("bo", &[("", "TABLE_CREATE")])
        .get(IMPORTS)
        .refused(403, "CATALOG_MANAGE_METADATA");
    server
        .post("m/catalogs/old/imports", json!({"from": "default"}))
        .refused(400, "only a managed catalog");
    server
        .post(IMPORTS, json!({"from": "default"}))
        .refused(400, "itself");
    server
        .post(IMPORTS, json!({"from": "nope"}))
        .refused(404, "Catalog does not exist");
    server
        .post(IMPORTS, json!({"from": "old", "dry_run": true}))
        .refused(400, "unknown field");
    server
        .get(&start(&server, json!({})).replace("default", "old"))
        .refused(404, "Import does not exist");
}
