//! Generic tables, which are tables in formats other than Iceberg. A catalog holds a record for
//! each, and there is no metadata file.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::{GenericRecord, UpdateGenericTableRequest};
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesRequest;

use crate::{
    Directory, Error, Kind, Operation, PropertyChanges, Result, TableName, UpstreamAccess,
};

/// The format of a generic table that is a Delta table.
pub const DELTA: &str = "delta";

/// Whether a generic table's format is Delta, ignoring case and surrounding spaces.
pub fn is_delta(format: &str) -> bool {
    format.trim().eq_ignore_ascii_case(DELTA)
}

/// The generic tables of a catalog. They are listed through [`Directory::list`]. No method here
/// touches a table's files.
#[async_trait]
pub trait GenericTables: Send + Sync {
    /// The operations on generic tables that this backend does not implement.
    fn lacks(&self) -> &'static [Operation];

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric>;

    /// Whether each commit to the table has to go through its catalog. If so, nothing may write to
    /// the table by its path alone.
    async fn is_catalog_managed(&self, _name: &TableName) -> Result<bool> {
        Ok(false)
    }

    async fn create_generic(&self, _name: &TableName, _record: &GenericRecord) -> Result<()> {
        Err(Error::unsupported(Operation::Create(Kind::Generic)))
    }

    async fn update_generic(&self, _name: &TableName, _changes: &GenericChanges) -> Result<()> {
        Err(Error::unsupported(Operation::Commit(Kind::Generic)))
    }

    async fn drop_generic(&self, _name: &TableName) -> Result<()> {
        Err(Error::unsupported(Operation::Drop(Kind::Generic)))
    }
}

/// The operations on generic tables that a catalog cannot do. If it has no generic tables, that is
/// all of them.
pub fn generic_lacks(directory: &dyn Directory) -> Vec<Operation> {
    match directory.generic_tables() {
        Some(tables) => tables.lacks().into(),
        None => Operation::on(Kind::Generic).into(),
    }
}

/// A generic table's record, with any access to its files that the upstream has given.
pub struct LoadedGeneric {
    pub record: GenericRecord,
    /// A credential from the upstream with which the server itself may read the table's folder.
    pub own_credential: Option<StringMap>,
    /// The upstream's settings and credentials for the caller.
    pub upstream_access: Option<UpstreamAccess>,
}

impl From<GenericRecord> for LoadedGeneric {
    fn from(record: GenericRecord) -> Self {
        Self {
            record,
            own_credential: None,
            upstream_access: None,
        }
    }
}

/// Changes to a generic table's record.
#[derive(Debug)]
pub struct GenericChanges {
    /// The new comment. `None` leaves the comment as it is, and an empty string removes it.
    pub doc: Option<String>,
    pub properties: PropertyChanges,
}

impl TryFrom<UpdateGenericTableRequest> for GenericChanges {
    type Error = Error;

    fn try_from(request: UpdateGenericTableRequest) -> Result<Self> {
        let UpdateGenericTableRequest {
            doc,
            updates,
            removals,
        } = request;
        let properties = UpdateNamespacePropertiesRequest { updates, removals }.try_into()?;
        Ok(Self { doc, properties })
    }
}

impl GenericChanges {
    pub fn apply(&self, record: &mut GenericRecord) {
        self.properties.apply(&mut record.properties);
        if let Some(doc) = &self.doc {
            record.doc = if doc.is_empty() {
                None
            } else {
                Some(doc.clone())
            };
        }
    }
}
