//! An `EXTERNAL` catalog without a connection is a read-only copy, which notifications feed.

use crate::support::*;

const TABLE: &str = "namespaces/a%1Fb/tables/t";

/// A mirror, and the files of a table that another server owns.
struct Mirror {
    server: Server,
    client: Client,
    /// The table's metadata files, oldest first.
    files: Vec<Value>,
}

impl Mirror {
    fn start() -> Self {
        let server = Server::start();
        let location = server.site.location("theirs/t");
        let mut files = vec![
            server.create_table("t", json!({"location": location}))["metadata-location"].take(),
        ];
        for value in ["1", "2"] {
            files.push(
                server.commit("t", set_property("k", value)).ok()["metadata-location"].take(),
            );
        }
        server
            .post("namespaces/ns/tables/t/unregister", Value::Null)
            .ok();
        let client = server.create_mirror("copy", &server.site.location("theirs"));
        Self {
            server,
            client,
            files,
        }
    }

    fn notify(&self, kind: &str, timestamp: i64, version: usize) -> Reply {
        let body = notification(kind, timestamp, &self.files[version]);
        self.client.post(&format!("{TABLE}/notifications"), body)
    }

    fn version(&self) -> usize {
        let file = self.client.get(TABLE).ok()["metadata-location"].take();
        self.files.iter().position(|known| *known == file).unwrap()
    }
}

#[test]
fn notifications_create_move_and_drop_a_table_and_touch_no_file() {
    let mirror = Mirror::start();
    let stored = files_below(&mirror.server.site.warehouse());
    mirror.notify("VALIDATE", 1, 0).expect(204);
    assert_eq!(
        mirror.client.get("namespaces").ok()["namespaces"],
        json!([])
    );

    mirror.notify("CREATE", 10, 0).expect(204);
    assert_eq!(mirror.version(), 0);
    mirror.notify("UPDATE", 20, 2).expect(204);
    assert_eq!(
        mirror.client.get(TABLE).ok()["metadata"]["properties"]["k"],
        "2"
    );
    // The owner may also go back to an earlier version.
    mirror.notify("UPDATE", 30, 1).expect(204);
    assert_eq!(mirror.version(), 1);

    let drop = json!({"notification-type": "DROP"});
    mirror
        .client
        .post(&format!("{TABLE}/notifications"), drop)
        .expect(204);
    assert_eq!(mirror.client.head(TABLE), 404);
    mirror
        .notify("DROP", 40, 1)
        .refused(404, "NoSuchTableException");
    assert_eq!(files_below(&mirror.server.site.warehouse()), stored);
}

#[test]
fn a_notification_that_comes_late_is_refused() {
    let mirror = Mirror::start();
    mirror.notify("UPDATE", 10, 1).expect(204);
    for timestamp in [9, 10] {
        mirror
            .notify("UPDATE", timestamp, 0)
            .refused(409, "AlreadyExistsException");
    }
    // One that moves nothing still counts.
    mirror.notify("UPDATE", 30, 1).expect(204);
    mirror
        .notify("UPDATE", 20, 2)
        .refused(409, "newer timestamp");
    assert_eq!(mirror.version(), 1);
}

#[test]
fn of_racing_notifications_the_latest_stays() {
    let mirror = Mirror::start();
    let replica = mirror.server.site.serve(&[]);
    let clients = [mirror.client.clone(), replica.at("copy")];
    let statuses = race(6, |index| {
        let version = if index == 5 { 2 } else { index % 2 };
        let body = notification("UPDATE", index as i64, &mirror.files[version]);
        clients[index % 2]
            .post(&format!("{TABLE}/notifications"), body)
            .status
    });
    assert!(
        statuses.iter().all(|status| [204, 409].contains(status)),
        "{statuses:?}"
    );
    assert_eq!(statuses[5], 204);
    assert_eq!(mirror.version(), 2);
}

