//! Finds out which version of the catalog's SQL tables a database has, and creates or upgrades them
//! as the connection's properties ask.

use std::sync::atomic::{AtomicBool, Ordering};

use nunatak_catalog::{ErrorKind, Result};

use super::database::Database;
use super::dialect::{Dialect, Statement};
use crate::Settings;
use crate::settings::{boolean_property, invalid};

const VERSION_PROPERTY: &str = "jdbc.schema-version";
const ADD_TYPE: &str = "ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V0,
    /// This version adds the column `iceberg_type`, and so can hold views.
    V1,
}

/// Makes the statements that create both SQL tables. MySQL commits each of them by itself. So
/// `iceberg_tables`, by which we tell the version, comes last and has all its columns at once.
fn create_tables(dialect: Dialect, version: Version) -> Vec<Statement> {
    let options = dialect.table_options();
    let type_column = match version {
        Version::V0 => "",
        Version::V1 => "iceberg_type VARCHAR(5),",
    };
    let properties = format!(
        "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255), property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key)) {options}"
    );
    let tables = format!(
        "CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), {type_column}
        PRIMARY KEY (catalog_name, table_namespace, table_name)) {options}"
    );
    vec![Statement::plain(&properties), Statement::plain(&tables)]
}

pub(super) struct Schema {
    /// The version that the connection asks for. Without one, new tables are V1 and old ones stay
    /// as they are.
    wanted: Option<Version>,
    may_create: bool,
    /// Whether V1 has been seen. Only V1 is remembered: another client can add its column at any
    /// time, but none takes it away.
    is_v1: AtomicBool,
}

impl Schema {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let properties = &settings.config.properties;
        let given = properties
            .get(VERSION_PROPERTY)
            .map(|text| text.trim().to_ascii_uppercase());
        let wanted = match given.as_deref() {
            None => None,
            Some("V0") => Some(Version::V0),
            Some("V1") => Some(Version::V1),
            Some(_) => {
                return Err(invalid(format!(
                    "The connection property {VERSION_PROPERTY} must be V0 or V1"
                )));
            }
        };
        let may_create = boolean_property(properties, "jdbc.init-catalog-tables")?.unwrap_or(true);
        Ok(Self {
            wanted,
            may_create,
            is_v1: AtomicBool::default(),
        })
    }

    /// Creates or upgrades the SQL tables if need be, and returns their version.
    pub async fn prepare(&self, database: &Database) -> Result<Version> {
        if self.is_v1.load(Ordering::Relaxed) {
            return Ok(Version::V1);
        }
        let found = version_in(database).await?;
        let statements = match (found, self.wanted) {
            (None, wanted) if self.may_create => {
                create_tables(database.dialect(), wanted.unwrap_or(Version::V1))
            }
            (Some(Version::V0), Some(Version::V1)) => vec![Statement::plain(ADD_TYPE)],
            _ => Vec::new(),
        };
        let mut version = found;
        if !statements.is_empty() {
            let outcome = database.change(&statements).await;
            version = version_in(database).await?;
            // The change also fails if another client has just made it, so its error counts only if
            // the version is still the same.
            if version == found {
                outcome?;
            }
        }
        self.is_v1
            .fetch_or(version == Some(Version::V1), Ordering::Relaxed);
        version
            .ok_or_else(|| ErrorKind::BadGateway.with("The database has no table iceberg_tables"))
    }
}

async fn version_in(database: &Database) -> Result<Option<Version>> {
    let sql = database.dialect().select_columns();
    let columns = database.fetch(&Statement::plain(sql)).await?;
    if columns.is_empty() {
        return Ok(None);
    }
    let has_type = columns
        .iter()
        .any(|column| column.text(0).eq_ignore_ascii_case("iceberg_type"));
    Ok(Some(if has_type { Version::V1 } else { Version::V0 }))
}
