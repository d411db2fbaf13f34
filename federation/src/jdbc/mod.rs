//! The tables of Java's `JdbcCatalog` and PyIceberg's `SqlCatalog`, in PostgreSQL or SQLite. A commit is an
//! `UPDATE` that names the old metadata file.

mod address;
mod database;
mod directory;
mod schema;
mod tables;

use std::sync::Arc;

use database::{Database, Row, Statement};
use nunatak_api_spec::management::AuthenticationType;
use nunatak_catalog::{Catalog, Namespace, Result};
use schema::{Schema, Version};
use tokio::sync::OnceCell;

use crate::placement::Placement;
use crate::settings::invalid;
use crate::{CatalogFactory, Connection, Context, Settings};

const MAX_KEY_CHARACTERS: usize = 255;
const MAX_VALUE_CHARACTERS: usize = 1000;

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "JDBC"
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        use AuthenticationType::{Basic, Implicit};
        settings.require_authentication(&[Implicit, Basic], "IMPLICIT or BASIC")?;
        let name = settings.config.target.remote_catalog_name.as_ref();
        let catalog = settings.required(
            "remoteCatalogName: the name that other engines give the catalog",
            name,
        )?;
        Ok(Arc::new(Shared {
            catalog: fitting("remoteCatalogName", catalog, MAX_KEY_CHARACTERS)?.to_owned(),
            database: Database::new(settings)?,
            schema: Schema::new(settings)?,
            placement: Placement::new(settings)?,
        }))
    }
}

struct Shared {
    /// Several catalogs can share the tables, each under its `catalog_name`.
    catalog: String,
    database: Database,
    schema: Schema,
    placement: Placement,
}

/// The backend for one request.
struct Jdbc {
    shared: Arc<Shared>,
    context: Context,
    version: OnceCell<Version>,
}

impl Connection for Shared {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        context.clone().pointer_catalog(Jdbc {
            shared: self,
            context,
            version: OnceCell::new(),
        })
    }

    fn hint(&self) -> &'static str {
        "Check uri, username and password, and that this login may read and write iceberg_tables and \
         iceberg_namespace_properties."
    }
}

impl Jdbc {
    async fn version(&self) -> Result<Version> {
        self.version
            .get_or_try_init(|| self.shared.schema.prepare(&self.shared.database))
            .await
            .copied()
    }

    /// `$1` is the catalog's name, and the values follow.
    fn statement(&self, sql: &'static str, values: &[&str]) -> Statement {
        Statement::new(sql, [self.shared.catalog.as_str()].iter().chain(values))
    }

    async fn fetch(&self, sql: &'static str, values: &[&str]) -> Result<Vec<Row>> {
        self.shared
            .database
            .fetch(&self.statement(sql, values))
            .await
    }
}

/// As the database holds it. `None` if a level has a dot, since that would be another namespace.
fn dotted(namespace: &Namespace) -> Option<String> {
    (!namespace.path().contains('.')).then(|| namespace.to_string())
}

/// SQLite does not enforce a column's length, and the next database would.
fn fitting<'a>(what: &str, text: &'a str, limit: usize) -> Result<&'a str> {
    if text.chars().count() <= limit && !text.contains('\0') {
        Ok(text)
    } else {
        Err(invalid(format!(
            "In a JDBC catalog, {what} has at most {limit} characters, and no null"
        )))
    }
}
