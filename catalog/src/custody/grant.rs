//! [`Custody`], which a passed check returns, and through which all of a deed's deletions go.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_storage::{Eraser, Location, Storage};
use percent_encoding::percent_decode_str;

use super::Deed;
use crate::pointers::is_unique_file;
use crate::{ErrorKind, Result, is_metadata_file};

/// The extensions that Iceberg's writers give to data, delete, manifest and statistics files.
/// Impala uses `.parq`.
const ICEBERG_ENDINGS: [&str; 6] = [".parquet", ".parq", ".orc", ".avro", ".puffin", ".stats"];

/// Proof that the custody check has passed for one deed on one table, and the means to carry out
/// that deed.
pub struct Custody {
    pub(super) eraser: Arc<Eraser>,
    pub(super) deed: Deed,
    /// The real paths of the folders in which the deed may delete.
    pub(super) folders: Vec<Location>,
    /// The metadata file that the check was made on.
    pub(super) checked_file: Option<String>,
    /// The reason to think that some files in the folders are another table's, if there is one.
    pub(super) sharer: Option<String>,
    pub(super) stray_commits: Vec<String>,
    /// The names of the fields in all the table's partition specs.
    pub(super) partition_names: HashSet<String>,
    pub(super) unreachable: Option<Unreachable>,
}

/// The files in a table's folders that can be neither read nor deleted, because their paths are not
/// valid locations.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Unreachable {
    pub count: u64,
    /// The path of one of them.
    pub example: String,
}

impl Custody {
    /// The catalog's storage, which can read files and create new ones.
    pub fn storage(&self) -> &Arc<Storage> {
        self.eraser.storage()
    }

    /// The real paths of the folders in which the deed may delete.
    pub fn folders(&self) -> &[Location] {
        &self.folders
    }

    /// The reason to think that another table has files in the folders, if there is one. A purge
    /// may then delete only the files that the table's metadata names.
    pub fn sharer(&self) -> Option<&str> {
        self.sharer.as_deref()
    }

    /// The metadata files of single commits that branch off the table's history.
    ///
    /// Such a commit may have been acknowledged, and then lost when the database was restored. So
    /// the files that it refers to must not be treated as orphans.
    pub fn stray_commits(&self) -> &[String] {
        &self.stray_commits
    }

    /// The unreachable files that the check has come across, if it has listed the table's folders.
    pub fn unreachable(&self) -> Option<&Unreachable> {
        self.unreachable.as_ref()
    }

    /// Returns the real path of a file, provided that this custody covers it. A path from metadata
    /// has to pass through here, because metadata can name any file at all.
    pub fn locate(&self, path: &str) -> Option<Location> {
        let location = Location::parse(path).ok()?;
        let real = self.storage().resolve_for_table(&location).ok()?;
        if self.covers(&real) { Some(real) } else { None }
    }

    /// Whether the deed may touch a file. `file` must be a real path; for any other, use
    /// [`Self::locate`].
    pub fn covers(&self, file: &Location) -> bool {
        let path_below = |folder: &Location| {
            file.as_str()
                .strip_prefix(folder.as_str())?
                .strip_prefix('/')
        };
        self.folders
            .iter()
            .filter_map(path_below)
            .any(|path| self.deed_concerns(path))
    }

    /// Whether the deed concerns this kind of file. `path` is relative to one of the folders.
    fn deed_concerns(&self, path: &str) -> bool {
        match self.deed {
            // These deeds delete nothing, or leave the deleting to Spark or to the upstream.
            Deed::Rewrite | Deed::UpstreamPurge | Deed::OptimizeDelta | Deed::VacuumDelta => false,
            Deed::ExpireSnapshots | Deed::Purge | Deed::HadoopCommit => true,
            // A Hadoop catalog numbers its metadata files, so one with a UUID in its name
            // belongs to a table of some other catalog.
            Deed::HadoopDrop => !is_unique_file(path),
            Deed::RemoveOrphans => looks_like_iceberg_file(path) && !self.is_hidden(path),
            Deed::TrimLog => is_metadata_file(path),
        }
    }

    /// Engines keep their markers and temporary files under names that start with `.` or `_`, and
    /// Spark's orphan removal spares them too. But the folder of a partition is never hidden, even
    /// if its field has such a name.
    fn is_hidden(&self, path: &str) -> bool {
        let looks_hidden = |name: &str| name.starts_with(['.', '_']);
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        looks_hidden(name)
            || folders
                .split('/')
                .any(|folder| looks_hidden(folder) && !self.is_partition_folder(folder))
    }

    /// Such a folder is named `field=value`. Most writers encode the field's name as in a URL's
    /// query, and some leave it as it is.
    fn is_partition_folder(&self, folder: &str) -> bool {
        let Some((field, _)) = folder.split_once('=') else {
            return false;
        };
        let with_spaces = field.replace('+', " ");
        let decoded = percent_decode_str(&with_spaces).decode_utf8_lossy();
        self.partition_names.contains(field) || self.partition_names.contains(&*decoded)
    }

    /// Returns the real path of a file, and fails if this custody does not cover it.
    fn require(&self, file: &Location) -> Result<Location> {
        let outside = || {
            ErrorKind::Forbidden.with(format!(
                "File {file} is outside what {} may touch",
                self.deed.as_str()
            ))
        };
        self.locate(file.as_str()).ok_or_else(outside)
    }

    /// Deletes files, with their Hadoop checksum files. A file that is already gone is not an
    /// error. If any file is not covered, nothing is deleted.
    pub async fn delete(&self, files: &[Location]) -> Result<()> {
        let files = files
            .iter()
            .map(|file| self.require(file))
            .collect::<Result<Vec<_>>>()?;
        let checksums = files.iter().filter_map(|file| self.checksum_of(file));
        let all: Vec<_> = checksums.chain(files.iter().cloned()).collect();
        Ok(self.eraser.delete(&all).await?)
    }

    /// Deletes the Hadoop checksum file that lies beside `file`. Hadoop's local file system refuses
    /// to read a file that no longer matches its checksum.
    pub async fn delete_checksum_of(&self, file: &Location) -> Result<()> {
        let file = self.require(file)?;
        let checksum = self.checksum_of(&file);
        Ok(self.eraser.delete(checksum.as_slice()).await?)
    }

    fn checksum_of(&self, file: &Location) -> Option<Location> {
        file.hadoop_checksum()
            .filter(|checksum| self.storage().is_real_place(checksum))
    }

    /// Overwrites a file, and deletes its old checksum.
    pub async fn replace(&self, file: &Location, content: Bytes) -> Result<()> {
        self.delete_checksum_of(file).await?;
        Ok(self.eraser.replace(&self.require(file)?, content).await?)
    }

    /// Moves a file, and deletes its old checksum. Both paths must be covered.
    pub async fn move_file(&self, from: &Location, to: &Location) -> Result<()> {
        self.delete_checksum_of(from).await?;
        let from = self.require(from)?;
        let to = self.require(to)?;
        Ok(self.eraser.move_file(&from, &to).await?)
    }

    /// Returns up to `limit` files of a folder that a purge is emptying, apart from those in
    /// `except`. Call it and delete what it returns, until it returns nothing.
    ///
    /// Fails unless the deed is a purge, `folder` is one of [`Self::folders`], and there is no
    /// [`Self::sharer`].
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

/// Whether an Iceberg writer could have given a file this name.
fn looks_like_iceberg_file(path: &str) -> bool {
    is_metadata_file(path) || ICEBERG_ENDINGS.iter().any(|ending| path.ends_with(ending))
}
