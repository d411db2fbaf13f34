//! The order to purge a table, which holds only as long as its marker is in storage.
//!
//! A job in the database is not enough: a backup would bring back one that has been called off since. So a drop writes
//! a marker into the table's folder, calling the purge off deletes it, and a purge that finds none deletes nothing.

use nunatak_storage::{Draft, DraftId, Location};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Custodian;
use crate::lineage::MetadataFile;
use crate::{Result, is_metadata_file};

const MARKER_PREFIX: &str = "_nunatak-purge-";
const MARKER_TEXT: &str =
    "Nunatak is going to purge the table in this folder. Deleting this file calls that off.\n";
const REPRIEVE_PREFIX: &str = "_nunatak-keep-";
const REPRIEVE_TEXT: &str = "The purge of the table in this folder has been called off.\n";

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PurgeOrder {
    pub marker: String,
    /// The table's last.
    pub metadata_file: String,
    pub table_uuid: Option<String>,
}

/// What says that a purge is still wanted.
#[derive(Debug, Clone, Copy)]
pub enum Warrant<'a> {
    Marked(&'a PurgeOrder),
    /// A purge that a version with database schema 9 has recorded, by its job's id. It has no marker, so calling it off
    /// leaves a file instead.
    Unmarked(Uuid),
}

fn is_purge_marker(name: &str) -> bool {
    name.starts_with(MARKER_PREFIX)
}

fn reprieve(job: Uuid, folders: &[Location]) -> Result<Option<Location>> {
    let folder = folders
        .iter()
        .filter(|folder| !is_metadata_file(folder.name()))
        .min();
    Ok(folder
        .map(|folder| folder.join(&format!("{REPRIEVE_PREFIX}{job}")))
        .transpose()?)
}

impl Custodian {
    /// Writes the marker. The draft takes it back if the drop is refused.
    pub(crate) async fn order_purge(
        &self,
        folder: &Location,
        last: &MetadataFile,
    ) -> Result<(PurgeOrder, Draft)> {
        let marker = Draft::new(
            &format!("{}/{MARKER_PREFIX}", folder.as_str()),
            DraftId::random(),
            "",
        )?;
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

    /// `folders` are those of the purge.
    pub async fn is_in_force(&self, warrant: Warrant<'_>, folders: &[Location]) -> Result<bool> {
        Ok(match warrant {
            Warrant::Marked(order) => self
                .storage()
                .stamp(&Location::parse(&order.marker)?)
                .await?
                .is_some(),
            Warrant::Unmarked(job) => match reprieve(job, folders)? {
                Some(file) => self.storage().stamp(&file).await?.is_none(),
                None => true,
            },
        })
    }

    /// Once this has returned, no copy of the database can make the purge run.
    pub async fn call_off(&self, warrant: Warrant<'_>, folders: &[Location]) -> Result<()> {
        match warrant {
            Warrant::Marked(order) => {
                self.remove_markers(vec![Location::parse(&order.marker)?])
                    .await
            }
            Warrant::Unmarked(job) => match reprieve(job, folders)? {
                Some(file) => Ok(self.eraser.replace(&file, REPRIEVE_TEXT.into()).await?),
                None => Ok(()),
            },
        }
    }

    /// The markers in a table's location.
    pub async fn purge_markers(&self, location: &Location) -> Result<Vec<Location>> {
        let names = self
            .storage()
            .children(location)
            .await?
            .unwrap_or_default()
            .files;
        Ok(names
            .iter()
            .filter(|name| is_purge_marker(name))
            .filter_map(|name| location.join(name).ok())
            .collect())
    }

    /// Calls off every purge of a location, for a table that lives there.
    pub async fn call_off_all(&self, location: &Location) -> Result<()> {
        self.remove_markers(self.purge_markers(location).await?)
            .await
    }

    async fn remove_markers(&self, markers: Vec<Location>) -> Result<()> {
        // A link of that name must not lead the deletion to another file.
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
