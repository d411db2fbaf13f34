//! Catalogs that keep only a pointer for each table, while files hold the metadata.
//!
//! A [`Pointer`] names a table's current metadata file. Files are never overwritten, so a commit
//! writes a new file and then *swaps* the pointer, provided that nobody has moved it meanwhile. All
//! that a backend has to supply is a place for the pointers and that conditional swap. This is the
//! [`PointerStore`] trait, which managed catalogs and most external backends implement.
//!
//! [`PointerCatalog`] turns a store into a whole [`Catalog`](crate::Catalog). So the rules for
//! applying updates, checking locations and retrying exist once, whatever holds the pointers.
//!
//! | File | Job |
//! |---|---|
//! | `store.rs` | The [`PointerStore`] trait and its types |
//! | `operations.rs` | The methods of `Catalog`, built from the rest |
//! | `commit.rs` | The commit loop |
//! | `plan/` | What one change would do, worked out without writing |
//! | `claims.rs` | Which locations a change takes for its table |
//! | `withdraw.rs` | Taking back the files of a refused commit |
//! | `register.rs` | What a registration records in storage |
//! | `queue/` | Making the changes within one process take turns |
//! | `referee.rs` | Keeping one replica from starving another |
//! | `group.rs`, `member.rs` | Letting the commits that wait for one table share a turn |
//! | `merge.rs` | What it takes to put an append on a branch that has moved on |
//! | `cache/` | Metadata in memory |
//! | `document.rs`, `file.rs`, `naming.rs` | The content, the bytes and the names of metadata files |
//!
//! This file holds the steps of loading and dropping.

mod cache;
mod claims;
mod commit;
mod document;
pub(crate) mod file;
mod group;
mod member;
mod merge;
mod naming;
mod operations;
mod plan;
mod queue;
mod referee;
mod register;
mod store;
mod withdraw;

use std::sync::Arc;

pub use cache::{Answer, Cacheable, MetadataCache};
pub use commit::TIME_FOR_A_COMMIT;
pub use document::Document;
pub use merge::{Merge, Merger, Merging, Rebased};
pub use naming::{
    CommitId, folder_name, fresh_folder_name, is_fresh_folder_name, is_managed_folder_name,
    is_metadata_file, is_plain_folder_name, managed_folder_name, name_in_fresh_folder,
};
pub(crate) use naming::{is_unique_file, version_of};
use nunatak_storage::{Draft, Location, Storage};
pub use queue::{Queues, TableLocks, Turn, WaitingRoom};
pub use referee::Referee;
pub use register::registering;
pub use store::{
    Claims, Condemned, ContentHash, Entry, FileNaming, Fingerprint, Freshness, Pointer,
    PointerStore, Swap, SwapOutcome, Ticket,
};

use crate::custody::{Content, Custodian, Deed, Denial, PurgeOrder, Subject};
use crate::lineage::MetadataFile;
use crate::{ErrorKind, Kind, Loaded, Purge, Result, Snapshots, TableName};

/// Makes a whole [`Catalog`](crate::Catalog) from a [`PointerStore`].
pub struct PointerCatalog {
    pub pointers: Box<dyn PointerStore>,
    pub storage: Arc<Storage>,
    pub cache: Arc<MetadataCache>,
    /// Must be shared by all requests to this catalog, or their commits will not take turns.
    pub locks: Arc<TableLocks>,
}

impl PointerCatalog {
    fn custodian(&self) -> Custodian {
        self.pointers.custodian(&self.storage)
    }

    /// Reads an entry, and fails unless it exists and is of this kind.
    async fn existing(&self, kind: Kind, name: &TableName, freshness: Freshness) -> Result<Entry> {
        Entry::of_kind(self.pointers.entry(name, freshness).await?, kind, name)
    }

    /// Returns the folders that the store records for an entry, or else those that its metadata
    /// names.
    ///
    /// A file that another program wrote is parsed even if the store has the folders. Its bytes go
    /// to clients unparsed, so this is the only check that it is metadata at all.
    async fn folders_of(&self, entry: &Entry) -> Result<Vec<Location>> {
        let pointer = &entry.pointer;
        if matches!(pointer.fingerprint, Fingerprint::Content(_)) {
            return Ok(entry.folders.clone());
        }
        let document = self
            .cache
            .document(&self.storage, entry.kind, pointer)
            .await?;
        if !entry.folders.is_empty() {
            return Ok(entry.folders.clone());
        }
        let named = document
            .locations()
            .filter_map(|folder| Location::parse(folder).ok());
        Ok(named.collect())
    }

    /// Loads the metadata that an entry points to.
    async fn read(&self, entry: &Entry, snapshots: Snapshots) -> Result<Loaded> {
        let folders = self.folders_of(entry).await?;
        let json = self
            .cache
            .json(&self.storage, &entry.pointer, snapshots)
            .await?;
        Ok(entry.pointer.clone().loaded(json, snapshots, folders))
    }