#[test]
fn nothing_else_changes_a_mirrors_tables() {
    let mirror = Mirror::start();
    mirror.notify("CREATE", 1, 2).expect(204);
    let stored = files_below(&mirror.server.site.warehouse());
    let client = &mirror.client;
    let change = commit(json!([]), set_property("k", "v"));
    let maintenance = format!("m/catalogs/copy/{TABLE}/maintenance");
    for (path, body) in [
        (TABLE, change.clone()),
        ("transactions/commit", transaction(&[("a.b.t", change)])),
        ("tables/rename", rename("a.b.t", "a.u")),
        ("namespaces/a/tables", table("u", json!({}))),
        (
            "namespaces/a/tables",
            table("u", json!({"stage-create": true})),
        ),
        ("namespaces/a/views", view("v")),
        (
            "m/catalogs/default/imports",
            json!({"from": "copy", "sourceEntries": "remove"}),
        ),
        (&maintenance, json!({"operation": "remove-orphans"})),
        ("m/catalogs/copy/recoveries", json!({})),
        (
            "m/catalogs/copy/imports",
            json!({"from": "default", "sourceEntries": "remove"}),
        ),
    ] {
        client.post(path, body).refused(400, "read-only");
    }
    client
        .delete(&format!("{TABLE}?purgeRequested=true"))
        .refused(400, "read-only");
    assert_eq!(mirror.version(), 2);
    assert_eq!(files_below(&mirror.server.site.warehouse()), stored);

    // No managed table may take the folder, since its purge would empty it.
    let inside = json!({"location": mirror.server.site.location("theirs/t/data")});
    mirror
        .server
        .post("namespaces/ns/tables", table("u", inside))
        .expect(403);
}

#[test]
fn a_notification_is_checked_before_anything_is_created() {
    let mirror = Mirror::start();
    let path = format!("{TABLE}/notifications");
    let outside = json!(mirror.server.site.location("other/v1.metadata.json"));
    for kind in ["VALIDATE", "CREATE"] {
        let body = notification(kind, 1, &outside);
        mirror
            .client
            .post(&path, body)
            .refused(403, "allowed locations");
    }
    let bare = json!({"notification-type": "UPDATE"});
    mirror
        .client
        .post(&path, bare)
        .refused(400, "metadata-location");
    mirror.notify("UNKNOWN", 1, 0).refused(400, "UNKNOWN");
    let body = notification("CREATE", 1, &mirror.files[0]);
    mirror
        .server
        .post(&path, body.clone())
        .refused(400, "takes no notifications");

    let user = mirror.server.user("user", &[]).at("copy");
    let role = json!({"name": "sender"});
    mirror
        .server
        .post("m/catalogs/copy/catalog-roles", role.clone())
        .expect(201);
    mirror
        .server
        .put("m/principal-roles/user/catalog-roles/copy", role)
        .expect(201);
    let grants = "m/catalogs/copy/catalog-roles/sender/grants";
    for privilege in [
        "TABLE_CREATE",
        "TABLE_WRITE_PROPERTIES",
        "TABLE_DROP",
        "NAMESPACE_CREATE",
        "NAMESPACE_DROP",
    ] {
        user.post(&path, body.clone()).refused(403, privilege);
        assert_eq!(
            mirror.client.get("namespaces").ok()["namespaces"],
            json!([])
        );
        mirror.server.put(grants, grant("", privilege)).expect(201);
    }
    user.post(&path, body).expect(204);
}

#[test]
fn a_mirrors_table_keeps_its_name_and_its_storage_is_only_listed() {
    let mirror = Mirror::start();
    mirror.notify("CREATE", 1, 0).expect(204);
    mirror.notify("DROP", 2, 0).expect(204);
    let restore = "m/catalogs/copy/namespaces/a%1Fb/dropped-tables/t/restore";
    mirror
        .server
        .post(restore, json!({"to": identifier("a.u")}))
        .refused(400, "read-only");
    mirror.server.post(restore, json!({})).expect(204);

    let report = mirror
        .server
        .post("m/catalogs/copy/storage-check", Value::Null)
        .ok();
    let steps = report["steps"].as_array().unwrap().iter();
    let tried: Vec<_> = steps.filter(|step| step["status"] != "skipped").collect();
    assert_eq!(tried, [&json!({"step": "list", "status": "passed"})]);
}
