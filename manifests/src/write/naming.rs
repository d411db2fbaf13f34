//! Makes up the paths of a table's new files.

use nunatak_catalog::Result;
use nunatak_metadata::properties::write_paths;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Draft, DraftId};
use uuid::Uuid;

use crate::plan::Manifests;

#[derive(Clone, Copy)]
pub(crate) enum Folder {
    Data,
    Metadata,
}

/// Returns the folders below `base` that spread a table's data files over an object store's
/// partitions, as Java lays them out, or nothing if the table does not ask for that.
fn spreading_folders(table: &TableMetadata, base: &str) -> String {
    let setting = table.properties().get("write.object-storage.enabled");
    if !setting.is_some_and(|setting| setting.eq_ignore_ascii_case("true")) {
        return String::new();
    }
    let [first, second, third, fourth, ..] = Uuid::new_v4().into_bytes();
    let [first, second, third] = [first, second, third].map(|byte| byte % 16);
    let folders = format!("{first:04b}/{second:04b}/{third:04b}/{fourth:08b}/");
    let location = table.location().trim_end_matches('/');
    if base.starts_with(location) {
        return folders;
    }
    // Other tables may share such a folder, so the end of the location says whose file this is.
    let path = location
        .split_once("://")
        .map_or(location, |(_, path)| path);
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let owner = parts[parts.len().saturating_sub(2)..].iter();
    owner.fold(folders, |folders, part| format!("{folders}{part}/"))
}

/// Fails if the table's properties put the file outside the table's folders.
pub(super) fn new_draft(
    manifests: &Manifests,
    table: &TableMetadata,
    folder: Folder,
    prefix: &str,
    suffix: &str,
) -> Result<Draft> {
    let [data_path, metadata_path] = write_paths(table.properties());
    let (configured, default) = match folder {
        Folder::Data => (data_path, "/data"),
        Folder::Metadata => (metadata_path, "/metadata"),
    };
    let (base, below) = match configured {
        Some(path) => (path, ""),
        None => (table.location(), default),
    };
    let spread = match folder {
        Folder::Data => spreading_folders(table, base),
        Folder::Metadata => String::new(),
    };
    let draft = Draft::new(
        &format!("{}{below}/{spread}{prefix}", base.trim_end_matches('/')),
        DraftId::random(),
        suffix,
    )?;
    manifests.locate(draft.path())?;
    Ok(draft)
}
