//! Tests that the OpenAPI document and the advertised endpoints match what is served.

use crate::support::*;

const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../api-spec/openapi.json");

/// Lists the method, the path template and the entry of each operation in an OpenAPI document.
pub fn operations(document: &Value) -> Vec<(String, &str, &Value)> {
    let mut operations = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            operations.push((method.to_uppercase(), path.as_str(), operation));
        }
    }
    operations
}

#[test]
fn the_committed_document_is_current() {
    let served = format!(
        "{:#}\n",
        Server::start().anonymous().get("/openapi.json").ok()
    );
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        std::fs::write(COMMITTED, &served).unwrap();
    }
    let current = std::fs::read_to_string(COMMITTED).unwrap() == served;
    assert!(
        current,
        "api-spec/openapi.json is out of date; run UPDATE_OPENAPI=1 cargo test openapi"
    );
}

#[test]
fn every_reference_in_the_document_resolves() {
    let document = Server::start().get("/openapi.json").ok();
    let json = document.to_string();
    let references: Vec<_> = json
        .split(r##""$ref":"#"##)
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    assert!(references.len() > 50);
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
}

#[test]
fn the_advertised_endpoints_are_those_that_are_served() {
    let server = Server::start();
    let config = server.get("/api/catalog/v1/config").ok();
    assert_eq!(config["overrides"], json!({"prefix": "default"}));
    let endpoints: Vec<&str> = config["endpoints"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect();
    assert_eq!(endpoints.len(), 52);
    for endpoint in endpoints {
        let (method, template) = endpoint.split_once(' ').unwrap();
        let path = format!(
            "/api/catalog/{}",
            template.trim_start_matches('/').replace(['{', '}'], "")
        );
        let status = Reply::of(server.anonymous().request(method, &path)).status;
        assert_eq!(status, 401, "{endpoint} is routed");
    }
}
