//! Every privilege against every operation on a catalog. The expectations are written from Polaris's
//! direction, as the privileges that suffice for an operation, and share nothing with the gate's tables.

use nunatak_api_spec::management::Privilege;

use crate::support::*;

const METADATA: &str = "CATALOG_MANAGE_CONTENT CATALOG_MANAGE_METADATA";
const TABLE_WRITERS: &str = "TABLE_FULL_METADATA TABLE_WRITE_DATA TABLE_WRITE_PROPERTIES";

struct Case {
    method: &'static str,
    path: String,
    body: Value,
    allowed: String,
}

/// No request here can change what a later one finds: each is harmless, or fails after the gate.
fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut case = |method, path: &str, body, allowed: &str| {
        cases.push(Case {
            method,
            path: path.into(),
            body,
            allowed: allowed.into(),
        })
    };
    let or_metadata = |allowed: &str| format!("{METADATA} {allowed}");
    let none = Value::Null;

    let readers =
        or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_WRITE_PROPERTIES NAMESPACE_READ_PROPERTIES");
    case("GET", "namespaces/ns", none.clone(), &readers);
    case(
        "HEAD",
        "namespaces/ns",
        none.clone(),
        &format!("{readers} NAMESPACE_CREATE NAMESPACE_LIST"),
    );
    case(
        "POST",
        "namespaces",
        json!({"namespace": ["ns"]}),
        &or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_CREATE"),
    );
    case(
        "POST",
        "namespaces/ns/properties",
        json!({}),
        &or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_WRITE_PROPERTIES"),
    );
    case(
        "DELETE",
        "namespaces/ns",
        none.clone(),
        &or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_DROP"),
    );

    let t = "namespaces/ns/tables/t";
    let readers = or_metadata(&format!(
        "{TABLE_WRITERS} TABLE_READ_DATA TABLE_READ_PROPERTIES"
    ));
    let creators = or_metadata("TABLE_FULL_METADATA TABLE_CREATE");
    let register = |name, overwrite| json!({"name": name, "metadata-location": "relative", "overwrite": overwrite});
    case("GET", t, none.clone(), &readers);
    case(
        "HEAD",
        t,
        none.clone(),
        &format!("{readers} TABLE_CREATE TABLE_LIST"),
    );
    case(
        "POST",
        "namespaces/ns/tables",
        table("t", json!({})),
        &creators,
    );
    case(
        "POST",
        t,
        commit(json!([{"type": "assert-create"}]), json!([])),
        &creators,
    );
    case(
        "POST",
        "namespaces/ns/register",
        register("t", false),
        &creators,
    );
    case(
        "POST",
        "namespaces/ns/register",
        register("t", true),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    case(
        "POST",
        "tables/rename",
        rename("ns.t", "ns.v"),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    case(
        "POST",
        &format!("{t}/metrics"),
        json!({"report-type": "scan-report"}),
        "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA TABLE_READ_DATA",
    );
    case(
        "POST",
        &format!("{t}/metrics"),
        json!({"report-type": "commit-report"}),
        "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA",
    );
    let data_readers = "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA TABLE_READ_DATA";
    case("POST", &format!("{t}/plan"), json!({}), data_readers);
    case(
        "POST",
        &format!("{t}/tasks"),
        json!({"plan-task": "none"}),
        data_readers,
    );
    for method in ["GET", "DELETE"] {
        case(
            method,
            &format!("{t}/plan/none"),
            none.clone(),
            data_readers,
        );
    }
    case(
        "GET",
        &format!("m/catalogs/default/{t}/metrics"),
        none.clone(),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    case(
        "POST",
        "namespaces/ns/tables/doomed/unregister",
        none.clone(),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    let jobs = format!("m/catalogs/default/{t}/maintenance");
    let data_writers = "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA";
    case(
        "POST",
        &jobs,
        json!({"operation": "expire-snapshots", "retainLast": 0}),
        data_writers,
    );
    case(
        "DELETE",
        &format!("{jobs}/none"),
        none.clone(),
        data_writers,
    );
    case("GET", &jobs, none.clone(), data_readers);
    case("GET", &format!("{jobs}/none"), none.clone(), data_readers);
    case(
        "GET",
        &format!("m/catalogs/default/{t}/health"),
        none.clone(),
        data_readers,
    );
    let ns = "m/catalogs/default/namespaces/ns";
    let off = json!({"protected": false});
    case(
        "GET",
        "m/catalogs/default/dropped-tables",
        none.clone(),
        &format!("{readers} TABLE_CREATE TABLE_LIST"),
    );
    case(
        "POST",
        &format!("{ns}/dropped-tables/none/restore"),
        json!({}),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    case(
        "POST",
        &format!("{ns}/dropped-views/none/restore"),
        json!({}),
        &or_metadata("VIEW_FULL_METADATA"),
    );
    case(
        "DELETE",
        &format!("{ns}/dropped-tables/none"),
        none.clone(),
        "CATALOG_MANAGE_CONTENT",
    );
    case(
        "GET",
        &format!("{ns}/tables/t/protection"),
        none.clone(),
        &readers,
    );
    case(
        "PUT",
        &format!("{ns}/tables/t/protection"),
        off.clone(),
        &or_metadata("TABLE_FULL_METADATA"),
    );
    case(
        "PUT",
        &format!("{ns}/protection"),
        off,
        &or_metadata("NAMESPACE_FULL_METADATA"),
    );

    let p = "namespaces/ns/policies/none";
    let policy_readers = or_metadata("POLICY_FULL_METADATA POLICY_WRITE POLICY_READ");
    case(
        "GET",
        "namespaces/ns/policies",
        none.clone(),
        &format!("{policy_readers} POLICY_CREATE POLICY_LIST"),
    );
    case(
        "POST",
        "namespaces/ns/policies",
        policy("p", "none", json!({})),
        &or_metadata("POLICY_FULL_METADATA POLICY_CREATE"),
    );
    case("GET", p, none.clone(), &policy_readers);
    case(
        "PUT",
        p,
        json!({}),
        &or_metadata("POLICY_FULL_METADATA POLICY_WRITE"),
    );
    case(
        "DELETE",
        p,
        none.clone(),
        &or_metadata("POLICY_FULL_METADATA POLICY_DROP"),
    );
    case("PUT", &format!("{p}/mappings"), target(""), METADATA);
    case("POST", &format!("{p}/mappings"), target("ns/t"), METADATA);
    case(
        "GET",
        "applicable-policies?namespace=ns&target-name=t",
        none.clone(),
        &readers,
    );
    case(
        "GET",
        "applicable-policies",
        none.clone(),
        &or_metadata("CATALOG_READ_PROPERTIES CATALOG_WRITE_PROPERTIES"),
    );
    let view_readers = or_metadata("VIEW_FULL_METADATA VIEW_WRITE_PROPERTIES VIEW_READ_PROPERTIES");
    case(
        "GET",
        "namespaces/ns/functions/f",
        none.clone(),
        &view_readers,
    );
    case(
        "GET",
        "namespaces/ns/functions",
        none.clone(),
        &format!("{view_readers} VIEW_CREATE VIEW_LIST"),
    );
    case(
        "DELETE",
        "namespaces/ns/tables/doomed",
        none.clone(),
        &or_metadata("TABLE_FULL_METADATA TABLE_DROP"),
    );
    case(
        "DELETE",
        "namespaces/ns/tables/doomed?purgeRequested=true",
        none.clone(),
        "CATALOG_MANAGE_CONTENT",
    );

    let file = json!({"snapshot-id": 1, "statistics-path": "p", "file-size-in-bytes": 1, "file-footer-size-in-bytes": 1, "blob-metadata": []});
    let fields = json!({
        "uuid": "u", "format-version": 2, "schema": schema(), "schema-id": 0, "schema-ids": [], "spec": {"fields": []}, "spec-id": 0,
        "spec-ids": [], "sort-order": {"fields": []}, "sort-order-id": 0, "snapshot": append("main", 1, 1, json!({}))[0]["snapshot"],
        "ref-name": "r", "type": "tag", "snapshot-id": 1, "snapshot-ids": [], "location": "l", "updates": {}, "removals": [],
        "statistics": file, "partition-statistics": file, "encryption-key": {"key-id": "k", "encrypted-key-metadata": ""}, "key-id": "k",
    });
    let structural = [
        "assign-uuid",
        "upgrade-format-version",
        "add-schema",
        "set-current-schema",
        "add-sort-order",
        "set-default-sort-order",
        "remove-snapshots",
        "remove-snapshot-ref",
        "set-location",
        "set-properties",
        "remove-properties",
        "set-statistics",
        "remove-statistics",
        "remove-partition-specs",
    ];
    let structural = structural.map(|action| {
        (
            action,
            format!(
                "TABLE_MANAGE_STRUCTURE TABLE_{}",
                action.to_uppercase().replace('-', "_")
            ),
        )
    });
    let others = [
        (
            "add-spec",
            "TABLE_MANAGE_STRUCTURE TABLE_ADD_PARTITION_SPEC",
        ),
        ("add-snapshot", "TABLE_ADD_SNAPSHOT"),
        ("set-snapshot-ref", "TABLE_SET_SNAPSHOT_REF"),
        ("set-default-spec", ""),
        ("remove-schemas", ""),
        ("set-partition-statistics", ""),
        ("remove-partition-statistics", ""),
        ("add-encryption-key", ""),
        ("remove-encryption-key", ""),
    ];
    for (action, narrow) in structural
        .into_iter()
        .chain(others.map(|(action, narrow)| (action, narrow.to_owned())))
    {
        let change = commit(
            json!([{"type": "assert-table-uuid", "uuid": "other"}]),
            json!([merged(fields.clone(), json!({"action": action}))]),
        );
        let allowed = or_metadata(&format!("{TABLE_WRITERS} {narrow}"));
        if action == "add-snapshot" {
            case(
                "POST",
                "transactions/commit",
                transaction(&[("ns.t", change.clone())]),
                &allowed,
            );
        }
        case("POST", t, change, &allowed);
    }

    let v = "namespaces/ns/views/v";
    let readers = or_metadata("VIEW_FULL_METADATA VIEW_WRITE_PROPERTIES VIEW_READ_PROPERTIES");
    case("GET", v, none.clone(), &readers);
    case(
        "HEAD",
        v,
        none.clone(),
        &format!("{readers} VIEW_CREATE VIEW_LIST"),
    );
    case(
        "POST",
        v,
        json!({"updates": []}),
        &or_metadata("VIEW_FULL_METADATA VIEW_WRITE_PROPERTIES"),
    );
    case(
        "POST",
        "namespaces/ns/views",
        view("v"),
        &or_metadata("VIEW_FULL_METADATA VIEW_CREATE"),
    );
    case(
        "POST",
        "namespaces/ns/register-view",
        register("v", false),
        &or_metadata("VIEW_FULL_METADATA VIEW_CREATE"),
    );
    case(
        "POST",
        "views/rename",
        rename("ns.v", "ns.t"),
        &or_metadata("VIEW_FULL_METADATA"),
    );
    case(
        "DELETE",
        "namespaces/ns/views/doomed-view",
        none.clone(),
        &or_metadata("VIEW_FULL_METADATA VIEW_DROP"),
    );

    let roles = "m/catalogs/default/catalog-roles";
    let access = "CATALOG_MANAGE_ACCESS";
    case(
        "GET",
        "m/catalogs/default",
        none.clone(),
        &or_metadata("CATALOG_READ_PROPERTIES CATALOG_WRITE_PROPERTIES"),
    );
    case(
        "PUT",
        "m/catalogs/default",
        json!({"currentEntityVersion": 99}),
        &or_metadata("CATALOG_WRITE_PROPERTIES"),
    );
    case(
        "POST",
        "m/catalogs/default/storage-check",
        none.clone(),
        &or_metadata("CATALOG_WRITE_PROPERTIES"),
    );
    let data_readers = "CATALOG_MANAGE_CONTENT TABLE_WRITE_DATA TABLE_READ_DATA";
    let sign = json!({"uri": "u", "method": "GET", "headers": {}});
    case(
        "GET",
        &format!("{t}/credentials"),
        none.clone(),
        data_readers,
    );
    case("POST", &format!("{t}/sign"), sign, data_readers);
    case(
        "GET",
        "namespaces/ns/tables/staged/credentials?staged=relative",
        none.clone(),
        "CATALOG_MANAGE_CONTENT",
    );
    case("DELETE", "m/catalogs/default", none.clone(), "");
    case("GET", "m/principals", none.clone(), "");
    for path in ["m/audit", "m/events", "m/webhooks"] {
        case("GET", path, none.clone(), "");
    }
    case(
        "GET",
        "m/catalogs/default/events?cursor=latest",
        none.clone(),
        access,
    );
    case("GET", "m/catalogs/default/grants", none.clone(), access);
    case(
        "GET",
        "m/catalogs/default/maintenance",
        none.clone(),
        data_readers,
    );
    case(
        "GET",
        "m/catalogs/default/audit?pageSize=1",
        none.clone(),
        access,
    );
    case(
        "GET",
        "m/catalogs/default/access?principal=root",
        none.clone(),
        access,
    );
    case("GET", roles, none.clone(), access);
    case(
        "POST",
        roles,
        json!({"catalogRole": {"name": "catalog_admin"}}),
        access,
    );
    case(
        "PUT",
        &format!("{roles}/nope"),
        json!({"currentEntityVersion": 1, "properties": {}}),
        access,
    );
    case(
        "PUT",
        "m/principal-roles/nope/catalog-roles/default",
        json!({"catalogRole": {"name": "nope"}}),
        access,
    );
    case(
        "DELETE",
        "m/principal-roles/nope/catalog-roles/default/nope",
        none.clone(),
        access,
    );
    for (method, below) in [
        ("GET", ""),
        ("DELETE", ""),
        ("GET", "/principal-roles"),
        ("GET", "/grants"),
        ("PUT", "/grants"),
        ("POST", "/grants"),
    ] {
        case(
            method,
            &format!("{roles}/nope{below}"),
            grant("", "TABLE_LIST"),
            access,
        );
    }
    cases
}

#[test]
fn each_privilege_allows_exactly_the_operations_that_it_does_in_polaris() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    let replace_dropped = || {
        server.post("namespaces/ns/tables", table("doomed", json!({})));
        server.post("namespaces/ns/views", view("doomed-view"));
    };
    replace_dropped();
    let user = server.user("user", &[]);
    let cases = cases();
    let mut granted = 0;

    for privilege in Privilege::ALL.iter().map(ToString::to_string) {
        if server.put(&grants_of("user"), grant("", &privilege)).status != 201 {
            continue;
        }
        granted += 1;
        for Case {
            method,
            path,
            body,
            allowed,
        } in &cases
        {
            let reply = Reply::of(user.request(method, path).json(body));
            assert!(
                reply.status < 500 && !reply.body.to_string().contains("Invalid request body"),
                "{reply:?}"
            );
            let expected = allowed.split(' ').any(|name| name == privilege);
            assert_eq!(
                reply.status != 403,
                expected,
                "{privilege}: {method} {path} {body}: {}",
                reply.body
            );
            if reply.status < 300 && path.contains("doomed") {
                replace_dropped();
            }
        }
        // A listing is never refused. It is whole with the right privilege, and here otherwise empty.
        let may = |path| user.head(&format!("namespaces/ns{path}")) == 204;
        let namespaces = may("");
        let tables = may("/tables/t");
        let views = may("/views/v");
        let shows = |path: &str, key: &str| user.get(path).ok()[key] != json!([]);
        assert_eq!(
            shows("namespaces", "namespaces"),
            namespaces || tables || views,
            "{privilege}"
        );
        assert_eq!(
            [
                shows("namespaces/ns/tables", "identifiers"),
                shows("namespaces/ns/views", "identifiers")
            ],
            [tables, views]
        );
        server
            .post(&grants_of("user"), grant("", &privilege))
            .expect(201);
    }
    assert_eq!(
        granted, 51,
        "the number of catalog privileges in Polaris's specification"
    );
}

#[test]
fn what_can_be_granted_depends_on_the_object() {
    let server = Server::start();
    server.create_table("t", json!({}));
    server.post("namespaces/ns/views", view("v")).ok();
    server.user("user", &[]);
    for (object, count) in [("ns", 49), ("ns/t", 28), ("ns:v", 6)] {
        let accepted = |privilege: &&Privilege| {
            server
                .put(&grants_of("user"), grant(object, &privilege.to_string()))
                .status
                == 201
        };
        assert_eq!(
            Privilege::ALL.iter().filter(accepted).count(),
            count,
            "{object}"
        );
    }
    server
        .put(&grants_of("user"), grant("", "SERVICE_MANAGE_ACCESS"))
        .refused(400, "cannot be granted");
    server
        .put(&grants_of("user"), grant("ns/v", "TABLE_LIST"))
        .refused(404, "NoSuchTableException");
}

#[test]
fn an_operation_on_several_objects_needs_privileges_on_each() {
    let server = Server::start();
    server.create_namespace(&["other"]);
    ["a", "b"]
        .into_iter()
        .for_each(|name| drop(server.create_table(name, json!({}))));
    let user = server.user(
        "user",
        &[
            ("ns/a", "TABLE_DROP"),
            ("ns/a", "TABLE_ADD_SNAPSHOT"),
            ("ns/a", "TABLE_SET_PROPERTIES"),
        ],
    );
    let change = commit(json!([]), set_property("k", "v"));
    user.post(
        "transactions/commit",
        transaction(&[("ns.a", change.clone()), ("ns.b", change)]),
    )
    .refused(403, "on table ns.b");
    user.commit("a", append("main", 1, 1, json!({})))
        .refused(403, "lacks TABLE_SET_SNAPSHOT_REF on");
    user.rename("tables", "ns.a", "other.a")
        .refused(403, "TABLE_CREATE on namespace other");
    server
        .put(&grants_of("user"), grant("other", "TABLE_CREATE"))
        .expect(201);
    user.rename("tables", "ns.a", "other.a").expect(204);
}
