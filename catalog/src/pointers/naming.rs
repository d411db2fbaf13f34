//! The names of new folders and metadata files.

use nunatak_metadata::properties::{METADATA_PATH, gzip_metadata};
use nunatak_storage::Location;
use uuid::Uuid;
use uuid::fmt::Simple;

use super::Document;

pub(super) const GZIP_ENDING: &str = ".gz.metadata.json";
const PLAIN_ENDING: &str = ".metadata.json";
const MAX_FOLDER_CHARACTERS: usize = 48;

/// A name reduced to characters that mean nothing special to any client, store or storage policy.
pub fn folder_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    name.chars().take(MAX_FOLDER_CHARACTERS).map(plain).collect()
}

/// The random ending keeps a new table out of the files of a renamed or dropped one of the same name.
pub fn fresh_folder_name(name: &str) -> String {
    format!("{}-{}", folder_name(name), Uuid::new_v4().simple())
}

/// Trino names its folders in the same way.
pub fn is_fresh_folder_name(folder: &str) -> bool {
    folder
        .rsplit_once('-')
        .is_some_and(|(_, ending)| ending.len() == Simple::LENGTH && Uuid::try_parse(ending).is_ok())
}

pub fn is_metadata_file(file: &str) -> bool {
    file.strip_suffix(".gz").unwrap_or(file).ends_with(PLAIN_ENDING)
}

fn ending(document: &Document) -> &'static str {
    if gzip_metadata(document.properties()) { GZIP_ENDING } else { PLAIN_ENDING }
}

/// The number in `00012-….metadata.json`, or in Hadoop's `v12.metadata.json`.
fn version_of(file: &str) -> Option<u64> {
    let name = file.rsplit('/').next()?;
    name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u32>().ok().map(u64::from)
}

/// A name for the version after `previous`, in Java's pattern.
pub(super) fn unique_file(next: &Document, previous: Option<&str>) -> String {
    let version = previous.and_then(version_of).map_or(0, |version| version + 1);
    let (folder, subfolder) = match next.properties().get(METADATA_PATH) {
        Some(folder) => (folder.as_str(), ""),
        None => (next.location(), "/metadata"),
    };
    format!("{}{subfolder}/{version:05}-{}{}", folder.trim_end_matches('/'), Uuid::new_v4(), ending(next))
}

/// The next of `v1`, `v2` and so on. Compression follows the previous version's setting, so that all who
/// build on it want the same name and only one gets it.
pub(super) fn numbered_file(next: &Document, previous: Option<(&str, &Document)>) -> String {
    let Some((file, previous)) = previous else {
        return format!("{}/metadata/v1{PLAIN_ENDING}", next.location().trim_end_matches('/'));
    };
    let (folder, _) = file.rsplit_once('/').unwrap_or_default();
    format!("{folder}/v{}{}", version_of(file).unwrap_or(0) + 1, ending(previous))
}

/// Whether both are in one folder, and `file` has the lower number. The log of a copied table names others.
pub(super) fn is_earlier_version(file: &str, than: &str) -> bool {
    let folder = |file: &str| Location::parse(file).ok()?.parent();
    folder(file) == folder(than)
        && version_of(file).zip(version_of(than)).is_some_and(|(own, other)| own < other)
}
