//! Tests the quotas on the rows that a caller can leave in the database.

use crate::support::*;

const PLAN: &str = "namespaces/ns/tables/t/plan";

fn count(server: &Server, table: &str) -> u64 {
    server
        .site
        .execute(&format!("UPDATE {table} SET charged = charged"))
}

#[test]
fn a_principals_oldest_plans_make_way_and_nobody_elses() {
    let server = Server::start();
    server.create_table("t", json!({}));
    let reader = server.user("reader", &[("ns/t", "TABLE_READ_DATA")]);
    let plan = |client: &Client, body: Value| {
        format!("{PLAN}/{}", text(&client.post(PLAN, body).ok()["plan-id"]))
    };
    let of_root = plan(&server, json!({}));
    let strings = json!([{"action": "add-schema", "schema": {"type": "struct", "fields": [
        {"id": 3, "name": "s", "required": false, "type": "string"},
    ]}}, {"action": "set-current-schema", "schema-id": -1}]);
    server.commit("t", strings).ok();

    let large = json!({"filter": {"type": "eq", "term": "s", "value": "x".repeat(1_000_000)}});
    let plans: Vec<_> = (0..20).map(|_| plan(&reader, large.clone())).collect();
    assert_eq!(count(&server, "scan_plans"), 1 + 17);
    reader.get(&plans[2]).refused(404, "NoSuchPlanIdException");
    reader.get(&plans[3]).ok();
    server.get(&of_root).ok();

    // However small a plan is, it is charged enough to limit the number of plans.
    server.site.execute("DELETE FROM scan_plans");
    for _ in 0..3 {
        plan(&reader, json!({}));
    }
    assert_eq!(
        server
            .site
            .execute("DELETE FROM scan_plans WHERE charged IN (1024, 2048, 3072)"),
        3
    );
}

#[test]
fn old_replies_make_way_and_a_change_still_takes_effect_once() {
    let server = Server::start();
    let keyed = |key: u8, path: &str, body: &Value| {
        let key = format!("0199a1b2-c3d4-7000-8000-0000000000{key:02}");
        Reply::of(
            server
                .request("POST", path)
                .header("Idempotency-Key", key)
                .json(body),
        )
    };
    let role = |name: &str| json!({"principalRole": {"name": name}});
    let create = |key: u8, name: &str| keyed(key, "m/principal-roles", &role(name));
    create(1, "first").expect(201);
    create(2, "second").expect(201);
    create(3, "first").expect(409);
    create(4, "first").expect(409);
    // This is as if the principal had stored a whole quota since the first key of each account.
    server
        .site
        .execute("UPDATE request_keys SET charged = charged + 16777216 WHERE charged > 1024");
    create(5, "third").expect(201);
    create(6, "first").expect(409);
    assert_eq!(
        count(&server, "request_keys"),
        5,
        "only the first refusal has gone"
    );

    server.delete("m/principal-roles/first").expect(204);
    assert_ne!(create(1, "first").status, 201);
    server.get("m/principal-roles/first").expect(404);
    create(2, "second").expect(201);
    create(4, "first").expect(409);
}