    /// Calls `remove` on the latest entry until it succeeds. `remove` returns `None` if a commit
    /// has moved the pointer first.
    async fn remove_with_retries<T, F>(
        &self,
        kind: Kind,
        name: &TableName,
        remove: impl Fn(Entry) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let turn = self.locks.take_turn([name]).await?;
        let mut freshness = turn.freshness();
        for attempt in 0..commit::MAX_ATTEMPTS {
            commit::back_off(attempt).await;
            let entry = self.existing(kind, name, freshness).await?;
            let pointer = entry.pointer.clone();
            if let Some(outcome) = remove(entry).await? {
                self.cache.forget(&pointer);
                return Ok(outcome);
            }
            freshness = Freshness::Latest;
        }
        Err(commit::too_contended())
    }

    /// Writes the marker for a purge, unless it is already clear that the table's files have to
    /// stay. In that case the table is dropped without its purge. Only an outage fails the drop.
    async fn prepare_purge(&self, name: &TableName, entry: &Entry) -> Result<Option<PendingPurge>> {
        let outcome = self.screen_and_mark(name, entry).await;
        match outcome.map_err(Denial::into_error) {
            Err(error) if error.kind != ErrorKind::Unavailable => {
                tracing::warn!(
                    table = %name,
                    reason = %error,
                    "dropping a table without its purge"
                );
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Makes the cheap part of the custody check, and writes the marker if that passes. The purge
    /// job makes the whole check later. Returns `None` for a table that has no folder.
    async fn screen_and_mark(
        &self,
        name: &TableName,
        entry: &Entry,
    ) -> Result<Option<PendingPurge>, Denial> {
        let document = self
            .cache
            .document(&self.storage, Kind::Table, &entry.pointer)
            .await?;
        let last = MetadataFile {
            path: entry.pointer.file.clone(),
            document,
        };
        let folders = self.folders_of(entry).await?;
        let subject = Subject {
            is_shared: self.pointers.shares_files(name),
            ..Subject::in_request(name, &folders, Content::Iceberg(&last))
        };
        self.custodian().screen(Deed::Purge, &subject).await?;

        // The marker goes into the table's location only if that lies within the table's folders.
        // The metadata of a copied table may still name the location of the original.
        let own_location = Location::parse(last.document.location())
            .and_then(|location| self.storage.resolve(&location))
            .ok()
            .filter(|location| folders.iter().any(|folder| folder.contains(location)));
        let Some(folder) = own_location.as_ref().or(folders.first()) else {
            return Ok(None);
        };
        let (order, marker) = self.custodian().order_purge(folder, &last).await?;
        Ok(Some(PendingPurge {
            order,
            marker,
            document: last.document,
        }))
    }

    /// Makes one attempt to drop a table or view. Returns false if a commit has moved the pointer
    /// first.
    async fn drop_entry(&self, name: &TableName, entry: &Entry, purge: Purge) -> Result<bool> {
        let pending = if purge == Purge::DeleteFiles && entry.kind == Kind::Table {
            self.pointers.check_not_repeated().await?;
            self.prepare_purge(name, entry).await?
        } else {
            None
        };
        let condemned = pending.as_ref().map(|pending| Condemned {
            order: &pending.order,
            document: &pending.document,
        });
        let outcome = self
            .pointers
            .remove_entry(name, &entry.pointer, condemned)
            .await;
        // After an unknown outcome the marker stays, because the purge may have been recorded.
        let is_refused = matches!(outcome, Ok(SwapOutcome::Conflict) | Err(_));
        if is_refused
            && let Some(pending) = pending
            && let Err(error) = self.storage.discard(&[pending.marker]).await
        {
            tracing::warn!(
                table = %name,
                %error,
                "cannot delete the marker of a purge that will not happen"
            );
        }
        outcome?.committed()
    }

    /// Makes one attempt to unregister a table, and returns its last metadata. Returns `None` if a
    /// commit has moved the pointer first.
    async fn unregister_entry(&self, name: &TableName, entry: Entry) -> Result<Option<Loaded>> {
        let last = match self.read(&entry, Snapshots::All).await {
            Ok(last) => last,
            Err(error) => {
                // A later commit may have deleted the file.
                let latest = self.existing(Kind::Table, name, Freshness::Latest).await?;
                return if latest == entry {
                    Err(error)
                } else {
                    Ok(None)
                };
            }
        };
        // If the reply is lost, this log line is the only record of where the table is.
        tracing::info!(table = %name, metadata = entry.pointer.file, "unregistering a table");
        let outcome = self.pointers.release(name, &entry.pointer).await?;
        if outcome.committed()? {
            Ok(Some(last))
        } else {
            Ok(None)
        }
    }
}

/// A purge whose marker has been written, but which the store has not recorded yet.
struct PendingPurge {
    order: PurgeOrder,
    marker: Draft,
    document: Arc<Document>,
}
