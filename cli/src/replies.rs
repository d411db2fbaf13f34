//! The items of the server's listings, and the replies that no `nunatak_api_spec` type can read.
//!
//! Commands parse replies into the types of `nunatak_api_spec` where they can. Each type here
//! exists for one of three reasons, and holds only the fields that the commands use:
//!
//! - The API type ignores a field when it is parsed, because the server must not take that field
//!   from a request. Timestamps, versions and client ids are such fields.
//! - The API type has a `&'static str` field, which cannot be parsed.
//! - The API type would refuse what a newer server is likely to send, such as a new privilege, a
//!   new storage type or a new option of a job.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{
    AuditEntry, AuditedCommit, CatalogRole, CatalogType, CleanedTableStatus, ClientCredentials,
    Dropped, Grant, GrantObject, ImportItem, ImportState, ListedPolicy, MaintenanceOperation,
    Principal, PrincipalRole, Privilege, ROUTED, RecoveryItem, Skipped, StepStatus, WebhookStatus,
};
use nunatak_api_spec::policy::{ApplicablePolicy, PolicyInForce};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::reply::{Listed, OrUnknown, Reply};

/// The levels of a namespace's name.
pub type NamespaceLevels = Vec<String>;

/// Names the field under which the server lists each type of item.
macro_rules! listed {
    ($($item:ty => $field:literal,)+) => {
        $(impl Listed for $item {
            const FIELD: &'static str = $field;
        })+
    };
}

listed! {
    ApplicablePolicy => "applicable-policies",
    AuditEntry => "records",
    AuditedCommit => "commits",
    CatalogRole => "roles",
    CatalogSummary => "catalogs",
    Dropped => "dropped",
    EffectivePrivilege => "privileges",
    GrantSummary => "grants",
    HeldGrant => "grants",
    ImportItem => "items",
    JobSummary<ImportSummary> => "imports",
    JobSummary<MaintenanceSummary> => "jobs",
    ListedPolicy => "policies",
    NamespaceLevels => "namespaces",
    PolicyInForce => "applicable-policies",
    PrincipalRole => "roles",
    RecoveryItem => "items",
    RestrictionSummary => "restrictions",
    StoredPrincipal => "principals",
    StoredRole => "roles",
    TableIdentifier => "identifiers",
    WebhookStatus => "webhooks",
}

/// Reads a `TokenResponse`.
#[derive(Deserialize)]
pub struct Token {
    pub access_token: String,
}

/// Reads the part of a `PrincipalWithCredentials` that goes into a report.
#[derive(Deserialize)]
pub struct IssuedCredential {
    pub credentials: Reply<ClientCredentials>,
}

/// Reads a `Catalog`, whatever its type of storage or of authentication.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogSummary {
    pub name: String,
    #[serde(rename = "type")]
    pub catalog_type: OrUnknown<CatalogType>,
    #[serde(default)]
    pub properties: StringMap,
    pub storage_config_info: Option<Value>,
    pub connection_config_info: Option<Reply<ConnectionSummary>>,
    pub create_timestamp: i64,
    pub entity_version: i64,
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl CatalogSummary {
    /// Whether the catalog is fed by notifications. A listing hides the connection from a caller who
    /// may not read the settings, but then also the allowed locations, which are otherwise always set.
    pub fn is_mirror(&self) -> bool {
        let storage = self.storage_config_info.as_ref();
        self.catalog_type == OrUnknown::Known(CatalogType::External)
            && self.connection_config_info.is_none()
            && storage.is_some_and(|storage| storage.get("allowedLocations").is_some())
    }

    /// The server's warnings about the catalog's properties, each as a line for the user.
    pub fn warning_lines(&self) -> impl Iterator<Item = String> {
        let warnings = self.warnings.iter();
        warnings.map(|warning| format!("Warning about catalog {}: {warning}", self.name))
    }

    /// The backend of an external catalog, such as `HIVE`.
    pub fn connection_type(&self) -> Option<&str> {
        let connection = self.connection_config_info.as_ref()?;
        Some(&connection.connection_type)
    }

    /// Whether the catalog only routes requests to other catalogs, and so holds no tables itself.
    pub fn is_routed(&self) -> bool {
        self.connection_type() == Some(ROUTED)
    }
}

