//! The [`PointerStore`] trait, which is all that the commit loop needs from whatever holds the
//! pointers, and the types that pass through it.

use std::any::Any;
use std::borrow::Borrow;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nunatak_storage::{Location, Storage};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::{Document, Referee};
use crate::backend::cannot_tell_folders;
use crate::custody::{Custodian, Inquiry, PurgeOrder};
use crate::{
    Directory, Error, ErrorKind, Kind, Loaded, Operation, Result, Snapshots, TableName, Version,
};

/// Holds the pointer of each table and view in one catalog, and swaps pointers atomically.
///
/// An implementation has to provide [`Self::entry`], [`Self::default_location`],
/// [`Self::check_unclaimed`] and [`Self::swap`], and [`Self::remove_entry`] if it can drop tables.
#[async_trait]
pub trait PointerStore: Directory {
    /// The operations that this store cannot do.
    async fn unsupported(&self) -> Result<Vec<Operation>> {
        Ok(Vec::new())
    }

    /// How this store's metadata files are named, which also decides who writes them.
    fn file_naming(&self) -> FileNaming {
        FileNaming::Unique
    }

    /// The fingerprint for the pointer to a new file with this content.
    fn fingerprint(&self, json: &[u8]) -> Fingerprint {
        Fingerprint::Content(ContentHash::of(json))
    }

    /// Whether something else may still need files that this table no longer refers to. If so, none
    /// of its files is ever deleted.
    fn shares_files(&self, _name: &TableName) -> bool {
        false
    }

    /// Whether the pointers are copies of another catalog's, which are only ever registered. Nothing
    /// is written to such tables' storage, and the store sees even a registration that moves no
    /// pointer.
    fn is_mirror(&self) -> bool {
        false
    }

    /// Fails if this store cannot accept `next` as the version after `previous`. It is called
    /// before anything is written.
    fn check_version(
        &self,
        _name: &TableName,
        _previous: Option<&Document>,
        _next: &Document,
    ) -> Result<()> {
        Ok(())
    }

    /// Reads the entry that has this name, whatever its kind.
    async fn entry(&self, name: &TableName, freshness: Freshness) -> Result<Option<Entry>>;

    /// A location for a new table or view that does not ask for one.
    async fn default_location(&self, name: &TableName) -> Result<String>;

    /// Fails if one of the locations overlaps a location of anything other than `name`.
    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()>;

    /// Makes the same check as [`Self::check_unclaimed`] for a staged table. It is called for each
    /// request that such a table makes, so a store may reuse a recent answer.
    async fn check_staging(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        self.check_unclaimed(name, locations).await
    }

    /// Whether to keep other tables out of a folder that a registered table seems to have had. See
    /// [`Claims::guarded`].
    async fn can_guard(&self, _name: &TableName, _folder: &Location) -> Result<bool> {
        Ok(false)
    }

    /// Implements [`crate::Catalog::has_table_in`].
    async fn has_table_in(&self, _folders: &[Location], _inquiry: Inquiry) -> Result<bool> {
        Err(cannot_tell_folders())
    }

    /// Returns the custodian of the catalog's storage.
    ///
    /// A store that shares a server with other catalogs has to return the server's custodian,
    /// because the default one knows nothing of their tables.
    #[expect(deprecated, reason = "a store need not have a custodian of its own")]
    fn custodian(&self, storage: &Arc<Storage>) -> Custodian {
        Custodian::without_neighbours(storage)
    }

    /// Returns what decides between this request and those of other replicas, if anything does.
    fn referee(&self) -> Option<&dyn Referee> {
        None
    }

    /// Called before an attempt that is likely to meet a rival, as after a lost race. A store that is
    /// able to may make other writers wait for that attempt, so that they cannot starve it. The
    /// attempt may end without a swap.
    async fn reserve(&self, names: &[&TableName]) {
        if let Some(referee) = self.referee() {
            referee.reserve(names).await;
        }
    }

    /// Fails if another attempt at the same request, under the same idempotency key, has already
    /// been decided. It is called after the pointers have been read and before anything is written.
    ///
    /// The swap refuses a repeat too, but by then the repeat's file is in storage. If the server
    /// died before deleting that file, a recovery would adopt it and so apply the change twice. If
    /// the other attempt commits after this check, the repeat's file is a sibling of that commit
    /// and not its successor, so no history can hold both.
    async fn check_not_repeated(&self) -> Result<()> {
        Ok(())
    }

