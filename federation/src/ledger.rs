//! What the server's own store keeps about an external catalog.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::custody::{Custodian, PurgeOrder};
use nunatak_catalog::{Document, ErrorKind, Kind, Namespace, PropertyChanges, Result, TableName};
use nunatak_storage::{Location, Storage};
use serde::{Deserialize, Serialize};

/// An instance serves one authorized request.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Comes before each change. It fails if the request repeats one that has been sent upstream already.
    async fn announce(&self) -> Result<Announcement>;

    /// For a change that has certainly not been made.
    async fn withdraw(&self, announcement: Announcement) -> Result<()>;

    /// Writes the request's audit record, and keeps the grants in step with the change.
    async fn record(
        &self,
        announcement: Announcement,
        change: Change<'_>,
        is_certain: bool,
    ) -> Result<()>;

    /// For a backend that cannot hold them itself.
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

    /// Whether a table of one of the server's own catalogs has files there.
    async fn is_managed(&self, location: &Location) -> Result<bool>;

    /// As [`nunatak_catalog::PointerStore::custodian`].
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

/// What a change upstream means for grants, which hold by name.
#[derive(Debug, Clone, Copy)]
pub enum Change<'a> {
    /// Every name stands for what it did before.
    Content,
    NamespaceCreated(&'a Namespace),
    NamespaceDropped(&'a Namespace),
    /// Tables or views were created or dropped, so any grants on their names were for others.
    Replaced(&'a [TableName]),
    Renamed {
        kind: Kind,
        from: &'a TableName,
        to: &'a TableName,
    },
}

/// What is left of a dropped table. Others may share its folders, so a purge takes only the files that its
/// metadata leads to. Stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remains {
    pub metadata_file: String,
    pub earlier_metadata_files: Vec<String>,
    /// No file outside these is deleted.
    pub folders: Vec<String>,
    pub sweep: Option<Sweep>,
}

impl Remains {
    /// Those of a table whose last metadata is `document`, in the file `metadata_file`.
    pub fn of(metadata_file: &str, document: &Document) -> Self {
        Self {
            metadata_file: metadata_file.to_owned(),
            earlier_metadata_files: document.previous_files().map(str::to_owned).collect(),
            folders: document.locations().map(str::to_owned).collect(),
            sweep: None,
        }
    }
}

/// Folders that were the table's alone, where every file older than the file `marker` goes too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    pub marker: String,
    pub folders: Vec<String>,
}

/// A change that is about to be sent. Unless it is recorded or withdrawn, it comes to count as in doubt.
pub struct Announcement(pub uuid::Uuid);
