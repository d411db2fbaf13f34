//! Tests that every route is guarded, and that a change of access takes effect at once.

use std::collections::BTreeSet;

use crate::openapi::operations;
use crate::support::*;

/// These operations need no token.
const PUBLIC: [&str; 5] = ["get_token", "live", "ready", "get_metrics", "get_openapi"];
/// These operations answer any caller who has some grant in the catalog, and show only what that
/// caller may see.
const FILTERED: [&str; 10] = [
    "inspect_catalog",
    "list_catalog_policies",
    "search_catalog",
    "list_generic_tables",
    "get_config",
    "list_namespaces",
    "list_tables",
    "list_views",
    "list_catalogs",
    "explain_access",
];

/// A well-formed body for an operation. Every operation that takes a body must be listed here, so a
/// new operation fails the test until it has been added.
fn body_for(operation: &str) -> Value {
    let register = json!({"name": "new", "metadata-location": "/nowhere"});
    match operation {
        "create_namespace" => json!({"namespace": ["new"]}),
        "update_namespace_properties"
        | "update_catalog"
        | "check_catalog_update"
        | "update_generic_table"
        | "reset_credentials"
        | "update_policy"
        | "restore_table"
        | "restore_view"
        | "start_recovery"
        | "put_restriction"
        | "opa_allow"
        | "opa_batch"
        | "opa_row_filters"
        | "opa_column_masks"
        | "plan_table_scan" => {
            json!({})
        }
        "create_table" => table("new", json!({})),
        "create_generic_table" => json!({"name": "new", "format": "csv"}),
        "start_import" => json!({"from": "default"}),
        "create_view" => view("new"),
        "register_table" | "register_view" => register,
        "update_table" | "replace_view" => commit(json!([]), set_property("k", "v")),
        "commit_transaction" => transaction(&[("ns.t", commit(json!([]), set_property("k", "v")))]),
        "rename_table" => rename("ns.t", "ns.new"),
        "rename_view" => rename("ns.v", "ns.new"),
        "report_metrics" => json!({"report-type": "scan-report"}),
        "fetch_scan_tasks" => json!({"plan-task": "other"}),
        "start_maintenance" => json!({"operation": "remove-orphans"}),
        "roll_back_table" | "roll_back_namespace" => json!({"timestampMs": 0}),
        "create_policy" => policy("new", "data-compaction", json!({"enable": true})),
        "attach_policy" | "detach_policy" => target("ns/t"),
        "set_table_protection" | "set_namespace_protection" => json!({"protected": true}),
        "sign_request" => json!({"region": "r", "uri": "u", "method": "GET", "headers": {}}),
        "create_catalog" => catalog("new", "/nowhere", json!({})),
        "create_webhook" => json!({"name": "new", "url": "http://127.0.0.1:1"}),
        "update_webhook" | "check_webhook_update" => json!({"url": "http://127.0.0.1:1"}),
        "set_secrets" => json!({"clientSecret": "s"}),
        "create_principal" => json!({"principal": {"name": "new"}}),
        "create_principal_role" | "assign_principal_role" => {
            json!({"principalRole": {"name": "service_admin"}})
        }
        "create_catalog_role" | "assign_catalog_role" => {
            json!({"catalogRole": {"name": "catalog_admin"}})
        }
        "update_principal" | "update_principal_role" | "update_catalog_role" => {
            json!({"currentEntityVersion": 1, "properties": {}})
        }
        "add_grant" | "revoke_grant" => grant("ns/t", "TABLE_READ_DATA"),
        "ensure_own_role" => json!({"principal": "other"}),
        "send_notification" => notification("CREATE", 1, &json!("/nowhere")),
        other => panic!("operation {other} has no case in this test"),
    }
}

/// Fills in the placeholders of a route's path.
fn path_for(template: &str) -> String {
    let segments = template.split('/').map(|segment| match segment {
        "{prefix}" | "{catalogName}" => "default",
        "{namespace}" => "ns",
        "{table}" => "t",
        "{view}" => "v",
        "{generic-table}" => "g",
        "{jobId}"
        | "{function}"
        | "{policy-name}"
        | "{plan-id}"
        | "{importId}"
        | "{recoveryId}"
        | "{webhookName}"
        | "{restrictionName}"
        | "{key}"
        | "{principalName}"
        | "{principalRoleName}"
        | "{catalogRoleName}" => "other",
        other if other.starts_with('{') => panic!("parameter {other} has no case in this test"),
        "search" => "search?text=t",
        "view-as" => "view-as?principal=other",
        literal => literal,
    });
    segments.collect::<Vec<_>>().join("/")
}

