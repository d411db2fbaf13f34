//! What Glue and Hive have in common.
//!
//! A metastore has one level of databases, which we serve as namespaces, and keeps names in lower
//! case. It has a record for each table of any format. An Iceberg table's record points to its
//! metadata file in the parameter `metadata_location`, and a commit changes that parameter if it
//! still has the expected value. Delta tables are served as generic tables. Records of other
//! formats are hidden, but their names and folders count as taken.
//!
//! Glue and Hive each implement [`Metastore`], which speaks their protocol. This module builds the
//! rest of a backend on that.

pub(crate) mod columns;
mod delta;
mod directory;
mod occupants;
mod pointers;

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Catalog, Error, GenericChanges, Kind, Namespace, Result, Swap, SwapOutcome, TableName,
};

use crate::placement::Placement;
use crate::{Connection, Context, Settings};

pub(crate) const TABLE_TYPE: &str = "table_type";
pub(crate) const METADATA_LOCATION: &str = "metadata_location";
pub(crate) const PREVIOUS_METADATA_LOCATION: &str = "previous_metadata_location";
/// The key of a comment, both as a namespace's property and as a table's parameter.
pub(crate) const COMMENT: &str = "comment";

/// The calls that differ between Glue and Hive.
///
/// A method that takes `expected` reports a conflict unless the record [points
/// to](Record::points_to) that. Every method that returns a [`SwapOutcome`] follows the rules of
/// [`nunatak_catalog::PointerStore::swap`].
#[async_trait]
pub(crate) trait Metastore: Send + Sync + 'static {
    fn has_views(&self) -> bool;

    fn hint(&self) -> &'static str;

    /// Whether a failed read of one database means that this database is out of order, and stays so
    /// until someone mends it.
    fn is_out_of_order(&self, _error: &Error) -> bool {
        false
    }

    async fn databases(&self) -> Result<Vec<String>>;

    /// Returns a database's properties, if it exists.
    async fn database(&self, name: &str) -> Result<Option<StringMap>>;

    /// Returns false if the database exists already.
    async fn create_database(&self, name: &str, properties: StringMap) -> Result<bool>;

    /// Replaces all of a database's properties.
    async fn alter_database(&self, name: &str, properties: StringMap) -> Result<()>;

    /// Drops a database. The caller has just checked that it is empty.
    async fn drop_database(&self, name: &str) -> Result<()>;

    /// Returns the records of a database's tables, of every format.
    async fn records(&self, database: &str) -> Result<Vec<Record>>;

    async fn record(&self, key: &Key) -> Result<Option<Record>>;

    /// Creates a record, and reports a conflict if the name is taken.
    async fn create(&self, key: &Key, swap: &Swap<'_>) -> Result<SwapOutcome>;

    async fn update(&self, key: &Key, expected: &str, swap: &Swap<'_>) -> Result<SwapOutcome>;

    /// Renames a record, and reports a conflict also if the new name is taken.
    async fn rename(&self, from: &Key, expected: &str, to: &Key) -> Result<SwapOutcome>;

    /// Removes a record, and never deletes files.
    async fn remove(&self, key: &Key, expected: &str) -> Result<SwapOutcome>;

    /// Removes a record like [`Self::remove`], and also ensures that a commit which races with the
    /// removal fails, and is not acknowledged and then lost.
    async fn release(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        self.remove(key, expected).await
    }

    /// Changes a Delta table's comment and parameters.
    async fn annotate(
        &self,
        key: &Key,
        expected: &str,
        changes: &GenericChanges,
    ) -> Result<SwapOutcome>;
}

/// A table's name as a metastore stores it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Key {
    pub database: String,
    pub table: String,
}

/// The parts of a table's record that mean the same in both metastores.
pub(crate) struct Record {
    pub name: String,
    pub parameters: StringMap,
    pub location: Option<String>,
    /// The serializer's parameter `path`. Spark keeps a table's real location there, and may put a
    /// dummy in `location`.
    pub spark_path: Option<String>,
    pub comment: Option<String>,
}

