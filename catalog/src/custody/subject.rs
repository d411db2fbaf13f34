//! What the custody check is told, and whom it can ask.

use std::fmt::Display;

use async_trait::async_trait;
use nunatak_metadata::Properties;
use nunatak_storage::{Location, Storage};

use super::Warrant;
use crate::Result;
use crate::lineage::MetadataFile;

/// Nessie adds it to every table that it serves.
const NESSIE_PROPERTY: &str = "nessie.commit.id";

/// The table whose files are at stake.
pub struct Subject<'a> {
    pub name: &'a (dyn Display + Sync),
    /// The folders that its catalog gives it.
    pub folders: &'a [Location],
    pub content: Content<'a>,
    /// Whether its catalog says that something besides its metadata may lead to its files.
    pub is_shared: bool,
    pub state: State<'a>,
}

pub enum Content<'a> {
    Iceberg(&'a MetadataFile),
    Delta(&'a Properties),
    /// Its metadata has not been read, or is gone.
    Unread,
}

#[derive(Clone, Copy)]
pub enum State<'a> {
    /// A request is changing it now.
    InRequest,
    Live(&'a dyn LiveTable),
    Dropped(Warrant<'a>),
}

impl<'a> Subject<'a> {
    pub fn in_request(
        name: &'a (dyn Display + Sync),
        folders: &'a [Location],
        content: Content<'a>,
    ) -> Self {
        Self {
            name,
            folders,
            content,
            is_shared: false,
            state: State::InRequest,
        }
    }

    pub(super) fn shares_files(&self) -> bool {
        self.is_shared
            || self
                .properties()
                .is_some_and(|properties| properties.contains_key(NESSIE_PROPERTY))
    }

    pub(super) fn metadata(&self) -> Option<&'a MetadataFile> {
        match self.content {
            Content::Iceberg(file) => Some(file),
            Content::Delta(_) | Content::Unread => None,
        }
    }

    pub(super) fn properties(&self) -> Option<&'a Properties> {
        match self.content {
            Content::Iceberg(file) => Some(file.document.properties()),
            Content::Delta(properties) => Some(properties),
            Content::Unread => None,
        }
    }
}

/// A table that writers may commit to while a job is checked.
#[async_trait]
pub trait LiveTable: Sync {
    async fn latest(&self) -> Result<MetadataFile>;

    /// Fails if its catalog would refuse every commit.
    async fn check_writable(&self) -> Result<()>;

    /// Whether an earlier attempt at this job may have stopped between writing a metadata file and committing it.
    fn is_retry(&self) -> bool;
}

/// Why external catalogs are asked whether they have a table somewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inquiry {
    /// A managed table is about to take the folders. Only this looks for write paths and former locations too.
    Taking,
    /// A staged table is writing there. It comes with each request to sign, so a recent answer to `Taking` will do.
    Staging,
    /// A table is about to be maintained, or an imported one restored.
    Keeping,
    /// A table is about to do what only a sole owner may: be purged, or get its folders back.
    Owning,
}

/// What the server knows of the tables around those of one catalog.
#[async_trait]
pub trait Neighbours: Send + Sync {
    /// Whether the catalog is an external one. A managed one has seen to it that its tables lie apart.
    fn are_of_external_catalog(&self) -> bool;

    async fn has_managed_table_in(&self, folder: &Location) -> Result<bool>;

    /// The metadata files of the dropped tables that overlap the folders, keep their files, and can be restored.
    async fn held_tables_in(&self, folders: &[Location]) -> Result<Vec<String>>;

    /// `storage` reaches the folders.
    async fn has_external_table_in(
        &self,
        storage: &Storage,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool>;
}

pub(super) struct NoNeighbours;

#[async_trait]
impl Neighbours for NoNeighbours {
    fn are_of_external_catalog(&self) -> bool {
        false
    }

    async fn has_managed_table_in(&self, _: &Location) -> Result<bool> {
        Ok(false)
    }

    async fn held_tables_in(&self, _: &[Location]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn has_external_table_in(&self, _: &Storage, _: &[Location], _: Inquiry) -> Result<bool> {
        Ok(false)
    }
}
