//! Defines the backend of a managed catalog, and the pins that limit it to what the gate
//! authorized.

use std::sync::Arc;

use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{Error, ErrorKind, Namespace, Result, TableName};
use nunatak_storage::{Location, Storage};
use tokio::sync::Mutex;

use crate::reservation::Reserved;
use crate::{CatalogRecord, NamespaceRow, Origin, Store, TabularRow};

/// The backend of a managed catalog, for the length of one request. The modules `namespaces`,
/// `tabulars` and `generic` implement the backend traits for it.
pub struct ManagedPointers {
    pub(crate) store: Store,
    pub(crate) catalog: Arc<CatalogRecord>,
    pub(crate) custodian: Custodian,
    pub(crate) pins: Pins,
    pub(crate) arrival: Arrival,
    /// A folder below the catalog's base location whose name was generated for this request, so
    /// that no other table can be in it.
    pub(crate) generated_folder: Mutex<Option<Location>>,
    /// The reservation is held until the end of the next swap, or of the commit.
    pub(crate) reservation: Reserved,
}

/// How the tables that this backend adds come to the catalog.
pub enum Arrival {
    /// A client creates or registers them.
    ByRequest,
    /// An import brings them, so they may lie where the source catalog has them. An Iceberg table
    /// gets this origin.
    ByImport(Option<Origin>),
    /// A notification with this timestamp brings them to a mirror.
    ByNotification(i64),
}

impl ManagedPointers {
    pub fn new(
        store: Store,
        catalog: Arc<CatalogRecord>,
        custodian: Custodian,
        pins: Pins,
        arrival: Arrival,
    ) -> Self {
        Self {
            store,
            catalog,
            custodian,
            pins,
            arrival,
            generated_folder: Mutex::default(),
            reservation: Reserved::default(),
        }
    }

    pub(crate) fn storage(&self) -> &Storage {
        self.custodian.storage()
    }
}

/// The objects that the gate authorized, as it found them.
///
/// The backend reaches objects only through these ids. If an object is dropped and its name is
/// reused while the request runs, the request finds nothing. It never acts on the new object.
#[derive(Debug, Default)]
pub struct Pins {
    namespaces: Vec<(Namespace, NamespaceRow)>,
    /// The row is `None` for a name that was free.
    tabulars: Vec<(TableName, Option<TabularRow>)>,
}

impl Pins {
    pub fn pin_namespace(&mut self, name: &Namespace, row: NamespaceRow) {
        self.namespaces.push((name.clone(), row));
    }

    pub fn pin_tabular(&mut self, name: &TableName, row: Option<TabularRow>) {
        self.tabulars.push((name.clone(), row));
    }

    /// Returns a pinned namespace, and fails for one that was not pinned.
    pub fn namespace(&self, name: &Namespace) -> Result<&NamespaceRow> {
        let pin = self.namespaces.iter().find(|(pinned, _)| pinned == name);
        pin.map(|(_, row)| row).ok_or_else(|| not_authorized(name))
    }

    /// Returns a pinned table or view, or `None` if its name was free. Fails for a name that was
    /// not pinned.
    pub fn tabular(&self, name: &TableName) -> Result<Option<&TabularRow>> {
        let pin = self.tabulars.iter().find(|(pinned, _)| pinned == name);
        pin.map(|(_, row)| row.as_ref())
            .ok_or_else(|| not_authorized(name))
    }
}

fn not_authorized(name: &impl std::fmt::Display) -> Error {
    ErrorKind::Internal.with(format!(
        "The operation reached for {name}, which it did not declare to the gate"
    ))
}
