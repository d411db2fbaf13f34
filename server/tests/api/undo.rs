//! Tests the restoring of dropped tables and views, and protection against a drop.

use crate::dropping::table_at;
use crate::support::*;

const NS: &str = "m/catalogs/default/namespaces/ns";
const PURGE: &str = "namespaces/ns/tables/t?purgeRequested=true";

fn dropped(client: &Client, query: &str) -> Value {
    client
        .get(&format!("m/catalogs/default/dropped-{query}"))
        .ok()["dropped"]
        .take()
}

fn restore(client: &Client, name: &str, body: Value) -> Reply {
    client.post(&format!("{NS}/dropped-tables/{name}/restore"), body)
}

/// Counts the files below a folder of the warehouse.
fn files(server: &Server, folder: &str) -> usize {
    files_below(&server.site.warehouse().join(folder)).len()
}

#[test]
fn a_purged_table_comes_back_with_its_files_grants_and_policies() {
    let server = Server::start();
    let created = table_at(&server, "t", json!({}));
    let reader = server.user(
        "reader",
        &[("ns/t", "TABLE_READ_DATA"), ("ns", "VIEW_LIST")],
    );
    server
        .post(
            "namespaces/ns/policies",
            policy("p", "snapshot-expiry", json!({"enable": false})),
        )
        .ok();
    server
        .put("namespaces/ns/policies/p/mappings", target("ns/t"))
        .expect(204);
    server.delete(PURGE).expect(204);
    let held = &dropped(&server, "tables")[0];
    assert_eq!(
        (&held["name"], &held["purge"], &held["metadataLocation"]),
        (&json!("t"), &json!(true), &created["metadata-location"])
    );
    let hold_ms =
        held["expiryTimestamp"].as_i64().unwrap() - held["dropTimestamp"].as_i64().unwrap();
    assert_eq!((hold_ms + 30_000) / 60_000, 24 * 60);

    server.create_table("t", json!({}));
    reader
        .get("namespaces/ns/tables/t")
        .refused(403, "TABLE_READ_PROPERTIES");
    restore(&server, "t", json!({})).refused(409, "restore it under another");
    let token = reader.token.clone().unwrap();
    let server = server.restart();
    restore(&server, "t", json!({"to": identifier("ns.back")})).expect(204);
    assert_eq!(
        server.with_token(&token).load("back")["metadata"],
        created["metadata"]
    );
    let applicable = server
        .get("applicable-policies?namespace=ns&target-name=back")
        .ok();
    assert_eq!(
        each(&applicable["applicable-policies"], "name"),
        json!(["p"])
    );
    assert_eq!(
        (dropped(&server, "tables"), files(&server, "t")),
        (json!([]), 2)
    );
    assert_eq!(
        server.site.execute("DELETE FROM jobs"),
        0,
        "the purge has been called off"
    );
    server
        .post(
            "namespaces/ns/tables",
            table("u", json!({"location": server.site.location("t")})),
        )
        .refused(403, "overlaps");
    restore(&server, "t", json!({})).refused(404, "no dropped table ns.t");
}

#[test]
fn a_purge_runs_when_its_hold_ends_or_is_ended() {
    let server = Server::start();
    server
        .put(
            "m/catalogs/default",
            json!({"properties": {"nunatak.drop-hold": "7"}}),
        )
        .refused(400, "such as 7d");
    for (hold, is_ended) in [("1s", false), ("7d", true)] {
        server.hold_drops_for(hold);
        table_at(&server, "t", json!({}));
        server.delete(PURGE).expect(204);
        if is_ended {
            server.delete(&format!("{NS}/dropped-tables/t")).expect(204);
        }
        eventually("it is purged", || files(&server, "t") == 0);
        restore(&server, "t", json!({})).refused(404, "no dropped table");
    }
    table_at(&server, "t", json!({}));
    server.delete(PURGE).expect(204);
    server.delete("namespaces/ns").expect(204);
    server.delete("m/catalogs/default").expect(204);
    eventually("a deleted catalog holds nothing", || {
        files(&server, "t") == 0
    });
}

