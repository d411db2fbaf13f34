//! The value that deletes.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_storage::{Eraser, Location, Storage};

use super::Deed;
use crate::pointers::is_unique_file;
use crate::{ErrorKind, Result, is_metadata_file};

/// The endings of the data, delete, manifest and statistics files of Iceberg's writers. Impala's is `.parq`.
const ICEBERG_ENDINGS: [&str; 6] = [".parquet", ".parq", ".orc", ".avro", ".puffin", ".stats"];

/// Proof that the custody check has passed for one deed on one table, and the means to do it.
pub struct Custody {
    pub(super) eraser: Arc<Eraser>,
    pub(super) deed: Deed,
    /// Real places. Nothing outside them is touched.
    pub(super) folders: Vec<Location>,
    /// The metadata file that the check was made on.
    pub(super) checked_file: Option<String>,
    /// Why something in the folders may be another table's, if it may.
    pub(super) sharer: Option<String>,
    pub(super) stray_commits: Vec<String>,
}

impl Custody {
    pub fn storage(&self) -> &Arc<Storage> {
        self.eraser.storage()
    }

    pub fn folders(&self) -> &[Location] {
        &self.folders
    }

    /// Why a purge may take only the files that the table's metadata names, if that is so.
    pub fn sharer(&self) -> Option<&str> {
        self.sharer.as_deref()
    }

    /// The metadata files of single commits beside the table's history. One may have been acknowledged and then lost to a restore, so their
    /// files are no orphans.
    pub fn stray_commits(&self) -> &[String] {
        &self.stray_commits
    }

    /// Where a file really is, provided that this custody extends to it. Metadata can name any file at all.
    pub fn locate(&self, path: &str) -> Option<Location> {
        let real = self
            .storage()
            .resolve_for_table(&Location::parse(path).ok()?)
            .ok()?;
        self.covers(&real).then_some(real)
    }

    /// For a file whose real place is known.
    pub fn covers(&self, file: &Location) -> bool {
        let below = |folder: &Location| {
            file.as_str()
                .strip_prefix(folder.as_str())?
                .strip_prefix('/')
        };
        self.folders
            .iter()
            .filter_map(below)
            .any(|path| match self.deed {
                Deed::Rewrite | Deed::UpstreamPurge | Deed::OptimizeDelta | Deed::VacuumDelta => {
                    false
                }
                Deed::ExpireSnapshots | Deed::Purge | Deed::HadoopCommit => true,
                // A Hadoop catalog numbers its files, so such a one is a table's in some other catalog.
                Deed::HadoopDrop => !is_unique_file(path),
                Deed::RemoveOrphans => looks_like_icebergs(path),
                Deed::TrimLog => is_metadata_file(path),
            })
    }

    fn require(&self, file: &Location) -> Result<Location> {
        let outside = || {
            ErrorKind::Forbidden.with(format!(
                "File {file} is outside what {} may touch",
                self.deed.as_str()
            ))
        };
        self.locate(file.as_str()).ok_or_else(outside)
    }

    /// Deletes files with their checksums. One that is already gone is no error.
    pub async fn delete(&self, files: &[Location]) -> Result<()> {
        let files = files
            .iter()
            .map(|file| self.require(file))
            .collect::<Result<Vec<_>>>()?;
        let checksums = files.iter().filter_map(|file| self.checksum_of(file));
        Ok(self
            .eraser
            .delete(&checksums.chain(files.iter().cloned()).collect::<Vec<_>>())
            .await?)
    }

    /// Hadoop's local file system refuses a file that no longer matches the checksum beside it.
    pub async fn delete_checksum_of(&self, file: &Location) -> Result<()> {
        Ok(self
            .eraser
            .delete(self.checksum_of(&self.require(file)?).as_slice())
            .await?)
    }

    fn checksum_of(&self, file: &Location) -> Option<Location> {
        file.hadoop_checksum()
            .filter(|checksum| self.storage().is_real_place(checksum))
    }

    pub async fn replace(&self, file: &Location, content: Bytes) -> Result<()> {
        self.delete_checksum_of(file).await?;
        Ok(self.eraser.replace(&self.require(file)?, content).await?)
    }

    pub async fn move_file(&self, from: &Location, to: &Location) -> Result<()> {
        self.delete_checksum_of(from).await?;
        Ok(self
            .eraser
            .move_file(&self.require(from)?, &self.require(to)?)
            .await?)
    }

    /// Up to `limit` of the files in a folder that a purge may empty, apart from those in `except`. Call it, and delete
    /// what it returns, until it returns nothing.
    pub async fn next_files_to_purge(
        &self,
        folder: &Location,
        limit: usize,
        except: &HashSet<Location>,
    ) -> Result<Vec<Location>> {
        if self.deed != Deed::Purge || self.sharer.is_some() || !self.folders.contains(folder) {
            return Err(ErrorKind::Forbidden.with(format!("Folder {folder} is not to be emptied")));
        }
        Ok(self
            .eraser
            .next_files_to_purge(folder, limit, except)
            .await?)
    }
}

/// Engines keep their own markers and temporary files under hidden names, and Spark spares those too.
fn looks_like_icebergs(path: &str) -> bool {
    let is_hidden = path.split('/').any(|part| part.starts_with(['.', '_']));
    !is_hidden
        && (is_metadata_file(path) || ICEBERG_ENDINGS.iter().any(|ending| path.ends_with(ending)))
}
