//! Tests the search of a catalog by name.

use crate::support::*;

/// Searches a catalog, and returns each match's full name with its parts joined by `/`.
fn found(client: &Client, catalog: &str, query: &str) -> Vec<String> {
    let reply = client
        .get(&format!("m/catalogs/{catalog}/search?{query}"))
        .ok();
    let name = |found: &Value| {
        let parts = found["namespace"]
            .as_array()
            .unwrap()
            .iter()
            .chain([&found["name"]])
            .filter_map(Value::as_str);
        parts.collect::<Vec<_>>().join("/")
    };
    reply["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

#[test]
fn managed_and_external_catalogs_find_the_same() {
    let server = Server::start();
    server.create_jdbc_catalog();
    server.at("old").create_namespace(&["ns"]);
    for catalog in ["default", "old"] {
        let client = server.at(catalog);
        client.create_namespace(&["ns", "Reorder"]);
        for name in ["Orders", "ÖL_100%", "other"] {
            client.create_table(name, json!({}));
        }
        client
            .post("namespaces/ns%1FReorder/views", view("big_orders"))
            .ok();
        let found = |query| found(&server, catalog, query);
        assert_eq!(
            found("text=ORDER"),
            ["ns/Orders", "ns/Reorder", "ns/Reorder/big_orders"],
            "{catalog}"
        );
        assert_eq!(
            found("text=order&namespace=ns%1FReorder"),
            ["ns/Reorder/big_orders"]
        );
        assert_eq!(found("text=ns.o"), ["ns/Orders", "ns/other"]);
        assert_eq!([found("text=öl_"), found("text=%25")], [["ns/ÖL_100%"]; 2]);
        assert!(found("text=o_her").is_empty());
    }
    server
        .get("m/catalogs/default/search?text=%00")
        .refused(400, "Search for");
}

#[test]
fn it_shows_only_what_listings_would() {
    let server = Server::start();
    server.create_namespace(&["tab"]);
    for name in ["table1", "table2"] {
        server.create_table(name, json!({}));
    }
    assert_eq!(found(&server, "default", "text=tab").len(), 3);
    assert_eq!(
        found(
            &server.user("one", &[("ns/table2", "TABLE_READ_DATA")]),
            "default",
            "text=tab"
        ),
        ["ns/table2"]
    );
}

#[test]
fn it_says_when_there_may_be_more() {
    let server = Server::start();
    for number in 0..201 {
        let body = json!({"name": format!("t{number}"), "format": "csv"});
        server.post("namespaces/ns/generic-tables", body).ok();
    }
    for (text, count, truncated) in [("t", 200, true), ("t20", 2, false)] {
        let reply = server
            .get(&format!("m/catalogs/default/search?text={text}"))
            .ok();
        assert_eq!(
            (
                reply["matches"].as_array().unwrap().len(),
                &reply["truncated"]
            ),
            (count, &json!(truncated))
        );
    }
}
