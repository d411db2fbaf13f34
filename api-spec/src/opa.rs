//! The questions that Trino's plugin for Open Policy Agent asks, and their answers. Only the fields
//! that decide an answer are here.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct OpaRequest {
    pub input: OpaInput,
}

#[derive(Debug, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct OpaInput {
    pub context: OpaContext,
    pub action: OpaAction,
}

#[derive(Debug, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct OpaContext {
    pub identity: TrinoUser,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OpaAction {
    /// Such as `SelectFromColumns`.
    pub operation: String,
    #[serde(default)]
    pub resource: TrinoResource,
    /// The new name, in a rename.
    #[serde(default)]
    pub target_resource: TrinoResource,
    /// What a batch is about.
    #[serde(default)]
    pub filter_resources: Vec<TrinoResource>,
}

/// One of the fields is set.
// The names are boxed, so that a batch takes little more memory than its text.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TrinoResource {
    pub user: Option<TrinoUser>,
    pub catalog: Option<TrinoCatalog>,
    pub schema: Option<Box<TrinoName>>,
    pub table: Option<Box<TrinoName>>,
    pub column: Option<Box<TrinoName>>,
    pub function: Option<Box<TrinoName>>,
    pub catalog_session_property: Option<Box<TrinoName>>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TrinoUser {
    pub user: String,
}

#[derive(Debug, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TrinoCatalog {
    pub name: String,
}

/// The name of something in one of Trino's catalogs. The parts that it lacks are empty.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct TrinoName {
    pub catalog_name: String,
    pub schema_name: String,
    pub table_name: String,
    /// The columns of a table that the question is about.
    pub columns: Vec<String>,
    pub column_name: String,
    pub function_name: String,
    pub property_name: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OpaDecision {
    pub result: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OpaIndexes {
    /// The positions of what is allowed.
    pub result: Vec<usize>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OpaRowFilters {
    pub result: Vec<TrinoExpression>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OpaColumnMasks {
    pub result: Vec<TrinoColumnMask>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TrinoExpression {
    /// In Trino's SQL.
    pub expression: String,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrinoColumnMask {
    /// The column's position in the batch.
    pub index: usize,
    pub view_expression: TrinoExpression,
}