#[test]
fn every_operation_refuses_the_anonymous_and_the_unprivileged() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    server
        .post(
            "namespaces/ns/generic-tables",
            json!({"name": "g", "format": "csv"}),
        )
        .ok();
    server.create_namespace(&["elsewhere"]);
    server.user("other", &[]);
    let outsider = server.user("outsider", &[]);
    let bystander = server.user("bystander", &[("elsewhere", "CATALOG_MANAGE_CONTENT")]);

    let document = server.get("/openapi.json").ok();
    let mut walked = BTreeSet::new();
    for (method, template, operation) in operations(&document) {
        let id = text(&operation["operationId"]);
        assert!(walked.insert(id), "two operations are named {id}");
        if PUBLIC.contains(&id) {
            continue;
        }
        let body = operation.get("requestBody").map(|_| body_for(id));
        let status = |client: &Client| {
            let mut request = client.request(&method, &path_for(template));
            if let Some(body) = &body {
                request = request.json(body);
            }
            Reply::of(request).status
        };
        let expected = match id {
            "who_am_i" => [401, 200, 200],
            // No token stands in for an engine's key.
            _ if template.contains("{key}") => [401; 3],
            _ if FILTERED.contains(&id) => [401, 403, 200],
            _ => [401, 403, 403],
        };
        assert_eq!(
            [
                status(&server.anonymous()),
                status(&outsider),
                status(&bystander)
            ],
            expected,
            "{id}"
        );
    }
    assert!(PUBLIC.iter().chain(&FILTERED).all(|id| walked.contains(id)));
}

#[test]
fn an_outsider_cannot_tell_what_exists() {
    let server = Server::start();
    let outsider = server.user("outsider", &[]);
    for path in [
        "namespaces/ns",
        "namespaces/nope",
        "namespaces/ns/tables/nope",
        "m/catalogs/default",
        "m/catalogs/nope",
    ] {
        outsider.get(path).refused(403, "has no grant in catalog");
    }
    outsider
        .get("m/principals/nope")
        .refused(403, "SERVICE_MANAGE_ACCESS");
}

#[test]
fn each_way_of_taking_access_away_works_on_the_next_request_to_any_replica() {
    let server = Server::start();
    let replica = server.site.serve(&[]);
    server.create_table("t", json!({}));
    let revocations = [
        ("POST", "m/catalogs/default/catalog-roles/NAME/grants", 403),
        ("DELETE", "m/catalogs/default/catalog-roles/NAME", 403),
        (
            "DELETE",
            "m/principal-roles/NAME/catalog-roles/default/NAME",
            403,
        ),
        ("DELETE", "m/principal-roles/NAME", 403),
        ("DELETE", "m/principals/NAME/principal-roles/NAME", 403),
        ("DELETE", "m/principals/NAME", 401),
        ("POST", "m/principals/NAME/reset", 401),
    ];
    for (index, (method, path, status)) in revocations.into_iter().enumerate() {
        let name = format!("user{index}");
        let token = server.user(&name, &[("ns/t", "TABLE_READ_DATA")]).token;
        let user = replica.with_token(&token.unwrap());
        let etag = user.get("namespaces/ns/tables/t").header("etag").to_owned();
        let change = server
            .request(method, &path.replace("NAME", &name))
            .json(&grant("ns/t", "TABLE_READ_DATA"));
        assert!(Reply::of(change).status < 300);
        assert_eq!(
            Reply::of(
                user.request("GET", "namespaces/ns/tables/t")
                    .header("If-None-Match", etag)
            )
            .status,
            status,
            "{path}"
        );
    }
}

