//! Makes the names of new folders and metadata files, and reads back what such names record.

use nunatak_metadata::properties::{METADATA_PATH, gzip_metadata};
use nunatak_storage::{Draft, DraftId, Location};
use uuid::Uuid;
use uuid::fmt::{Hyphenated, Simple};

use super::Document;
use crate::Result;

pub(super) const GZIP_ENDING: &str = ".gz.metadata.json";
const PLAIN_ENDING: &str = ".metadata.json";
const MAX_FOLDER_CHARACTERS: usize = 48;
const MAX_FILE_NAME_BYTES: usize = 255;

/// Shortens a name, and reduces it to characters that mean nothing special to any client, object
/// store or storage policy.
pub fn folder_name(name: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() || c == '-' {
            c
        } else {
            '_'
        }
    };
    name.chars()
        .take(MAX_FOLDER_CHARACTERS)
        .map(plain)
        .collect()
}

/// Whether a name can be a folder's as it stands, so that no other name leads to the same folder.
pub fn is_plain_folder_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    name.len() <= MAX_FILE_NAME_BYTES && name.chars().all(is_plain)
}

/// Names the folder of a new table: the table's name, and then a random UUID. The UUID keeps the
/// table out of the files of a renamed or dropped table that had the same name.
pub fn fresh_folder_name(name: &str) -> String {
    format!("{}-{}", folder_name(name), Uuid::new_v4().simple())
}

/// Like [`fresh_folder_name`], for a managed catalog. The UUID is of version 8, which tells the
/// folder from those of all other catalogs.
pub fn managed_folder_name(name: &str) -> String {
    let ending = uuid::Builder::from_custom_bytes(Uuid::new_v4().into_bytes()).into_uuid();
    format!("{}-{}", folder_name(name), ending.simple())
}

/// Whether [`managed_folder_name`] could have made this name.
pub fn is_managed_folder_name(folder: &str) -> bool {
    let ending = folder
        .rsplit('-')
        .next()
        .and_then(|ending| Uuid::try_parse(ending).ok());
    is_fresh_folder_name(folder)
        && ending.is_some_and(|uuid| uuid.get_version() == Some(uuid::Version::Custom))
}

/// Whether [`fresh_folder_name`] or [`managed_folder_name`] could have made this name. Trino names
/// its folders in the same way.
pub fn is_fresh_folder_name(folder: &str) -> bool {
    name_in_fresh_folder(folder).is_some()
}

/// Returns the part before the UUID in a name that [`fresh_folder_name`] could have made. That is
/// the table's name as [`folder_name`] has reduced it.
pub fn name_in_fresh_folder(folder: &str) -> Option<&str> {
    let (name, ending) = folder.rsplit_once('-')?;
    let ends_in_uuid = ending.len() == Simple::LENGTH && Uuid::try_parse(ending).is_ok();
    if ends_in_uuid { Some(name) } else { None }
}

/// The UUID in the names of the metadata files of one commit that Nunatak made.
///
/// All the files of a transaction have the same UUID, and it encodes how many files there are. So a
/// recovery can adopt all of them or none, although the commit writes no record for that purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommitId(Uuid);

impl CommitId {
    /// Makes a new id for a commit that writes `file_count` files.
    pub(super) fn draft(file_count: usize) -> DraftId {
        DraftId::labelled(u16::try_from(file_count).unwrap_or(u16::MAX))
    }

    /// Reads the id from a file's name. Returns `None` for a file that another program wrote.
    pub fn of(file: &str) -> Option<Self> {
        let uuid = uuid_in(file)?;
        let is_ours = DraftId::label_of(uuid).is_some();
        if is_ours { Some(Self(uuid)) } else { None }
    }

    /// How many metadata files the commit wrote.
    pub fn file_count(self) -> usize {
        DraftId::label_of(self.0).map_or(0, usize::from)
    }
}

/// The UUID in `00012-….metadata.json`.
fn uuid_in(file: &str) -> Option<Uuid> {
    let (_, rest) = file.rsplit('/').next()?.split_once('-')?;
    Uuid::try_parse(rest.get(..Hyphenated::LENGTH)?).ok()
}

/// Whether this is a metadata file with a UUID in its name. Catalogs that keep pointers name their
/// files so, and Hadoop catalogs do not.
pub(crate) fn is_unique_file(file: &str) -> bool {
    is_metadata_file(file) && uuid_in(file).is_some()
}

/// Whether the name is that of a metadata file, compressed or not.
pub fn is_metadata_file(file: &str) -> bool {
    file.strip_suffix(".gz")
        .unwrap_or(file)
        .ends_with(PLAIN_ENDING)
}

/// The ending of a metadata file's name, which depends on whether the table asks for compression.
fn ending(document: &Document) -> &'static str {
    if gzip_metadata(document.properties()) {
        GZIP_ENDING
    } else {
        PLAIN_ENDING
    }
}

/// Returns the number in `00012-….metadata.json`, or in Hadoop's `v12.metadata.json`.
pub(crate) fn version_of(file: &str) -> Option<u64> {
    let name = file.rsplit('/').next()?;
    let digits = name.trim_start_matches('v').split(['-', '.']).next()?;
    digits.parse::<u32>().ok().map(u64::from)
}

/// Names the file of the version after `previous` in Java's pattern, `00012-<uuid>.metadata.json`.
pub(super) fn unique_file(next: &Document, previous: Option<&str>, id: DraftId) -> Result<Draft> {
    let version = previous
        .and_then(version_of)
        .map_or(0, |version| version + 1);
    let folder = match next.properties().get(METADATA_PATH) {
        Some(path) => path.trim_end_matches('/').to_owned(),
        None => format!("{}/metadata", next.location().trim_end_matches('/')),
    };
    let prefix = format!("{folder}/{version:05}-");
    Ok(Draft::new(&prefix, id, ending(next))?)
}

/// Names the next file in the series `v1`, `v2` and so on.
///
/// The ending follows the compression setting of the previous version and not of the new one. That
/// way all commits that build on one version want the same name, and only one of them gets it.
pub(super) fn numbered_file(next: &Document, previous: Option<(&str, &Document)>) -> String {
    let Some((file, previous)) = previous else {
        return format!(
            "{}/metadata/v1{PLAIN_ENDING}",
            next.location().trim_end_matches('/')
        );
    };
    let (folder, _) = file.rsplit_once('/').unwrap_or_default();
    format!(
        "{folder}/v{}{}",
        version_of(file).unwrap_or(0) + 1,
        ending(previous)
    )
}

/// Whether both files are in one folder, and `file` has the lower version. The folder matters
/// because the log of a copied table names the files of the original.
pub(super) fn is_earlier_version(file: &str, than: &str) -> bool {
    let folder = |file: &str| Location::parse(file).ok()?.parent();
    if folder(file) != folder(than) {
        return false;
    }
    match (version_of(file), version_of(than)) {
        (Some(version), Some(other_version)) => version < other_version,
        _ => false,
    }
}