    /// Makes all the swaps or none.
    ///
    /// An `Err` must mean that nothing has changed, because the caller then deletes the new files.
    /// In any doubt, return [`SwapOutcome::Unknown`].
    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome>;

    /// Returns what another request needs in order to make this one's commit to an existing table.
    /// Without a ticket, each commit has a swap of its own.
    fn ticket(&self, _name: &TableName) -> Option<Ticket> {
        None
    }

    /// Does what [`Self::check_not_repeated`] does, for each member of a group. A member is also a
    /// repeat if an earlier one has its key.
    async fn check_tickets(&self, tickets: &[&Ticket]) -> Result<Vec<Result<()>>> {
        Ok(vec![Ok(()); tickets.len()])
    }

    /// Makes a swap for the requests that have these tickets. This store's own request counts only if
    /// its ticket is among them. The rules are those of [`Self::swap`].
    async fn swap_for(&self, _tickets: &[&Ticket], swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        self.swap(swaps).await
    }

    /// Removes the entry if it still has the pointer `expected`. With `purge`, it also records that
    /// the table's files are to be deleted, which a job does later.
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

    /// The earlier form of [`Self::remove_entry`], which is not given the purge order.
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

    /// Removes the entry without a purge, like [`Self::remove_entry`]. In addition, a commit that
    /// races with the removal must not be lost: one of the two has to fail.
    async fn release(&self, name: &TableName, expected: &Pointer) -> Result<SwapOutcome> {
        self.remove_entry(name, expected, None).await
    }
}

/// Lets one request's commit share the swap of another. The default one is for a store that knows
/// tables only by name, and records nothing about a request.
#[derive(Default)]
pub struct Ticket {
    table: Uuid,
    request: Option<Box<dyn Any + Send + Sync>>,
}

impl Ticket {
    /// `table` is the id that the request was authorized for. `request` is whatever the store's swap
    /// has to record for it.
    pub fn new(table: Uuid, request: impl Any + Send + Sync) -> Self {
        Self {
            table,
            request: Some(Box::new(request)),
        }
    }

    pub(super) fn table(&self) -> Uuid {
        self.table
    }

    /// Returns what [`Self::new`] was given.
    pub fn request<T: Any>(&self) -> Result<&T> {
        let request = self.request.as_ref().and_then(|any| any.downcast_ref());
        request.ok_or_else(|| ErrorKind::Internal.with("A commit has another store's ticket"))
    }
}

/// What a store needs to record the purge of a table that is being dropped.
#[derive(Debug, Clone, Copy)]
pub struct Condemned<'a> {
    pub order: &'a PurgeOrder,
    /// The table's last metadata.
    pub document: &'a Document,
}

/// How a store's metadata files are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileNaming {
    /// Each file has a UUID in its name, and the commit loop writes it before the swap.
    Unique,
    /// Files are named `v1`, `v2` and so on, as in a Hadoop catalog. Racing commits want the same
    /// name, so the store's swap consists of creating that file.
    Numbered,
}

/// How recent a read of an entry has to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Any read made since the request arrived will do, which may save a query.
    SinceRequest,
    /// The entry has to be read again now.
    Latest,
}

/// What a store holds under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub pointer: Pointer,
    /// Every location that the table or view holds, including those that it had earlier. It is
    /// empty if the store does not record locations, so that only the metadata can tell.
    pub folders: Vec<Location>,
}

impl Entry {
    /// Fails unless there is an entry of this kind. A request for a table does not find a view of
    /// that name, and the other way round.
    pub(crate) fn of_kind<E: Borrow<Self>>(
        entry: Option<E>,
        kind: Kind,
        name: &TableName,
    ) -> Result<E> {
        match entry {
            Some(entry) if entry.borrow().kind == kind => Ok(entry),
            _ => Err(Error::no_such(kind, name)),
        }
    }
}

/// Names one version of a table or view.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pointer {
    /// The metadata file, spelled as clients see it.
    pub file: String,
    pub fingerprint: Fingerprint,
}

/// Tells apart metadata files that have the same path, so that a pointer can serve as a cache key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fingerprint {
    /// The hash of the content of a file that this server wrote or checked. Each read from storage
    /// is verified against it.
    Content(ContentHash),
    /// For a file that other programs write: a digest of whatever the store knows about the file.
    /// It has to differ between catalogs, because one path may lead to different storage in each.
    Stamp(ContentHash),
}

