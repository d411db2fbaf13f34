//! Keeps a table from taking another's folder, and with it the credentials for that folder.
//!
//! No upstream can be asked who has a location, so the only proof is to go through all its tables. A look at
//! the storage first spares most requests that.

use std::time::Duration;

use nunatak_catalog::{Error, ErrorKind, Result, TableName, is_metadata_file};
use nunatak_storage::{Location, Storage};
use quick_cache::sync::Cache;

use crate::Context;

const CLEARED_REMEMBERED: usize = 1000;

/// Refuses a location that takes in the catalog's base folder, or overlaps a table of the server's own.
pub(crate) async fn check_clear_of_ours(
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

/// The locations that were found free for a table that did not exist yet. A staged table writes data there
/// before its commit, and that is not to be taken for another's. Forgetting one only costs a search.
pub(crate) struct Cleared(Cache<(TableName, Location), ()>);

impl Default for Cleared {
    fn default() -> Self {
        Self(Cache::new(CLEARED_REMEMBERED))
    }
}

impl Cleared {
    pub fn add(&self, name: &TableName, location: &Location) {
        self.0.insert((name.clone(), location.clone()), ());
    }

    pub fn has(&self, name: &TableName, location: &Location) -> bool {
        self.0.contains_key(&(name.clone(), location.clone()))
    }

    /// Returns whether it was there.
    pub fn take(&self, name: &TableName, location: &Location) -> bool {
        self.0.remove(&(name.clone(), location.clone())).is_some()
    }
}

/// Whether another table, live or dropped, may have files in a location, or its metadata above it.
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

/// Where a location that an upstream names really is, as far as that can be told.
pub(crate) fn real_location(storage: &Storage, text: &str) -> Option<Location> {
    let location = Location::parse(text).ok()?;
    Some(storage.resolve(&location).unwrap_or(location))
}

/// Ends a search of the upstream in time for a plain refusal, where the operation's own deadline would leave
/// the outcome in doubt.
pub(crate) async fn search_within(
    call_timeout: Duration,
    search: impl Future<Output = Result<()>>,
) -> Result<()> {
    let late = |_| {
        ErrorKind::Unavailable.with(
            "Checking the location against all other tables takes too long; let the catalog choose it, or raise \
             nunatak.timeout-seconds",
        )
    };
    tokio::time::timeout(call_timeout * 2, search)
        .await
        .map_err(late)?
}
