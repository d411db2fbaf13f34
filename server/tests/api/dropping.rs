//! Tests which files a drop leaves and which a purge deletes.

use std::fs;

use crate::support::*;

/// Starts a server whose catalog purges a dropped table at once.
fn without_hold() -> Server {
    let server = Server::start();
    server.hold_drops_for("0");
    server
}

/// Creates a table in a folder of its own name, and puts a data file there.
pub fn table_at(server: &Server, name: &str, properties: Value) -> Value {
    let created = server.create_table(
        name,
        json!({"location": server.site.location(name), "properties": properties}),
    );
    let folder = server.site.warehouse().join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("data.parquet"), "rows").unwrap();
    created
}

/// Waits until all purges so far have run. It purges one more table and waits for that, which is
/// enough because jobs run in order.
fn await_purges(server: &Server) {
    table_at(server, "sentinel", json!({}));
    server
        .delete("namespaces/ns/tables/sentinel?purgeRequested=True")
        .expect(204);
    eventually("the sentinel is purged", || {
        !server.site.warehouse().join("sentinel").exists()
    });
}

#[test]
fn files_stay_unless_a_purge_is_requested() {
    let server = without_hold();
    let created = table_at(&server, "t", json!({}));
    for query in ["", "?purgeRequested=False", "?purgeRequested=false"] {
        server
            .delete(&format!("namespaces/ns/tables/t{query}"))
            .expect(204);
        assert_eq!(server.head("namespaces/ns/tables/t"), 404);
        await_purges(&server);
        assert_eq!(
            server
                .register("t", &created["metadata-location"], false)
                .ok(),
            created
        );
    }
    server
        .delete("namespaces/ns/tables/t?purgeRequested=maybe")
        .refused(400, "purgeRequested");
    assert_eq!(files_below(&server.site.warehouse()).len(), 2);
}

#[test]
fn a_purge_takes_only_the_tables_own_files() {
    let server = without_hold();
    table_at(
        &server,
        "t",
        json!({"write.metadata.path": server.site.location("t-metadata")}),
    );
    table_at(&server, "t2", json!({}));
    table_at(&server, "shared", json!({"gc.enabled": "false"}));
    server
        .delete("namespaces/ns/tables/t?purgeRequested=true")
        .expect(204);
    server
        .delete("namespaces/ns/tables/shared?purgeRequested=true")
        .expect(204);
    await_purges(&server);
    let count = |folder| files_below(&server.site.warehouse().join(folder)).len();
    assert_eq!(
        [
            count("t"),
            count("t-metadata"),
            count("t2"),
            count("shared")
        ],
        [0, 0, 2, 2]
    );
}

#[test]
fn a_table_created_where_one_is_being_purged_keeps_its_files() {
    let server = without_hold();
    for _ in 0..10 {
        table_at(&server, "t", json!({}));
        server
            .delete("namespaces/ns/tables/t?purgeRequested=true")
            .expect(204);
    }
    let survivor = table_at(&server, "t", json!({}));
    await_purges(&server);
    assert_eq!(files_below(&server.site.warehouse()).len(), 2);
    assert_eq!(server.load("t"), survivor);
}

#[test]
fn a_purge_that_could_not_run_survives_a_kill() {
    let server = without_hold();
    table_at(&server, "t", json!({}));
    // The purge refuses to go on while the folder is a link.
    let folder = server.site.warehouse().join("t");
    let aside = server.site.warehouse().join("aside");
    fs::rename(&folder, &aside).unwrap();
    std::os::unix::fs::symlink(&aside, &folder).unwrap();
    server
        .delete("namespaces/ns/tables/t?purgeRequested=true")
        .expect(204);
    eventually("the job has failed", || {
        server.process.output().contains("has become a link")
    });
    assert_eq!(
        files_below(&aside).len(),
        3,
        "the table's two files, and the purge's marker"
    );

    let Server { process, site, .. } = server;
    drop(process);
    fs::remove_file(&folder).unwrap();
    fs::rename(&aside, &folder).unwrap();
    let _server = site.serve(&[]);
    eventually("the next server has purged it", || !folder.exists());
}

#[test]
fn replicas_that_share_jobs_run_each_once() {
    let first = without_hold();
    let replicas = [first.site.serve(&[]), first.site.serve(&[]), first];
    race(30, |index| {
        let replica = &replicas[index % 3];
        let name = format!("t{index}");
        table_at(replica, &name, json!({}));
        replica
            .delete(&format!("namespaces/ns/tables/{name}?purgeRequested=true"))
            .expect(204);
    });
    await_purges(&replicas[0]);
    // The 31 jobs are the 30 purges above and the one that `await_purges` has added.
    let jobs = || {
        replicas
            .iter()
            .map(|replica| replica.metric("nunatak_jobs_total"))
            .sum::<u64>()
    };
    eventually("every job has been counted", || jobs() >= 31);
    assert_eq!(jobs(), 31);
    assert!(files_below(&replicas[0].site.warehouse()).is_empty());
}

#[test]
fn a_registered_table_guards_the_folder_that_it_moved_from() {
    let server = without_hold();
    table_at(&server, "old", json!({}));
    let moved = server
        .commit(
            "old",
            json!([{"action": "set-location", "location": server.site.location("new")}]),
        )
        .ok();
    server.delete("namespaces/ns/tables/old").expect(204);
    server
        .register("t", &moved["metadata-location"], false)
        .ok();
    let intruder = table("intruder", json!({"location": server.site.location("old")}));
    server
        .post("namespaces/ns/tables", intruder.clone())
        .refused(403, "overlaps");

    server
        .delete("namespaces/ns/tables/t?purgeRequested=true")
        .expect(204);
    await_purges(&server);
    // The old folder keeps three files: the first metadata file, the note of where the table went,
    // and the data file from `table_at`.
    assert_eq!(
        ["old", "new"].map(|folder| files_below(&server.site.warehouse().join(folder)).len()),
        [3, 0]
    );
    server.post("namespaces/ns/tables", intruder).ok();
}

#[test]
fn purging_a_table_spares_the_one_that_it_was_registered_over() {
    let server = without_hold();
    let displaced = table_at(&server, "t", json!({"gc.enabled": "false"}));
    let other = table_at(&server, "other", json!({}));
    server.delete("namespaces/ns/tables/other").expect(204);
    server.register("t", &other["metadata-location"], true).ok();
    server
        .delete("namespaces/ns/tables/t?purgeRequested=true")
        .expect(204);
    await_purges(&server);
    assert_eq!(files_below(&server.site.warehouse()).len(), 2);
    assert_eq!(
        server
            .register("again", &displaced["metadata-location"], false)
            .ok(),
        displaced
    );
}