#[test]
fn only_its_own_namespace_can_take_a_held_folder_and_then_nothing_is_deleted() {
    let server = Server::start();
    let first = table_at(&server, "t", json!({}));
    server.delete(PURGE).expect(204);
    server.create_namespace(&["other"]);
    let there = table("t", json!({"location": server.site.location("t")}));
    server
        .post("namespaces/other/tables", there.clone())
        .refused(403, "can still be restored");
    server.create_table("sibling", json!({}));
    server
        .commit(
            "sibling",
            set_property("write.data.path", &server.site.location("t")),
        )
        .refused(403, "can still be restored");
    server.post("namespaces/ns/tables", there).ok();
    assert_eq!(
        each(
            &server.get("m/audit?action=call-off-purge").ok()["records"],
            "object"
        ),
        json!(["table ns.t"])
    );
    let held = &dropped(&server, "tables")[0];
    assert_eq!(
        (&held["purge"], server.site.execute("DELETE FROM jobs")),
        (&json!(false), 0)
    );
    restore(&server, "t", json!({"to": identifier("ns.u")})).refused(409, "has its location now");

    server.delete("namespaces/ns/tables/t").expect(204);
    restore(&server, "t", json!({"id": held["id"]})).expect(204);
    assert_eq!((server.load("t"), files(&server, "t")), (first, 3));
}

#[test]
fn views_and_generic_tables_come_back_too_also_after_their_namespace_was_dropped() {
    let server = Server::start();
    let created = server.post("namespaces/ns/views", view("v")).ok();
    let generic = server
        .post(
            "namespaces/ns/generic-tables",
            json!({"name": "g", "format": "csv"}),
        )
        .ok();
    for path in [
        "namespaces/ns/views/v",
        "namespaces/ns/generic-tables/g",
        "namespaces/ns",
    ] {
        server.delete(path).expect(204);
    }
    assert_eq!(
        ["tables", "views"].map(|kind| each(&dropped(&server, kind), "name")),
        [json!(["g"]), json!(["v"])]
    );
    restore(&server, "g", json!({})).refused(404, "Namespace does not exist");
    server.create_namespace(&["ns"]);
    restore(&server, "v", json!({})).refused(404, "no dropped table");
    restore(&server, "g", json!({})).expect(204);
    server
        .post(&format!("{NS}/dropped-views/v/restore"), json!({}))
        .expect(204);
    assert_eq!(
        (
            server.get("namespaces/ns/views/v").ok(),
            server.get("namespaces/ns/generic-tables/g").ok()
        ),
        (created, generic)
    );
}

#[test]
fn what_was_unregistered_or_has_lost_its_files_is_not_restored() {
    let server = Server::start();
    table_at(&server, "t", json!({}));
    server.create_table("u", json!({}));
    server
        .post("namespaces/ns/tables/u/unregister", Value::Null)
        .ok();
    restore(&server, "u", json!({})).refused(404, "no dropped table");
    server.delete("namespaces/ns/tables/t").expect(204);
    std::fs::remove_dir_all(server.site.warehouse().join("t")).unwrap();
    restore(&server, "t", json!({})).refused(404, "something else has deleted");
    server.create_jdbc_catalog();
    server
        .get("m/catalogs/old/dropped-tables")
        .refused(406, "external");
}

#[test]
fn a_restore_widens_nobodys_access() {
    let server = Server::start();
    server.create_namespace(&["other"]);
    server.create_table("t", json!({}));
    let reader = server.user(
        "reader",
        &[
            ("ns/t", "TABLE_READ_DATA"),
            ("other", "TABLE_FULL_METADATA"),
        ],
    );
    server.delete("namespaces/ns/tables/t").expect(204);
    reader
        .get("m/catalogs/default/dropped-tables")
        .refused(403, "TABLE_LIST");
    assert_eq!(dropped(&reader, "tables?namespace=other"), json!([]));
    restore(&reader, "t", json!({"to": identifier("other.mine")}))
        .refused(403, "TABLE_DROP on namespace ns");

    server
        .post(
            &format!("{}?cascade=true", grants_of("reader")),
            grant("ns", "TABLE_READ_DATA"),
        )
        .expect(201);
    restore(&server, "t", json!({})).expect(204);
    reader
        .get("namespaces/ns/tables/t")
        .refused(403, "TABLE_READ_PROPERTIES");
}

