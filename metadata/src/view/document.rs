//! The view metadata document: its fields, how it is read and written, and the checks on a new
//! version.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result, ensure, refuse};
use crate::json::{self, null_as_default, unique_ids};
use crate::numbered::Numbered;
use crate::schema::Schema;
use crate::size::HeapSize;
use crate::{Companion, Properties, UnknownKeys};

/// The content of a view's metadata file.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ViewMetadata {
    pub(super) view_uuid: String,
    pub(super) format_version: i64,
    pub(super) location: String,
    #[serde(default, deserialize_with = "null_as_default")]
    #[schema(value_type = HashMap<String, String>)]
    pub(super) properties: Properties,
    pub(super) schemas: Vec<Schema>,
    pub(super) current_version_id: i32,
    pub(super) versions: Vec<ViewVersion>,
    pub(super) version_log: Vec<VersionLogEntry>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub(super) unknown: UnknownKeys,
    #[serde(skip)]
    pub(super) companion: Companion,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ViewVersion {
    pub version_id: i32,
    pub timestamp_ms: i64,
    /// In an update, -1 means the schema that the commit added last.
    pub schema_id: i32,
    #[serde(default, deserialize_with = "null_as_default")]
    #[schema(value_type = HashMap<String, String>)]
    pub summary: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_catalog: Option<String>,
    pub default_namespace: Vec<String>,
    pub representations: Vec<Representation>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

/// One form of the view's query. Type `sql` needs `sql` and `dialect`; other types are kept as given.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Representation {
    #[serde(rename = "type")]
    pub representation_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<String>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct VersionLogEntry {
    pub timestamp_ms: i64,
    pub version_id: i32,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

impl ViewMetadata {
    /// Parses a view's metadata file, and checks that it is consistent.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let view: Self = json::parse(json, "view metadata")?;
        super::check_format_version(view.format_version)?;
        unique_ids(
            view.versions.iter().map(|version| version.version_id),
            "view version id",
        )?;
        unique_ids(
            view.schemas.iter().map(|schema| schema.schema_id),
            "schema id",
        )?;
        view.current_schema()?;
        Ok(view)
    }

    /// Returns the content of the metadata file.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(json::unwritable)
    }

    /// The bytes that this version takes in memory.
    pub fn size_in_memory(&self) -> usize {
        size_of::<Self>()
            + self.view_uuid.heap_size()
            + self.location.heap_size()
            + self.properties.heap_size()
            + self.schemas.heap_size()
            + self.versions.heap_size()
            + self.version_log.heap_size()
            + self.unknown.heap_size()
    }

    pub fn companion(&self) -> &Companion {
        &self.companion
    }

    pub fn uuid(&self) -> &str {
        &self.view_uuid
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    pub fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.schemas.iter()
    }

    /// The schema of the current version.
    pub fn current_schema(&self) -> Result<&Schema> {
        let id = self.current_version()?.schema_id;
        let schema = self.schemas.iter().find(|schema| schema.schema_id == id);
        schema.ok_or_else(|| Error::Invalid(format!("The view has no schema with id {id}")))
    }

    pub fn current_version(&self) -> Result<&ViewVersion> {
        let id = self.current_version_id;
        let version = self
            .versions
            .iter()
            .find(|version| version.version_id == id);
        version.ok_or_else(|| no_such_version(id))
    }
}

pub(super) fn no_such_version(id: i32) -> Error {
    Error::Invalid(format!("The view has no version with id {id}"))
}

impl Numbered for ViewVersion {
    fn id(&self) -> i32 {
        self.version_id
    }

    /// The timestamps do not count either.
    fn same_as(&self, other: &Self) -> bool {
        self.schema_id == other.schema_id
            && self.summary == other.summary
            && self.representations == other.representations
            && self.default_catalog == other.default_catalog
            && self.default_namespace == other.default_namespace
    }

    fn hash_content(&self, state: &mut impl Hasher) {
        self.schema_id.hash(state);
        self.summary.iter().collect::<BTreeMap<_, _>>().hash(state);
        self.representations.hash(state);
        self.default_catalog.hash(state);
        self.default_namespace.hash(state);
    }
}

impl ViewVersion {
    fn sql_representations(&self) -> impl Iterator<Item = &Representation> {
        self.representations
            .iter()
            .filter(|form| form.representation_type.eq_ignore_ascii_case("sql"))
    }

    /// The SQL dialects that the version has a query for, in lower case.
    pub(super) fn dialects(&self) -> BTreeSet<String> {
        self.sql_representations()
            .filter_map(|form| Some(form.dialect.as_ref()?.to_lowercase()))
            .collect()
    }

    /// Checks a version that a client sent.
    pub(super) fn check(&self) -> Result<()> {
        json::check_nesting(self, "view version")?;
        ensure!(
            !self.representations.is_empty(),
            "Invalid view version: it has no representation"
        );
        ensure!(
            self.default_namespace
                .iter()
                .all(|level| !level.contains('\0')),
            "Invalid view version: default-namespace contains a null character"
        );
        let mut dialects = BTreeSet::new();
        for form in self.sql_representations() {
            let dialect = match &form.dialect {
                Some(dialect) if form.sql.is_some() => dialect.to_lowercase(),
                _ => refuse!("Invalid view version: a SQL representation needs sql and dialect"),
            };
            ensure!(
                dialects.insert(dialect.clone()),
                "Invalid view version: Cannot add multiple queries for dialect {dialect}"
            );
        }
        Ok(())
    }
}
