//! Loads the cleaned table for a set of rules, and orders it if it is missing or behind.
//!
//! A cleaned table is found by its rules. So after a change of the rules a caller gets another
//! table, or none yet, and never the old one. `jobs::clean` does the work.

use std::time::{Duration, Instant};

use nunatak_catalog::{
    ContentHash, Error, ErrorKind, Fingerprint, Loaded, MetadataCache, Pointer, Result, TableName,
};
use nunatak_manifests::{CleanedVersion, CopyState, vended_folder};
use nunatak_storage::{Location, Storage};
use nunatak_store::{CatalogRecord, CleanedTable, CleanedTables, RuleSet, Shown};

/// A load waits this long for a table that is not there yet, and is then told to come back.
const WAIT_FOR_FIRST_VERSION: Duration = Duration::from_secs(5);
/// A load waits until a refresh is this old, and then gets the version before it.
const WAIT_FOR_REFRESH: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The time of the last use is stored no more often than this.
const LONGEST_UNNOTED_USE: Duration = Duration::from_mins(10);

/// What a request waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Any version will do, as for a credential, which reaches them all.
    ForFirstVersion,
    ForRefresh,
}

async fn load_version(
    copy: &CleanedTable,
    CleanedVersion { file, hash }: CleanedVersion,
    storage: &Storage,
    cache: &MetadataCache,
) -> Result<Loaded> {
    let pointer = Pointer {
        file,
        fingerprint: Fingerprint::Content(hash),
    };
    let folders = vec![vended_folder(&copy.folder)?];
    cache.load_table(storage, pointer, folders).await
}

/// Loads the replaced version of a cleaned table that has a snapshot, if it is still kept.
pub(crate) async fn load_replaced(
    copy: &CleanedTable,
    snapshot_id: i64,
    storage: &Storage,
    cache: &MetadataCache,
) -> Result<Option<Loaded>> {
    let Some(state_file) = &copy.state_file else {
        return Ok(None);
    };
    let state = CopyState::read(storage, state_file).await?;
    let Some(version) = state.version_with(snapshot_id) else {
        return Ok(None);
    };
    load_version(copy, version, storage, cache).await.map(Some)
}

/// A restricted table, as a request has just found it.
pub(crate) struct Source<'a> {
    pub name: &'a TableName,
    pub file: &'a str,
    pub updated_ms: i64,
    pub catalog: &'a CatalogRecord,
    pub storage: &'a Storage,
    pub cache: &'a MetadataCache,
    pub copies: CleanedTables<'a>,
}

impl Source<'_> {
    pub async fn load_cleaned(&self, rules: &RuleSet, wait: Wait) -> Result<Loaded> {
        let (copy, shown) = self.await_version(rules, wait).await?;
        if copy.unused_for > LONGEST_UNNOTED_USE.min(self.catalog.keeps_unused_cleaned() / 4) {
            self.copies.note_use(&copy).await?;
        }
        let version = CleanedVersion {
            file: shown.metadata_file.clone(),
            hash: ContentHash(shown.metadata_hash),
        };
        match load_version(&copy, version, self.storage, self.cache).await {
            // The files have gone, as after a restore of the database, so it is made anew.
            Err(error) if error.kind == ErrorKind::NotFound => {
                self.copies.give_up(&copy, &shown.metadata_file).await?;
                Err(self.not_ready())
            }
            loaded => loaded,
        }
    }

    async fn await_version(&self, rules: &RuleSet, wait: Wait) -> Result<(CleanedTable, Shown)> {
        let started = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            match self.copies.find(rules).await? {
                None => {
                    let base = Location::parse(self.catalog.definition.base_location()?)?;
                    self.copies
                        .order(rules, &self.storage.resolve(&base)?)
                        .await?;
                }
                Some(copy) => {
                    let has_failed = copy.problem.is_some();
                    if has_failed && copy.seen_file == self.file {
                        return Err(self.failed());
                    }
                    let shown = copy.shown.clone().filter(|_| !has_failed);
                    let is_current = shown
                        .as_ref()
                        .is_some_and(|shown| shown.source_file == self.file);
                    if !is_current && copy.busy_for.is_none() {
                        self.copies.order_refresh(&copy).await?;
                    }
                    let waited = copy.busy_for.unwrap_or_default().max(started.elapsed());
                    let takes_any = wait == Wait::ForFirstVersion || waited >= WAIT_FOR_REFRESH;
                    if let Some(shown) = shown
                        && (is_current || takes_any || shown.source_updated_ms > self.updated_ms)
                    {
                        return Ok((copy, shown));
                    }
                }
            }
            if started.elapsed() >= WAIT_FOR_FIRST_VERSION {
                return Err(self.not_ready());
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn not_ready(&self) -> Error {
        ErrorKind::Unavailable.with(format!(
            "Table {} is restricted, and the cleaned table for this caller is still being made; \
             try again",
            self.name
        ))
    }

    /// The cause names the source's files, so only an administrator is told it.
    fn failed(&self) -> Error {
        ErrorKind::Unavailable.with(format!(
            "Table {} is restricted, and the server cannot make the cleaned table for this \
             caller; `nunatak restrictions view-as` tells an administrator why",
            self.name
        ))
    }
}
