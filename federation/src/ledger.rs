//! What the server keeps in its own database about an external catalog.
//!
//! An upstream's change cannot share a transaction with our audit record. So each change is
//! announced before it is sent, and is then either recorded or withdrawn. If the server stops in
//! between, the announcement remains as evidence that the change may have happened.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::custody::{Custodian, PurgeOrder};
use nunatak_catalog::{
    Document, ErrorKind, Kind, Namespace, PropertyChanges, Referee, Result, TableName,
};
use nunatak_storage::{Location, Storage};
use serde::{Deserialize, Serialize};

/// A backend's only way into the server's database. An instance serves one authorized request.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Notes that a change is about to be sent. It fails if the request repeats one that has been
    /// sent upstream already.
    async fn announce(&self) -> Result<Announcement>;

    /// Takes back the announcement of a change that has certainly not been made.
    async fn withdraw(&self, announcement: Announcement) -> Result<()>;

    /// Gives the name `to` the restrictions of `from` too, and returns the names of those that it did
    /// not have yet.
    async fn copy_restrictions(&self, _from: &TableName, _to: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Undoes [`Self::copy_restrictions`], unless the copies have become the only ones.
    async fn uncopy_restrictions(
        &self,
        _from: &TableName,
        _to: &TableName,
        _names: &[String],
    ) -> Result<()> {
        Ok(())
    }

    /// Writes the request's audit record, and keeps the grants in step with the change.
    /// `is_certain` is false if the change only may have been made.
    async fn record(
        &self,
        announcement: Announcement,
        change: Change<'_>,
        is_certain: bool,
    ) -> Result<()>;

    /// Reads a namespace's properties, for a backend whose upstream cannot hold them.
    async fn namespace_properties(&self, namespace: &Namespace) -> Result<StringMap>;

    async fn set_namespace_properties(
        &self,
        namespace: &Namespace,
        properties: &StringMap,
    ) -> Result<()>;

    async fn update_namespace_properties(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse>;

    /// Whether a table of one of the server's managed catalogs has files at the location.
    async fn is_managed(&self, location: &Location) -> Result<bool>;

    /// Returns what decides between the commits of this server's replicas. See
    /// [`nunatak_catalog::PointerStore::referee`].
    fn referee(&self) -> Option<&dyn Referee> {
        None
    }

    /// Returns the custodian that checks this catalog's deletions. See
    /// [`nunatak_catalog::PointerStore::custodian`].
    #[expect(deprecated, reason = "a ledger need not have a custodian of its own")]
    fn custodian(&self, storage: &Arc<Storage>) -> Custodian {
        Custodian::without_neighbours(storage)
    }

    /// Records that a dropped table's files are to be deleted later.
    #[expect(deprecated, reason = "a ledger may implement `purge_later` instead")]
    async fn record_purge(
        &self,
        name: &TableName,
        _order: &PurgeOrder,
        remains: Remains,
    ) -> Result<()> {
        self.purge_later(name, remains).await
    }

    #[deprecated(
        note = "a backup can revive a purge that is recorded without its order; use `record_purge`"
    )]
    async fn purge_later(&self, _name: &TableName, _remains: Remains) -> Result<()> {
        Err(ErrorKind::Unsupported.with("The ledger records no purges"))
    }
}

/// What a change upstream means for grants, which in an external catalog are tied to names.
#[derive(Debug, Clone, Copy)]
pub enum Change<'a> {
    /// Every name stands for the same object as before.
    Content,
    NamespaceCreated(&'a Namespace),
    NamespaceDropped(&'a Namespace),
    /// These tables or views were created or dropped, so any grants on their names were meant for
    /// earlier objects.
    Replaced(&'a [TableName]),
    Renamed {
        kind: Kind,
        from: &'a TableName,
        to: &'a TableName,
    },
}

/// What is left of a dropped table. Other tables may share its folders, so a purge takes only the
/// files that its metadata leads to. This is stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remains {
    pub metadata_file: String,
    pub earlier_metadata_files: Vec<String>,
    /// No file outside these is deleted.
    pub folders: Vec<String>,
    pub sweep: Option<Sweep>,
}

impl Remains {
    /// Describes the remains of a table whose last metadata is `document`, in `metadata_file`.
    pub fn of(metadata_file: &str, document: &Document) -> Self {
        Self {
            metadata_file: metadata_file.to_owned(),
            earlier_metadata_files: document.previous_files().map(str::to_owned).collect(),
            folders: document.locations().map(str::to_owned).collect(),
            sweep: None,
        }
    }
}

/// Folders that belonged to the dropped table alone. In them, a purge also deletes every file that
/// is older than the file `marker`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    pub marker: String,
    pub folders: Vec<String>,
}

/// The id of a change that is about to be sent. If the change is neither recorded nor withdrawn,
/// the server later counts it as in doubt.
pub struct Announcement(pub uuid::Uuid);
