//! The folders that a catalog's records name.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{Document, ErrorKind, Result, is_metadata_file};
use nunatak_storage::Location;

use crate::Context;
use crate::overlap::real_location;

const READS_AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct Occupants {
    pub namespaces: Vec<String>,
    /// Their folders, or any files of theirs.
    pub tables: Vec<String>,
    /// Of tables whose records name nothing else.
    pub metadata_files: Vec<String>,
}

/// The file itself, and every folder that it tells writers to use or shows that they have used.
async fn named_in(context: &Context, file: String) -> Result<Vec<String>> {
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

/// A metadata file is usually in its table's folder `metadata`. Only one that is not has to be read.
async fn folders_of(context: &Context, file: String) -> Result<Vec<String>> {
    match file
        .rsplit_once('/')
        .and_then(|(folder, _)| folder.strip_suffix("/metadata"))
    {
        Some(folder) => Ok(vec![folder.to_owned()]),
        None => named_in(context, file).await,
    }
}

fn real(context: &Context, texts: &[String]) -> Vec<Location> {
    texts
        .iter()
        .filter_map(|text| real_location(&context.storage, text))
        .collect()
}

impl Occupants {
    /// One of the locations that overlaps a table's, or takes in a namespace's.
    pub async fn clash(
        &self,
        context: &Context,
        locations: &[Location],
    ) -> Result<Option<Location>> {
        let mut tables = real(context, &self.tables);
        for file in &self.metadata_files {
            tables.extend(real(context, &folders_of(context, file.clone()).await?));
        }
        let namespaces = real(context, &self.namespaces);
        let clash = locations.iter().find(|location| {
            namespaces.iter().any(|folder| location.contains(folder))
                || tables.iter().any(|other| other.overlaps(location))
        });
        Ok(clash.cloned())
    }

    /// As [`Self::clash`]. A folder that no record names may still be a table's write path or former location, which
    /// only its metadata tells. So before a folder with files in it is taken, every table's metadata is read.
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
        let reads: Vec<_> = files.map(|file| named_in(context, file.clone())).collect();
        let named: Vec<String> = stream::iter(reads)
            .buffer_unordered(READS_AT_ONCE)
            .try_concat()
            .await?;
        Ok(real(context, &named)
            .iter()
            .any(|other| unexplained.iter().any(|folder| other.overlaps(folder))))
    }
}
