//! Notes in a metadata folder, for the two things that the metadata files there do not show: that the table has moved
//! to another folder, and that someone has chosen its head by hand.

use nunatak_storage::{Location, Storage};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::archive::{Archive, FileKey};
use super::{Depth, Lineage, MetadataFile};
use crate::{ErrorKind, Result};

const PREFIX: &str = "_nunatak-head-";
const ENDING: &str = ".json";
const MOST_BYTES: usize = 16 << 20;

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Note {
    /// Later notes have higher ids.
    pub id: Uuid,
    pub uuid: Option<String>,
    /// The metadata file that was current when the note was written.
    pub head: String,
    /// The metadata files that were given up in favour of `head`. Left out by a note that only tells of a move.
    pub abandoned: Option<Vec<String>>,
}

impl Note {
    pub fn has_name(name: &str) -> bool {
        name.starts_with(PREFIX) && name.ends_with(ENDING)
    }

    pub async fn read(storage: &Storage, file: &Location) -> Result<Self> {
        let json = storage.read(file, MOST_BYTES).await?;
        serde_json::from_slice(&json).map_err(|error| ErrorKind::BadRequest.with(error.to_string()))
    }

    pub fn abandoned_files(&self) -> impl Iterator<Item = FileKey> {
        self.abandoned
            .iter()
            .flatten()
            .map(|text| FileKey::from_text(text))
    }

    fn on(head: &MetadataFile, abandoned: Option<Vec<String>>) -> Self {
        let uuid = head.document.uuid().map(str::to_owned);
        Self {
            id: Uuid::now_v7(),
            uuid,
            head: head.path.clone(),
            abandoned,
        }
    }

    async fn write_beside(&self, storage: &Storage, file: &str) -> Result<()> {
        let Some(folder) = Location::parse(file)?.parent() else {
            return Ok(());
        };
        let json = serde_json::to_vec(self)
            .map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
        Ok(storage
            .create(
                &folder.join(&format!("{PREFIX}{}{ENDING}", self.id))?,
                json.into(),
            )
            .await?)
    }
}

/// Leaves word beside the `previous` file if its successor is in another folder.
pub(crate) async fn note_move(
    storage: &Storage,
    previous: &str,
    head: &MetadataFile,
) -> Result<()> {
    if Location::parse(previous)?.parent() == Location::parse(&head.path)?.parent() {
        return Ok(());
    }
    Note::on(head, None).write_beside(storage, previous).await
}

/// Records that `head` was chosen over every other commit in the archive, which has to be older than the choice.
pub async fn note_choice(
    storage: &Storage,
    mut archive: Archive,
    head: &MetadataFile,
) -> Result<()> {
    let earlier_notes = std::mem::take(&mut archive.notes);
    let lineage = Lineage::trace(storage, &archive, head, Depth::Whole).await?;
    let abandoned: Vec<_> = lineage.other_commits().map(str::to_owned).collect();
    if abandoned.is_empty() && earlier_notes.iter().all(|note| note.abandoned.is_none()) {
        return Ok(());
    }
    Note::on(head, Some(abandoned))
        .write_beside(storage, &head.path)
        .await
}