/// Reads a `ConnectionConfigInfo`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionSummary {
    connection_type: String,
}

/// A principal, with the fields that the server sets.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredPrincipal {
    #[serde(flatten)]
    pub principal: Principal,
    pub client_id: String,
    pub create_timestamp: i64,
    #[serde(default)]
    pub entity_version: i64,
}

/// A role of either kind, with the time at which the server created it. A catalog role reads as a
/// principal role that is not federated.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRole {
    #[serde(flatten)]
    pub role: PrincipalRole,
    pub create_timestamp: i64,
}

/// Reads a [`Grant`], whatever its privilege or its type of object.
#[derive(Deserialize)]
pub struct GrantSummary {
    pub privilege: OrUnknown<Privilege>,
    /// Such as `catalog` or `table`.
    #[serde(rename = "type")]
    object_type: String,
    #[serde(default)]
    namespace: NamespaceLevels,
    #[serde(rename = "tableName", alias = "viewName", alias = "policyName")]
    name: Option<String>,
}

impl GrantSummary {
    /// What the privilege is granted on, such as `catalog` or `table shop.orders`.
    pub fn object(&self) -> String {
        let name = crate::output::dotted(&self.namespace, self.name.as_deref());
        let object = format!("{} {name}", self.object_type);
        object.trim_end().to_owned()
    }
}

impl From<Grant> for GrantSummary {
    fn from(grant: Grant) -> Self {
        let summary = |object_type: &str, namespace, name| Self {
            privilege: OrUnknown::Known(grant.privilege),
            object_type: object_type.into(),
            namespace,
            name,
        };
        match grant.object {
            GrantObject::Catalog => summary("catalog", Vec::new(), None),
            GrantObject::Namespace { namespace } => summary("namespace", namespace, None),
            GrantObject::Table {
                namespace,
                table_name,
            } => summary("table", namespace, Some(table_name)),
            GrantObject::View {
                namespace,
                view_name,
            } => summary("view", namespace, Some(view_name)),
            GrantObject::Policy {
                namespace,
                policy_name,
            } => summary("policy", namespace, Some(policy_name)),
        }
    }
}

/// Reads the API's `HeldGrant`: a grant that reaches an object, and who has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldGrant {
    pub grant: GrantSummary,
    pub catalog_role: String,
    pub principal_roles: Vec<String>,
    /// The server names the principals only to a `service_admin`.
    #[serde(default)]
    pub principals: Vec<String>,
}

/// Reads the API's `EffectivePrivilege`: a privilege that a principal has, and why.
#[derive(Deserialize)]
pub struct EffectivePrivilege {
    pub privilege: OrUnknown<Privilege>,
    pub via: Vec<GrantPath>,
}

/// Reads the API's `GrantPath`: a grant, and the role through which a principal has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantPath {
    pub principal_role: String,
    pub grant: GrantSummary,
}

/// Reads a `Restriction`, which refuses fields that it does not know.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestrictionSummary {
    pub name: String,
    pub row_filter: Option<Value>,
    pub masks: Vec<MaskSummary>,
    pub except: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Reads a `Mask`, whatever its action.
#[derive(Deserialize, Serialize)]
pub struct MaskSummary {
    pub column: String,
    pub action: String,
}

/// Reads a `ViewAs`, whatever the actions of its masks.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ViewAsSummary {
    pub may_read: bool,
    pub restrictions: Vec<String>,
    pub row_filter: Option<Value>,
    pub masks: Vec<MaskSummary>,
    pub closed_because: Option<String>,
    pub cleaned_table: Option<CleanedTableStatus>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Reads what a `MaintenanceJob`, a `TableJob` and an `Import` have in common.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary<Request> {
    pub id: String,
    pub request: Request,
    pub principal: String,
    pub create_timestamp: i64,
    pub state: String,
    /// Set only in the listing of a whole catalog's maintenance jobs.
    pub table: Option<TableIdentifier>,
    #[serde(default)]
    pub skipped: Vec<Skipped>,
}

/// What every list says beside a job that has left work undone.
pub const SKIPPED_WORK: &str = "skipped work";

/// Reads a `MaintenanceRequest`, which refuses fields that it does not know.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceSummary {
    pub operation: OrUnknown<MaintenanceOperation>,
    pub dry_run: bool,
}

