//! The backend for the SQL tables of Java's `JdbcCatalog` and PyIceberg's `SqlCatalog`, in
//! PostgreSQL, MySQL, MariaDB or SQLite.
//!
//! `iceberg_tables` has a row for each table or view, which names its metadata file.
//! `iceberg_namespace_properties` has a row for each property of a namespace, whose levels are
//! joined with dots. Other engines use the same rows at the same time, so we keep their conventions
//! and take no locks of our own. A commit is an `UPDATE` that requires the row to still name the
//! old metadata file, and several of those in one SQL transaction commit to several tables.

mod address;
mod connection;
mod database;
mod dialect;
mod directory;
mod errors;
mod schema;
mod tables;

use std::sync::Arc;

use connection::Row;
use database::Database;
use dialect::{Dialect, Statement};
use nunatak_api_spec::management::AuthenticationType;
use nunatak_catalog::{Catalog, Error, ErrorKind, Namespace, Result};
use schema::{Schema, Version};
use tokio::sync::OnceCell;

use crate::placement::Placement;
use crate::settings::invalid;
use crate::{CatalogFactory, Connection, Context, Settings};

/// The width of the columns that hold names.
const MAX_KEY_CHARACTERS: usize = 255;
/// The width of the columns that hold paths and the values of properties.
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
            catalog: check_fits("remoteCatalogName", catalog, MAX_KEY_CHARACTERS)?.to_owned(),
            database: Database::new(settings)?,
            schema: Schema::new(settings)?,
            placement: Placement::new(settings)?,
        }))
    }
}

/// What all requests to one JDBC catalog share.
struct Shared {
    /// This catalog's `catalog_name`. Several catalogs can share the SQL tables, each under its
    /// own.
    catalog: String,
    database: Database,
    schema: Schema,
    placement: Placement,
}

/// The backend for one request.
struct Jdbc {
    shared: Arc<Shared>,
    context: Context,
    /// The version of the SQL tables, which is looked up at most once for each request.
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
        "Check uri, username and password, and that this login may read and write iceberg_tables \
         and iceberg_namespace_properties."
    }
}

impl Jdbc {
    async fn version(&self) -> Result<Version> {
        self.version
            .get_or_try_init(|| self.shared.schema.prepare(&self.shared.database))
            .await
            .copied()
    }

    fn dialect(&self) -> Dialect {
        self.shared.database.dialect()
    }

    /// Makes a statement whose `$1` is the catalog's name, and whose further parameters are
    /// `values`.
    fn statement(&self, sql: &str, values: &[&str]) -> Statement {
        Statement::new(sql, [self.shared.catalog.as_str()].iter().chain(values))
    }

    async fn fetch(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>> {
        self.shared
            .database
            .fetch(&self.statement(sql, values))
            .await
    }

    /// Returns the rows that the database's own collation takes for `values`. `sql` must compare a
    /// row of columns, as in `(a, b) = ($1, $2)`, which the translation for MySQL leaves as it is.
    async fn lookalikes(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>> {
        if self.dialect().may_confuse_names() {
            self.fetch(sql, values).await
        } else {
            Ok(Vec::new())
        }
    }
}

/// The error for a new name that the database cannot tell from one that it has.
fn too_alike(name: impl std::fmt::Display) -> Error {
    ErrorKind::AlreadyExists.with(format!(
        "A name already exists that the database cannot tell from {name}, because its collation \
         ignores case, accents or trailing spaces"
    ))
}

/// A namespace's name as the database holds it. It is `None` if a level has a dot, since the joined
/// name would then stand for another namespace.
fn dotted(namespace: &Namespace) -> Option<String> {
    if namespace.path().contains('.') {
        None
    } else {
        Some(namespace.to_string())
    }
}

/// Returns the text if it fits its column. SQLite does not enforce a column's length, but a
/// database that the catalog is later moved to would.
fn check_fits<'a>(what: &str, text: &'a str, limit: usize) -> Result<&'a str> {
    if text.chars().count() <= limit && !text.contains('\0') {
        Ok(text)
    } else {
        Err(invalid(format!(
            "In a JDBC catalog, {what} has at most {limit} characters, and no null"
        )))
    }
}
