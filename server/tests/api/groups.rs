//! Tests the queue of a table's commits, and the groups in which they are made.
//!
//! Each test holds one commit in the store, lines others up behind it, and then lets it go.

use std::io::Write;
use std::net::TcpStream;
use std::thread::JoinHandle;

use uuid::Uuid;

use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";
const WAITING: &str = "nunatak_commits_waiting";

struct Lake {
    server: Server,
    s3: FakeS3,
    client: Client,
}

impl Lake {
    fn with(settings: &[(&str, &str)]) -> Self {
        let settings = [settings, &[("NUNATAK_ALLOW_HOSTS", "127.0.0.1")]].concat();
        let server = Site::new().serve(&settings);
        let s3 = FakeS3::start();
        let client = s3.create_catalog(&server, "lake");
        client.create_table("t", json!({"location": "s3://bucket/lake/hot"}));
        Self { server, s3, client }
    }

    fn send(&self, body: Value, key: Option<Uuid>) -> JoinHandle<Reply> {
        let mut request = self.client.request("POST", TABLE).json(&body);
        if let Some(key) = key {
            request = request.header("Idempotency-Key", key.to_string());
        }
        std::thread::spawn(move || Reply::of(request))
    }

    /// Starts a commit that keeps the table's turn until the store is healed.
    fn hold_the_turn(&self) -> JoinHandle<Reply> {
        self.s3.inject(Fault::Hold, "/hot/metadata/");
        let first = self.send(setting("first"), None);
        eventually("the commit writes", || self.s3.state().held == 1);
        first
    }

    fn line_up(&self, body: Value, key: Option<Uuid>) -> JoinHandle<Reply> {
        let before = self.server.metric(WAITING);
        let reply = self.send(body, key);
        eventually("the commit waits", || self.server.metric(WAITING) > before);
        reply
    }

    /// Makes the commits as one group, and returns their replies.
    fn together(&self, commits: Vec<(Value, Option<Uuid>)>) -> Vec<Reply> {
        let first = self.hold_the_turn();
        let waiting = commits
            .into_iter()
            .map(|(body, key)| self.line_up(body, key));
        let waiting: Vec<_> = waiting.collect();
        self.s3.heal();
        first.join().unwrap().ok();
        waiting
            .into_iter()
            .map(|reply| reply.join().unwrap())
            .collect()
    }

    fn metadata_files(&self) -> usize {
        let state = self.s3.state();
        let keys = state.objects.keys();
        keys.filter(|key| key.ends_with(".metadata.json")).count()
    }

    /// The keys that commits have set, in the order in which they were set.
    fn keys(&self) -> Vec<String> {
        let loaded = self.client.load("t");
        let properties = loaded["metadata"]["properties"].as_object().unwrap();
        let set = properties.iter().filter(|(_, value)| *value == "set");
        set.map(|(key, _)| key.clone()).collect()
    }
}

fn setting(key: &str) -> Value {
    commit(json!([]), set_property(key, "set"))
}

