//! What we know in advance about a kind of REST service, beyond what its `/v1/config` says.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_catalog::{
    GenericChanges, LoadedGeneric, Namespace, Operation, Purge, Result, TableName,
};
use nunatak_storage::{Access, TableBucket};

use super::Service;

/// The addresses, defaults and quirks of one REST service.
#[derive(Default)]
pub(crate) struct Profile {
    /// The addresses that may serve `/v1/config`. The first that does is used.
    pub roots: Vec<String>,
    /// The `warehouse` to ask `/v1/config` for.
    pub warehouse: Option<String>,
    /// Where to get OAuth tokens by default, if not from the service's own `/v1/oauth/tokens`.
    pub token_uri: Option<String>,
    /// The OAuth scope for a login that names none.
    pub scope: Option<&'static str>,
    /// The service name and the region for SigV4. If this is set, an `IMPLICIT` login uses SigV4.
    pub signing: Option<(&'static str, String)>,
    /// Whether an `IMPLICIT` login uses a Google token.
    pub is_google: bool,
    /// The operations that the service cannot do, whatever it advertises.
    pub lacks: Vec<Operation>,
    pub lacks_staged_create: bool,
    /// Whether the service chooses no location for a new table, and takes one on S3 only if it is
    /// spelt `s3://`.
    pub needs_location: bool,
    /// Whether namespaces have only one level.
    pub is_flat: bool,
    /// Whether the service joins names with dots, so that no name can hold one.
    pub reserves_dots: bool,
    /// The one kind of drop that the service takes, if it does not take both.
    pub only_drop: Option<Purge>,
    /// Whether the service fails a request for credentials unless it has been set up to give them.
    /// By default we then ask for none.
    pub vends_on_request_only: bool,
    /// Whether the service chooses its tables' locations, or keeps them apart itself.
    pub guards_locations: bool,
    /// The path directly below which the routes lie, for a service whose `/v1/config` can be
    /// further down, below a branch's name.
    pub routes_below: Option<&'static str>,
    /// Whether the service may delete a dropped table's files in its own time, whatever it is
    /// asked.
    pub owns_files: bool,
    /// This is set for Amazon S3 Tables, for which we make the credentials ourselves.
    pub table_bucket: Option<TableBucket>,
    pub native: Option<Arc<dyn NativeApi>>,
}

/// A service's own API, for what its Iceberg one does not show.
#[async_trait]
pub(crate) trait NativeApi: Send + Sync {
    /// Returns names that the Iceberg listing `listed` may have missed. They are those of tables in
    /// `namespace`, or of namespaces if that is `None`.
    async fn overlooked(
        &self,
        service: &Service,
        namespace: Option<&Namespace>,
        listed: &[String],
    ) -> Result<Vec<String>>;

    async fn generic_names(&self, service: &Service, namespace: &Namespace) -> Result<Vec<String>>;

    /// Returns the locations of a namespace's tables, of every format.
    async fn locations(&self, service: &Service, namespace: &Namespace) -> Result<Vec<String>>;

    /// Whether the service only records the table. It then has no say in the table's commits, and a
    /// drop leaves the files.
    async fn is_external_table(&self, service: &Service, name: &TableName) -> Result<bool>;

    /// Loads a table, with credentials for the caller if `access` is set.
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

    /// Drops a table, and fails if that would delete its files.
    async fn drop_generic(&self, service: &Service, name: &TableName) -> Result<()>;
}
