//! Tests routed catalogs, which pass each request on to another catalog by their rules.

use crate::support::*;

fn connection(default: &str, routes: Value) -> Value {
    json!({"connectionType": "ROUTED", "defaultCatalog": default, "routes": routes})
}

/// Creates a routed catalog.
fn route(server: &Server, name: &str, default: &str, routes: Value) -> Reply {
    server.post(
        "m/catalogs",
        json!({
            "name": name,
            "type": "EXTERNAL",
            "connectionConfigInfo": connection(default, routes),
        }),
    )
}

struct Catalogs {
    /// Requests made on the server go to the catalog `default`.
    server: Server,
    other: Client,
    all: Client,
}

/// Starts a server with the routed catalog `all`. It leads to the catalog `other` for the table
/// `ns.moved` and the namespaces `ns.deep` and `far.away`. It leads to `default` for everything
/// else, including `ns.deep.back`.
fn routed_catalogs() -> Catalogs {
    let server = Server::start();
    server.create_catalog("other", &server.site.location("other"), json!({}));
    let other = server.at("other");
    let all = server.at("all");
    for levels in [
        &["ns"][..],
        &["ns", "deep"],
        &["ns", "stray"],
        &["far"],
        &["far", "away"],
        &["unrouted"],
    ] {
        other.create_namespace(levels);
    }
    let routes = json!([
        {"namespace": ["ns"], "table": "moved", "catalog": "other"},
        {"namespace": "ns.deep", "catalog": "other"},
        {"namespace": "ns.deep.back", "catalog": "default"},
        {"namespace": ["far", "away"], "catalog": "other"},
    ]);
    route(&server, "all", "default", routes).expect(201);
    Catalogs { server, other, all }
}

#[test]
fn a_tables_rule_wins_then_the_deepest_namespace_then_the_default() {
    let Catalogs { server, other, all } = routed_catalogs();
    all.create_namespace(&["ns", "deep", "back"]);
    all.create_namespace(&["ns", "deep", "below"]);
    let places = [
        ("ns", "t", &*server),
        ("ns", "moved", &other),
        ("ns", "MOVED", &other),
        ("ns%1Fdeep", "t", &other),
        ("ns%1Fdeep%1Fbelow", "t", &other),
        ("ns%1Fdeep%1Fback", "t", &*server),
    ];
    for (namespace, name, holder) in places {
        let path = format!("namespaces/{namespace}/tables/{name}");
        all.post(
            &format!("namespaces/{namespace}/tables"),
            table(name, json!({})),
        )
        .ok();
        all.post(&path, commit(json!([]), set_property("k", "v")))
            .ok();
        assert_eq!(
            holder.get(&path).ok()["metadata"]["properties"]["k"],
            "v",
            "{path}"
        );
    }
    assert_eq!(
        all.get("/v1/config?warehouse=all").ok()["overrides"]["prefix"],
        "all"
    );
}

#[test]
fn listings_are_merged_and_show_only_what_resolves() {
    let Catalogs { server, other, all } = routed_catalogs();
    for name in ["a", "moved", "z"] {
        server.create_table(name, json!({}));
    }
    other.create_table("stray", json!({}));
    assert_eq!(all.names("namespaces/ns/tables"), json!(["a", "z"]));
    other.create_table("moved", json!({}));
    let mut token = json!("");
    let mut pages = Vec::new();
    while !token.is_null() {
        let page = all
            .get(&format!(
                "namespaces/ns/tables?pageSize=2&pageToken={}",
                text(&token)
            ))
            .ok();
        pages.push(each(&page["identifiers"], "name"));
        token = page["next-page-token"].clone();
    }
    assert_eq!(json!(pages), json!([["a", "moved"], ["z"]]));

    assert_eq!(
        all.get("namespaces").ok()["namespaces"],
        json!([["far"], ["ns"]])
    );
    assert_eq!(
        all.get("namespaces?parent=ns").ok()["namespaces"],
        json!([["ns", "deep"]])
    );
    assert_eq!(
        (
            all.head("namespaces/far"),
            all.names("namespaces/far/tables")
        ),
        (204, json!([]))
    );
    for path in [
        "namespaces/unrouted",
        "namespaces/unrouted/tables",
        "namespaces?parent=unrouted",
    ] {
        all.get(path).refused(404, "NoSuchNamespaceException");
    }
    server.create_namespace(&["far"]);
    all.delete("namespaces/far")
        .refused(409, "NamespaceNotEmptyException");
}

