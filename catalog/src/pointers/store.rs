//! What the commit loop needs from whatever holds the pointers.

use std::borrow::Borrow;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nunatak_storage::{Location, Storage};
use xxhash_rust::xxh3::xxh3_128;

use super::Document;
use crate::backend::cannot_tell_folders;
use crate::custody::{Custodian, Inquiry, PurgeOrder};
use crate::{Directory, Error, Kind, Loaded, Operation, Result, Snapshots, TableName, Version};

#[async_trait]
pub trait PointerStore: Directory {
    /// What it cannot do.
    async fn unsupported(&self) -> Result<Vec<Operation>> {
        Ok(Vec::new())
    }

    fn file_naming(&self) -> FileNaming {
        FileNaming::Unique
    }

    /// What the pointer to a new file of this content holds.
    fn fingerprint(&self, json: &[u8]) -> Fingerprint {
        Fingerprint::Content(ContentHash::of(json))
    }

    /// Whether others may still need the files that this table has let go of. If so, none is ever deleted.
    fn shares_files(&self, _name: &TableName) -> bool {
        false
    }

    /// Refuses metadata that it cannot hold, before anything is written.
    fn check_version(
        &self,
        _name: &TableName,
        _previous: Option<&Document>,
        _next: &Document,
    ) -> Result<()> {
        Ok(())
    }

    /// The table or view that has this name.
    async fn entry(&self, name: &TableName, freshness: Freshness) -> Result<Option<Entry>>;

    /// A location for a new table or view that does not ask for one.
    async fn default_location(&self, name: &TableName) -> Result<String>;

    /// Fails if one of the locations overlaps that of anything but `name`.
    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()>;

    /// As `check_unclaimed`, for each request of a table that is staged there.
    async fn check_staging(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        self.check_unclaimed(name, locations).await
    }

    /// Whether it is worth keeping other tables out of a folder that a registered table seems to have had.
    async fn can_guard(&self, _name: &TableName, _folder: &Location) -> Result<bool> {
        Ok(false)
    }

    /// As [`crate::Catalog::has_table_in`].
    async fn has_table_in(&self, _folders: &[Location], _inquiry: Inquiry) -> Result<bool> {
        Err(cannot_tell_folders())
    }

    /// The custodian of the catalog's storage. A store that shares a server with other catalogs has to return the
    /// server's, since the default knows nothing of their tables.
    #[expect(deprecated, reason = "a store need not have a custodian of its own")]
    fn custodian(&self, storage: &Arc<Storage>) -> Custodian {
        Custodian::without_neighbours(storage)
    }

    /// Called after a lost race, so that a store that can may keep other writers from overtaking the next swap.
    async fn reserve(&self, _names: &[&TableName]) {}

    /// Fails if another attempt at the same request has been decided already. It is called after the pointers have been
    /// read and before anything is written.
    ///
    /// The swap refuses a repeat too, but by then its file is in storage. If the server died before taking that back, a
    /// recovery would adopt it, and so apply the change twice. If the other attempt commits after this check, the
    /// repeat's file lies beside that commit and not on top of it, so no history can hold both.
    async fn check_not_repeated(&self) -> Result<()> {
        Ok(())
    }

    /// Makes all the swaps or none. An `Err` means that nothing changed, for certain.
    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome>;

    /// Removes the entry if it still has this pointer. With `purge`, the deletion of its files is recorded, and done
    /// later.
    #[expect(deprecated, reason = "a store may implement `remove` instead")]
    async fn remove_entry(
        &self,
        name: &TableName,
        expected: &Pointer,
        purge: Option<Condemned<'_>>,
    ) -> Result<SwapOutcome> {
        self.remove(name, expected, purge.map(|condemned| condemned.document))
            .await
    }

    #[deprecated(
        note = "a backup can revive a purge that is recorded without its order; use `remove_entry`"
    )]
    async fn remove(
        &self,
        _name: &TableName,
        _expected: &Pointer,
        _purge: Option<&Document>,
    ) -> Result<SwapOutcome> {
        Err(Error::unsupported(Operation::Drop(Kind::Table)))
    }

    /// As `remove_entry` without a purge, where no commit that races with it may be lost.
    async fn release(&self, name: &TableName, expected: &Pointer) -> Result<SwapOutcome> {
        self.remove_entry(name, expected, None).await
    }
}

/// A table that is dropped with a purge.
#[derive(Debug, Clone, Copy)]
pub struct Condemned<'a> {
    pub order: &'a PurgeOrder,
    pub document: &'a Document,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileNaming {
    /// Each file has a name of its own, and the commit loop writes it before the swap.
    Unique,
    /// `v1`, `v2` and so on. Racing commits want the same name, so the swap is to create that file.
    Numbered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Any read made since the request arrived will do, which may save a query.
    SinceRequest,
    Latest,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub pointer: Pointer,
    /// Every location that it holds, now or from earlier. Empty if only its metadata can tell.
    pub folders: Vec<Location>,
}

