//! Keeps a table from taking another table's folder, and with it the credentials for that folder.
//!
//! No upstream can be asked which table has a location, so the only proof is to go through all its
//! tables. A look at the storage comes first, and spares most requests that search.

use std::time::Duration;

use nunatak_catalog::{Error, ErrorKind, Result, TableName, is_metadata_file};
use nunatak_storage::{Location, Storage};
use quick_cache::sync::Cache;

use crate::Context;

const CLEARED_REMEMBERED: usize = 1000;

/// Refuses a location that contains the catalog's base folder, or overlaps a table of one of the
/// server's managed catalogs.
pub(crate) async fn check_clear_of_managed(
    context: &Context,
    base: &str,
    location: &Location,
) -> Result<()> {
    if location.contains(&context.storage.resolve(&Location::parse(base)?)?) {
        return Err(ErrorKind::Forbidden.with(format!(
            "Location {location} would take in the whole catalog; use a folder inside it"
        )));
    }
    if context.ledger.is_managed(location).await? {
        Err(Error::location_taken(location))
    } else {
        Ok(())
    }
}

/// The locations that were found free for a table that did not exist yet. A staged table writes
/// data there before its commit, and that data must not be mistaken for another table's. Forgetting
/// a location only costs a search.
pub(crate) struct ClearedLocations(Cache<(TableName, Location), ()>);

impl Default for ClearedLocations {
    fn default() -> Self {
        Self(Cache::new(CLEARED_REMEMBERED))
    }
}

impl ClearedLocations {
    pub fn add(&self, name: &TableName, location: &Location) {
        self.0.insert((name.clone(), location.clone()), ());
    }

    pub fn has(&self, name: &TableName, location: &Location) -> bool {
        self.0.contains_key(&(name.clone(), location.clone()))
    }

    /// Forgets a location, and returns whether it had been found free.
    pub fn take(&self, name: &TableName, location: &Location) -> bool {
        self.0.remove(&(name.clone(), location.clone())).is_some()
    }
}

/// Whether another table, live or dropped, may have files in a location, or metadata in a folder
/// that contains it. If the location `was_cleared`, files in it are taken for the staged table's
/// own. If the storage cannot be read, the answer is yes.
pub(crate) async fn looks_occupied(
    storage: &Storage,
    location: &Location,
    was_cleared: bool,
) -> bool {
    let inspect = async {
        let mut occupied = !was_cleared && storage.has_files(location).await?;
        for folder in std::iter::successors(Some(location.clone()), Location::parent) {
            if occupied || storage.resolve(&folder).is_err() {
                break;
            }
            let metadata = storage
                .children(&folder.join("metadata")?)
                .await?
                .unwrap_or_default();
            occupied = metadata.files.iter().any(|file| is_metadata_file(file));
        }
        Ok::<_, nunatak_storage::Error>(occupied)
    };
    inspect.await.unwrap_or(true)
}

/// Parses a location that an upstream names, and resolves it if the catalog's storage reaches it,
/// so that two spellings of one place compare equal.
pub(crate) fn real_location(storage: &Storage, text: &str) -> Option<Location> {
    let location = Location::parse(text).ok()?;
    Some(storage.resolve(&location).unwrap_or(location))
}

/// Gives a search of the upstream half of an operation's time. A slow search then ends in a plain
/// refusal, where the operation's own time limit would leave the change in doubt.
pub(crate) async fn search_within(
    call_timeout: Duration,
    search: impl Future<Output = Result<()>>,
) -> Result<()> {
    let timed_out = |_| {
        ErrorKind::Unavailable.with(
            "Checking the location against all other tables takes too long; let the catalog \
             choose it, or raise nunatak.timeout-seconds",
        )
    };
    tokio::time::timeout(call_timeout * 2, search)
        .await
        .map_err(timed_out)?
}
