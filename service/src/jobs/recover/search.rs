//! Searches storage for the folders of tables and views that no managed catalog has.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::custody::is_cleaned_folder_name;
use nunatak_catalog::{ErrorKind, Result, is_metadata_file};
use nunatak_storage::Location;

use super::Run;
use crate::catalogs::allowed_locations;

const FOLDERS_AT_ONCE: usize = 16;
/// How many levels of folders are searched. The limit also ends a loop of symbolic links.
const MAX_DEPTH: usize = 12;
const METADATA: &str = "metadata";

/// What the search has found in one folder.
enum FolderContent {
    /// The folder is a table's or a view's, and its metadata files are directly in this location.
    Metadata(Location),
    /// The folder has no metadata to report, and these subfolders are to be searched next.
    Folders(Vec<Location>),
}

impl Run<'_> {
    /// Returns the unclaimed folders that hold metadata files, below the locations that the request
    /// names or else the catalog's allowed locations. The search does not descend into a table, so
    /// it never lists a table's data folders.
    pub(super) async fn unclaimed_metadata_folders(&self) -> Result<Vec<Location>> {
        let catalog = &self.catalog.open.record;
        let storage = self.custodian.storage();
        let real = |text: &String| storage.resolve(&Location::parse(text)?);
        let own_base = real(&catalog.definition.base_location()?.to_owned())?;
        let mut level = Vec::new();
        if let Some(search) = &self.request.search {
            level = search.iter().map(real).collect::<Result<_, _>>()?;
        } else {
            for allowed in allowed_locations(&catalog.definition.storage.config)? {
                let root = match storage.resolve(&allowed) {
                    // A location such as `file://` takes in more than the server may look at.
                    Err(_) if allowed.contains(&own_base) => own_base.clone(),
                    root => root?,
                };
                if !level.contains(&root) {
                    level.push(root);
                }
            }
        }

        // The search stays out of other catalogs' base locations, except for those that contain
        // this catalog's own.
        let mut off_limits = Vec::new();
        for other in self.store.catalogs().await? {
            if other.id != catalog.id
                && let Ok(base) = other.definition.base_location()
                && let Ok(base) = real(&base.to_owned())
            {
                off_limits.push(base);
            }
        }
        off_limits.retain(|base| !base.contains(&own_base));

        let mut found = Vec::new();
        for _ in 0..MAX_DEPTH {
            let looks: Vec<_> = std::mem::take(&mut level)
                .into_iter()
                .map(|folder| self.look_into(folder))
                .collect();
            let contents: Vec<_> = stream::iter(looks)
                .buffered(FOLDERS_AT_ONCE)
                .try_collect()
                .await?;
            for content in contents {
                match content {
                    FolderContent::Metadata(folder) => found.push(folder),
                    FolderContent::Folders(mut folders) => {
                        folders.retain(|folder| !off_limits.contains(folder));
                        level.extend(folders);
                    }
                }
            }
        }
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// Lists one folder. A folder that a table has claimed, or that may not be listed, counts as
    /// empty. So does a cleaned table's, which has no claim if it is younger than the database.
    async fn look_into(&self, folder: Location) -> Result<FolderContent> {
        if is_cleaned_folder_name(folder.name()) || self.store.is_inside_claim(&folder).await? {
            return Ok(FolderContent::Folders(Vec::new()));
        }
        let storage = self.custodian.storage();
        let listing = storage.children(&folder).await;
        let children = match listing.map_err(nunatak_catalog::Error::from) {
            Err(error) if error.kind == ErrorKind::Forbidden => None,
            children => children?,
        };
        let children = children.unwrap_or_default();
        if children.files.iter().any(|name| is_metadata_file(name)) {
            return Ok(FolderContent::Metadata(folder));
        }
        if children.folders.iter().any(|name| name == METADATA) {
            let metadata = folder.join(METADATA)?;
            let inside = storage.children(&metadata).await?.unwrap_or_default();
            if inside.files.iter().any(|name| is_metadata_file(name)) {
                return Ok(FolderContent::Metadata(metadata));
            }
        }
        // Partition folders, hidden folders and other formats' logs hold no tables.
        let names = children
            .folders
            .iter()
            .filter(|name| !name.contains('=') && !name.starts_with('.') && *name != "_delta_log");
        let folders = names.filter_map(|name| folder.join(name).ok());
        Ok(FolderContent::Folders(
            folders
                .filter(|child| storage.is_real_place(child))
                .collect(),
        ))
    }
}