impl Record {
    /// Returns the kind and the metadata file, if this is the record of an Iceberg table or view.
    pub fn iceberg(&self) -> Option<(Kind, &str)> {
        let given = self.parameters.get(TABLE_TYPE)?;
        let kind = [Kind::Table, Kind::View]
            .into_iter()
            .find(|kind| given.eq_ignore_ascii_case(table_type(*kind)))?;
        Some((kind, self.parameters.get(METADATA_LOCATION)?))
    }

    /// This is `None` for a table that is neither Iceberg nor Delta.
    pub fn kind(&self) -> Option<Kind> {
        match self.iceberg() {
            Some((kind, _)) => Some(kind),
            None if self.delta_folder().is_some() => Some(Kind::Generic),
            None => None,
        }
    }

    /// An Iceberg table points to its metadata file, and a Delta table to its folder.
    pub fn points_to(&self, target: &str) -> bool {
        self.iceberg().map(|(_, file)| file).or(self.delta_folder()) == Some(target)
    }
}

/// Applies changes to a Delta table's parameters. Spark keeps the table's comment among those.
pub(crate) fn annotate(parameters: &mut StringMap, changes: &GenericChanges) {
    changes.properties.apply(parameters);
    match changes.doc.as_deref() {
        None => {}
        Some("") => {
            parameters.remove(COMMENT);
        }
        Some(doc) => {
            parameters.insert(COMMENT.into(), doc.into());
        }
    }
}

pub(crate) fn table_type(kind: Kind) -> &'static str {
    match kind {
        Kind::Table => "ICEBERG",
        Kind::View => "ICEBERG-VIEW",
        Kind::Generic => "DELTA",
    }
}

/// Sets the parameters that make a record point to the swap's new file.
pub(crate) fn point(parameters: &mut StringMap, swap: &Swap<'_>) {
    parameters.insert(TABLE_TYPE.into(), table_type(swap.kind).into());
    parameters.insert(METADATA_LOCATION.into(), swap.new.file.clone());
    if let Some(expected) = swap.expected {
        parameters.insert(PREVIOUS_METADATA_LOCATION.into(), expected.file.clone());
    }
}

/// The database that a namespace stands for, or `None` if no database can have its name. Hive reads
/// a leading `@` as a way into another of its catalogs.
fn database_name(namespace: &Namespace) -> Option<String> {
    let name = namespace.path();
    if namespace.parent().is_some() || name.starts_with('@') || name.trim() != name {
        return None;
    }
    Some(name.to_lowercase())
}

/// The key that a name stands for, or `None` if no record can have that name.
fn key(name: &TableName) -> Option<Key> {
    let table = name.name.as_str();
    if table.trim() != table {
        return None;
    }
    Some(Key {
        database: database_name(&name.namespace)?,
        table: table.to_lowercase(),
    })
}

/// Refuses a name that engines which use the metastore directly could not reach.
fn check_new_name(name: &str) -> Result<()> {
    const MAX_LENGTH: usize = 252;
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if name.len() <= MAX_LENGTH && is_plain {
        Ok(())
    } else {
        Err(crate::settings::invalid(format!(
            "Invalid name {name:?}: here a name has up to {MAX_LENGTH} letters, digits and \
             underscores"
        )))
    }
}

/// Builds a whole backend on a metastore.
pub(crate) fn connection(
    metastore: impl Metastore,
    settings: &Settings<'_>,
) -> Result<Arc<dyn Connection>> {
    Ok(Arc::new(Shared {
        placement: Placement::new(settings)?,
        metastore: Box::new(metastore),
        altering_database: Default::default(),
    }))
}

/// What all requests to one metastore share.
struct Shared {
    metastore: Box<dyn Metastore>,
    placement: Placement,
    /// Held while a database's properties are read and written back. Neither metastore can update a
    /// database conditionally, so at least the requests of this process take turns.
    altering_database: tokio::sync::Mutex<()>,
}

/// The backend for one request.
struct Backend {
    shared: Arc<Shared>,
    context: Context,
}

impl Connection for Shared {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        context.clone().pointer_catalog(Backend {
            shared: self,
            context,
        })
    }

    fn hint(&self) -> &'static str {
        self.metastore.hint()
    }
}

impl Backend {
    fn metastore(&self) -> &dyn Metastore {
        self.shared.metastore.as_ref()
    }

    fn usual_folder(&self, database: &str) -> String {
        format!("{}/{database}.db", self.shared.placement.warehouse)
    }
}
