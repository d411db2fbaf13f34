//! Goes through storage for the folders of tables and views that no managed catalog has.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::{ErrorKind, Result, is_metadata_file};
use nunatak_storage::Location;

use super::Run;

const FOLDERS_AT_ONCE: usize = 16;
/// Also ends a loop of links.
const DEEPEST: usize = 12;
const METADATA: &str = "metadata";

enum Sighting {
    /// A folder with metadata files directly in it.
    Metadata(Location),
    Folders(Vec<Location>),
}

impl Run<'_> {
    /// The folders that hold metadata files. It does not look inside a table, so it never lists data files.
    pub(super) async fn unclaimed_metadata_folders(&self) -> Result<Vec<Location>> {
        let catalog = &self.side.open.record;
        let allowed = catalog
            .definition
            .storage
            .config
            .allowed_locations
            .clone()
            .unwrap_or_default();
        let storage = self.custodian.storage();
        let real = |text: &String| storage.resolve(&Location::parse(text)?);
        let mut level = self
            .request
            .search
            .as_ref()
            .unwrap_or(&allowed)
            .iter()
            .map(real)
            .collect::<Result<Vec<_>, _>>()?;

        let others = self
            .store
            .catalogs()
            .await?
            .into_iter()
            .filter(|other| other.id != catalog.id);
        let mut off_limits: Vec<_> = others
            .filter_map(|other| real(&other.definition.base_location().ok()?.to_owned()).ok())
            .collect();
        let own_base = real(&catalog.definition.base_location()?.to_owned())?;
        off_limits.retain(|base| !base.contains(&own_base));

        let mut found = Vec::new();
        for _ in 0..DEEPEST {
            let looks: Vec<_> = std::mem::take(&mut level)
                .into_iter()
                .map(|folder| self.look_into(folder))
                .collect();
            for sighting in stream::iter(looks)
                .buffered(FOLDERS_AT_ONCE)
                .try_collect::<Vec<_>>()
                .await?
            {
                match sighting {
                    Sighting::Metadata(folder) => found.push(folder),
                    Sighting::Folders(folders) => level.extend(
                        folders
                            .into_iter()
                            .filter(|folder| !off_limits.contains(folder)),
                    ),
                }
            }
        }
        found.sort();
        found.dedup();
        Ok(found)
    }

    async fn look_into(&self, folder: Location) -> Result<Sighting> {
        if self.store.is_inside_claim(&folder).await? {
            return Ok(Sighting::Folders(Vec::new()));
        }
        let storage = self.custodian.storage();
        let children = match storage
            .children(&folder)
            .await
            .map_err(nunatak_catalog::Error::from)
        {
            Err(error) if error.kind == ErrorKind::Forbidden => None,
            children => children?,
        };
        let children = children.unwrap_or_default();
        if children.files.iter().any(|name| is_metadata_file(name)) {
            return Ok(Sighting::Metadata(folder));
        }
        if children.folders.iter().any(|name| name == METADATA) {
            let metadata = folder.join(METADATA)?;
            if storage
                .children(&metadata)
                .await?
                .unwrap_or_default()
                .files
                .iter()
                .any(|name| is_metadata_file(name))
            {
                return Ok(Sighting::Metadata(metadata));
            }
        }
        // Partitions and other formats' logs hold no tables.
        let names = children
            .folders
            .iter()
            .filter(|name| !name.contains('=') && !name.starts_with('.') && *name != "_delta_log");
        let folders = names.filter_map(|name| folder.join(name).ok());
        Ok(Sighting::Folders(
            folders
                .filter(|child| storage.is_real_place(child))
                .collect(),
        ))
    }
}
