//! Tests that no table's location overlaps another's or lies outside the catalog's storage.

use std::fs;

use crate::support::*;

#[test]
fn a_reused_name_gets_a_new_location() {
    let server = Server::start();
    let old = server.create_table("t", json!({}));
    server.rename("tables", "ns.t", "ns.old").expect(204);
    assert_ne!(
        server.create_table("t", json!({}))["metadata"]["location"],
        old["metadata"]["location"]
    );
}

#[test]
fn no_route_lets_a_table_reach_into_another_or_out_of_the_catalog() {
    let server = Server::start();
    let site = &server.site;
    let theirs = site.location("area/theirs");
    server.create_table("theirs", json!({"location": theirs}));
    server.create_table("mine", json!({}));
    let staged = server.create_table("new", json!({"stage-create": true}))["metadata"].clone();
    std::os::unix::fs::symlink(
        site.warehouse().join("area"),
        site.warehouse().join("alias"),
    )
    .unwrap();
    let loose_file = json!(site.location("loose.metadata.json"));
    fs::write(local_path(&loose_file), "").unwrap();
    let before = files_below(&site.warehouse());

    for (place, status, cause) in [
        (theirs.clone(), 403, "overlaps"),
        (format!("{theirs}/data/"), 403, "overlaps"),
        (theirs.replace("file:///", "file:/"), 403, "overlaps"),
        (theirs.replace("file://", ""), 403, "overlaps"),
        (site.location("area"), 403, "overlaps"),
        (site.location("alias/theirs"), 403, "overlaps"),
        (site.location(""), 403, "whole catalog"),
        (site.location("x/../area/theirs"), 400, "'..'"),
        (
            format!("file://{}-next-door", site.warehouse().display()),
            403,
            "allowed locations",
        ),
        ("s3://bucket/t".into(), 403, "allowed locations"),
        ("relative/path".into(), 400, "absolute"),
    ] {
        for key in ["location", "write.data.path", "write.metadata.path"] {
            let (fields, update) = match key {
                "location" => (
                    json!({key: place}),
                    json!([{"action": "set-location", "location": place}]),
                ),
                _ => (
                    json!({"properties": {key: place}}),
                    set_property(key, &place),
                ),
            };
            let metadata = merged(staged.clone(), fields.clone());
            fs::write(local_path(&loose_file), metadata.to_string()).unwrap();
            for reply in [
                server.post("namespaces/ns/tables", table("new", fields.clone())),
                server.post(
                    "namespaces/ns/tables",
                    merged(table("new", fields.clone()), json!({"stage-create": true})),
                ),
                server.post("namespaces/ns/tables/new", completion(&metadata)),
                server.register("new", &loose_file, false),
                server.commit("mine", update),
                server.post("namespaces/ns/views", merged(view("new"), fields)),
            ] {
                reply.refused(status, cause);
            }
        }
    }
    assert_eq!(files_below(&site.warehouse()), before);
    server
        .register("new", &server.load("theirs")["metadata-location"], false)
        .refused(403, "overlaps");
    server
        .register("new", &json!("file:///etc/passwd"), false)
        .refused(403, "allowed locations");
}

#[test]
fn a_table_may_use_its_own_folder_and_keeps_those_it_left() {
    let server = Server::start();
    let at = |path| json!({"location": server.site.location(path)});
    let move_to = |path| {
        server
            .commit(
                "t",
                json!([merged(json!({"action": "set-location"}), at(path))]),
            )
            .ok()
    };
    server.create_table("t", at("old/t"));
    server
        .commit(
            "t",
            set_property("write.data.path", &server.site.location("old/t/d")),
        )
        .ok();
    server.create_table("neighbour", at("old/t2"));
    move_to("new/inner");
    move_to("new");
    for taken in ["old/t", "new/inner", "new/other"] {
        server
            .post("namespaces/ns/tables", table("u", at(taken)))
            .refused(403, "overlaps");
    }
    server.delete("namespaces/ns/tables/t").expect(204);
    server.create_table("u", at("old/t"));
}

#[test]
fn of_tables_racing_for_nested_locations_one_wins() {
    let first = Server::start();
    let replicas = [first.site.serve(&[]), first];
    let statuses = race(12, |depth| {
        let location = replicas[0].site.location(&"deep/".repeat(depth + 1));
        replicas[depth % 2]
            .post(
                "namespaces/ns/tables",
                table(&format!("t{depth}"), json!({"location": location})),
            )
            .status
    });
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((count(200), count(403)), (1, 11));
}

#[test]
fn two_creates_in_one_transaction_cannot_share_a_location() {
    let server = Server::start();
    let create = completion(&server.create_table("a", json!({"stage-create": true}))["metadata"]);
    server
        .post(
            "transactions/commit",
            transaction(&[("ns.a", create.clone()), ("ns.b", create)]),
        )
        .refused(403, "overlaps");
}

#[test]
fn a_namespaces_location_is_checked_and_inherited() {
    let server = Server::start();
    let set = |location: &str| {
        server.post(
            "namespaces/ns/properties",
            json!({"updates": {"location": location}}),
        )
    };
    set("file:///etc").refused(403, "allowed locations");
    set(&server.site.location("team")).ok();
    server.create_namespace(&["ns", "child"]);
    let created = server
        .post("namespaces/ns%1Fchild/tables", table("t", json!({})))
        .ok();
    assert!(
        text(&created["metadata"]["location"]).starts_with(&server.site.location("team/child/t-"))
    );
}

#[test]
fn no_table_can_take_in_the_servers_own_files() {
    let site = Site::embedded();
    let server = site.serve(&[("NUNATAK_ALLOW_PATHS", site.path("").to_str().unwrap())]);
    let storage = json!({"storageType": "FILE", "allowedLocations": [site.path("")]});
    let elsewhere = json!({"default-base-location": site.path("lake")});
    server
        .put(
            "m/catalogs/default",
            json!({"storageConfigInfo": storage, "properties": elsewhere}),
        )
        .ok();
    let data_dir = json!({"location": site.path("nunatak-data")});
    server
        .post("namespaces/ns/tables", table("t", data_dir))
        .refused(403, "server's own files");
    for file in ["nunatak-data/secret-key", "nunatak-data/nunatak.db-wal"] {
        server
            .register("t", &json!(site.path(file)), false)
            .refused(403, "server's own files");
    }
    server
        .register("t", &json!(site.path("lake/file#12")), false)
        .refused(400, "cannot end in");
}

#[test]
fn a_table_in_a_namespaces_folder_does_not_block_the_namespace() {
    let server = Server::start();
    server.create_table("squatter", json!({"location": server.site.location("ns")}));
    assert!(
        text(&server.create_table("t", json!({}))["metadata"]["location"])
            .starts_with(&server.site.location("t-"))
    );
}