impl Entry {
    /// To a request for a table, a view of that name is as good as nothing, and the other way round.
    pub(crate) fn of_kind<E: Borrow<Self>>(
        entry: Option<E>,
        kind: Kind,
        name: &TableName,
    ) -> Result<E> {
        entry
            .filter(|entry| entry.borrow().kind == kind)
            .ok_or_else(|| Error::no_such(kind, name))
    }
}

/// Names one version of a table or view.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pointer {
    /// The metadata file, spelled as clients see it.
    pub file: String,
    pub fingerprint: Fingerprint,
}

/// Tells apart files of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fingerprint {
    /// Of a file that we wrote or checked.
    Content(ContentHash),
    /// Of a file that others write: a digest of whatever the store knows about it. It has to differ between
    /// catalogs, which may mean different stores by one name.
    Stamp(ContentHash),
}

impl Fingerprint {
    pub fn bytes(&self) -> &[u8; 16] {
        let (Self::Content(hash) | Self::Stamp(hash)) = self;
        &hash.0
    }
}

impl Pointer {
    pub(super) fn tag(&self, snapshots: Snapshots) -> u128 {
        xxh3_128(
            &[
                self.fingerprint.bytes(),
                &[snapshots as u8][..],
                self.file.as_bytes(),
            ]
            .concat(),
        )
    }

    pub(crate) fn loaded(
        self,
        json: Bytes,
        snapshots: Snapshots,
        folders: Vec<Location>,
    ) -> Loaded {
        let version = Some(Version {
            source: self.fingerprint,
            tag: self.tag(snapshots),
        });
        Loaded {
            file: Some(self.file),
            json,
            version,
            folders,
            upstream_access: None,
        }
    }
}

/// XXH3-128 of a metadata file's JSON, before compression. It exposes a damaged or replaced file; it
/// is not proof against a forger who can write to the table's storage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ContentHash(pub [u8; 16]);

impl ContentHash {
    pub fn of(json: &[u8]) -> Self {
        Self(xxh3_128(json).to_be_bytes())
    }

    pub async fn of_file(storage: &Storage, file: &str) -> Result<Self> {
        Ok(Self::of(&super::document::read_json(storage, file).await?))
    }
}

#[derive(Debug)]
pub struct Swap<'a> {
    pub name: &'a TableName,
    pub kind: Kind,
    /// `None` when the name must be free.
    pub expected: Option<&'a Pointer>,
    /// The same as `expected` for a table that a transaction only has requirements on.
    pub new: &'a Pointer,
    pub claims: &'a Claims,
    /// What `new` holds, parsed and as JSON.
    pub document: &'a Document,
    pub json: &'a Bytes,
    /// What `expected` holds, if the new version builds on it.
    pub previous: Option<&'a Document>,
}

impl Swap<'_> {
    /// Whether other metadata is put in the table's place, which undoes as much as a drop.
    pub fn is_replacement(&self) -> bool {
        self.claims.release_earlier
    }

    /// The bytes of the file that `new` names.
    pub fn content(&self) -> Result<Bytes> {
        super::document::encode(&self.new.file, self.json)
    }
}

/// How a swap changes the locations that a table holds.
#[derive(Debug, Default)]
pub struct Claims {
    /// Set when other metadata takes the table's place, so that a purge of it spares the earlier files.
    pub release_earlier: bool,
    /// Locations that become the table's own. An overlap with another's is a conflict.
    pub owned: Vec<Location>,
    /// Folders that a registered table's history suggests it once had. They are kept from other tables if
    /// they are free, and, being a guess, are never purged.
    pub guarded: Vec<Location>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SwapOutcome {
    Committed,
    /// Nothing changed, because something else did first.
    Conflict,
    /// The reply was lost, for the reason given. The swap may have happened, or may yet.
    Unknown(String),
}

impl SwapOutcome {
    /// False for a conflict. For a caller that cannot read back, so an unknown outcome stays unknown.
    pub fn committed(self) -> Result<bool> {
        match self {
            Self::Committed => Ok(true),
            Self::Conflict => Ok(false),
            Self::Unknown(cause) => Err(Error::unknown_outcome(cause)),
        }
    }

    /// As `committed`, for a caller that does not try again.
    pub fn or_conflict(self, conflict: impl FnOnce() -> Error) -> Result<()> {
        if self.committed()? {
            Ok(())
        } else {
            Err(conflict())
        }
    }
}
