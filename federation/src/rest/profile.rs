//! What sets one REST service apart from another.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_catalog::{
    GenericChanges, LoadedGeneric, Namespace, Operation, Purge, Result, TableName,
};
use nunatak_storage::Access;

use super::Service;

#[derive(Default)]
pub(crate) struct Profile {
    /// The addresses that may serve `/v1/config`. The first that does is used.
    pub roots: Vec<String>,
    pub warehouse: Option<String>,
    /// In place of the service's own `/v1/oauth/tokens`.
    pub token_uri: Option<String>,
    /// For a login that names no scope.
    pub scope: Option<&'static str>,
    /// The name and region for SigV4, which is then the default.
    pub signing: Option<(&'static str, String)>,
    /// A Google token is the default.
    pub is_google: bool,
    /// What it cannot do, whatever it advertises.
    pub lacks: Vec<Operation>,
    pub lacks_staged_create: bool,
    /// Its namespaces have one level.
    pub is_flat: bool,
    /// It joins names with dots, so no name holds one.
    pub reserves_dots: bool,
    /// The only kind of drop that it takes.
    pub only_drop: Option<Purge>,
    /// It fails a request for credentials unless it is set up to give them.
    pub vends_on_request_only: bool,
    /// It chooses its tables' locations, or keeps them apart.
    pub guards_locations: bool,
    /// Its `/v1/config` can be below a branch's name, but its other routes are directly below this path.
    pub routes_below: Option<&'static str>,
    /// It may delete a dropped table's files in its own time, whatever it is asked.
    pub owns_files: bool,
    pub native: Option<Arc<dyn NativeApi>>,
}

/// A service's own API, for what its Iceberg one does not show.
#[async_trait]
pub(crate) trait NativeApi: Send + Sync {
    /// Names that may be missing from `listed`: of namespaces, or of the tables in one.
    async fn overlooked(
        &self,
        service: &Service,
        namespace: Option<&Namespace>,
        listed: &[String],
    ) -> Result<Vec<String>>;

    async fn generic_names(&self, service: &Service, namespace: &Namespace) -> Result<Vec<String>>;

    /// Of the tables of every format in a namespace.
    async fn locations(&self, service: &Service, namespace: &Namespace) -> Result<Vec<String>>;

    /// Whether the service only records the table. It then has no say in its commits, and a drop leaves its files.
    async fn is_external_table(&self, service: &Service, name: &TableName) -> Result<bool>;

    /// With credentials for the caller if `access` is set.
    async fn load_generic(
        &self,
        service: &Service,
        name: &TableName,
        access: Option<Access>,
    ) -> Result<LoadedGeneric>;

    async fn update_generic(
        &self,
        service: &Service,
        name: &TableName,
        changes: &GenericChanges,
    ) -> Result<()>;

    /// Never deletes files.
    async fn drop_generic(&self, service: &Service, name: &TableName) -> Result<()>;
}
