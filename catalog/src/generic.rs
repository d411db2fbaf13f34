//! Tables of other formats than Iceberg. A catalog holds a record for each, and no metadata file.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::{GenericRecord, UpdateGenericTableRequest};
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesRequest;

use crate::{
    Directory, Error, Kind, Operation, PropertyChanges, Result, TableName, UpstreamAccess,
};

pub const DELTA: &str = "delta";

pub fn is_delta(format: &str) -> bool {
    format.trim().eq_ignore_ascii_case(DELTA)
}

/// They are listed through [`Directory::list`]. No method here touches a table's files.
#[async_trait]
pub trait GenericTables: Send + Sync {
    /// Those of the methods below that it does not implement.
    fn lacks(&self) -> &'static [Operation];

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric>;

    /// Whether the catalog has a say in each of the table's commits, so that nothing may write to it by its path.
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

/// What a catalog cannot do with generic tables.
pub fn generic_lacks(directory: &dyn Directory) -> Vec<Operation> {
    directory.generic_tables().map_or_else(
        || Operation::on(Kind::Generic).into(),
        |tables| tables.lacks().into(),
    )
}

pub struct LoadedGeneric {
    pub record: GenericRecord,
    /// An upstream's credential by which the server itself may read the table's folder.
    pub own_credential: Option<StringMap>,
    /// An upstream's credentials for the caller.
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

#[derive(Debug)]
pub struct GenericChanges {
    /// `None` leaves the comment as it is, and an empty one removes it.
    pub doc: Option<String>,
    pub properties: PropertyChanges,
}

impl TryFrom<UpdateGenericTableRequest> for GenericChanges {
    type Error = Error;

    fn try_from(
        UpdateGenericTableRequest {
            doc,
            updates,
            removals,
        }: UpdateGenericTableRequest,
    ) -> Result<Self> {
        Ok(Self {
            doc,
            properties: UpdateNamespacePropertiesRequest { updates, removals }.try_into()?,
        })
    }
}

impl GenericChanges {
    pub fn apply(&self, record: &mut GenericRecord) {
        self.properties.apply(&mut record.properties);
        if let Some(doc) = &self.doc {
            record.doc = Some(doc.clone()).filter(|doc| !doc.is_empty());
        }
    }
}