#[test]
fn grants_follow_a_rename_and_die_with_their_object() {
    let server = Server::start();
    server.create_namespace(&["other"]);
    server.create_table("t", json!({}));
    let direct = server.user(
        "direct",
        &[("ns/t", "TABLE_READ_DATA"), ("ns", "VIEW_LIST")],
    );
    let inherited = server.user("inherited", &[("ns", "TABLE_READ_DATA")]);
    inherited.load("t");

    server.rename("tables", "ns.t", "other.u").expect(204);
    server.create_table("t", json!({}));
    direct.get("namespaces/other/tables/u").ok();
    direct.get("namespaces/ns/tables/t").refused(
        403,
        "Principal direct lacks TABLE_READ_PROPERTIES on table ns.t",
    );
    inherited
        .get("namespaces/other/tables/u")
        .refused(403, "TABLE_READ_PROPERTIES");
    let listed = || server.get(&grants_of("direct")).ok()["grants"].clone();
    assert_eq!(
        listed(),
        json!([
            grant("ns", "VIEW_LIST")["grant"],
            grant("other/u", "TABLE_READ_DATA")["grant"]
        ])
    );

    server.delete("namespaces/other/tables/u").expect(204);
    server
        .post("namespaces/other/tables", table("u", json!({})))
        .ok();
    direct
        .get("namespaces/other/tables/u")
        .refused(403, "TABLE_READ_PROPERTIES");
    server.delete("namespaces/ns/tables/t").expect(204);
    server.delete("namespaces/ns").expect(204);
    assert_eq!(listed(), json!([]));
    direct.get("namespaces").refused(403, "no grant");
}

#[test]
fn access_can_be_delegated_for_one_namespace() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let steward = server.user("steward", &[("ns", "CATALOG_MANAGE_ACCESS")]);
    let reader = server.user("reader", &[]);
    steward
        .put(&grants_of("reader"), grant("ns/t", "TABLE_READ_DATA"))
        .expect(201);
    steward
        .put(&grants_of("reader"), grant("", "TABLE_READ_DATA"))
        .refused(403, "CATALOG_MANAGE_ACCESS");
    reader.load("t");
}

#[test]
fn one_call_explains_what_a_principal_may_do_and_why() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let alice = server.user("alice", &[("ns", "TABLE_READ_DATA"), ("", "VIEW_DROP")]);
    server.give_role("alice", "second", &[("ns/t", "TABLE_LIST")]);
    let path = "m/catalogs/default/access?namespace=ns&table=t";
    let explained = server.get(&format!("{path}&principal=alice")).ok();
    assert_eq!(
        each(&explained["privileges"], "privilege"),
        json!(["TABLE_LIST", "TABLE_READ_PROPERTIES", "TABLE_READ_DATA"])
    );
    let via = |role, object, privilege| {
        merged(
            json!({"principalRole": role, "catalogRole": role}),
            grant(object, privilege),
        )
    };
    assert_eq!(
        explained["privileges"][0]["via"],
        json!([
            via("alice", "ns", "TABLE_READ_DATA"),
            via("second", "ns/t", "TABLE_LIST")
        ])
    );

    assert_eq!(alice.get(path).ok(), explained);
    alice
        .get(&format!("{path}&principal=root"))
        .refused(403, "CATALOG_MANAGE_ACCESS");
    server
        .get(&format!("{path}&principal=nobody"))
        .refused(404, "nobody");
    server
        .get("m/catalogs/default/access?table=t")
        .refused(400, "namespace");
}

#[test]
fn one_call_lists_who_can_reach_an_object() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.create_table("other", json!({}));
    let steward = server.user("steward", &[("", "CATALOG_MANAGE_ACCESS")]);
    server.user(
        "alice",
        &[("ns/t", "TABLE_READ_DATA"), ("ns/other", "TABLE_DROP")],
    );
    let last = |client: &Client| {
        client
            .get("m/catalogs/default/grants?namespace=ns&table=t")
            .ok()["grants"]
            .as_array()
            .unwrap()
            .last()
            .cloned()
            .unwrap()
    };
    let held = merged(
        grant("ns/t", "TABLE_READ_DATA"),
        json!({"catalogRole": "alice", "principalRoles": ["alice"]}),
    );
    assert_eq!(last(&steward), held);
    assert_eq!(
        last(&server),
        merged(held, json!({"principals": ["alice"]}))
    );
}

#[test]
fn a_caller_is_told_its_own_name_and_roles() {
    let server = Server::start();
    assert_eq!(
        server.user("ana", &[]).get("m/whoami").ok(),
        json!({"name": "ana", "principalRoles": ["ana"], "isServiceAdmin": false})
    );
    assert_eq!(server.get("m/whoami").ok()["isServiceAdmin"], true);
}
