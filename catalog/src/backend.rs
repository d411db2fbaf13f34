//! The traits through which the server uses any backend, and the types that pass through them. An
//! instance of a backend serves one request that has already been authorized.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest,
    LoadFunctionResult, RegisterRequest, UpdateNamespacePropertiesRequest,
    UpdateNamespacePropertiesResponse,
};
use nunatak_storage::Location;

use crate::custody::Inquiry;
use crate::{
    Error, ErrorKind, Fingerprint, GenericTables, Kind, Name, Namespace, Operation, Page,
    PageRequest, Result, TableName, Turn,
};

/// The part of a catalog that deals in names alone.
#[async_trait]
pub trait Directory: Send + Sync {
    /// Lists the namespaces directly below `parent`, or the top-level ones if it is `None`.
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>>;

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo>;

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo>;

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse>;

    /// Drops a namespace. Fails unless it is empty.
    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()>;

    /// Lists the names of one kind that are directly in a namespace.
    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>>;

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()>;

    /// The backend's tables of other formats, if it can have any.
    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        None
    }

    /// Lists the tables in a namespace that are of no [`Kind`], such as plain Hive tables.
    async fn list_unrecognized(&self, _namespace: &Namespace) -> Result<Vec<Name>> {
        Ok(Vec::new())
    }
}

/// A whole catalog: its names, and the metadata of its tables and views.
///
/// A caller must run each change to its end, in a task that a client's disconnect cannot cancel. A
/// change that is cancelled halfway cannot clean up its files.
#[async_trait]
pub trait Catalog: Send + Sync {
    fn directory(&self) -> &dyn Directory;

    /// The operations that this backend cannot do. Those on generic tables are not included: see
    /// [`crate::generic_lacks`].
    async fn unsupported(&self) -> Result<Vec<Operation>>;

    /// Whether something besides the table's metadata may refer to its files. If so, none of them
    /// may be deleted.
    fn shares_files(&self, name: &TableName) -> bool;

    /// Whether the folders overlap a table of any format, or contain a namespace's folder.
    ///
    /// The answer may cost a pass through the whole catalog. A backend that cannot tell must fail,
    /// so that no file is deleted on a guess.
    async fn has_table_in(&self, _folders: &[Location], _inquiry: Inquiry) -> Result<bool> {
        Err(cannot_tell_folders())
    }

    /// Fails if the catalog would refuse every commit to the table. It changes nothing.
    async fn check_writable(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }

    /// Moves pointers on to later metadata files that a recovery has found in storage. It moves all
    /// of them or none.
    async fn catch_up(&self, _advances: &[Advance]) -> Result<()> {
        Err(ErrorKind::Unsupported.with("Only a managed catalog's pointers can be caught up"))
    }

    /// Fails unless a table or view of this kind has the name.
    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()>;

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded>;

    /// Returns the path of a table's metadata file, and the folders that hold its files.
    async fn folders(&self, name: &TableName) -> Result<(String, Vec<Location>)>;

    /// Returns the storage settings and credentials that the upstream catalog gives for a table, if
    /// the backend has such an upstream.
    async fn upstream_access(&self, _name: &TableName) -> Result<Option<UpstreamAccess>> {
        Ok(None)
    }

    /// Checks the folders of a staged table as a create would, and returns them. `to_write` says
    /// that the client is about to write there.
    async fn staged_folders(
        &self,
        name: &TableName,
        folders: &[&str],
        to_write: bool,
    ) -> Result<Vec<Location>>;

    /// Creates a table. With `stage-create`, it only returns the metadata that the table would
    /// have.
    async fn create_table(&self, name: &TableName, request: &CreateTableRequest) -> Result<Loaded>;

    async fn commit_table(&self, name: &TableName, request: &CommitTableRequest) -> Result<Loaded>;

    /// Waits behind the table's other changes, and then holds back later ones for as long as the turn
    /// is kept. A commit that is built meanwhile, on the table as it is then, loses to none of them.
    /// The wait has no limit, so this is for the server's own work.
    ///
    /// The turn of a backend without queues holds nothing back.
    async fn take_turn(&self, _name: &TableName) -> Result<Turn> {
        Ok(Turn::default())
    }

    /// Like [`Self::commit_table`], in a turn that this backend has taken for this table.
    async fn commit_in_turn(
        &self,
        _turn: Turn,
        name: &TableName,
        request: &CommitTableRequest,
    ) -> Result<Loaded> {
        self.commit_table(name, request).await
    }

    /// Commits to all the tables or to none.
    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()>;

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded>;

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded>;

    /// Gives a name to a table or view whose metadata file already exists.
    async fn register(
        &self,
        kind: Kind,
        name: &TableName,
        request: &RegisterRequest,
    ) -> Result<Loaded>;

    /// Drops a table or view.
    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()>;

    /// Removes a table from the catalog and leaves all its files. The metadata that it returns
    /// holds every commit that was ever acknowledged.
    async fn unregister(&self, name: &TableName) -> Result<Loaded>;

    /// Removes an entry that another catalog has taken over, and leaves all its files.
    ///
    /// If the entry's metadata file is no longer `file`, it keeps the entry and returns false,
    /// because the later commits would be lost.
    async fn release(&self, kind: Kind, name: &TableName, file: &str) -> Result<bool>;