impl Fingerprint {
    pub fn bytes(&self) -> &[u8; 16] {
        let (Self::Content(hash) | Self::Stamp(hash)) = self;
        &hash.0
    }
}

impl Pointer {
    /// The [`Version::tag`] of this version, when it is loaded with these snapshots.
    pub(super) fn tag(&self, snapshots: Snapshots) -> u128 {
        let parts = [
            self.fingerprint.bytes(),
            &[snapshots as u8][..],
            self.file.as_bytes(),
        ];
        xxh3_128(&parts.concat())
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

/// XXH3-128 of a metadata file's JSON, before compression. It exposes a damaged or replaced file;
/// it is not proof against a forger who can write to the table's storage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ContentHash(pub [u8; 16]);

impl ContentHash {
    pub fn of(json: &[u8]) -> Self {
        // Hashing is a hundred times as fast as parsing.
        let hash = crate::cpu::run(json.len() / 100, || xxh3_128(json));
        Self(hash.to_be_bytes())
    }

    /// Reads a metadata file, decompresses it if need be, and hashes it.
    pub async fn of_file(storage: &Storage, file: &str) -> Result<Self> {
        Ok(Self::of(&super::file::read_json(storage, file).await?))
    }
}

/// A conditional change of one pointer, from `expected` to `new`.
#[derive(Debug)]
pub struct Swap<'a> {
    pub name: &'a TableName,
    pub kind: Kind,
    /// The pointer that the entry must have. It is `None` if the name must be free.
    pub expected: Option<&'a Pointer>,
    /// The pointer to set. It equals `expected` for a table that a transaction has requirements on,
    /// but does not change.
    pub new: &'a Pointer,
    pub claims: &'a Claims,
    /// The metadata that `new` names.
    pub document: &'a Document,
    /// The same metadata as uncompressed JSON.
    pub json: &'a Bytes,
    /// The metadata that `expected` names, if the new version builds on it.
    pub previous: Option<&'a Document>,
}

impl Swap<'_> {
    /// Whether the swap registers other metadata in the table's place. That can undo as much as a
    /// drop does.
    pub fn is_replacement(&self) -> bool {
        self.claims.release_earlier
    }

    /// The bytes to store in the file that `new` names, compressed if its name says so.
    pub fn content(&self) -> Result<Bytes> {
        super::file::encode(&self.new.file, self.json)
    }
}

/// How a swap changes the locations that a table holds.
#[derive(Debug, Default)]
pub struct Claims {
    /// Whether the table gives up the locations that it held. It is set when other metadata takes
    /// the table's place, so that a later purge spares the files of the replaced table.
    pub release_earlier: bool,
    /// Locations that become the table's own. If one overlaps another table's, the swap is a
    /// conflict.
    pub owned: Vec<Location>,
    /// Folders that a registered table's history suggests it once had. If they are free, other
    /// tables are kept out of them. They are only a guess, so they are never purged.
    pub guarded: Vec<Location>,
}

impl Claims {
    /// The owned and the guarded locations.
    pub fn all(&self) -> impl Iterator<Item = &Location> {
        self.owned.iter().chain(&self.guarded)
    }

    pub fn overlap_any<'a>(&self, others: impl IntoIterator<Item = &'a Location>) -> bool {
        let overlaps = |other| self.all().any(|own| own.overlaps(other));
        others.into_iter().any(overlaps)
    }
}

/// How a swap, or the removal of an entry, has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SwapOutcome {
    Committed,
    /// Nothing has changed, because another change got in first.
    Conflict,
    /// The reply was lost, for the reason given. The swap may have happened, or may yet.
    Unknown(String),
}

impl SwapOutcome {
    /// Returns true if committed, false for a conflict, and an error for an unknown outcome. It is
    /// for a caller that has no way to find out what happened by reading back.
    pub fn committed(self) -> Result<bool> {
        match self {
            Self::Committed => Ok(true),
            Self::Conflict => Ok(false),
            Self::Unknown(cause) => Err(Error::unknown_outcome(cause)),
        }
    }

    /// Like [`Self::committed`], but a conflict becomes the given error. It is for a caller that
    /// does not try again.
    pub fn or_conflict(self, conflict: impl FnOnce() -> Error) -> Result<()> {
        if self.committed()? {
            Ok(())
        } else {
            Err(conflict())
        }
    }
}
