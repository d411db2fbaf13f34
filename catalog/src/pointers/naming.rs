//! The names of new folders and metadata files.

use nunatak_metadata::properties::{METADATA_PATH, gzip_metadata};
use nunatak_storage::{Draft, DraftId, Location};
use uuid::Uuid;
use uuid::fmt::{Hyphenated, Simple};

use super::Document;
use crate::Result;

pub(super) const GZIP_ENDING: &str = ".gz.metadata.json";
const PLAIN_ENDING: &str = ".metadata.json";
const MAX_FOLDER_CHARACTERS: usize = 48;

/// A name reduced to characters that mean nothing special to any client, store or storage policy.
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

/// The random ending keeps a new table out of the files of a renamed or dropped one of the same name.
pub fn fresh_folder_name(name: &str) -> String {
    format!("{}-{}", folder_name(name), Uuid::new_v4().simple())
}

/// As [`fresh_folder_name`], for a managed catalog. Its ending tells it from the folders of all other catalogs.
pub fn managed_folder_name(name: &str) -> String {
    let ending = uuid::Builder::from_custom_bytes(Uuid::new_v4().into_bytes()).into_uuid();
    format!("{}-{}", folder_name(name), ending.simple())
}

pub fn is_managed_folder_name(folder: &str) -> bool {
    let ending = folder
        .rsplit('-')
        .next()
        .and_then(|ending| Uuid::try_parse(ending).ok());
    is_fresh_folder_name(folder)
        && ending.is_some_and(|uuid| uuid.get_version() == Some(uuid::Version::Custom))
}

/// Trino names its folders in the same way.
pub fn is_fresh_folder_name(folder: &str) -> bool {
    name_in_fresh_folder(folder).is_some()
}

/// What is left of the table's name in a folder's name that [`fresh_folder_name`] made.
pub fn name_in_fresh_folder(folder: &str) -> Option<&str> {
    let (name, ending) = folder.rsplit_once('-')?;
    (ending.len() == Simple::LENGTH && Uuid::try_parse(ending).is_ok()).then_some(name)
}

/// The UUID in the names of the metadata files of one commit that Nunatak made.
///
/// All the files of a transaction have the same one, and it says how many they are. That lets a recovery take them all
/// or none, at no cost to the commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommitId(Uuid);

impl CommitId {
    pub(super) fn draft(file_count: usize) -> DraftId {
        DraftId::labelled(u16::try_from(file_count).unwrap_or(u16::MAX))
    }

    /// `None` for a file that another program wrote.
    pub fn of(file: &str) -> Option<Self> {
        let uuid = uuid_in(file)?;
        DraftId::label_of(uuid).map(|_| Self(uuid))
    }

    pub fn file_count(self) -> usize {
        DraftId::label_of(self.0).map_or(0, usize::from)
    }
}

/// The UUID in `00012-….metadata.json`.
fn uuid_in(file: &str) -> Option<Uuid> {
    let (_, rest) = file.rsplit('/').next()?.split_once('-')?;
    Uuid::try_parse(rest.get(..Hyphenated::LENGTH)?).ok()
}

/// Whether it is named as the metadata files of a catalog with pointers are.
pub(crate) fn is_unique_file(file: &str) -> bool {
    is_metadata_file(file) && uuid_in(file).is_some()
}

pub fn is_metadata_file(file: &str) -> bool {
    file.strip_suffix(".gz")
        .unwrap_or(file)
        .ends_with(PLAIN_ENDING)
}

fn ending(document: &Document) -> &'static str {
    if gzip_metadata(document.properties()) {
        GZIP_ENDING
    } else {
        PLAIN_ENDING
    }
}

/// The number in `00012-….metadata.json`, or in Hadoop's `v12.metadata.json`.
pub(crate) fn version_of(file: &str) -> Option<u64> {
    let name = file.rsplit('/').next()?;
    name.trim_start_matches('v')
        .split(['-', '.'])
        .next()?
        .parse::<u32>()
        .ok()
        .map(u64::from)
}

/// A name for the version after `previous`, in Java's pattern.
pub(super) fn unique_file(next: &Document, previous: Option<&str>, id: DraftId) -> Result<Draft> {
    let version = previous
        .and_then(version_of)
        .map_or(0, |version| version + 1);
    let (folder, subfolder) = match next.properties().get(METADATA_PATH) {
        Some(folder) => (folder.as_str(), ""),
        None => (next.location(), "/metadata"),
    };
    let prefix = format!("{}{subfolder}/{version:05}-", folder.trim_end_matches('/'));
    Ok(Draft::new(&prefix, id, ending(next))?)
}

/// The next of `v1`, `v2` and so on. Compression follows the previous version's setting, so that all who
/// build on it want the same name and only one gets it.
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

/// Whether both are in one folder, and `file` has the lower number. The log of a copied table names others.
pub(super) fn is_earlier_version(file: &str, than: &str) -> bool {
    let folder = |file: &str| Location::parse(file).ok()?.parent();
    folder(file) == folder(than)
        && version_of(file)
            .zip(version_of(than))
            .is_some_and(|(own, other)| own < other)
}
