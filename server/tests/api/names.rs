//! Tests which names are valid, how they are spelt in paths, and how listings are paged.

use crate::support::*;

#[test]
fn a_plus_in_a_path_falls_back_to_a_space() {
    let server = Server::start();
    for name in ["a b", "c+d", "e f", "e+f"] {
        server.create_namespace(&[name]);
        server.create_table(name, json!({"properties": {"name": name}}));
    }
    for (spelling, name) in [
        ("a%20b", "a b"),
        ("a+b", "a b"),
        ("c%2Bd", "c+d"),
        ("c+d", "c+d"),
        ("e+f", "e+f"),
    ] {
        assert_eq!(
            server.get(&format!("namespaces/{spelling}")).ok()["namespace"],
            json!([name])
        );
        assert_eq!(
            server.load(spelling)["metadata"]["properties"]["name"],
            name
        );
    }
    server
        .get("namespaces/a%2Bb")
        .refused(404, "NoSuchNamespaceException");
    server
        .post("namespaces/a+b/tables", table("t", json!({})))
        .ok();
    assert_eq!(
        server.get("namespaces/a+b/tables").ok()["identifiers"],
        json!([{"namespace": ["a b"], "name": "t"}])
    );
}

#[test]
fn java_completes_a_staged_table_whose_name_has_a_space() {
    let server = Server::start();
    let staged = server.create_table("a b", json!({"stage-create": true}));
    let request = server
        .request("POST", "namespaces/ns/tables/a+b")
        .header("X-Client-Version", "Apache Iceberg 1.11.0");
    Reply::of(request.json(&completion(&staged["metadata"]))).ok();
    assert_eq!(
        each(
            &server.get("namespaces/ns/tables").ok()["identifiers"],
            "name"
        ),
        json!(["a b"])
    );
}

#[test]
fn odd_names_work_throughout_and_stay_out_of_paths() {
    let server = Server::start();
    let longest = "𝔫".repeat(256);
    for name in [
        "foo/bar",
        "../up",
        "100%",
        "a'b\"c;--",
        "*?$#",
        "Zürich 東京",
        &longest,
    ] {
        let encoded =
            percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        let path = format!("namespaces/{encoded}/tables/{encoded}");
        server.create_namespace(&[name]);
        let created = server
            .post(
                &format!("namespaces/{encoded}/tables"),
                table(name, json!({})),
            )
            .ok();
        let folder = text(&created["metadata"]["location"])
            .strip_prefix(&server.site.location(""))
            .unwrap();
        assert!(
            folder
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_/".contains(c)),
            "{folder}"
        );
        assert_eq!(folder.matches('/').count(), 1);
        server
            .post(&path, commit(json!([]), set_property("k", "v")))
            .ok();
        assert_eq!(
            server.get(&format!("namespaces/{encoded}/tables")).ok()["identifiers"][0]["name"],
            name
        );
        server.delete(&path).expect(204);
    }
}

#[test]
fn names_that_could_not_be_reached_are_refused() {
    let server = Server::start();
    for name in ["", " ", ".", "..", "a\0b", "a\u{1f}b", &"n".repeat(257)] {
        server
            .post("namespaces", json!({"namespace": [name]}))
            .refused(400, "Invalid name");
        server
            .post("namespaces/ns/tables", table(name, json!({})))
            .refused(400, "Invalid name");
    }
    server
        .post("namespaces", json!({"namespace": []}))
        .refused(400, "at least one level");
    server
        .post("namespaces", json!({"namespace": vec!["n"; 33]}))
        .refused(400, "at most 32 levels");
    server
        .get("namespaces/%00")
        .refused(400, "control character");
    server.get("namespaces/%ff").refused(400, "not UTF-8");
}

#[test]
fn namespaces_nest_by_the_unit_separator_only() {
    let server = Server::start();
    for levels in [&["a"][..], &["a", "b"], &["a", "b", "c"]] {
        server.create_namespace(levels);
    }
    assert_eq!(
        server.get("namespaces/a%1fb").ok()["namespace"],
        json!(["a", "b"])
    );
    assert_eq!(
        server.get("namespaces?parent=a%1Fb").ok()["namespaces"],
        json!([["a", "b", "c"]])
    );
    assert_eq!(
        server.get("namespaces?parent=").ok()["namespaces"],
        json!([["a"], ["ns"]])
    );
    server
        .get("namespaces/a.b")
        .refused(404, "NoSuchNamespaceException");
    server
        .post("namespaces", json!({"namespace": ["x", "y"]}))
        .refused(404, "Namespace does not exist: x");
    server
        .post("namespaces", json!({"namespace": ["a", "b"]}))
        .refused(409, "AlreadyExistsException");
}

