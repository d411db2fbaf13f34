//! Keeps a table from taking another's folder, and with it the credentials for that folder.
//!
//! No upstream can be asked who has a location, so the only proof is to go through all its tables. A look at
//! the storage first spares most requests that.

use std::collections::HashSet;

use nunatak_catalog::{Error, ErrorKind, Result, is_metadata_file};
use nunatak_storage::{Location, Storage};

use crate::Context;

/// A folder with more files than this counts as occupied.
const FILES_INSPECTED: usize = 5000;

/// Refuses a location that takes in the catalog's base folder, or overlaps a table of the server's own.
pub(crate) async fn check_clear_of_ours(context: &Context, base: &str, location: &Location) -> Result<()> {
    if location.contains(&context.storage.resolve(&Location::parse(base)?)?) {
        return Err(ErrorKind::Forbidden
            .with(format!("Location {location} would take in the whole catalog; use a folder inside it")));
    }
    if context.ledger.is_managed(location).await? { Err(Error::location_taken(location)) } else { Ok(()) }
}

/// Whether some Iceberg table, live or dropped, may have its metadata in, above or below a location.
pub(crate) async fn looks_occupied(storage: &Storage, location: &Location) -> bool {
    let inspect = async {
        let below = storage.files_below(location, FILES_INSPECTED, &HashSet::new()).await?;
        let mut occupied =
            below.len() == FILES_INSPECTED || below.iter().any(|file| is_metadata_file(file.name()));
        for folder in std::iter::successors(location.parent(), Location::parent) {
            if occupied || storage.resolve(&folder).is_err() {
                break;
            }
            let metadata = storage.children(&folder.join("metadata")?).await?.unwrap_or_default();
            occupied = metadata.files.iter().any(|file| is_metadata_file(file));
        }
        Ok::<_, nunatak_storage::Error>(occupied)
    };
    inspect.await.unwrap_or(true)
}

/// Where a location that an upstream names really is, as far as that can be told.
pub(crate) fn real_location(storage: &Storage, text: &str) -> Option<Location> {
    let location = Location::parse(text).ok()?;
    Some(storage.resolve(&location).unwrap_or(location))
}
