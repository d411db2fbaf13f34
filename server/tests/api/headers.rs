//! Tests the request headers that clients vary in, and the limit on the size of a body.

use std::io::Write;

use crate::support::*;

const LIMIT: usize = 32 << 20;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn any_spelling_of_content_type_is_accepted() {
    let server = Server::start();
    let json = "application/json";
    let spellings: [&[&str]; 5] = [
        &[],
        &[json, json],
        &["application/json, application/json"],
        &["application/json; charset=UTF-8"],
        &["application/octet-stream", json],
    ];
    for (index, values) in spellings.into_iter().enumerate() {
        let mut request = server
            .request("POST", "namespaces")
            .body(format!(r#"{{"namespace": ["n{index}"]}}"#));
        for value in values {
            request = request.header("Content-Type", *value);
        }
        Reply::of(request).ok();
    }
}

#[test]
fn the_size_limit_counts_expanded_bytes() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let send = |body: Vec<u8>, encoding| {
        Reply::of(
            server
                .request("POST", "namespaces/ns/tables/t")
                .header("Content-Encoding", encoding)
                .body(body),
        )
    };
    let five_megabytes = commit(json!([]), set_property("big", &"x".repeat(5 << 20)))
        .to_string()
        .into_bytes();
    send(gzip(&five_megabytes), "gzip").ok();
    send(five_megabytes.clone(), "identity").ok();

    let mut padded = five_megabytes;
    padded.resize(LIMIT + 1, b' ');
    send(gzip(&padded), "gzip").refused(413, "larger than the limit");
    send(padded, "identity").refused(413, "larger than the limit");
    send(b"{}".into(), "gzip").refused(400, "not valid gzip");
    send(b"{}".into(), "br").refused(415, "Content-Encoding");
}

#[test]
fn asking_for_delegation_that_cannot_be_given_is_harmless() {
    let server = Server::start();
    let created = server.create_table("t", json!({}));
    let request = server.request("GET", "namespaces/ns/tables/t");
    assert_eq!(
        Reply::of(request.header(
            "X-Iceberg-Access-Delegation",
            "vended-credentials,remote-signing"
        ))
        .ok(),
        created
    );
}
