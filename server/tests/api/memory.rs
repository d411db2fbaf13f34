//! Tests what is refused for its size, and what is shared and counted. That the process really
//! stays within its limit is tested by `tests/operations/test_memory_cap.py`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

const TABLE: &str = "namespaces/ns/tables/t";
const RESERVED: &str = "nunatak_memory_reserved_bytes";
const FILE_READS: &str = "nunatak_storage_operations_total{operation=\"read\"}";

fn send(client: &Client, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Reply {
    Reply::of(client.request(method, path).body(body.into()))
}

/// Sends a `GET`, and reads only the reply's status, as a slow client does.
fn start_download(server: &Server, path: &str, headers: &str) -> (u16, TcpStream) {
    let address = server.process.origin.trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).unwrap();
    let token = server.token.as_ref().unwrap();
    let head = format!("GET {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    let status = std::str::from_utf8(&start[9..]).unwrap().parse().unwrap();
    (status, stream)
}

/// Registers `t` from a file that has one property of this length.
fn register_large_table(server: &Server, length: usize) -> Reply {
    let created = server.create_table("t", json!({}));
    server.delete(TABLE).expect(204);
    let file = text(&created["metadata-location"]).replace("00000-", "00001-");
    let mut metadata = created["metadata"].clone();
    metadata["properties"]["large"] = "LARGE".into();
    let json = metadata.to_string().replace("LARGE", &"x".repeat(length));
    std::fs::write(file.trim_start_matches("file://"), json).unwrap();
    server.register("t", &file.into(), false)
}

#[test]
fn a_caller_with_no_right_learns_nothing_of_its_body_on_any_route() {
    let server = Server::start();
    let nobody = server.user("nobody", &[]);
    let lister = server.user("lister", &[("", "NAMESPACE_LIST")]);
    let paths = server.get("/openapi.json").ok()["paths"].take();
    let mut routes = 0;
    for (path, item) in paths.as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            if operation["requestBody"]["content"]["application/json"].is_null() {
                continue;
            }
            routes += 1;
            let limit = operation["x-max-body"]["bytes"].as_u64().expect(path);
            // Trino's routes take no token. `test_memory_cap.py` tries them with a key.
            if path.contains("{key}") {
                send(&server, "POST", &path.replace("{key}", "k"), "{").expect(401);
                continue;
            }
            let name = |segment| match segment {
                "{prefix}" | "{catalogName}" => "default",
                _ if segment.starts_with('{') => "ns",
                _ => segment,
            };
            let path = path.split('/').map(name).collect::<Vec<_>>().join("/");
            let method = method.to_uppercase();
            send(&server, &method, &path, "{").refused(400, "Invalid request body");
            let too_long = vec![b' '; limit as usize + 1];
            send(&server, &method, &path, too_long).refused(413, "larger than the limit");
            for caller in [&nobody, &lister] {
                for body in ["{".to_owned(), "{".repeat(100_000)] {
                    send(caller, &method, &path, body).refused(403, "lacks");
                }
            }
        }
    }
    assert!(routes > 40, "{routes}");
    let trail = server
        .get("m/audit?action=send-body&pageSize=1")
        .ok()
        .to_string();
    assert!(
        trail.contains("send-body") && trail.contains("/v1/"),
        "{trail}"
    );
}

#[test]
fn a_large_commit_needs_a_right_on_its_own_table() {
    let server = Server::start();
    for name in ["t", "a b"] {
        server.create_table(name, json!({}));
    }
    let user = server.user("user", &[("ns/a b", "TABLE_SET_PROPERTIES")]);
    let large = set_property("k", &"x".repeat(100_000));
    for name in ["a%20b", "a+b"] {
        user.commit(name, large.clone()).ok();
    }
    let both = transaction(&[("ns.a b", commit(json!([]), large))]);
    user.post("transactions/commit", both).expect(204);
    send(&user, "POST", TABLE, "{".repeat(100_000)).refused(403, "on table ns.t");
}

#[test]
fn a_repeat_of_a_large_commit_is_no_definite_failure_after_the_right_is_lost() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let user = server.user("user", &[("", "TABLE_WRITE_DATA")]);
    let body = commit(json!([]), set_property("k", &"x".repeat(100_000)));
    let key = uuid::Uuid::new_v4().to_string();
    let attempt = || {
        Reply::of(
            user.request("POST", TABLE)
                .header("Idempotency-Key", &key)
                .json(&body),
        )
    };
    attempt().ok();
    server
        .post(&grants_of("user"), grant("", "TABLE_WRITE_DATA"))
        .expect(201);
    attempt().refused(500, "CommitStateUnknownException");
}

#[test]
fn the_limit_can_be_spelled_as_for_docker_and_kubernetes() {
    for limit in ["1GB", "1g", "1Gi", "1024 MiB", "1073741824"] {
        let server = Site::new().serve(&[("NUNATAK_MEMORY_LIMIT", limit)]);
        assert_eq!(
            server.metric("nunatak_memory_limit_bytes"),
            1 << 30,
            "{limit}"
        );
    }
}

