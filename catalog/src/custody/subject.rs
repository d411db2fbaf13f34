//! The inputs of the custody check: a description of the table, and the traits through which the
//! check asks about the table's latest state and about other catalogs.

use std::collections::HashSet;
use std::fmt::Display;

use async_trait::async_trait;
use nunatak_metadata::Properties;
use nunatak_storage::{Location, Storage};

use super::Warrant;
use crate::Result;
use crate::lineage::MetadataFile;

/// Nessie adds this property to every table that it serves.
const NESSIE_PROPERTY: &str = "nessie.commit.id";

/// The table whose files a deed would delete or rewrite.
pub struct Subject<'a> {
    /// The table's name, for messages.
    pub name: &'a (dyn Display + Sync),
    /// The folders that the catalog gives the table. Nothing outside them is deleted.
    pub folders: &'a [Location],
    pub content: Content<'a>,
    /// Whether the catalog says that something besides the table's metadata may refer to its files.
    pub is_shared: bool,
    pub state: State<'a>,
}

/// What is known of a table's metadata.
pub enum Content<'a> {
    /// An Iceberg table's current metadata file.
    Iceberg(&'a MetadataFile),
    /// A Delta table's properties.
    Delta(&'a Properties),
    /// An Iceberg table whose metadata has not been read, or is gone.
    Unread,
}

/// Where a table is in its life at the time of the check.
#[derive(Clone, Copy)]
pub enum State<'a> {
    /// The check is part of a request that is changing the table.
    InRequest,
    /// The check is for a job, and writers may commit to the table meanwhile.
    Live(&'a dyn LiveTable),
    /// The table has been dropped, and the check is for its purge.
    Dropped(Warrant<'a>),
}

impl<'a> Subject<'a> {
    /// Describes a table that the current request is changing, and whose files are not shared.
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

    /// Whether the catalog says that the files are shared, or the table comes from Nessie, where
    /// other branches and earlier commits refer to them.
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

    /// The names of the fields in all the table's partition specs, past and present.
    pub(super) fn partition_names(&self) -> HashSet<String> {
        let table = self.metadata().and_then(|file| file.document.table().ok());
        let specs = table.into_iter().flat_map(|table| table.specs());
        let fields = specs.flat_map(|spec| &spec.fields);
        fields.map(|field| field.name.clone()).collect()
    }

    pub(super) fn properties(&self) -> Option<&'a Properties> {
        match self.content {
            Content::Iceberg(file) => Some(file.document.properties()),
            Content::Delta(properties) => Some(properties),
            Content::Unread => None,
        }
    }
}

/// A table that writers may commit to while the check for a job runs.
#[async_trait]
pub trait LiveTable: Sync {
    /// Reads the table's current metadata from its catalog again.
    async fn latest(&self) -> Result<MetadataFile>;

    /// Fails if the table's catalog would refuse every commit to it.
    async fn check_writable(&self) -> Result<()>;

    /// Whether an earlier attempt at this job may have stopped between writing a metadata file and
    /// committing it.
    fn is_retry(&self) -> bool;
}

/// The reason for asking external catalogs whether they have a table in some folders. It decides
/// which catalogs are asked, and how thoroughly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inquiry {
    /// A managed table is about to take the folders. Only this inquiry also looks at the write
    /// paths and former locations of the external tables.
    Taking,
    /// A staged table is writing to the folders. This is asked for each request to sign, so a
    /// recent answer to [`Self::Taking`] may be reused.
    Staging,
    /// A table is about to be maintained, or an imported table is about to be restored.
    Keeping,
    /// A table is about to be purged or to get its folders back, which requires that it owns them
    /// alone.
    Owning,
}

/// What the server knows of the tables that may lie near those of one catalog.
#[async_trait]
pub trait Neighbours: Send + Sync {
    /// Whether the custodian's own catalog is an external one. A managed catalog has already made
    /// sure that its tables do not overlap other managed tables.
    fn are_of_external_catalog(&self) -> bool;

    /// Whether the folder overlaps a table of any managed catalog.
    async fn has_managed_table_in(&self, folder: &Location) -> Result<bool>;

    /// Returns the last metadata file of each *held* table that overlaps the folders. A held table
    /// has been dropped, but keeps its files and can be restored.
    async fn held_tables_in(&self, folders: &[Location]) -> Result<Vec<String>>;

    /// Whether the folders overlap a table of another catalog that is external. `storage` must be
    /// able to read the folders.
    async fn has_external_table_in(
        &self,
        storage: &Storage,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool>;
}

/// Answers as if no other table existed.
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
