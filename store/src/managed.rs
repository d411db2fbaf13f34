//! Our own database as the backend of a catalog, for the length of one request.

use std::sync::Arc;

use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{Error, ErrorKind, Namespace, Result, TableName};
use nunatak_storage::{Location, Storage};
use tokio::sync::Mutex;

use super::reservation::Reservation;
use super::{CatalogRecord, NamespaceRow, Origin, Store, TabularRow};

/// `namespaces` and `tabulars` implement the backend traits for this.
pub struct ManagedPointers {
    pub(super) store: Store,
    pub(super) catalog: Arc<CatalogRecord>,
    pub(super) custodian: Custodian,
    pub(super) pins: Pins,
    pub(super) arrival: Arrival,
    /// A folder below the catalog's base whose name was made up for this request, and which nothing else can have.
    pub(super) made_up: Mutex<Option<Location>>,
    /// Held from a lost race until the end of the next swap.
    pub(super) reservation: Mutex<Option<Reservation>>,
}

/// How the tables that a backend adds have come to the catalog.
pub enum Arrival {
    ByRequest,
    /// They may lie where the source has them. An Iceberg table gets this origin.
    ByImport(Option<Origin>),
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
            made_up: Mutex::default(),
            reservation: Mutex::default(),
        }
    }

    pub(super) fn storage(&self) -> &Storage {
        self.custodian.storage()
    }
}

/// The objects that the gate authorized, as it found them.
///
/// The backend reaches objects only through these ids. If one is dropped and its name reused while the
/// request runs, the request finds nothing; it is never carried over to the newcomer.
#[derive(Debug, Default)]
pub struct Pins {
    namespaces: Vec<(Namespace, NamespaceRow)>,
    /// `None` for a name that was free.
    tabulars: Vec<(TableName, Option<TabularRow>)>,
}

impl Pins {
    pub fn pin_namespace(&mut self, name: &Namespace, row: NamespaceRow) {
        self.namespaces.push((name.clone(), row));
    }

    pub fn pin_tabular(&mut self, name: &TableName, row: Option<TabularRow>) {
        self.tabulars.push((name.clone(), row));
    }

    pub fn namespace(&self, name: &Namespace) -> Result<&NamespaceRow> {
        let pin = self.namespaces.iter().find(|(pinned, _)| pinned == name);
        pin.map(|(_, row)| row).ok_or_else(|| not_authorized(name))
    }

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
