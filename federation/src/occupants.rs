//! Finds out whether a location overlaps a table or a namespace of an external catalog, from the
//! folders and files that the catalog's records name.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::memory::Crowd;
use nunatak_catalog::{Document, ErrorKind, Result, is_metadata_file};
use nunatak_storage::Location;

use crate::Context;
use crate::overlap::real_location;

const READS_AT_ONCE: usize = 16;

/// The locations that a catalog's records name.
#[derive(Default)]
pub(crate) struct Occupants {
    /// The folders of namespaces.
    pub namespaces: Vec<String>,
    /// The folders of tables, or any files of those tables.
    pub tables: Vec<String>,
    /// The metadata files of the tables whose records name no folder.
    pub metadata_files: Vec<String>,
}

/// Reads a metadata file. Returns the file itself, and every folder that it tells writers to use or
/// shows that they have used. Of a file that is missing or damaged, only its own path is known.
async fn locations_named_in(context: &Context, file: String) -> Result<Vec<String>> {
    match Document::read_any(&context.storage, &file).await {
        Ok(table) => Ok(table
            .locations()
            .chain([file.as_str()])
            .map(str::to_owned)
            .chain(table.former_locations())
            .collect()),
        Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
        Err(_) => Ok(vec![file]),
    }
}

/// Finds a table's folders from its metadata file. That file is usually in the table's folder
/// `metadata`, and has to be read only if it is not.
async fn folders_of(context: &Context, file: String) -> Result<Vec<String>> {
    let table_folder = file
        .rsplit_once('/')
        .and_then(|(folder, _)| folder.strip_suffix("/metadata"));
    match table_folder {
        Some(folder) => Ok(vec![folder.to_owned()]),
        None => locations_named_in(context, file).await,
    }
}

fn real_locations(context: &Context, texts: &[String]) -> Vec<Location> {
    texts
        .iter()
        .filter_map(|text| real_location(&context.storage, text))
        .collect()
}

impl Occupants {
    /// Returns the first of the locations that overlaps a table's folder, or contains a
    /// namespace's.
    pub async fn clash(
        &self,
        context: &Context,
        locations: &[Location],
    ) -> Result<Option<Location>> {
        let mut tables = real_locations(context, &self.tables);
        for file in &self.metadata_files {
            tables.extend(real_locations(
                context,
                &folders_of(context, file.clone()).await?,
            ));
        }
        let namespaces = real_locations(context, &self.namespaces);
        let clash = locations.iter().find(|location| {
            namespaces.iter().any(|folder| location.contains(folder))
                || tables.iter().any(|other| other.overlaps(location))
        });
        Ok(clash.cloned())
    }

    /// Whether any of the folders has a [`clash`](Self::clash). A folder that no record names may
    /// still be a table's write path or former location, which only the table's metadata tells. So
    /// before a folder with files in it is taken, every table's metadata is read.
    pub async fn overlap(
        &self,
        context: &Context,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool> {
        if self.clash(context, folders).await?.is_some() {
            return Ok(true);
        }
        if inquiry != Inquiry::Taking {
            return Ok(false);
        }
        let storage = &context.storage;
        let mut unexplained = Vec::new();
        for folder in folders {
            if storage.resolve(folder).is_ok() && storage.has_files(folder).await? {
                unexplained.push(folder);
            }
        }
        if unexplained.is_empty() {
            return Ok(false);
        }
        let files = self
            .tables
            .iter()
            .chain(&self.metadata_files)
            .filter(|path| is_metadata_file(path));
        let crowd = Crowd::default();
        let reads: Vec<_> = files
            .map(|file| crowd.run(|| locations_named_in(context, file.clone())))
            .collect();
        let named: Vec<String> = stream::iter(reads)
            .buffer_unordered(READS_AT_ONCE)
            .try_concat()
            .await?;
        Ok(real_locations(context, &named)
            .iter()
            .any(|other| unexplained.iter().any(|folder| other.overlaps(folder))))
    }
}
