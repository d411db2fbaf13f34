//! A catalog as a job reaches it. A job passes no gate, so it pins what it reaches and names itself in the audit trail.

use std::sync::Arc;

use nunatak_api_spec::management::{AuditRecord, ChangeTarget};
use nunatak_catalog::{Catalog, Error, Kind, Namespace, Result, TableName};
use uuid::Uuid;

use crate::audit::{self, EventName, event};
use crate::catalogs::OpenCatalog;
use nunatak_store::{Found, Lookup, NamespaceRow, Pins, Store, TabularRow};

pub(super) struct JobCatalog {
    pub open: Arc<OpenCatalog>,
    store: Store,
    job: Uuid,
    principal: String,
}

/// A name in one of our own catalogs, as it was found. In an external one, nothing is.
pub(super) struct ResolvedName {
    pub namespace: Option<NamespaceRow>,
    pub row: Option<TabularRow>,
}

impl ResolvedName {
    pub fn pins(&self, name: &TableName) -> Pins {
        let mut pins = Pins::default();
        self.add_to(&mut pins, name);
        pins
    }

    pub fn add_to(&self, pins: &mut Pins, name: &TableName) {
        self.namespace
            .iter()
            .for_each(|row| pins.pin_namespace(&name.namespace, row.clone()));
        pins.pin_tabular(name, self.row.clone());
    }

    pub fn namespace_id(&self, name: &TableName) -> Result<Uuid> {
        self.namespace
            .as_ref()
            .map(|row| row.id)
            .ok_or_else(|| Error::no_such_namespace(&name.namespace))
    }
}

impl JobCatalog {
    pub fn new(store: Store, open: Arc<OpenCatalog>, job: Uuid, principal: String) -> Self {
        Self {
            open,
            store,
            job,
            principal,
        }
    }

    pub fn name(&self) -> &str {
        self.open.record.name.as_str()
    }

    /// Finds nothing in an external catalog, whose rows only carry grants, or in a successor of the same name.
    async fn look_up(&self, lookup: Lookup) -> Result<ResolvedName> {
        let record = &self.open.record;
        let Found {
            catalog,
            namespace,
            tabular,
            ..
        } = self.store.look_up(lookup).await?;
        let counts = !record.is_external() && catalog.is_some_and(|(id, _)| id == record.id);
        Ok(ResolvedName {
            namespace: namespace.filter(|_| counts),
            row: tabular.filter(|_| counts),
        })
    }

    pub async fn look_up_namespace(&self, namespace: &Namespace) -> Result<Option<NamespaceRow>> {
        Ok(self
            .look_up(Lookup::namespace(&self.open.record.name, namespace))
            .await?
            .namespace)
    }

    pub async fn look_up_table(&self, name: &TableName) -> Result<ResolvedName> {
        self.look_up(Lookup::tabular(&self.open.record.name, name))
            .await
    }

    async fn pinned(&self, namespace: Option<&Namespace>) -> Result<Pins> {
        let mut pins = Pins::default();
        if let Some(namespace) = namespace.filter(|_| !self.open.record.is_external()) {
            let row = self
                .look_up_namespace(namespace)
                .await?
                .ok_or_else(|| Error::no_such_namespace(namespace))?;
            pins.pin_namespace(namespace, row);
        }
        Ok(pins)
    }

    /// A backend that can read this namespace, or anything if the catalog is external.
    pub async fn reading(&self, namespace: Option<&Namespace>) -> Result<Box<dyn Catalog>> {
        self.open
            .backend(self.store.clone(), self.pinned(namespace).await?, None)
    }

    pub async fn creating(
        &self,
        event: EventName,
        namespace: &Namespace,
    ) -> Result<Box<dyn Catalog>> {
        let record = self.record(
            event,
            format!("namespace {namespace}"),
            audit::namespace_target(namespace),
        );
        let store = self.store.recording(vec![record]);
        self.open
            .backend(store, self.pinned(namespace.parent().as_ref()).await?, None)
    }

    pub fn record_of(&self, change: JobChange, kind: Kind, name: &TableName) -> AuditRecord {
        self.record(
            change.event(kind),
            format!("{} {name}", kind.as_str()),
            audit::tabular_target(name, None),
        )
    }

    pub fn recording(&self, change: JobChange, kind: Kind, name: &TableName) -> Store {
        self.store
            .recording(vec![self.record_of(change, kind, name)])
    }

    fn record(&self, event: EventName, object: String, target: Box<ChangeTarget>) -> AuditRecord {
        let record = audit::record(
            &self.job.to_string(),
            Some(&self.principal),
            event.as_str(),
            &object,
        );
        AuditRecord {
            catalog: Some(self.name().to_owned()),
            target: Some(target),
            ..record
        }
    }
}

/// The changes that jobs make to tables and views.
#[derive(Debug, Clone, Copy)]
pub(super) enum JobChange {
    /// A commit by maintenance.
    Commit,
    /// An entry arrives in the target of an import.
    Import,
    /// An entry leaves the source of an import.
    Release,
    /// A pointer is moved to a newer metadata file that was found in storage.
    Recover,
    CallOffPurge,
}

impl JobChange {
    pub fn event(self, kind: Kind) -> EventName {
        match (self, kind) {
            (Self::Commit, _) => event!("commit-table"),
            (Self::Import, Kind::Table) => event!("import-table"),
            (Self::Import, Kind::View) => event!("import-view"),
            (Self::Import, Kind::Generic) => event!("import-generic-table"),
            (Self::Release, Kind::Table) => event!("release-table"),
            (Self::Release, Kind::View) => event!("release-view"),
            (Self::Release, Kind::Generic) => event!("release-generic-table"),
            (Self::Recover, Kind::View) => event!("recover-view"),
            // Generic tables have no metadata files, so only Iceberg tables come here.
            (Self::Recover, Kind::Table | Kind::Generic) => event!("recover-table"),
            (Self::CallOffPurge, _) => event!("call-off-purge"),
        }
    }
}
