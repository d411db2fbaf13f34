//! The requests that are tried with each privilege, and the privileges that should allow each.
//! The requests about tables are in `table_cases`.

use super::table_cases::{self, DATA_READERS, table_readers};
use crate::support::*;

const METADATA: &str = "CATALOG_MANAGE_CONTENT CATALOG_MANAGE_METADATA";

pub struct Case {
    pub method: &'static str,
    pub path: String,
    pub body: Value,
    /// The privileges of which any one allows the request, separated by spaces.
    pub allowed: String,
}

pub struct Cases(Vec<Case>);

impl Cases {
    pub fn add(&mut self, method: &'static str, path: &str, body: Value, allowed: &str) {
        self.0.push(Case {
            method,
            path: path.into(),
            body,
            allowed: allowed.into(),
        });
    }
}

/// Adds the two catalog-wide privileges that allow every operation on metadata.
pub fn or_metadata(allowed: &str) -> String {
    format!("{METADATA} {allowed}")
}

/// A request to register a file, which fails after the gate because its location is not absolute.
pub fn register(name: &str, overwrite: bool) -> Value {
    json!({"name": name, "metadata-location": "relative", "overwrite": overwrite})
}

/// No request here changes what a later one finds. Each is harmless, or fails after the gate, or
/// drops a `doomed` object, which the test then creates again.
pub fn cases() -> Vec<Case> {
    let mut cases = Cases(Vec::new());
    namespaces(&mut cases);
    table_cases::tables(&mut cases);
    table_cases::maintenance(&mut cases);
    table_cases::restoring(&mut cases);
    policies(&mut cases);
    functions(&mut cases);
    table_cases::dropping(&mut cases);
    table_cases::commits(&mut cases);
    views(&mut cases);
    catalog(&mut cases);
    table_cases::delegation(&mut cases);
    administration(&mut cases);
    cases.0
}

fn namespaces(cases: &mut Cases) {
    // Unlike in Polaris, a namespace exists for whoever sees it in a listing. The test itself checks
    // who gets its properties.
    let listers = format!(
        "{} NAMESPACE_FULL_METADATA NAMESPACE_WRITE_PROPERTIES NAMESPACE_READ_PROPERTIES \
         NAMESPACE_CREATE NAMESPACE_LIST TABLE_CREATE TABLE_LIST VIEW_FULL_METADATA \
         VIEW_WRITE_PROPERTIES VIEW_READ_PROPERTIES VIEW_CREATE VIEW_LIST",
        table_readers()
    );
    cases.add("GET", "namespaces/ns", Value::Null, &listers);
    cases.add("HEAD", "namespaces/ns", Value::Null, &listers);
    cases.add(
        "POST",
        "namespaces",
        json!({"namespace": ["ns"]}),
        &or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_CREATE"),
    );
    cases.add(
        "POST",
        "namespaces/ns/properties",
        json!({}),
        &or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_WRITE_PROPERTIES"),
    );
    cases.add(
        "DELETE",
        "namespaces/ns",
        Value::Null,
        &or_metadata("NAMESPACE_FULL_METADATA NAMESPACE_DROP"),
    );
}

fn policies(cases: &mut Cases) {
    let table_readers = table_readers();
    let missing = "namespaces/ns/policies/none";
    let policy_readers = or_metadata("POLICY_FULL_METADATA POLICY_WRITE POLICY_READ");
    cases.add(
        "GET",
        "namespaces/ns/policies",
        Value::Null,
        &format!("{policy_readers} POLICY_CREATE POLICY_LIST"),
    );
    cases.add(
        "POST",
        "namespaces/ns/policies",
        policy("p", "none", json!({})),
        &or_metadata("POLICY_FULL_METADATA POLICY_CREATE"),
    );
    for path in [missing, "m/catalogs/default/policies"] {
        cases.add("GET", path, Value::Null, &policy_readers);
    }
    cases.add(
        "PUT",
        missing,
        json!({}),
        &or_metadata("POLICY_FULL_METADATA POLICY_WRITE"),
    );
    cases.add(
        "DELETE",
        missing,
        Value::Null,
        &or_metadata("POLICY_FULL_METADATA POLICY_DROP"),
    );
    cases.add("PUT", &format!("{missing}/mappings"), target(""), METADATA);
    cases.add(
        "POST",
        &format!("{missing}/mappings"),
        target("ns/t"),
        METADATA,
    );
    cases.add(
        "GET",
        "applicable-policies?namespace=ns&target-name=t",
        Value::Null,
        &table_readers,
    );
    cases.add(
        "GET",
        "applicable-policies",
        Value::Null,
        &or_metadata("CATALOG_READ_PROPERTIES CATALOG_WRITE_PROPERTIES"),
    );
}

