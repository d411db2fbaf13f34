//! Generic tables, which are tables in a format other than Iceberg, such as Delta or CSV. The
//! bodies have the same shapes as in Apache Polaris.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::StringMap;
use crate::delegation::StorageCredential;

/// What a catalog records about a table, apart from its name.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct GenericRecord {
    /// Such as `delta` or `csv`.
    pub format: String,
    /// The folder that holds all its files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    #[serde(default, deserialize_with = "empty_if_null")]
    #[schema(value_type = HashMap<String, String>)]
    pub properties: StringMap,
}

/// Reads `null` as an empty map.
fn empty_if_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<StringMap, D::Error> {
    crate::coerce::value(deserializer).map(Option::unwrap_or_default)
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct CreateGenericTableRequest {
    pub name: String,
    #[serde(flatten)]
    pub record: GenericRecord,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateGenericTableRequest {
    /// The new comment. An empty one removes it.
    pub doc: Option<String>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub updates: Option<StringMap>,
    pub removals: Option<Vec<String>>,
}

/// The facts about a Delta table that come from its log, and not from the catalog.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct DeltaState {
    /// The schema, in Delta's own JSON form.
    #[schema(value_type = Object)]
    pub schema: serde_json::Value,
    pub partition_columns: Vec<String>,
    pub version: u64,
}

// This type only stands in for `Option<DeltaState>` in the OpenAPI document.
/// Only a Delta table has these.
#[derive(ToSchema)]
#[schema(rename_all = "kebab-case")]
#[expect(
    dead_code,
    reason = "utoipa describes a flattened option as if it were always there"
)]
struct DeltaStateIfAny {
    #[schema(value_type = Option<Object>)]
    schema: Option<serde_json::Value>,
    partition_columns: Option<Vec<String>>,
    version: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GenericTable {
    pub name: String,
    #[serde(flatten)]
    pub record: GenericRecord,
    #[serde(flatten)]
    #[schema(value_type = DeltaStateIfAny)]
    pub delta: Option<DeltaState>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct LoadGenericTableResponse {
    pub table: GenericTable,
    pub storage_access_configs: Vec<StorageCredential>,
    /// Why a Delta table's log could not be read. `table` then holds only what the catalog records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_error: Option<String>,
}