#[test]
fn a_rename_may_change_only_the_case() {
    let server = Server::start();
    server.create_table("Orders", json!({}));
    server
        .rename("tables", "ns.Orders", "ns.ORDERS")
        .expect(204);
    assert_eq!(
        each(
            &server.get("namespaces/ns/tables").ok()["identifiers"],
            "name"
        ),
        json!(["ORDERS"])
    );
    assert_eq!(server.head("namespaces/ns/tables/Orders"), 404);
}

#[test]
fn namespace_properties_are_merged_without_losing_any() {
    let server = Server::start();
    let update = |body| server.post("namespaces/ns/properties", body);
    race(10, |index| {
        update(json!({"updates": {index.to_string(): "\0"}})).ok()
    });
    let outcome = update(json!({"updates": {"new": "v"}, "removals": ["0", "absent"]})).ok();
    assert_eq!(
        outcome,
        json!({"updated": ["new"], "removed": ["0"], "missing": ["absent"]})
    );
    update(json!({"updates": {"1": "x"}, "removals": ["1"]}))
        .refused(422, "both updated and removed");
    let properties = &server.get("namespaces/ns").ok()["properties"];
    assert_eq!(
        properties["location"],
        server.site.location("ns"),
        "it is reported though never set"
    );
    assert_eq!(
        (properties.as_object().unwrap().len(), &properties["1"]),
        (11, &json!("\0"))
    );
}

#[test]
fn a_listing_without_a_token_returns_everything() {
    let server = Server::start();
    race(6, |worker| {
        for index in 0..175 {
            server.create_namespace(&["ns", &format!("n{worker}-{index}")]);
        }
    });
    for query in ["", "&pageSize=5"] {
        let listing = server.get(&format!("namespaces?parent=ns{query}")).ok();
        assert_eq!(listing["namespaces"].as_array().unwrap().len(), 1050);
        assert_eq!(listing["next-page-token"], Value::Null);
    }
}

#[test]
fn pages_hold_every_survivor_once() {
    let server = Server::start();
    for name in ["é", "b", "Z", "a", "_", "c"] {
        server.create_table(name, json!({}));
    }
    let mut seen = Vec::new();
    let mut token = json!("");
    while !token.is_null() {
        let page = server
            .get(&format!(
                "namespaces/ns/tables?pageToken={}&pageSize=2",
                text(&token)
            ))
            .ok();
        let names = each(&page["identifiers"], "name");
        server
            .delete(&format!("namespaces/ns/tables/{}", text(&names[1])))
            .expect(204);
        seen.push(names);
        token = page["next-page-token"].clone();
    }
    assert_eq!(json!(seen), json!([["Z", "_"], ["a", "b"], ["c", "é"]]));
    server
        .get("namespaces/ns/tables?pageToken=junk")
        .refused(400, "pageToken");
    server
        .get("namespaces/ns/tables?pageToken=&pageSize=0")
        .refused(400, "pageSize");
}

#[test]
fn a_catalog_may_ignore_case_and_still_keeps_it() {
    let server = Server::start();
    server.create_catalog(
        "lax",
        &server.site.location("lax"),
        json!({"nunatak.case-sensitive": "false"}),
    );
    server
        .post("/v1/lax/namespaces", json!({"namespace": ["Straße"]}))
        .ok();
    server
        .post("/v1/lax/namespaces", json!({"namespace": ["STRASSE"]}))
        .refused(409, "already exists");
    server
        .post(
            "/v1/lax/namespaces",
            json!({"namespace": ["strasse", "Inner"]}),
        )
        .ok();
    assert_eq!(
        server.get("/v1/lax/namespaces?parent=STRASSE").ok()["namespaces"],
        json!([["Straße", "Inner"]])
    );

    let tables = "/v1/lax/namespaces/strasse/tables";
    server.post(tables, table("Orders", json!({}))).ok();
    server
        .post(tables, table("orders", json!({})))
        .refused(409, "already exists");
    server
        .post(
            &format!("{tables}/ORDERS"),
            commit(json!([]), set_property("k", "v")),
        )
        .ok();
    server
        .post(
            "/v1/lax/tables/rename",
            rename("Straße.Orders", "Straße.ORDERS"),
        )
        .expect(204);
    assert_eq!(
        each(&server.get(tables).ok()["identifiers"], "name"),
        json!(["ORDERS"])
    );
    assert_eq!(
        server.get(&format!("{tables}/orders")).ok()["metadata"]["properties"]["k"],
        "v"
    );

    server
        .put(
            "m/catalogs/lax",
            json!({"properties": {"nunatak.case-sensitive": "true"}}),
        )
        .refused(400, "fixed");
    assert_eq!(
        server.put("m/catalogs/lax", json!({"properties": {}})).ok()["properties"]["nunatak.case-sensitive"],
        "false"
    );
}