#[test]
fn only_the_targets_grants_count() {
    let Catalogs { server, other, .. } = routed_catalogs();
    for (catalog, name) in [(&*server, "t"), (&*server, "hidden"), (&other, "moved")] {
        catalog.create_table(name, json!({}));
    }
    let ana = server.user("ana", &[("ns/t", "TABLE_READ_DATA")]).at("all");
    server
        .put(
            "m/principal-roles/ana/catalog-roles/all",
            json!({"catalogRole": {"name": "catalog_admin"}}),
        )
        .expect(201);
    ana.load("t");
    assert_eq!(ana.names("namespaces/ns/tables"), json!(["t"]));
    assert_eq!(ana.get("namespaces").ok()["namespaces"], json!([["ns"]]));
    ana.get("namespaces/ns/tables/hidden")
        .refused(403, "TABLE_READ_PROPERTIES");
    ana.get("namespaces/ns/tables/moved")
        .refused(403, "no grant in catalog other");
    ana.put(
        "m/catalogs/all",
        json!({"connectionConfigInfo": connection("other", json!([]))}),
    )
    .refused(403, "SERVICE_MANAGE_ACCESS");

    server
        .user("outsider", &[])
        .get("/v1/config?warehouse=all")
        .refused(403, "no grant in catalog all");
    server
        .put(
            "m/catalogs/all/catalog-roles/catalog_admin/grants",
            grant("ns/t", "TABLE_DROP"),
        )
        .refused(400, "is routed");
}

#[test]
fn a_change_cannot_go_across_catalogs() {
    let catalogs = routed_catalogs();
    let all = &catalogs.all;
    for name in ["t", "u", "moved"] {
        all.create_table(name, json!({}));
    }
    let change = || commit(json!([]), set_property("k", "v"));
    all.post("tables/rename", rename("ns.t", "ns.deep.t"))
        .refused(400, "ns.t is routed to default, and ns.deep.t to other");
    all.post(
        "transactions/commit",
        transaction(&[("ns.t", change()), ("ns.moved", change())]),
    )
    .refused(400, "across catalogs");
    assert_eq!(all.load("t")["metadata"]["properties"]["k"], Value::Null);
    all.post(
        "transactions/commit",
        transaction(&[("ns.t", change()), ("ns.u", change())]),
    )
    .expect(204);
    all.post("tables/rename", rename("ns.t", "ns.v"))
        .expect(204);
}

#[test]
fn routes_must_end_at_catalogs_that_exist() {
    let Catalogs { server, other, .. } = routed_catalogs();
    route(&server, "x", "x", json!([])).refused(400, "cycle: x to x");
    route(&server, "x", "nope", json!([])).refused(400, "no such catalog");
    let twice =
        json!([{"namespace": "a", "catalog": "other"}, {"namespace": ["A"], "catalog": "default"}]);
    route(&server, "x", "default", twice).refused(400, "two routes");
    route(
        &server,
        "x",
        "default",
        json!([{"namespace": "a", "tabel": "t", "catalog": "other"}]),
    )
    .refused(400, "tabel");

    route(&server, "outer", "all", json!([])).expect(201);
    server.at("outer").create_table("moved", json!({}));
    assert_eq!(
        server.at("outer").names("namespaces/ns/tables"),
        other.names("namespaces/ns/tables")
    );
    let back = json!({"connectionConfigInfo": connection("outer", json!([]))});
    server
        .put("m/catalogs/all", back)
        .refused(400, "cycle: all to outer to all");
    server
        .delete("m/catalogs/all")
        .refused(400, "outer routes to it");

    // Two updates at the same moment could each pass the check and together make a cycle, so a
    // request must detect one too.
    let sql = "UPDATE catalogs SET version = version + 1,
               definition = REPLACE(definition, '\"defaultCatalog\":\"default\"', \
                                    '\"defaultCatalog\":\"outer\"') WHERE name = 'all'";
    server.site.execute(sql);
    server.at("outer").get("namespaces").refused(400, "cycle");
}
