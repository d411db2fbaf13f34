//! What the server asks of a backend. An instance serves one authorized request.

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
    PageRequest, Result, TableName,
};

/// The part of a catalog that deals in names alone.
#[async_trait]
pub trait Directory: Send + Sync {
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

    /// Fails unless the namespace is empty.
    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()>;

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>>;

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()>;

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        None
    }

    /// The tables in a namespace that are of no [`Kind`], such as Hive's own.
    async fn list_unrecognized(&self, _namespace: &Namespace) -> Result<Vec<Name>> {
        Ok(Vec::new())
    }
}

/// A whole catalog.
///
/// A caller must run each change to its end, in a task that no disconnect can cancel.
#[async_trait]
pub trait Catalog: Send + Sync {
    fn directory(&self) -> &dyn Directory;

    /// What it cannot do, apart from anything on generic tables.
    async fn unsupported(&self) -> Result<Vec<Operation>>;

    /// Whether something besides the table's metadata may lead to its files. If so, none may be deleted.
    fn shares_files(&self, name: &TableName) -> bool;

    /// Whether the folders overlap a table of any format, or take in a namespace's folder. It may have to go through
    /// the whole catalog. A backend that cannot tell fails, so that the files stay.
    async fn has_table_in(&self, _folders: &[Location], _inquiry: Inquiry) -> Result<bool> {
        Err(cannot_tell_folders())
    }

    /// Fails if the catalog would refuse every commit to the table. It changes nothing.
    async fn check_writable(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }

    /// Moves pointers on to later metadata files that storage holds: all of them, or none.
    async fn catch_up(&self, _advances: &[Advance]) -> Result<()> {
        Err(ErrorKind::Unsupported.with("Only a managed catalog's pointers can be caught up"))
    }

    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()>;

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded>;

    /// A table's metadata file, and the folders that hold its files.
    async fn folders(&self, name: &TableName) -> Result<(String, Vec<Location>)>;

    /// What the catalog behind this one gives for a table's files, if there is such a catalog.
    async fn upstream_access(&self, _name: &TableName) -> Result<Option<UpstreamAccess>> {
        Ok(None)
    }

    /// Checks the folders of a staged table as a create would.
    async fn staged_folders(
        &self,
        name: &TableName,
        folders: &[&str],
        to_write: bool,
    ) -> Result<Vec<Location>>;

    async fn create_table(&self, name: &TableName, request: &CreateTableRequest) -> Result<Loaded>;

    async fn commit_table(&self, name: &TableName, request: &CommitTableRequest) -> Result<Loaded>;

    /// Commits to all the tables or to none.
    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()>;

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded>;

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded>;

    async fn register(
        &self,
        kind: Kind,
        name: &TableName,
        request: &RegisterRequest,
    ) -> Result<Loaded>;

    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()>;

    /// Removes a table and leaves every file. What it returns holds every commit that was ever acknowledged.
    async fn unregister(&self, name: &TableName) -> Result<Loaded>;

    /// Gives up an entry that another catalog has taken over, and leaves every file. Returns false, and keeps
    /// the entry, unless its metadata is still `file`: no commit may be lost with it.
    async fn release(&self, kind: Kind, name: &TableName, file: &str) -> Result<bool>;

    /// Whether a commit that fails for a missing table has certainly changed nothing. A REST catalog cannot promise
    /// that: Iceberg's own server loads the table again after its swap, and answers 404 if it has gone meanwhile.
    fn finds_missing_before_commit(&self) -> bool {
        false
    }

    /// Puts back an entry that a release has left halfway, where one takes several steps.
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

pub(crate) fn cannot_tell_folders() -> Error {
    ErrorKind::Unsupported.with("The backend cannot tell which folders its tables have")
}

/// A pointer's move to a descendant of its file.
#[derive(Debug, Clone)]
pub struct Advance {
    pub kind: Kind,
    pub name: TableName,
    pub from: String,
    pub to: String,
}

#[derive(Debug)]
pub struct NamespaceInfo {
    pub name: Namespace,
    pub properties: StringMap,
}

/// Metadata as it goes to a client.
#[derive(Debug, Clone)]
pub struct Loaded {
    /// `None` for a staged table, which has no file yet.
    pub file: Option<String>,
    pub json: Bytes,
    pub version: Option<Version>,
    /// Where its files are. After a commit to an existing table, only the folders that the commit added.
    pub folders: Vec<Location>,
    pub upstream_access: Option<UpstreamAccess>,
}

/// Tells one [`Loaded`] from another.
#[derive(Debug, Clone, Copy)]
pub struct Version {
    /// That of the file. It keeps one catalog's versions apart from another's, whatever their tags.
    pub source: Fingerprint,
    /// Differs whenever `file` or `json` does.
    pub tag: u128,
}

/// The part of an upstream catalog's settings and credentials for a table that this caller may have.
#[derive(Clone, Default)]
pub struct UpstreamAccess {
    /// How to find the store. Nothing in it is secret.
    pub config: StringMap,
    pub credentials: Vec<StorageCredential>,
    /// The client setting that says where to renew them, if a client can.
    pub refresh_property: Option<&'static str>,
}

impl std::fmt::Debug for UpstreamAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UpstreamAccess").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Snapshots {
    All,
    /// Only those that a branch or tag names.
    Referenced,
}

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

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.updates.keys().chain(&self.removals)
    }

    pub fn apply(&self, properties: &mut StringMap) -> UpdateNamespacePropertiesResponse {
        let (removed, missing) = self
            .removals
            .iter()
            .cloned()
            .partition(|key| properties.remove(key).is_some());
        properties.extend(self.updates.clone());
        UpdateNamespacePropertiesResponse {
            updated: self.updates.keys().cloned().collect(),
            removed,
            missing,
        }
    }
}