#[test]
fn of_two_restores_one_wins_and_the_listing_comes_in_pages() {
    let server = Server::start();
    for name in ["a", "b", "c"] {
        server.create_table(name, json!({}));
        server
            .delete(&format!("namespaces/ns/tables/{name}?purgeRequested=true"))
            .expect(204);
    }
    let first = server
        .get("m/catalogs/default/dropped-tables?pageSize=2")
        .ok();
    let rest = dropped(
        &server,
        &format!("tables?pageToken={}", text(&first["nextPageToken"])),
    );
    assert_eq!(
        [each(&first["dropped"], "name"), each(&rest, "name")],
        [json!(["c", "b"]), json!(["a"])]
    );
    let mut statuses = race(6, |index| {
        restore(
            &server,
            "a",
            json!({"to": identifier(&format!("ns.n{index}"))}),
        )
        .status
    });
    statuses.sort();
    assert_eq!(statuses, [204, 404, 404, 404, 404, 404]);
}

#[test]
fn a_protected_table_or_namespace_cannot_be_dropped() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.create_namespace(&["ns", "inner"]);
    let protect = |path: &str, on: bool| {
        server
            .put(&format!("{NS}{path}/protection"), json!({"protected": on}))
            .ok()
    };
    protect("/tables/t", true);
    server.delete(PURGE).refused(403, "it is protected");
    server
        .post("namespaces/ns/tables/t/unregister", Value::Null)
        .refused(403, "protected");
    server.rename("tables", "ns.t", "ns.u").expect(204);
    assert_eq!(
        server.get(&format!("{NS}/tables/u/protection")).ok(),
        json!({"protected": true})
    );
    protect("/tables/u", false);

    protect("", true);
    for path in [
        "namespaces/ns/tables/u",
        "namespaces/ns%1Finner",
        "namespaces/ns",
    ] {
        server
            .delete(path)
            .refused(403, "namespace ns is protected");
    }
    protect("", false);
    for path in [
        "namespaces/ns/tables/u",
        "namespaces/ns%1Finner",
        "namespaces/ns",
    ] {
        server.delete(path).expect(204);
    }
}

#[test]
fn a_table_cannot_be_moved_out_of_a_protected_namespace() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.create_namespace(&["scratch"]);
    server
        .put(&format!("{NS}/protection"), json!({"protected": true}))
        .ok();
    server
        .rename("tables", "ns.t", "scratch.t")
        .refused(403, "namespace ns is protected");
    server.rename("tables", "ns.t", "ns.u").expect(204);
}

#[test]
fn a_protected_table_is_neither_replaced_nor_given_to_another_catalog() {
    let server = Server::start();
    let first = server.create_table("t", json!({}));
    let latest = server.commit("t", set_property("k", "v")).ok();
    server.create_catalog("other", &server.site.location(""), json!({}));
    let release = |dry_run: bool| {
        let request = json!({"from": "default", "sourceEntries": "remove", "dryRun": dry_run});
        let id = server.post("m/catalogs/other/imports", request).expect(202)["id"].take();
        let path = format!("m/catalogs/other/imports/{}", text(&id));
        eventually("the import ends", || {
            server.get(&path).ok()["state"] == "finished"
        });
        server.get(&format!("{path}/items")).ok()["items"][1].take()
    };
    for (path, holder) in [
        ("/tables/t", "it is protected"),
        ("", "namespace ns is protected"),
    ] {
        let protect = |on: bool| {
            server
                .put(&format!("{NS}{path}/protection"), json!({"protected": on}))
                .ok()
        };
        protect(true);
        server
            .register("t", &first["metadata-location"], true)
            .refused(403, holder);
        for item in [release(true), release(false)] {
            assert!(
                item["outcome"] == "failed" && text(&item["reason"]).contains(holder),
                "{item}"
            );
        }
        assert_eq!(
            server.load("t")["metadata-location"],
            latest["metadata-location"]
        );
        protect(false);
    }
    server.register("t", &first["metadata-location"], true).ok();
    assert_eq!(release(false)["outcome"], "released");
}

#[test]
fn a_restore_that_is_refused_leaves_the_purge_in_force() {
    let server = Server::start();
    table_at(&server, "t", json!({}));
    server.delete(PURGE).expect(204);
    server.create_table("t", json!({}));
    restore(&server, "t", json!({})).refused(409, "is taken");
    server.delete(&format!("{NS}/dropped-tables/t")).expect(204);
    eventually("the purge has run", || files(&server, "t") == 0);
}
