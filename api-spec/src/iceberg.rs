//! The bodies of the Iceberg REST protocol for configuration, namespaces, tables, views and
//! functions. Metadata, updates and requirements are the types of `nunatak_metadata`.

use bytes::Bytes;
use nunatak_metadata::Properties;
use nunatak_metadata::partition::PartitionSpec;
use nunatak_metadata::schema::Schema;
use nunatak_metadata::sort::SortOrder;
use nunatak_metadata::table::{TableMetadata, TableRequirement, TableUpdate};
use nunatak_metadata::view::{ViewMetadata, ViewRequirement, ViewUpdate, ViewVersion};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::delegation::TableAccess;
use crate::{KeepsVerbatim, StringMap, Verbatim};

#[derive(Debug, Serialize, ToSchema)]
pub struct CatalogConfig {
    /// The catalog's properties. A client's own settings win over these.
    #[schema(value_type = HashMap<String, String>)]
    pub defaults: StringMap,
    /// These win over a client's own settings.
    #[schema(value_type = HashMap<String, String>)]
    pub overrides: StringMap,
    /// The routes that this catalog serves, each as a method and a path.
    pub endpoints: Vec<String>,
    /// For how long a change may be sent again under the same `Idempotency-Key`, in ISO 8601.
    #[serde(rename = "idempotency-key-lifetime")]
    pub idempotency_key_lifetime: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TableIdentifier {
    pub namespace: Vec<String>,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CreateNamespaceRequest {
    pub namespace: Vec<String>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<StringMap>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NamespaceResponse {
    pub namespace: Vec<String>,
    #[schema(value_type = HashMap<String, String>)]
    pub properties: StringMap,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct UpdateNamespacePropertiesRequest {
    pub removals: Option<Vec<String>>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub updates: Option<StringMap>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct UpdateNamespacePropertiesResponse {
    pub updated: Vec<String>,
    pub removed: Vec<String>,
    /// Keys that were to be removed but were not set.
    pub missing: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ListNamespacesResponse {
    pub namespaces: Vec<Vec<String>>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ListTablesResponse {
    pub identifiers: Vec<TableIdentifier>,
    /// Null on the last page.
    pub next_page_token: Option<String>,
}

#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CreateTableRequest {
    pub name: String,
    /// Left out, the table gets a new folder of its own.
    pub location: Option<String>,
    pub schema: Schema,
    pub partition_spec: Option<PartitionSpec>,
    pub write_order: Option<SortOrder>,
    /// Return the metadata and store nothing. A commit with `assert-create` then creates the table.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub stage_create: Option<bool>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<Properties>,
    #[serde(skip)]
    pub verbatim: Verbatim,
}

#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct RegisterRequest {
    pub name: String,
    pub metadata_location: String,
    /// Replace what an existing table of this name points to.
    pub overwrite: Option<bool>,
}

#[derive(Debug, Clone, Deserialize, ToSchema)]
pub struct CommitTableRequest {
    /// Required inside a transaction.
    pub identifier: Option<TableIdentifier>,
    #[serde(default)]
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
    #[serde(skip)]
    pub verbatim: Verbatim,
}

impl CommitTableRequest {
    /// Whether this commit creates the table, which is how a staged create is completed.
    pub fn creates(&self) -> bool {
        self.requirements.contains(&TableRequirement::AssertCreate)
    }
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CommitTransactionRequest {
    pub table_changes: Vec<CommitTableRequest>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct RenameRequest {
    pub source: TableIdentifier,
    pub destination: TableIdentifier,
}

#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CreateViewRequest {
    pub name: String,
    pub location: Option<String>,
    pub schema: Schema,
    pub view_version: ViewVersion,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<Properties>,
    #[serde(skip)]
    pub verbatim: Verbatim,
}

#[derive(Debug, Clone, Deserialize, ToSchema)]
pub struct CommitViewRequest {
    pub identifier: Option<TableIdentifier>,
    pub requirements: Option<Vec<ViewRequirement>>,
    pub updates: Vec<ViewUpdate>,
    #[serde(skip)]
    pub verbatim: Verbatim,
}

/// An engine's report on a scan or a commit.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ReportMetricsRequest {
    /// `scan-report` or `commit-report`.
    pub report_type: String,
    #[serde(flatten)]
    #[schema(ignore)]
    pub content: serde_json::Map<String, serde_json::Value>,
}

/// Implements [`KeepsVerbatim`] for requests that have a `verbatim` field.
macro_rules! keep_verbatim {
    ($($request:ty),+) => {
        $(impl KeepsVerbatim for $request {
            fn keep(&mut self, json: Bytes) -> serde_json::Result<()> {
                self.verbatim = Verbatim(json);
                Ok(())
            }
        })+
    };
}

keep_verbatim!(
    CreateTableRequest,
    CommitTableRequest,
    CreateViewRequest,
    CommitViewRequest
);

impl KeepsVerbatim for CommitTransactionRequest {
    /// Gives each table's commit its own part of the JSON.
    fn keep(&mut self, json: Bytes) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(rename = "table-changes", borrow)]
            changes: Vec<&'a RawValue>,
        }
        let parts: Parts<'_> = serde_json::from_slice(&json)?;
        for (change, part) in self.table_changes.iter_mut().zip(parts.changes) {
            change.keep(json.slice_ref(part.get().as_bytes()))?;
        }
        Ok(())
    }
}

// The server builds the next two replies by writing JSON around the stored bytes of the metadata,
// without parsing them. The types are here to describe those replies in the OpenAPI document.

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct LoadTableResult {
    /// Absent from a staged create.
    pub metadata_location: Option<String>,
    pub metadata: TableMetadata,
    #[serde(flatten)]
    pub access: TableAccess,
}

/// The reply to a load, which for a trusted engine can hold restrictions.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct RestrictedLoadResult {
    #[serde(flatten)]
    pub table: LoadTableResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_restrictions: Option<crate::management::ReadRestrictions>,
}

#[derive(Debug, ToSchema)]
#[schema(rename_all = "kebab-case")]
pub struct LoadViewResult {
    pub metadata_location: String,
    pub metadata: ViewMetadata,
    #[schema(value_type = HashMap<String, String>)]
    pub config: StringMap,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct UnregisterTableResult<'a> {
    pub metadata_location: &'a str,
    #[schema(value_type = TableMetadata)]
    pub metadata: &'a RawValue,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ListFunctionsResponse {
    /// Each is the namespace's levels and then the function's name.
    pub identifiers: Vec<Vec<String>>,
    pub next_page_token: Option<String>,
}

/// A function as an upstream has it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct LoadFunctionResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_location: Option<String>,
    #[schema(value_type = Object)]
    pub metadata: Box<RawValue>,
}
