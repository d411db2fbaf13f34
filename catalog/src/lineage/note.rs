//! Notes are small JSON files in a metadata folder. They record two things that the metadata files
//! there do not show: that the table has moved to another folder, and that someone has chosen its
//! head by hand.

use nunatak_storage::{Location, Storage};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::archive::{Archive, FileKey};
use super::{Depth, Lineage, MetadataFile};
use crate::{ErrorKind, Result};

const PREFIX: &str = "_nunatak-head-";
const ENDING: &str = ".json";
const MAX_BYTES: usize = 16 << 20;

/// The content of a note. It is stored as JSON, so its field names must not change.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Note {
    /// A UUID of version 7, so later notes have higher ids.
    pub id: Uuid,
    /// The UUID of the table or view that the note is about.
    pub uuid: Option<String>,
    /// The metadata file that was current when the note was written.
    pub head: String,
    /// The keys of the metadata files that were given up in favour of `head`. It is `None` in a
    /// note that only records a move.
    pub abandoned: Option<Vec<String>>,
}

impl Note {
    pub fn is_note_name(name: &str) -> bool {
        name.starts_with(PREFIX) && name.ends_with(ENDING)
    }

    pub async fn read(storage: &Storage, file: &Location) -> Result<Self> {
        let json = storage.read(file, MAX_BYTES).await?;
        serde_json::from_slice(&json).map_err(|error| ErrorKind::BadRequest.with(error.to_string()))
    }

    pub fn abandoned_files(&self) -> impl Iterator<Item = FileKey> {
        self.abandoned
            .iter()
            .flatten()
            .map(|text| FileKey::from_text(text))
    }

    fn new(head: &MetadataFile, abandoned: Option<Vec<String>>) -> Self {
        let uuid = head.document.uuid().map(str::to_owned);
        Self {
            id: Uuid::now_v7(),
            uuid,
            head: head.path.clone(),
            abandoned,
        }
    }

    /// Writes the note into the folder that holds `file`.
    async fn write_beside(&self, storage: &Storage, file: &str) -> Result<()> {
        let Some(folder) = Location::parse(file)?.parent() else {
            return Ok(());
        };
        let json = serde_json::to_vec(self)
            .map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
        let note_file = folder.join(&format!("{PREFIX}{}{ENDING}", self.id))?;
        Ok(storage.create(&note_file, json.into()).await?)
    }
}

/// Writes a note beside the `previous` metadata file if its successor `head` is in another folder.
/// Without the note, a pointer that is restored to `previous` would look current.
pub(crate) async fn note_move(
    storage: &Storage,
    previous: &str,
    head: &MetadataFile,
) -> Result<()> {
    if Location::parse(previous)?.parent() == Location::parse(&head.path)?.parent() {
        return Ok(());
    }
    Note::new(head, None).write_beside(storage, previous).await
}

/// Records that `head` was chosen over every other commit of its table in the archive.
///
/// The archive must have been listed before the choice was made, or commits on top of `head` would
/// be given up too. No note is written if there is nothing to give up and no earlier choice to
/// supersede.
pub async fn note_choice(
    storage: &Storage,
    mut archive: Archive,
    head: &MetadataFile,
) -> Result<()> {
    // The lineage is traced without earlier choices, because the new note replaces them and so has
    // to list their abandoned files again.
    let earlier_notes = std::mem::take(&mut archive.notes);
    let lineage = Lineage::trace(storage, &archive, head, Depth::Whole).await?;
    let abandoned: Vec<_> = lineage.other_commits().map(str::to_owned).collect();
    if abandoned.is_empty() && earlier_notes.iter().all(|note| note.abandoned.is_none()) {
        return Ok(());
    }
    Note::new(head, Some(abandoned))
        .write_beside(storage, &head.path)
        .await
}