/// Reads an `ImportRequest`, which refuses fields that it does not know.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportSummary {
    pub from: String,
    pub dry_run: bool,
}

/// Reads how far an `Import` has got.
#[derive(Deserialize)]
pub struct ImportProgress {
    pub id: String,
    pub state: ImportState,
    /// Why the import has failed, or why the server is going to try again.
    pub error: Option<String>,
    pub total: u64,
    pub failed: u64,
}

/// Reads the API's `Matches`: the result of a search in one catalog.
#[derive(Deserialize)]
pub struct Matches {
    pub matches: Vec<Match>,
    pub truncated: bool,
}

/// Reads the API's `Match`.
#[derive(Deserialize)]
pub struct Match {
    pub namespace: NamespaceLevels,
    /// `None` for a namespace.
    pub name: Option<String>,
    pub kind: String,
}

/// Reads the API's `Events`: one page of events, and the cursor to ask with next.
#[derive(Deserialize)]
pub struct Events {
    pub events: Vec<Reply<Event>>,
    pub cursor: String,
}

/// Reads the API's `Event`.
#[derive(Deserialize)]
pub struct Event {
    /// The event's number, padded with zeros.
    pub sequence: String,
    pub data: AuditEntry,
}

/// Reads the API's `CheckReport`: the outcome of trying a catalog's storage or connection.
#[derive(Deserialize)]
pub struct CheckReport {
    pub ok: bool,
    pub steps: Vec<CheckStep>,
}

/// Reads the API's `CheckStep`.
#[derive(Deserialize)]
pub struct CheckStep {
    pub step: String,
    pub status: OrUnknown<StepStatus>,
    pub message: Option<String>,
    pub fix: Option<String>,
}

/// Reads the API's `UpdateCheck`: what an update would change, and what it would break.
#[derive(Deserialize)]
pub struct UpdateCheck {
    pub changes: Vec<String>,
    pub regressions: Vec<CheckStep>,
    pub failures: Vec<CheckStep>,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    fn read<T: DeserializeOwned>(reply: impl Serialize) -> T {
        serde_json::from_value(json!(reply)).unwrap()
    }

    #[test]
    fn a_grant_is_described_alike_before_it_is_sent_and_when_it_is_listed() {
        let cases = [
            (json!({"type": "catalog"}), "catalog"),
            (
                json!({"type": "namespace", "namespace": ["a", "b"]}),
                "namespace a.b",
            ),
            (
                json!({"type": "table", "namespace": ["a"], "tableName": "t.1"}),
                "table a.\"t.1\"",
            ),
            (
                json!({"type": "view", "namespace": ["a"], "viewName": "v"}),
                "view a.v",
            ),
            (
                json!({"type": "policy", "namespace": ["a"], "policyName": "p"}),
                "policy a.p",
            ),
        ];
        for (object, expected) in cases {
            let grant = Grant {
                object: read(object),
                privilege: Privilege::TableList,
            };
            assert_eq!(read::<GrantSummary>(&grant).object(), expected);
            assert_eq!(GrantSummary::from(grant).object(), expected);
        }
    }

    #[test]
    fn values_from_a_newer_server_are_read() {
        let grant: GrantSummary =
            read(json!({"type": "function", "namespace": ["a"], "privilege": "FUNCTION_RUN"}));
        assert_eq!(grant.privilege.to_string(), "FUNCTION_RUN");
        assert_eq!(grant.object(), "function a");

        let request: MaintenanceSummary =
            read(json!({"operation": "sort", "dryRun": false, "by": ["id"]}));
        assert_eq!(request.operation.to_string(), "sort");

        let catalog: CatalogSummary = read(json!({
            "name": "lake",
            "type": "EXTERNAL",
            "storageConfigInfo": {"storageType": "TAPE"},
            "connectionConfigInfo": {
                "connectionType": "HIVE",
                "authenticationParameters": {"authenticationType": "PASSKEY"},
            },
            "createTimestamp": 1,
            "entityVersion": 2,
        }));
        assert_eq!(catalog.catalog_type.to_string(), "EXTERNAL");
        assert_eq!(catalog.connection_type(), Some("HIVE"));
    }
}
