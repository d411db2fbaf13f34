//! Tests the limits on connections, concurrent changes and large requests.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";

/// Opens a connection, sends these bytes, and leaves the connection open.
fn connect(server: &Server, sent: &[u8]) -> TcpStream {
    let mut stream =
        TcpStream::connect(server.process.origin.trim_start_matches("http://")).unwrap();
    stream.write_all(sent).unwrap();
    stream
}

/// Discards what has arrived, and tells whether the server has closed the connection.
fn is_closed(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let end = stream.read_to_end(&mut Vec::new());
    match end.map_err(|error| error.kind()) {
        Ok(_) | Err(ErrorKind::ConnectionReset) => true,
        Err(ErrorKind::WouldBlock) => false,
        Err(other) => panic!("the connection failed: {other}"),
    }
}

/// The start of a commit request, with `sent` bytes of a body that is one byte longer.
fn unfinished_commit(server: &Server, sent: usize) -> Vec<u8> {
    let token = server.token.as_ref().unwrap();
    let head = format!(
        "POST /v1/default/{TABLE} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
    );
    [
        format!("{head}Content-Length: {}\r\n\r\n", sent + 1).into_bytes(),
        vec![b' '; sent],
    ]
    .concat()
}

#[test]
fn slow_and_idle_clients_make_way_for_others() {
    let server = Site::new().serve(&[
        ("NUNATAK_MAX_CONNECTIONS", "20"),
        ("NUNATAK_MAX_REQUESTS", "4"),
    ]);
    server.create_table("t", json!({}));
    let idle_after_a_request = b"GET /health/live HTTP/1.1\r\nHost: x\r\n\r\n";
    for sent in [
        &b""[..],
        b"GET /v1/config HT",
        idle_after_a_request,
        &unfinished_commit(&server, 10),
    ] {
        let hogs: Vec<_> = (0..60).map(|_| connect(&server, sent)).collect();
        server.load("t");
        eventually("a commit gets through", || {
            server.commit("t", set_property("k", "v")).status == 200
        });
        // After 30 seconds the server closes a connection with an unfinished body anyway.
        let deadline = Instant::now() + Duration::from_secs(20);
        // Which ones are closed depends on the order in which the server gets to their requests.
        eventually("the connections beyond the limit are closed", || {
            assert!(Instant::now() < deadline, "too many connections stay open");
            hogs.iter().filter(|hog| is_closed(hog)).count() >= 40
        });
    }
}

#[test]
fn changes_beyond_the_limit_are_turned_away_while_reads_go_on() {
    let server = Site::new().serve(&[("NUNATAK_MAX_REQUESTS", "3")]);
    server.create_table("t", json!({}));
    // Each writer has a table of its own, because one table's queue is full before the server is.
    let tables: Vec<_> = (0..10).map(|index| format!("t{index}")).collect();
    for table in &tables {
        server.create_table(table, json!({}));
    }
    std::thread::scope(|scope| {
        let server = &server;
        let blockage = server.site.block_changes();
        let writers: Vec<_> = tables
            .iter()
            .map(|table| scope.spawn(move || server.commit(table, set_property("key", "v"))))
            .collect();
        eventually("all but three are answered", || {
            writers.iter().filter(|writer| writer.is_finished()).count() == 7
        });
        server.load("t");
        server.get("/health/ready").ok();
        drop(blockage);

        let replies: Vec<_> = writers
            .into_iter()
            .map(|writer| writer.join().unwrap())
            .collect();
        assert_eq!(
            replies.iter().filter(|reply| reply.status == 200).count(),
            3
        );
        for (table, reply) in tables.iter().zip(replies) {
            let properties = &server.load(table)["metadata"]["properties"];
            assert_eq!(properties.get("key").is_some(), reply.status == 200);
            if reply.status != 200 {
                assert_eq!(reply.header("retry-after"), "1");
                reply.refused(503, "NUNATAK_MAX_REQUESTS");
            }
        }
    });
    server.commit("t", set_property("after", "v")).ok();
}

#[test]
fn large_bodies_share_a_budget_that_small_ones_do_not_need() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let large = || server.commit("t", set_property("large", &"x".repeat(20 << 20)));
    // Each hog holds a share of the budget with an unfinished body. If a hog's last bytes arrive
    // after the commit's, the hog is turned away in place of the commit, so each try adds a hog.
    let hog = || connect(&server, &unfinished_commit(&server, (32 << 20) - 1));
    let mut hogs: Vec<_> = (0..7).map(|_| hog()).collect();
    let mut replies = (0..5).map(|_| {
        hogs.push(hog());
        large()
    });
    replies
        .find(|reply| reply.status != 200)
        .unwrap()
        .refused(503, "large request bodies");
    server.commit("t", set_property("small", "v")).ok();
    drop(hogs);
    eventually("there is room again", || large().status == 200);
}

#[test]
fn a_commit_has_a_limit_on_its_updates_that_expiry_does_not_count_against() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let many = |update: Value, count| Value::from(vec![update; count]);
    let set = || set_property("k", "v")[0].take();
    server.commit("t", many(set(), 10_000)).ok();
    server
        .commit("t", many(set(), 10_001))
        .refused(400, "at most 10000 updates");
    let in_transaction = transaction(&[("ns.t", commit(json!([]), many(set(), 10_001)))]);
    server
        .post("transactions/commit", in_transaction)
        .refused(400, "at most 10000 updates");
    server
        .commit(
            "t",
            many(
                json!({"action": "remove-snapshots", "snapshot-ids": [1]}),
                50_000,
            ),
        )
        .ok();
}