    /// Whether a commit that fails because the table is missing has certainly changed nothing.
    ///
    /// A REST upstream cannot promise that. Iceberg's own server loads the table again after its
    /// swap, and answers 404 if the table has been dropped meanwhile.
    fn finds_missing_before_commit(&self) -> bool {
        false
    }

    /// Restores an entry whose [`Self::release`] was interrupted. Only a backend whose release
    /// takes several steps needs this.
    async fn undo_unfinished_release(&self, _kind: Kind, _name: &TableName) -> Result<()> {
        Ok(())
    }

    async fn list_functions(
        &self,
        _namespace: &Namespace,
        _page: &PageRequest,
    ) -> Result<Page<Name>> {
        Err(Error::unsupported(Operation::ListFunctions))
    }

    async fn load_function(&self, _name: &TableName) -> Result<LoadFunctionResult> {
        Err(Error::unsupported(Operation::LoadFunction))
    }
}

/// The error of a backend that does not implement [`Catalog::has_table_in`].
pub(crate) fn cannot_tell_folders() -> Error {
    ErrorKind::Unsupported.with("The backend cannot tell which folders its tables have")
}

/// A request to move one pointer on to a descendant of its metadata file.
#[derive(Debug, Clone)]
pub struct Advance {
    pub kind: Kind,
    pub name: TableName,
    /// The metadata file that the pointer must still name.
    pub from: String,
    /// The metadata file that it is to name.
    pub to: String,
}

/// A namespace with its properties.
#[derive(Debug)]
pub struct NamespaceInfo {
    pub name: Namespace,
    pub properties: StringMap,
}

/// The metadata of a table or view, ready to be sent to a client without being parsed.
#[derive(Debug, Clone)]
pub struct Loaded {
    /// The path of the metadata file. It is `None` for a staged table, which has no file yet.
    pub file: Option<String>,
    pub json: Bytes,
    /// Identifies `json` for caching. Without a version, nothing derived from it is cached.
    pub version: Option<Version>,
    /// The folders that hold the table's files. After a commit to an existing table, these are only
    /// the folders that the commit added.
    pub folders: Vec<Location>,
    pub upstream_access: Option<UpstreamAccess>,
}

/// Tells one [`Loaded`] from another.
#[derive(Debug, Clone, Copy)]
pub struct Version {
    /// The fingerprint of the metadata file. It keeps the versions of different catalogs apart even
    /// if their tags are equal.
    pub source: Fingerprint,
    /// Changes whenever [`Loaded::file`] or [`Loaded::json`] does.
    pub tag: u128,
}

/// The part of an upstream catalog's settings and credentials for a table that this caller may
/// have.
#[derive(Clone, Default)]
pub struct UpstreamAccess {
    /// The client settings for finding the object store. None of them is secret.
    pub config: StringMap,
    pub credentials: Vec<StorageCredential>,
    /// The name of the client setting that says where to renew the credentials, if a client can.
    pub refresh_property: Option<&'static str>,
}

/// Shows no fields, so that credentials cannot reach a log.
impl std::fmt::Debug for UpstreamAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UpstreamAccess").finish_non_exhaustive()
    }
}

/// Which of a table's snapshots a load returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Snapshots {
    All,
    /// Only the snapshots that a branch or tag names.
    Referenced,
}

/// Whether dropping a table also deletes its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purge {
    KeepFiles,
    DeleteFiles,
}

/// Changes to a namespace's properties, with no key both set and removed.
#[derive(Debug)]
pub struct PropertyChanges {
    updates: StringMap,
    removals: BTreeSet<String>,
}

impl TryFrom<UpdateNamespacePropertiesRequest> for PropertyChanges {
    type Error = Error;

    fn try_from(request: UpdateNamespacePropertiesRequest) -> Result<Self> {
        let updates = request.updates.unwrap_or_default();
        let removals: BTreeSet<_> = request.removals.into_iter().flatten().collect();
        match removals.iter().find(|key| updates.contains_key(*key)) {
            Some(key) => Err(ErrorKind::Unprocessable
                .with(format!("Property {key} is both updated and removed"))),
            None => Ok(Self { updates, removals }),
        }
    }
}

impl PropertyChanges {
    pub fn updates(&self) -> &StringMap {
        &self.updates
    }

    pub fn removals(&self) -> &BTreeSet<String> {
        &self.removals
    }

    /// Every key that is set or removed.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.updates.keys().chain(&self.removals)
    }

    /// Applies the changes, and reports which keys were set, were removed, or were not there to be
    /// removed.
    pub fn apply(&self, properties: &mut StringMap) -> UpdateNamespacePropertiesResponse {
        let mut removed = Vec::new();
        let mut missing = Vec::new();
        for key in &self.removals {
            if properties.remove(key).is_some() {
                removed.push(key.clone());
            } else {
                missing.push(key.clone());
            }
        }
        properties.extend(self.updates.clone());
        UpdateNamespacePropertiesResponse {
            updated: self.updates.keys().cloned().collect(),
            removed,
            missing,
        }
    }
}
