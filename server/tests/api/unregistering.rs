//! Tests unregistering, which removes a table from the catalog and leaves its files.

use crate::support::*;

const UNREGISTER: &str = "namespaces/ns/tables/t/unregister";

#[test]
fn the_last_metadata_is_returned_and_every_file_stays() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let last = server.commit("t", set_property("k", "v")).ok();
    let files = files_below(&server.site.warehouse());
    let unregistered = server.post(UNREGISTER, Value::Null).ok();
    assert_eq!(
        unregistered,
        json!({"metadata-location": last["metadata-location"], "metadata": last["metadata"]})
    );
    assert_eq!(files_below(&server.site.warehouse()), files);

    server
        .commit("t", set_property("late", "v"))
        .refused(404, "NoSuchTableException");
    server
        .post(UNREGISTER, Value::Null)
        .refused(404, "NoSuchTableException");
    assert_eq!(
        server
            .register("again", &last["metadata-location"], false)
            .ok()["metadata"],
        last["metadata"]
    );
    assert_eq!(
        each(
            &server.get("m/audit?action=unregister-table").ok()["records"],
            "object"
        ),
        json!(["table ns.t"])
    );
}

#[test]
fn it_holds_exactly_the_commits_that_any_replica_acknowledged() {
    let first = Server::start();
    let replicas = [first.site.serve(&[]), first];
    for _ in 0..5 {
        let properties = json!({
            "write.metadata.delete-after-commit.enabled": "true",
            "write.metadata.previous-versions-max": "1",
        });
        replicas[0].create_table("t", json!({"properties": properties}));
        // The first racer unregisters the table, and returns the keys in its last metadata. The
        // others commit until the table is gone, and return the keys that were acknowledged.
        let mut keys = race(7, |index| {
            let replica = &replicas[index % 2];
            if index == 0 {
                eventually("commits flow", || {
                    replica.load("t")["metadata"]["properties"]
                        .as_object()
                        .unwrap()
                        .len()
                        > 12
                });
                let mut reply = replica.post(UNREGISTER, Value::Null);
                while reply.status == 409 {
                    reply = replica.post(UNREGISTER, Value::Null);
                }
                let last = reply.ok();
                assert!(local_path(&last["metadata-location"]).exists());
                let keys = last["metadata"]["properties"].as_object().unwrap().keys();
                return keys.filter(|key| key.starts_with("key")).cloned().collect();
            }
            let mut acknowledged = Vec::new();
            for serial in 0.. {
                let key = format!("key {index} {serial}");
                match replica.commit("t", set_property(&key, "v")).status {
                    200 => acknowledged.push(key),
                    404 => break,
                    _ => {}
                }
            }
            acknowledged
        });
        let mut returned = keys.remove(0);
        let mut acknowledged = keys.concat();
        returned.sort();
        acknowledged.sort();
        assert_eq!(returned, acknowledged);
    }
}