#[test]
fn a_body_is_limited_by_its_values_and_by_what_they_take() {
    let server = Site::new().serve(&[("NUNATAK_MEMORY_LIMIT", "256MB")]);
    let create = |values: usize| {
        let zeros = "0,".repeat(values);
        let body = format!(r#"{{"name": "t", "schema": {{"fields": [], "x": [{zeros}0]}}}}"#);
        send(&server, "POST", "namespaces/ns/tables", body)
    };
    create(1_000_000).refused(413, "JSON values, and the limit is 1000000");
    create(500_000).refused(413, "raise NUNATAK_MEMORY_LIMIT");
    create(50_000).ok();
}

#[test]
fn long_names_around_many_columns_are_refused() {
    let server = Server::start();
    let column =
        |id: usize| json!({"id": id, "name": id.to_string(), "type": "int", "required": false});
    let schema = |length| {
        let members =
            json!({"type": "struct", "fields": (2..2000).map(column).collect::<Vec<_>>()});
        json!({"fields": [{"id": 1, "name": "x".repeat(length), "type": members, "required": false}]})
    };
    server
        .post(
            "namespaces/ns/tables",
            table("t", json!({"schema": schema(100_000)})),
        )
        .refused(400, "too long");
    server.create_table("t", json!({"schema": schema(300)}));
}

#[test]
fn a_namespace_or_a_generic_table_cannot_grow_without_bound() {
    let server = Server::start();
    server
        .post(
            "namespaces/ns/generic-tables",
            json!({"name": "g", "format": "csv"}),
        )
        .ok();
    for path in ["namespaces/ns/properties", "namespaces/ns/generic-tables/g"] {
        let update = |body| server.post(path, body);
        let value = "x".repeat(600_000);
        update(json!({"updates": {"a": value}})).ok();
        update(json!({"updates": {"b": value}})).refused(400, "1048576 bytes");
        update(json!({"updates": {"b": value}, "removals": ["a"]})).ok();
    }
}

#[test]
fn a_job_names_few_folders_and_its_audit_record_is_short() {
    let server = Server::start();
    let table = server.create_table("t", json!({}));
    let folder = format!(
        "{}/{}",
        text(&table["metadata"]["location"]),
        "x".repeat(200)
    );
    let start = |count| {
        let body = json!({"operation": "remove-orphans", "dryRun": true, "locations": vec![&folder; count]});
        server.post(&format!("m/catalogs/default/{TABLE}/maintenance"), body)
    };
    start(101).refused(400, "may name 100 folders");
    start(100).expect(202);
    let trail = server.get("m/audit?action=start-maintenance").ok();
    assert_eq!(text(&trail["records"][0]["detail"]).len(), 2048);
}

#[test]
fn a_query_or_a_form_has_a_limit_on_its_parameters() {
    let server = Server::start();
    server
        .get(&format!("namespaces?{}", "a&".repeat(1000)))
        .ok();
    server
        .get(&format!("namespaces?{}", "a&".repeat(1001)))
        .refused(400, "1000 parameters");
    let form = server
        .request("POST", "/console/sign-in")
        .body("a&".repeat(1001));
    assert!(
        form.send()
            .unwrap()
            .text()
            .unwrap()
            .contains("1000 parameters")
    );
}

#[test]
fn keyed_bodies_of_a_caller_with_no_right_leave_room_for_others() {
    let server = Site::new().serve(&[("NUNATAK_MEMORY_LIMIT", "512MB")]);
    server.create_table("t", json!({}));
    let token = server.user("nobody", &[]).token.unwrap();
    let hog = |length: usize| {
        let mut stream =
            TcpStream::connect(server.process.origin.trim_start_matches("http://")).unwrap();
        let key = uuid::Uuid::new_v4();
        let head =
            format!("POST /v1/default/{TABLE} HTTP/1.1\r\nAuthorization: Bearer {token}\r\n");
        write!(
            stream,
            "{head}Idempotency-Key: {key}\r\nContent-Length: {length}\r\n\r\n"
        )
        .unwrap();
        stream.write_all(&vec![b' '; length - 1]).unwrap();
        stream
    };
    let _hogs = [hog(32 << 20), hog(32 << 20)];
    server
        .commit("t", set_property("k", &"x".repeat(20 << 20)))
        .ok();
}

#[test]
fn the_limit_on_headers_is_exact() {
    let server = Server::start();
    let status = |length| {
        let header = format!("X-Padding: {}\r\n", "x".repeat(length));
        start_download(&server, "/health/live", &header).0
    };
    assert_eq!([status(130_000), status(131_072)], [200, 431]);
}

#[test]
fn downloads_share_metadata_that_the_cache_cannot_hold_and_count_until_they_end() {
    let server = Site::new().serve(&[("NUNATAK_CACHE_SIZE", "1MB")]);
    register_large_table(&server, 20 << 20).ok();
    let megabytes = || server.metric(RESERVED) >> 20;
    eventually("the registration's memory is free", || megabytes() == 0);
    let reads = server.metric(FILE_READS);
    let path = format!("/v1/default/{TABLE}");
    let downloads: Vec<_> = (0..6).map(|_| start_download(&server, &path, "")).collect();
    assert!(downloads.iter().all(|(status, _)| *status == 200));
    assert_eq!((server.metric(FILE_READS) - reads, megabytes()), (1, 20));
    drop(downloads);
    eventually("the downloads' memory is free", || megabytes() == 0);
}

#[test]
fn metadata_that_cannot_be_parsed_within_the_limit_is_refused_by_name() {
    let server = Site::new().serve(&[("NUNATAK_MEMORY_LIMIT", "256MB")]);
    register_large_table(&server, 70 << 20).refused(503, "raise NUNATAK_MEMORY_LIMIT");
    assert_eq!(server.head(TABLE), 404);
    server.create_table("small", json!({}));
}

#[test]
fn a_table_that_is_committed_to_counts_once_and_no_longer_than_it_exists() {
    let server = Server::start();
    server.create_table("t", json!({"properties": {"large": "x".repeat(2 << 20)}}));
    for number in 0..10 {
        server
            .commit("t", set_property("n", &number.to_string()))
            .ok();
    }
    let megabytes = || server.metric(RESERVED) >> 20;
    eventually("only the file and its parsed form are left", || {
        megabytes() == 4
    });
    server.delete(TABLE).expect(204);
    eventually("nothing is left", || megabytes() == 0);
}
