//! Tests the loading of tables, and the metadata files that the server writes for them.

use std::fs;

use crate::support::*;

#[test]
fn snapshots_refs_has_its_own_etag() {
    let server = Server::start();
    server.create_table("t", json!({}));
    for id in 1..=3 {
        server.commit("t", append("main", id, id, json!({}))).ok();
    }
    server
        .commit(
            "t",
            json!([
                {"action": "set-snapshot-ref", "ref-name": "v", "type": "tag", "snapshot-id": 2},
            ]),
        )
        .ok();
    let load = |mode: &str, etag: &str| {
        let request = server.request("GET", &format!("namespaces/ns/tables/t?snapshots={mode}"));
        Reply::of(request.header("If-None-Match", etag))
    };
    let refs = load("refs", "");
    let all = load("all", "");
    assert_eq!(
        each(&refs.body["metadata"]["snapshots"], "snapshot-id"),
        json!([2, 3])
    );
    assert_eq!(
        each(&all.body["metadata"]["snapshots"], "snapshot-id"),
        json!([1, 2, 3])
    );
    assert_eq!(
        refs.body["metadata-location"],
        all.body["metadata-location"]
    );
    load("some", "").refused(400, "all or refs");

    assert_eq!(load("all", refs.header("etag")).status, 200);
    assert_eq!(
        load("all", &format!("\"other\", W/{}", all.header("etag"))).expect(304),
        Value::Null
    );
    let committed = server.commit("t", set_property("k", "v"));
    assert_eq!(load("all", all.header("etag")).status, 200);
    assert_eq!(load("all", committed.header("etag")).status, 304);
}

#[test]
fn what_java_accepts_is_accepted_and_survives_a_restart() {
    let server = Server::start();
    let day = json!({"name": "d", "source-id": 2, "field-id": 1000, "transform": "day"});
    let hour = json!({"name": "h", "source-id": 2, "field-id": 1001, "transform": "hour"});
    server.create_table("evolved", json!({"partition-spec": {"fields": [day]}}));
    let add_hour = json!([
        {"action": "add-spec", "spec": {"fields": [day, hour]}},
        {"action": "set-default-spec", "spec-id": -1},
    ]);
    server.commit("evolved", add_hour).ok();
    let five_minutes_ago = nunatak_catalog::now_ms() - 300_000;
    server
        .commit("evolved", append("main", 1, 1, json!({})))
        .ok();
    server
        .commit(
            "evolved",
            append("main", 2, 2, json!({"timestamp-ms": five_minutes_ago})),
        )
        .ok();

    let types = [
        "variant",
        "geometry",
        "geography(srid:4269, karney)",
        "unknown",
    ];
    let field =
        |(name, id)| json!({"id": id, "name": format!("c{id}"), "required": false, "type": name});
    let fields: Value = types.into_iter().zip(1..).map(field).collect();
    server.create_table(
        "v3",
        json!({
            "schema": {"type": "struct", "fields": fields},
            "properties": {"format-version": "3"},
        }),
    );

    server.create_table("v1", json!({"properties": {"format-version": "1"}}));
    server.commit("v1", append("main", 1, 0, json!({}))).ok();
    server
        .commit(
            "v1",
            json!([
                {"action": "set-snapshot-ref", "ref-name": "v", "type": "tag", "snapshot-id": 1},
            ]),
        )
        .ok();

    let server = server.restart();
    let commit_to = |name| server.commit(name, set_property("k", "v")).ok();
    let evolved = commit_to("evolved");
    let v3 = commit_to("v3");
    let v1 = commit_to("v1");
    assert_eq!(
        evolved["metadata"]["partition-specs"][1]["fields"],
        json!([day, hour])
    );
    assert_eq!(
        evolved["metadata"]["snapshots"][1]["timestamp-ms"],
        five_minutes_ago
    );
    assert_eq!(
        each(&v3["metadata"]["schemas"][0]["fields"], "type"),
        json!(types)
    );
    assert_eq!(
        v1["metadata"]["refs"]["v"],
        json!({"snapshot-id": 1, "type": "tag"})
    );
}

