//! The order to purge a table, which holds only as long as its marker file is in storage.
//!
//! A job in the database is not enough, because restoring a backup would bring back a purge that
//! has been called off since. So a drop writes a marker into the table's folder, calling the purge
//! off deletes the marker, and a purge that finds no marker deletes nothing.

use nunatak_storage::{Draft, DraftId, Location};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Custodian;
use crate::lineage::MetadataFile;
use crate::{Result, is_metadata_file};

const MARKER_PREFIX: &str = "_nunatak-purge-";
const MARKER_TEXT: &str =
    "Nunatak is going to purge the table in this folder. Deleting this file calls that off.\n";
const KEEP_FILE_PREFIX: &str = "_nunatak-keep-";
const KEEP_FILE_TEXT: &str = "The purge of the table in this folder has been called off.\n";

/// What a drop records for the job that will purge the table. It is stored as JSON, so its field
/// names must not change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PurgeOrder {
    /// The path of the marker file.
    pub marker: String,
    /// The table's metadata file at the time of the drop.
    pub metadata_file: String,
    /// Identifies the table's other metadata files once `metadata_file` has been deleted.
    pub table_uuid: Option<String>,
}

/// How to find out from storage whether a purge is still wanted.
#[derive(Debug, Clone, Copy)]
pub enum Warrant<'a> {
    /// The purge is wanted as long as the order's marker exists.
    Marked(&'a PurgeOrder),
    /// The id of a purge job that was recorded under database schema 9, which had no markers. Such
    /// a purge is wanted unless a keep file exists, and calling it off writes that file.
    Unmarked(Uuid),
}

fn is_purge_marker(name: &str) -> bool {
    name.starts_with(MARKER_PREFIX)
}

/// The file whose presence calls off a purge that has no marker. `folders` can include single
/// metadata files that the table had claimed, and those are passed over.
fn keep_file(job: Uuid, folders: &[Location]) -> Result<Option<Location>> {
    let first_folder = folders
        .iter()
        .filter(|folder| !is_metadata_file(folder.name()))
        .min();
    match first_folder {
        Some(folder) => Ok(Some(folder.join(&format!("{KEEP_FILE_PREFIX}{job}"))?)),
        None => Ok(None),
    }
}

impl Custodian {
    /// Writes a purge marker into `folder`. Returns the order, and the marker as a [`Draft`] so
    /// that the caller can delete it again if the drop is refused.
    pub(crate) async fn order_purge(
        &self,
        folder: &Location,
        last: &MetadataFile,
    ) -> Result<(PurgeOrder, Draft)> {
        let prefix = format!("{}/{MARKER_PREFIX}", folder.as_str());
        let marker = Draft::new(&prefix, DraftId::random(), "")?;
        self.storage()
            .create(marker.file(), MARKER_TEXT.into())
            .await?;
        let order = PurgeOrder {
            marker: marker.path().to_owned(),
            metadata_file: last.path.clone(),
            table_uuid: last.document.uuid().map(str::to_owned),
        };
        Ok((order, marker))
    }

    /// Whether a purge is still wanted. `folders` are the folders that it would delete from.
    pub async fn is_in_force(&self, warrant: Warrant<'_>, folders: &[Location]) -> Result<bool> {
        match warrant {
            Warrant::Marked(order) => {
                let marker = Location::parse(&order.marker)?;
                Ok(self.storage().stamp(&marker).await?.is_some())
            }
            Warrant::Unmarked(job) => match keep_file(job, folders)? {
                Some(file) => Ok(self.storage().stamp(&file).await?.is_none()),
                None => Ok(true),
            },
        }
    }

    /// Cancels a purge in storage. Once this has returned, no copy of the database can make the
    /// purge run.
    pub async fn call_off(&self, warrant: Warrant<'_>, folders: &[Location]) -> Result<()> {
        match warrant {
            Warrant::Marked(order) => {
                self.remove_markers(vec![Location::parse(&order.marker)?])
                    .await
            }
            Warrant::Unmarked(job) => match keep_file(job, folders)? {
                Some(file) => Ok(self.eraser.replace(&file, KEEP_FILE_TEXT.into()).await?),
                None => Ok(()),
            },
        }
    }

    /// Lists the purge markers that lie directly in a table's location.
    pub async fn purge_markers(&self, location: &Location) -> Result<Vec<Location>> {
        let children = self.storage().children(location).await?.unwrap_or_default();
        let markers = children
            .files
            .iter()
            .filter(|name| is_purge_marker(name))
            .filter_map(|name| location.join(name).ok());
        Ok(markers.collect())
    }

    /// Cancels every purge that has its marker in `location`, because a live table is there now.
    pub async fn call_off_all(&self, location: &Location) -> Result<()> {
        self.remove_markers(self.purge_markers(location).await?)
            .await
    }

    async fn remove_markers(&self, markers: Vec<Location>) -> Result<()> {
        // The name is checked after links have been resolved, so that a link named like a marker
        // cannot make this delete another file.
        let real = markers
            .iter()
            .map(|marker| self.storage().resolve(marker))
            .collect::<Result<Vec<_>, _>>()?;
        let real: Vec<_> = real
            .into_iter()
            .filter(|file| is_purge_marker(file.name()))
            .collect();
        Ok(self.eraser.delete(&real).await?)
    }
}