fn functions(cases: &mut Cases) {
    let view_readers = or_metadata("VIEW_FULL_METADATA VIEW_WRITE_PROPERTIES VIEW_READ_PROPERTIES");
    cases.add(
        "GET",
        "namespaces/ns/functions/f",
        Value::Null,
        &view_readers,
    );
    cases.add(
        "GET",
        "namespaces/ns/functions",
        Value::Null,
        &format!("{view_readers} VIEW_CREATE VIEW_LIST"),
    );
}

fn views(cases: &mut Cases) {
    let path = "namespaces/ns/views/v";
    let readers = or_metadata("VIEW_FULL_METADATA VIEW_WRITE_PROPERTIES VIEW_READ_PROPERTIES");
    cases.add("GET", path, Value::Null, &readers);
    cases.add(
        "HEAD",
        path,
        Value::Null,
        &format!("{readers} VIEW_CREATE VIEW_LIST"),
    );
    cases.add(
        "POST",
        path,
        json!({"updates": []}),
        &or_metadata("VIEW_FULL_METADATA VIEW_WRITE_PROPERTIES"),
    );
    cases.add(
        "POST",
        "namespaces/ns/views",
        view("v"),
        &or_metadata("VIEW_FULL_METADATA VIEW_CREATE"),
    );
    cases.add(
        "POST",
        "namespaces/ns/register-view",
        register("v", false),
        &or_metadata("VIEW_FULL_METADATA VIEW_CREATE"),
    );
    cases.add(
        "POST",
        "views/rename",
        rename("ns.v", "ns.t"),
        &or_metadata("VIEW_FULL_METADATA"),
    );
    cases.add(
        "DELETE",
        "namespaces/ns/views/doomed-view",
        Value::Null,
        &or_metadata("VIEW_FULL_METADATA VIEW_DROP"),
    );
}

fn catalog(cases: &mut Cases) {
    cases.add(
        "GET",
        "m/catalogs/default",
        Value::Null,
        &or_metadata("CATALOG_READ_PROPERTIES CATALOG_WRITE_PROPERTIES"),
    );
    cases.add(
        "PUT",
        "m/catalogs/default",
        json!({"currentEntityVersion": 99}),
        &or_metadata("CATALOG_WRITE_PROPERTIES"),
    );
    cases.add(
        "POST",
        "m/catalogs/default/update-check",
        json!({}),
        &or_metadata("CATALOG_WRITE_PROPERTIES"),
    );
    cases.add(
        "POST",
        "m/catalogs/default/storage-check",
        Value::Null,
        &or_metadata("CATALOG_WRITE_PROPERTIES"),
    );
}

fn administration(cases: &mut Cases) {
    let roles = "m/catalogs/default/catalog-roles";
    let access = "CATALOG_MANAGE_ACCESS";
    cases.add("DELETE", "m/catalogs/default", Value::Null, "");
    cases.add("GET", "m/principals", Value::Null, "");
    cases.add("GET", "m/principals/user/secrets", Value::Null, "");
    cases.add(
        "PUT",
        "m/principals/user/secrets",
        json!({"clientSecret": "s"}),
        "",
    );
    cases.add(
        "DELETE",
        "m/principals/root/secrets/previous",
        Value::Null,
        "",
    );
    let webhook = json!({"url": "http://127.0.0.1:1"});
    cases.add("PUT", "m/webhooks/w", webhook.clone(), "");
    cases.add("POST", "m/webhooks/w/update-check", webhook, "");
    for path in ["m/audit", "m/events", "m/webhooks"] {
        cases.add("GET", path, Value::Null, "");
    }
    cases.add(
        "GET",
        "m/catalogs/default/events?cursor=latest",
        Value::Null,
        access,
    );
    cases.add("GET", "m/catalogs/default/grants", Value::Null, access);
    cases.add(
        "GET",
        "m/catalogs/default/maintenance",
        Value::Null,
        DATA_READERS,
    );
    cases.add(
        "GET",
        "m/catalogs/default/audit?pageSize=1",
        Value::Null,
        access,
    );
    cases.add(
        "GET",
        "m/catalogs/default/access?principal=root",
        Value::Null,
        access,
    );
    cases.add("GET", roles, Value::Null, access);
    cases.add(
        "POST",
        roles,
        json!({"catalogRole": {"name": "catalog_admin"}}),
        access,
    );
    cases.add(
        "PUT",
        &format!("{roles}/nope"),
        json!({"currentEntityVersion": 1, "properties": {}}),
        access,
    );
    cases.add(
        "PUT",
        "m/principal-roles/nope/catalog-roles/default",
        json!({"catalogRole": {"name": "nope"}}),
        access,
    );
    cases.add(
        "DELETE",
        "m/principal-roles/nope/catalog-roles/default/nope",
        Value::Null,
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
        cases.add(
            method,
            &format!("{roles}/nope{below}"),
            grant("", "TABLE_LIST"),
            access,
        );
    }
}
