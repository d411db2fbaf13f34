//! What Glue and Hive have in common: one level of databases, names in lower case, and a record for each table
//! whose parameters point to its metadata.

pub(crate) mod columns;
mod delta;
mod directory;
mod pointers;

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Catalog, GenericChanges, Kind, Namespace, Result, Swap, SwapOutcome, TableName,
};

use crate::placement::Placement;
use crate::{Connection, Context, Settings};

pub(crate) const TABLE_TYPE: &str = "table_type";
pub(crate) const METADATA_LOCATION: &str = "metadata_location";
pub(crate) const PREVIOUS_METADATA_LOCATION: &str = "previous_metadata_location";
/// A field of a database, and in Hive also a parameter of a table.
pub(crate) const COMMENT: &str = "comment";

/// Each swap compares `expected` with what the record [points to](Record::points_to), and follows the rules of
/// [`nunatak_catalog::PointerStore::swap`].
#[async_trait]
pub(crate) trait Metastore: Send + Sync + 'static {
    fn has_views(&self) -> bool;

    fn hint(&self) -> &'static str;

    async fn databases(&self) -> Result<Vec<String>>;

    async fn database(&self, name: &str) -> Result<Option<StringMap>>;

    /// Returns false if it exists.
    async fn create_database(&self, name: &str, properties: StringMap) -> Result<bool>;

    async fn alter_database(&self, name: &str, properties: StringMap) -> Result<()>;

    /// Called only for a database that was empty a moment ago.
    async fn drop_database(&self, name: &str) -> Result<()>;

    /// Of every format.
    async fn records(&self, database: &str) -> Result<Vec<Record>>;

    async fn record(&self, key: &Key) -> Result<Option<Record>>;

    /// A conflict if the name is taken.
    async fn create(&self, key: &Key, swap: &Swap<'_>) -> Result<SwapOutcome>;

    async fn update(&self, key: &Key, expected: &str, swap: &Swap<'_>) -> Result<SwapOutcome>;

    /// A conflict also if the new name is taken.
    async fn rename(&self, from: &Key, expected: &str, to: &Key) -> Result<SwapOutcome>;

    /// Never deletes files.
    async fn remove(&self, key: &Key, expected: &str) -> Result<SwapOutcome>;

    /// As `remove`, where no commit that races with it may be lost.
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

pub(crate) struct Record {
    pub name: String,
    pub parameters: StringMap,
    pub location: Option<String>,
    /// The serializer's parameter `path`. Spark keeps the real location there, and may put a dummy in `location`.
    pub spark_path: Option<String>,
    pub comment: Option<String>,
}

impl Record {
    /// Its kind and metadata file, if it is Iceberg's.
    pub fn iceberg(&self) -> Option<(Kind, &str)> {
        let given = self.parameters.get(TABLE_TYPE)?;
        let kind = [Kind::Table, Kind::View]
            .into_iter()
            .find(|kind| given.eq_ignore_ascii_case(table_type(*kind)))?;
        Some((kind, self.parameters.get(METADATA_LOCATION)?))
    }

    pub fn kind(&self) -> Option<Kind> {
        self.iceberg()
            .map(|(kind, _)| kind)
            .or(self.delta_folder().map(|_| Kind::Generic))
    }

    /// An Iceberg table points to its metadata file, and a Delta table to its folder.
    pub fn points_to(&self, target: &str) -> bool {
        self.iceberg().map(|(_, file)| file).or(self.delta_folder()) == Some(target)
    }
}

/// Spark keeps a Delta table's comment among its parameters.
pub(crate) fn annotate(parameters: &mut StringMap, changes: &GenericChanges) {
    changes.properties.apply(parameters);
    match changes.doc.as_deref() {
        Some("") => drop(parameters.remove(COMMENT)),
        doc => parameters.extend(doc.map(|doc| (COMMENT.into(), doc.into()))),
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
    parameters.extend(
        swap.expected
            .map(|expected| (PREVIOUS_METADATA_LOCATION.into(), expected.file.clone())),
    );
}

/// `None` if no database can have this name. Hive reads a leading `@` as a way into another catalog.
fn database_name(namespace: &Namespace) -> Option<String> {
    let name = namespace.path();
    (namespace.parent().is_none() && !name.starts_with('@') && name.trim() == name)
        .then(|| name.to_lowercase())
}

fn key(name: &TableName) -> Option<Key> {
    let table = name.name.as_str();
    Some(Key {
        database: database_name(&name.namespace)?,
        table: table.to_lowercase(),
    })
    .filter(|_| table.trim() == table)
}

/// Engines that use the metastore directly can reach only such names.
fn check_new_name(name: &str) -> Result<()> {
    const MAX_LENGTH: usize = 252;
    if name.len() <= MAX_LENGTH
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        Ok(())
    } else {
        Err(crate::settings::invalid(format!(
            "Invalid name {name:?}: here a name has up to {MAX_LENGTH} letters, digits and underscores"
        )))
    }
}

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

struct Shared {
    metastore: Box<dyn Metastore>,
    placement: Placement,
    /// Neither metastore has a conditional update of a database, so at least this process takes turns.
    altering_database: tokio::sync::Mutex<()>,
}

/// The backend for one request.
struct Pointers {
    shared: Arc<Shared>,
    context: Context,
}

impl Connection for Shared {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        context.clone().pointer_catalog(Pointers {
            shared: self,
            context,
        })
    }

    fn hint(&self) -> &'static str {
        self.metastore.hint()
    }
}

impl Pointers {
    fn metastore(&self) -> &dyn Metastore {
        self.shared.metastore.as_ref()
    }

    fn usual_folder(&self, database: &str) -> String {
        format!("{}/{database}.db", self.shared.placement.warehouse)
    }
}
