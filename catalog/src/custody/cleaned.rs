//! The folder of a cleaned table, which is a copy that the server keeps for restricted readers.
//!
//! Its files need no check before they are deleted. The server has made up the folder's name, has
//! claimed it, and has given nobody the right to write there. All of it can be made again.

use std::collections::HashSet;
use std::sync::Arc;

use nunatak_storage::{Eraser, Location, Storage};
use uuid::Uuid;

use super::Custodian;
use crate::{ErrorKind, Result};

const PREFIX: &str = "_cleaned-";
const FILES_PER_DELETION: usize = 1000;

/// Returns the name of the folder of the cleaned table with this id.
pub fn cleaned_folder_name(id: Uuid) -> String {
    format!("{PREFIX}{}", id.simple())
}

/// Whether [`cleaned_folder_name`] could have made this name.
pub fn is_cleaned_folder_name(name: &str) -> bool {
    let id = name.strip_prefix(PREFIX);
    id.is_some_and(|id| Uuid::try_parse(id).is_ok())
}

/// The means to delete within one cleaned table's folder.
#[derive(Clone)]
pub struct CleanedFolder {
    eraser: Arc<Eraser>,
    location: Location,
}

impl Custodian {
    /// Fails unless `folder` is a real path with the name that the cleaned table `id` has.
    pub fn cleaned_folder(&self, id: Uuid, folder: &Location) -> Result<CleanedFolder> {
        let location = self.storage().resolve_for_table(folder)?;
        if location != *folder || location.name() != cleaned_folder_name(id) {
            let message = format!("Folder {folder} is not that of a cleaned table");
            return Err(ErrorKind::Forbidden.with(message));
        }
        Ok(CleanedFolder {
            eraser: Arc::clone(&self.eraser),
            location,
        })
    }
}

impl CleanedFolder {
    pub fn storage(&self) -> &Arc<Storage> {
        self.eraser.storage()
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Deletes those of the files that are in the folder.
    pub async fn delete(&self, mut files: Vec<Location>) -> Result<()> {
        files.retain(|file| self.location.contains(file));
        Ok(self.eraser.delete(&files).await?)
    }

    /// Deletes some of the folder's files, and returns false once there was none left.
    pub async fn delete_some(&self) -> Result<bool> {
        let spared = HashSet::new();
        let files = self
            .eraser
            .next_files_to_purge(&self.location, FILES_PER_DELETION, &spared)
            .await?;
        self.eraser.delete(&files).await?;
        Ok(!files.is_empty())
    }
}
