//! Tests which replies are compressed with gzip, and that their content is unchanged.

use std::io::Read;

use reqwest::blocking::RequestBuilder;

use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";

/// Sends a request with this `Accept-Encoding`, and returns whether the reply was compressed, and
/// the reply's content.
fn fetch(request: RequestBuilder, accepted: &str) -> (bool, Value) {
    let reply = request.header("Accept-Encoding", accepted).send().unwrap();
    let coding = reply.headers().get("content-encoding");
    if let Some(coding) = coding {
        assert_eq!(*coding, "gzip");
    }
    let is_gzip = coding.is_some();
    assert!(!is_gzip || reply.headers()["vary"] == "accept-encoding");
    let announced = reply.content_length();
    let mut body = reply.bytes().unwrap().to_vec();
    assert_eq!(announced, Some(body.len() as u64));
    if is_gzip {
        let stream = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&stream[..])
            .read_to_end(&mut body)
            .unwrap();
    }
    (is_gzip, serde_json::from_slice(&body).unwrap())
}

/// Properties that make a reply large enough to be compressed.
fn wordy() -> Value {
    json!({"properties": {"comment": "words ".repeat(1000)}})
}

#[test]
fn only_a_client_that_accepts_gzip_gets_it() {
    let server = Server::start();
    let created = server.create_table("t", wordy());
    for accepted in [
        "gzip",
        "GZIP",
        "gzip, x-gzip, deflate",
        "br;q=1.0, gzip ; q=0.5",
        "*",
        "*;q=0, gzip",
    ] {
        assert_eq!(
            fetch(server.request("GET", TABLE), accepted),
            (true, created.clone()),
            "{accepted}"
        );
    }
    for accepted in [
        "",
        "identity",
        "br, zstd",
        "gzip;q=0",
        "gzip;q=0.000, *",
        "*;q=0",
        "gzipped",
    ] {
        assert_eq!(
            fetch(server.request("GET", TABLE), accepted),
            (false, created.clone()),
            "{accepted}"
        );
    }
}

#[test]
fn every_version_and_form_of_a_table_has_its_own_compressed_reply() {
    let server = Server::start();
    let create = |body| {
        fetch(
            server.request("POST", "namespaces/ns/tables").json(&body),
            "gzip",
        )
    };
    let staged = create(table("s", merged(wordy(), json!({"stage-create": true}))));
    assert_eq!(
        (staged.0, &staged.1["metadata"]["properties"]["comment"]),
        (true, &wordy()["properties"]["comment"])
    );
    assert_eq!(create(table("t", wordy())), (true, server.load("t")));
    for id in 1..=3 {
        let change = commit(json!([]), append("main", id, id, json!({})));
        assert_eq!(
            fetch(server.request("POST", TABLE).json(&change), "gzip"),
            (true, server.load("t"))
        );
        for path in [TABLE, &format!("{TABLE}?snapshots=refs")] {
            assert_eq!(
                fetch(server.request("GET", path), "gzip"),
                (true, server.get(path).ok())
            );
        }
    }
}

#[test]
fn other_replies_are_compressed_unless_they_are_small() {
    let server = Server::start();
    server
        .post(
            "namespaces",
            merged(json!({"namespace": ["wordy"]}), wordy()),
        )
        .ok();
    for (path, is_large) in [
        ("namespaces/wordy", true),
        ("/openapi.json", true),
        ("namespaces/ns", false),
    ] {
        assert_eq!(
            fetch(server.request("GET", path), "gzip"),
            (is_large, server.get(path).ok())
        );
    }
}

#[test]
fn a_secret_is_never_compressed() {
    let server = Server::start();
    let principal = json!({"principal": merged(json!({"name": "ana"}), wordy())});
    for path in [
        "m/principals",
        "m/principals/ana/rotate",
        "m/principals/ana/reset",
    ] {
        let (is_gzip, reply) = fetch(server.request("POST", path).json(&principal), "gzip");
        assert!(
            !is_gzip && reply["credentials"]["clientSecret"].is_string(),
            "{path}"
        );
    }
    assert!(fetch(server.request("GET", "m/principals/ana"), "gzip").0);
}