#[test]
fn metadata_is_compressed_and_placed_as_the_table_asks() {
    let server = Server::start();
    let folder = server.site.location("elsewhere");
    let properties = json!({
        "write.metadata.compression-codec": "GZIP",
        "write.metadata.path": format!("{folder}/"),
    });
    server.create_table("t", json!({"properties": properties}));
    let committed = server.commit("t", set_property("k", "v")).ok();
    let file = text(&committed["metadata-location"]);
    assert!(
        file.starts_with(&format!("{folder}/00001-")) && file.ends_with(".gz.metadata.json"),
        "{file}"
    );
    let stored = flate2::read::GzDecoder::new(fs::File::open(local_path(&json!(file))).unwrap());
    assert_eq!(
        serde_json::from_reader::<_, Value>(stored).unwrap(),
        committed["metadata"]
    );
    assert_eq!(server.restart().load("t"), committed);
}

#[test]
fn old_metadata_files_are_deleted_only_on_request() {
    let server = Server::start();
    for (name, delete, files) in [("kept", "false", 6), ("tidy", "true", 3)] {
        let properties = json!({
            "write.metadata.previous-versions-max": "2",
            "write.metadata.delete-after-commit.enabled": delete,
        });
        server.create_table(name, json!({"properties": properties}));
        for round in 0..5 {
            server
                .commit(name, set_property("k", &round.to_string()))
                .ok();
        }
        let table = &server.load(name)["metadata"];
        let logged = each(&table["metadata-log"], "metadata-file");
        assert_eq!(
            logged
                .as_array()
                .unwrap()
                .iter()
                .filter(|file| local_path(file).exists())
                .count(),
            2
        );
        assert_eq!(files_below(&local_path(&table["location"])).len(), files);
    }
}

#[test]
fn a_registered_log_cannot_get_another_tables_file_deleted() {
    let server = Server::start();
    let victim = server.create_table("victim", json!({}));
    let forged = merged(
        victim["metadata"].clone(),
        json!({
            "location": server.site.location("forged"),
            "properties": {
                "write.metadata.previous-versions-max": "1",
                "write.metadata.delete-after-commit.enabled": "true",
            },
            "metadata-log": [{"timestamp-ms": 1, "metadata-file": victim["metadata-location"]}],
        }),
    );
    let file = json!(server.site.location("forged.metadata.json"));
    fs::write(local_path(&file), forged.to_string()).unwrap();
    server.register("forged", &file, false).ok();
    assert_eq!(
        each(
            &server.commit("forged", set_property("k", "v")).ok()["metadata"]["metadata-log"],
            "metadata-file"
        ),
        json!([file])
    );
    assert!(local_path(&victim["metadata-location"]).exists());
}

#[test]
fn a_lost_or_altered_file_is_reported_by_name_and_can_be_repaired() {
    let server = Server::start();
    let good = server.create_table("t", json!({}));
    let file = server.commit("t", set_property("k", "v")).ok()["metadata-location"].clone();
    fs::remove_file(local_path(&file)).unwrap();
    server
        .get("namespaces/ns/tables/t")
        .refused(404, text(&file));
    fs::write(local_path(&file), good["metadata"].to_string()).unwrap();
    let server = server.restart();
    server
        .get("namespaces/ns/tables/t")
        .refused(500, text(&file));
    server.register("t", &good["metadata-location"], true).ok();
    assert_eq!(server.load("t"), good);
}

#[test]
fn tables_work_with_no_room_in_the_cache() {
    let server = Site::new().serve(&[("NUNATAK_CACHE_SIZE", "0")]);
    server.create_table("t", json!({}));
    let committed = server.commit("t", append("main", 1, 1, json!({}))).ok();
    assert_eq!(server.load("t?snapshots=refs"), committed);
}

#[test]
fn the_long_spelling_of_a_spatial_type_is_the_same_schema() {
    let server = Server::start();
    let schema_with = |types: [&str; 3]| {
        let field = |(id, kind)| json!({"id": id, "name": format!("c{id}"), "required": false, "type": kind});
        json!({"type": "struct", "fields": (1..).zip(types).map(field).collect::<Value>()})
    };
    let short = schema_with(["geometry", "geography", "geography(srid:4269)"]);
    let created = server.create_table(
        "t",
        json!({"schema": short, "properties": {"format-version": "3"}}),
    );

    let long = schema_with([
        "geometry(OGC:CRS84)",
        "geography(OGC:CRS84, spherical)",
        "geography(srid:4269, spherical)",
    ]);
    let committed = server
        .commit("t", json!([{"action": "add-schema", "schema": long}]))
        .ok();
    assert_eq!(
        committed["metadata"]["schemas"],
        created["metadata"]["schemas"]
    );
}