fn appending(id: i64, on: Option<i64>) -> Value {
    let main_is = json!([{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": on}]);
    commit(main_is, append("main", id, on.map_or(1, |_| 2), json!({})))
}

fn statuses(replies: &[Reply]) -> Vec<u16> {
    replies.iter().map(|reply| reply.status).collect()
}

#[test]
fn waiting_commits_share_a_file_and_each_keeps_its_outcome_and_its_event() {
    let lake = Lake::with(&[]);
    let cursor = lake.server.get("m/events?cursor=latest").ok()["cursor"].take();
    let half_valid = json!([
        {"action": "set-properties", "updates": {"refused": "set"}},
        {"action": "set-current-schema", "schema-id": 7},
    ]);
    let unchanged = json!([{"action": "set-current-schema", "schema-id": 0}]);
    let commits = [
        setting("a"),
        appending(1, None),
        appending(2, None),
        commit(json!([]), half_valid),
        commit(json!([]), unchanged),
        appending(3, Some(1)),
        setting("b"),
    ];
    let replies = lake.together(commits.map(|body| (body, None)).into());
    assert_eq!(statuses(&replies), [200, 200, 409, 400, 200, 200, 200]);

    let loaded = lake.client.load("t");
    let metadata = &loaded["metadata"];
    assert_eq!(lake.keys(), ["first", "a", "b"]);
    assert_eq!(
        each(&metadata["snapshot-log"], "snapshot-id"),
        json!([1, 3])
    );
    assert_eq!(metadata["metadata-log"].as_array().unwrap().len(), 2);
    assert_eq!(lake.metadata_files(), 3);
    for reply in replies.iter().filter(|reply| reply.status == 200) {
        assert_eq!(reply.body["metadata"], *metadata);
    }

    let changes = [0, 1, 5, 6].map(|index| replies[index].header("X-Request-Id"));
    let mut events = Value::Null;
    eventually("the events are numbered", || {
        let path = format!("m/events?cursor={}", text(&cursor));
        events = lake.server.get(&path).ok()["events"].take();
        events.as_array().unwrap().len() >= 5
    });
    let requests = each(&each(&events, "data"), "requestId");
    assert_eq!(requests.as_array().unwrap()[1..], changes);
    let authors = lake.server.get(&format!("m/catalogs/lake/{TABLE}/commits"));
    let snapshots = each(&authors.ok()["commits"], "snapshotIds");
    assert_eq!(snapshots, json!([["3"], ["1"]]));
}

#[test]
fn each_member_keeps_its_idempotency_key() {
    let lake = Lake::with(&[]);
    let [used, twice, once] = [(); 3].map(|()| Some(Uuid::now_v7()));
    lake.send(setting("old"), used).join().unwrap().ok();
    let remove = json!([{"action": "remove-properties", "removals": ["old", "twice", "once"]}]);
    lake.client.commit("t", remove.clone()).ok();

    let replies = lake.together(vec![
        (setting("old"), used),
        (setting("twice"), twice),
        (commit(json!([]), remove.clone()), None),
        (setting("twice"), twice),
        (setting("once"), once),
    ]);
    assert_eq!(statuses(&replies), [200; 5]);
    assert_eq!(lake.keys(), ["first", "once"]);
    lake.client.commit("t", remove).ok();
    lake.send(setting("once"), once).join().unwrap().ok();
    assert_eq!(lake.keys(), ["first"]);
}

#[test]
fn a_commit_that_moves_the_table_has_a_turn_of_its_own() {
    let lake = Lake::with(&[]);
    let moving = |to: &str| commit(json!([]), set_property("write.metadata.path", to));
    let commits = [
        setting("a"),
        moving("s3://elsewhere/metadata"),
        moving("s3://bucket/lake/moved"),
        setting("b"),
    ];
    let replies = lake.together(commits.map(|body| (body, None)).into());
    assert_eq!(statuses(&replies), [200, 403, 200, 200]);
    assert_eq!(lake.keys(), ["first", "a", "b"]);
    assert_eq!(lake.metadata_files(), 4);
}

#[test]
fn a_refusal_does_not_rest_on_a_change_that_was_never_made() {
    let lake = Lake::with(&[]);
    let first = lake.hold_the_turn();
    let waiting = [1, 2].map(|id| lake.line_up(appending(id, None), None));
    // The name of the next file starts with its version, and ends as its first commit asks.
    let gzip = set_property("write.metadata.compression-codec", "gzip");
    let last = lake.line_up(commit(json!([]), gzip), None);
    lake.s3.inject(Fault::Throttle(403), ".gz.metadata.json");
    first.join().unwrap().ok();

    let replies = waiting.map(|reply| reply.join().unwrap());
    let mut outcomes = statuses(&replies);
    outcomes.sort_unstable();
    assert_eq!(
        (outcomes, last.join().unwrap().status),
        (vec![200, 409], 403)
    );
    let accepted = replies.iter().position(|reply| reply.status == 200);
    let current = &lake.client.load("t")["metadata"]["current-snapshot-id"];
    assert_eq!(*current, accepted.unwrap() + 1);
}

#[test]
fn a_commit_that_was_authorized_for_a_dropped_table_does_not_reach_its_successor() {
    let lake = Lake::with(&[]);
    let first = lake.hold_the_turn();
    let stale = lake.line_up(setting("stale"), None);
    // A rename passes no queue.
    lake.client.rename("tables", "ns.t", "ns.old").expect(204);
    lake.client.create_table("other", json!({}));
    lake.client.rename("tables", "ns.other", "ns.t").expect(204);
    let fresh = lake.line_up(setting("fresh"), None);
    lake.s3.heal();
    let replies = [first, stale, fresh].map(|reply| reply.join().unwrap());
    assert_eq!(statuses(&replies), [404, 404, 200]);
    assert_eq!(lake.keys(), ["fresh"]);
}

#[test]
fn commits_under_different_settings_take_turns_and_share_no_file() {
    let lake = Lake::with(&[]);
    let first = lake.hold_the_turn();
    let old = lake.line_up(setting("old"), None);
    lake.client.hold_drops_for("1h");
    let new = ["a", "b"].map(|key| lake.line_up(setting(key), None));
    lake.s3.heal();
    for reply in new.into_iter().chain([first, old]) {
        reply.join().unwrap().ok();
    }
    assert_eq!(lake.keys(), ["first", "old", "a", "b"]);
    assert_eq!(lake.metadata_files(), 4);
    assert_eq!(lake.server.metric("nunatak_commit_conflicts_total"), 0);
}

#[test]
fn a_full_queue_turns_commits_away_and_leaves_room_for_other_tables() {
    let lake = Lake::with(&[("NUNATAK_MAX_REQUESTS", "16")]);
    lake.client.create_table("calm", json!({}));
    let first = lake.hold_the_turn();
    let waiting = ["a", "b", "c", "d"].map(|key| lake.line_up(setting(key), None));
    for _ in 0..20 {
        let reply = lake.client.post(TABLE, setting("late"));
        assert_eq!(reply.header("Retry-After"), "1");
        reply.refused(503, "Too many changes are waiting for ns.t");
    }
    lake.client.commit("calm", set_property("k", "v")).ok();
    lake.s3.heal();
    for reply in waiting.into_iter().chain([first]) {
        reply.join().unwrap().ok();
    }
    assert_eq!(lake.keys(), ["first", "a", "b", "c", "d"]);
}

#[test]
fn a_commit_whose_client_has_gone_before_its_turn_is_not_made() {
    let lake = Lake::with(&[]);
    let first = lake.hold_the_turn();
    let body = setting("abandoned").to_string();
    let mut socket = TcpStream::connect(lake.client.origin.trim_start_matches("http://")).unwrap();
    let request = format!(
        "POST /v1/lake/{TABLE} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        lake.client.token.as_ref().unwrap(),
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    eventually("the commit waits", || lake.server.metric(WAITING) == 1);
    drop(socket);
    eventually("it gives up", || lake.server.metric(WAITING) == 0);
    let kept = lake.line_up(setting("kept"), None);
    lake.s3.heal();
    first.join().unwrap().ok();
    kept.join().unwrap().ok();
    assert_eq!(lake.keys(), ["first", "kept"]);
}

#[test]
fn an_external_catalog_groups_commits_and_keeps_its_slots_for_other_tables() {
    let mut lake = Lake::with(&[]);
    std::fs::create_dir_all(lake.server.site.warehouse()).unwrap();
    let uri = format!(
        "jdbc:sqlite:{}/old.db",
        lake.server.site.warehouse().display()
    );
    let connection = json!({
        "connectionType": "JDBC", "uri": uri, "remoteCatalogName": "old",
        "properties": {"nunatak.max-concurrency": "2"},
    });
    let external = json!({
        "type": "EXTERNAL", "connectionConfigInfo": connection,
        "storageConfigInfo": lake.s3.settings(),
    });
    let body = catalog("old", "s3://bucket/old", json!({}))["catalog"].take();
    lake.server
        .post("m/catalogs", merged(body, external))
        .expect(201);
    let grants = "m/catalogs/old/catalog-roles/catalog_admin/grants";
    lake.server
        .put(grants, grant("", "CATALOG_MANAGE_CONTENT"))
        .expect(201);
    lake.client = lake.server.at("old");
    lake.client.create_namespace(&["ns"]);
    lake.client
        .create_table("t", json!({"location": "s3://bucket/old/hot"}));
    lake.client.create_table("calm", json!({}));

    let before = lake.metadata_files();
    let first = lake.hold_the_turn();
    let waiting = ["a", "b", "c"].map(|key| lake.line_up(setting(key), None));
    lake.client.commit("calm", set_property("k", "v")).ok();
    lake.s3.heal();
    for reply in waiting.into_iter().chain([first]) {
        reply.join().unwrap().ok();
    }
    assert_eq!(lake.keys(), ["first", "a", "b", "c"]);
    assert_eq!(lake.metadata_files(), before + 3);
    let records = lake
        .server
        .get("m/audit?catalog=old&action=commit-table")
        .ok();
    assert_eq!(records["records"].as_array().unwrap().len(), 5);
}
