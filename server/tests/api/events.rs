//! Tests the feed of events, its cursors, and the creation of webhooks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

/// Reads a page of the events after `cursor`, and moves `cursor` past them.
fn next(client: &Client, path: &str, cursor: &mut String) -> Vec<Value> {
    let page = client
        .get(&format!("{path}?pageSize=7&cursor={cursor}"))
        .ok();
    *cursor = text(&page["cursor"]).into();
    page["events"].as_array().unwrap().clone()
}

fn latest(client: &Client) -> String {
    text(&client.get("m/events?cursor=latest").ok()["cursor"]).into()
}

#[test]
fn a_reader_among_racing_writers_skips_nothing_and_sees_each_table_in_order() {
    const WRITERS: usize = 6;
    const COMMITS: usize = 25;
    let first = Server::start();
    let replicas = [first.site.serve(&[]), first];
    for table in 0..3 {
        replicas[0].create_table(&format!("t{table}"), json!({}));
    }
    let start = latest(&replicas[0]);
    let finished = AtomicUsize::new(0);
    // The last two racers read the feed while the others write.
    let seen = race(WRITERS + 2, |index| {
        let server = &replicas[index % 2];
        let mut cursor = start.clone();
        let mut events = Vec::new();
        if index < WRITERS {
            let commit = |number| {
                server
                    .commit(
                        &format!("t{}", index % 3),
                        set_property("k", &format!("{index} {number}")),
                    )
                    .status
            };
            let all_made = (0..COMMITS).all(|number| commit(number) == 200);
            finished.fetch_add(1, Ordering::SeqCst);
            assert!(all_made);
            return events;
        }
        loop {
            let is_over = finished.load(Ordering::SeqCst) == WRITERS;
            let page = next(server, "m/events", &mut cursor);
            if is_over && page.is_empty() {
                return events;
            }
            events.extend(page);
        }
    });
    assert_eq!(seen[WRITERS], seen[WRITERS + 1]);
    let mut versions = BTreeMap::<_, Vec<usize>>::new();
    for event in &seen[WRITERS] {
        let file = text(&event["data"]["target"]["metadataLocation"])
            .rsplit('/')
            .next()
            .unwrap();
        versions
            .entry(text(&event["subject"]))
            .or_default()
            .push(file[..5].parse().unwrap());
    }
    assert_eq!(
        Vec::from_iter(versions.into_values()),
        vec![Vec::from_iter(1..=2 * COMMITS); 3]
    );
}

#[test]
fn only_changes_are_events_and_each_names_its_target_by_parts() {
    let server = Server::start();
    let mut cursor = latest(&server);
    let created = server.create_table("a.b", json!({}));
    server
        .post("namespaces/ns/tables", table("a.b", json!({})))
        .expect(409);
    server.anonymous().get("namespaces").expect(401);
    let (client_id, secret) = server.site.root_credential();
    server.log_in(client_id, secret, "");
    let from = json!({"namespace": ["ns"], "name": "a.b"});
    let to = json!({"namespace": ["ns"], "name": "c"});
    server
        .post("tables/rename", json!({"source": from, "destination": to}))
        .expect(204);
    server.create_principal("p");

    let events = Value::from(next(&server, "m/events", &mut cursor));
    assert_eq!(
        each(&events, "type"),
        json!([
            "nunatak.create-table",
            "nunatak.rename-table",
            "nunatak.create-principal"
        ])
    );
    assert_eq!(
        each(&events, "source"),
        json!([
            "/nunatak/catalogs/default",
            "/nunatak/catalogs/default",
            "/nunatak"
        ])
    );
    let targets = [
        merged(
            from.clone(),
            json!({"metadataLocation": created["metadata-location"]}),
        ),
        merged(from, json!({"to": to})),
    ];
    assert_eq!(
        each(&each(&events, "data"), "target"),
        json!([targets[0], targets[1], null])
    );
    assert!(next(&server, "m/events", &mut cursor).is_empty());

    let steward = server.user("steward", &[("", "CATALOG_MANAGE_ACCESS")]);
    let own = next(
        &steward,
        "m/catalogs/default/events",
        &mut text(&events[0]["sequence"]).into(),
    );
    assert_eq!(own[0], events[1]);
    assert!(
        own.len() == 4
            && own
                .iter()
                .all(|event| event["data"]["catalog"] == "default"),
        "{own:?}"
    );
    server
        .get("m/events?cursor=999")
        .refused(400, "beyond the last event");
    server
        .get("m/events?cursor=-1")
        .refused(400, "cursor must be");
}

#[test]
fn a_cursor_whose_events_have_expired_is_refused() {
    let server = Site::new().serve(&[("NUNATAK_AUDIT_RETENTION", "1s")]);
    let path = format!("m/events?cursor={}", latest(&server));
    server.create_principal("p");
    eventually("the event expires", || server.get(&path).status == 410);
    let rest = server.get("m/events").ok();
    assert_eq!(rest, json!({"events": [], "cursor": latest(&server)}));
}

#[test]
fn a_webhook_passes_the_outbound_guard() {
    let server = Server::start();
    let create = |url: &str| server.post("m/webhooks", json!({"name": "w", "url": url}));
    create("http://127.0.0.1:1/hook").refused(400, "NUNATAK_ALLOW_HOSTS");
    create("file:///etc/passwd").refused(400, "http or https");
    assert_eq!(server.get("m/webhooks").ok(), json!({"webhooks": []}));
}

#[test]
fn an_event_outlasts_its_retention_while_a_webhook_lacks_it() {
    let server = Site::new().serve(&[
        ("NUNATAK_AUDIT_RETENTION", "1s"),
        ("NUNATAK_ALLOW_HOSTS", "127.0.0.1"),
    ]);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({"name": "w", "url": format!("http://{}", silent.local_addr().unwrap())});
    server
        .post(
            "m/webhooks",
            merged(webhook.clone(), json!({"actions": ["commit-tabel"]})),
        )
        .refused(400, "commit-table");
    let path = format!(
        "m/events?cursor={}",
        text(&server.post("m/webhooks", webhook).expect(201)["webhook"]["cursor"])
    );
    server.anonymous().get("namespaces").expect(401);
    eventually("a later record expires", || {
        server.get("m/audit?outcome=refused").ok()["records"] == json!([])
    });
    assert_eq!(
        each(&server.get(&path).ok()["events"], "type"),
        json!(["nunatak.create-webhook"])
    );
    server.delete("m/webhooks/w").expect(204);
    eventually("the event expires", || server.get(&path).status == 410);
}
