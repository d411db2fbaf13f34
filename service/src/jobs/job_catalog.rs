//! Gives a job access to a catalog.
//!
//! For a request, the gate looks up the names, pins the rows that it found so that the backend can
//! reach no others, and prepares the audit record. A job does not pass the gate, so [`JobCatalog`]
//! does those three things for it.

use std::sync::Arc;

use nunatak_api_spec::management::{AuditEntry, ChangeTarget};
use nunatak_catalog::{Catalog, Error, Kind, Namespace, PageRequest, Result, TableName};
use nunatak_store::{Found, Lookup, NamespaceRow, Pins, Securable, Store, TabularRow};
use uuid::Uuid;

use crate::audit::{self, EventName, event};
use crate::catalogs::OpenCatalog;

/// One catalog, opened for one job.
pub(super) struct JobCatalog {
    pub open: Arc<OpenCatalog>,
    store: Store,
    /// The job's id, which its audit records have in place of a request id.
    job: Uuid,
    /// The principal who started the job, and whom its audit records name.
    principal: String,
}

/// The rows that the name of a table or view led to when it was looked up. In an external catalog,
/// both are always `None`.
pub(super) struct ResolvedName {
    pub namespace: Option<NamespaceRow>,
    /// The table or view that has the name, if any does.
    pub row: Option<TabularRow>,
}

impl ResolvedName {
    /// Returns the pins that let a backend reach these rows and no others.
    pub fn pins(&self, name: &TableName) -> Pins {
        let mut pins = Pins::default();
        self.add_to(&mut pins, name);
        pins
    }

    /// Adds these rows to `pins`, for a backend that works on several names.
    pub fn add_to(&self, pins: &mut Pins, name: &TableName) {
        if let Some(row) = &self.namespace {
            pins.pin_namespace(&name.namespace, row.clone());
        }
        pins.pin_tabular(name, self.row.clone());
    }

    /// Returns the namespace's id. Fails if the namespace does not exist.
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

    /// Opens a catalog for work that only reads it, and so has no job id or principal for the audit
    /// trail.
    pub fn to_read(store: Store, open: Arc<OpenCatalog>) -> Self {
        Self::new(store, open, Uuid::nil(), String::new())
    }

    pub fn name(&self) -> &str {
        self.open.record.name.as_str()
    }

    /// Looks a name up in the database.
    ///
    /// It finds nothing in an external catalog, whose rows exist only to carry grants. Nor does it
    /// find anything if the catalog has been deleted and another one has taken its name.
    async fn look_up(&self, lookup: Lookup) -> Result<ResolvedName> {
        let record = &self.open.record;
        let Found {
            catalog,
            namespace,
            tabular,
            ..
        } = self.store.look_up(lookup).await?;
        let is_same_catalog = catalog.is_some_and(|(id, _)| id == record.id);
        if record.is_external() || !is_same_catalog {
            return Ok(ResolvedName {
                namespace: None,
                row: None,
            });
        }
        Ok(ResolvedName {
            namespace,
            row: tabular,
        })
    }

    pub async fn look_up_namespace(&self, namespace: &Namespace) -> Result<Option<NamespaceRow>> {
        let lookup = Lookup::namespace(&self.open.record.name, namespace);
        Ok(self.look_up(lookup).await?.namespace)
    }

    pub async fn look_up_table(&self, name: &TableName) -> Result<ResolvedName> {
        self.look_up(Lookup::tabular(&self.open.record.name, name))
            .await
    }

    /// Pins a namespace of a managed catalog, and fails if it does not exist. An external catalog
    /// needs no pins.
    async fn pinned(&self, namespace: Option<&Namespace>) -> Result<Pins> {
        let mut pins = Pins::default();
        if let Some(namespace) = namespace
            && !self.open.record.is_external()
        {
            let row = self
                .look_up_namespace(namespace)
                .await?
                .ok_or_else(|| Error::no_such_namespace(namespace))?;
            pins.pin_namespace(namespace, row);
        }
        Ok(pins)
    }

    /// Returns a backend that can read `namespace`, or list the top level if that is `None`. The
    /// backend of an external catalog can read anything.
    pub async fn backend_to_read(&self, namespace: Option<&Namespace>) -> Result<Box<dyn Catalog>> {
        let pins = self.pinned(namespace).await?;
        self.open.backend(self.store.clone(), pins, None)
    }

    /// Lists the namespaces directly in `parent`, or the top level if that is `None`.
    pub async fn namespaces_in(&self, parent: Option<&Namespace>) -> Result<Vec<Namespace>> {
        let backend = self.backend_to_read(parent).await?;
        let everything = PageRequest::default();
        let listing = backend.directory().list_namespaces(parent, &everything);
        let mut namespaces = listing.await?.items;
        // Some upstreams answer with their top level, whatever the parent.
        let parent_depth = parent.map_or(0, |parent| parent.levels().count());
        namespaces.retain(|namespace| namespace.levels().count() > parent_depth);
        Ok(namespaces)
    }

    /// Lists the Iceberg tables in a namespace of an external catalog.
    pub async fn external_tables_in(
        &self,
        namespace: &Namespace,
    ) -> Result<Vec<(TableName, Securable)>> {
        let backend = self.backend_to_read(None).await?;
        let everything = PageRequest::default();
        let listing = backend
            .directory()
            .list(Kind::Table, namespace, &everything);
        let tables = listing.await?.items.into_iter().map(|name| {
            let tabular = Some((Kind::Table, &name));
            let object = Securable::external(&self.open.record, namespace, tabular);
            (namespace.table(name), object)
        });
        Ok(tables.collect())
    }

    /// Returns a backend that can create `namespace`, and records that in the audit trail as
    /// `event`.
    pub async fn backend_to_create(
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
        let pins = self.pinned(namespace.parent().as_ref()).await?;
        self.open.backend(store, pins, None)
    }

    /// Makes the audit record of a change to a table or view.
    pub fn record_of(&self, change: JobChange, kind: Kind, name: &TableName) -> AuditEntry {
        self.record(
            change.event(kind),
            format!("{} {name}", kind.as_str()),
            audit::tabular_target(name, None),
        )
    }

    /// Returns a handle on the store that writes the change's audit record in the same transaction
    /// as the change.
    pub fn recording(&self, change: JobChange, kind: Kind, name: &TableName) -> Store {
        self.store
            .recording(vec![self.record_of(change, kind, name)])
    }

    fn record(&self, event: EventName, object: String, target: Box<ChangeTarget>) -> AuditEntry {
        let record = audit::record(
            &self.job.to_string(),
            Some(&self.principal),
            event.as_str(),
            &object,
        );
        AuditEntry {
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
    /// A purge is cancelled, and deletes nothing.
    CallOffPurge,
}

impl JobChange {
    /// The name of this change in the audit trail and in events.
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
