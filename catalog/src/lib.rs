//! What an Iceberg catalog is, apart from any protocol or database: names, errors, the traits that
//! backends implement, and the one commit loop.
//!
//! # Backends
//!
//! A catalog maps names to tables and views. A *managed* catalog keeps that mapping in the server's
//! own database. An *external* catalog leaves it in another system, the *upstream*, such as Hive,
//! Glue or another REST catalog. The server reaches both through the same traits:
//!
//! - [`Directory`] deals in names alone: namespaces, listings and renames.
//! - [`Catalog`] adds loading, committing and dropping.
//! - [`GenericTables`] is optional, and holds the records of tables in other formats, such as
//!   Delta.
//!
//! Most backends only keep a [`Pointer`] to each table's current metadata file. They implement the
//! smaller [`PointerStore`], and [`PointerCatalog`] makes a whole [`Catalog`] of it. Its commit
//! loop reads the pointers, applies the updates, writes new metadata files and swaps the pointers,
//! and starts again if another writer got in first. Commits that wait for one table go through it
//! together, as a group.
//!
//! # What must hold
//!
//! - **No table's file is deleted or rewritten without the check in [`custody`]**, because a folder
//!   may hold files that another table or catalog still needs.
//! - **Storage can rebuild the pointers.** [`lineage`] finds a table's latest version from its
//!   metadata files alone. So a refused commit has to delete its file or mark it as refused.
//! - **Whatever is large has a place in [`memory`]**, and is worked on through [`cpu`].
//! - **A failure says whether anything has changed.** If a change may or may not have been made,
//!   the error is [`ErrorKind::CommitStateUnknown`], and its files stay.
//!
//! Nothing here knows HTTP, SQL, or who is asking. The caller authorizes a request before it calls
//! a backend.

mod backend;
pub mod client;
pub mod cpu;
pub mod custody;
mod error;
mod generic;
mod gzip;
pub mod lineage;
pub mod memory;
mod names;
mod namespace_location;
mod operation;
mod page;
mod planning_mode;
mod pointers;
mod shared;
mod slot;

pub use backend::{
    Advance, Catalog, Directory, Loaded, NamespaceInfo, PropertyChanges, Purge, Snapshots,
    UpstreamAccess, Version,
};
pub use error::{Error, ErrorKind, Result};
pub use generic::{DELTA, GenericChanges, GenericTables, LoadedGeneric, generic_lacks, is_delta};
pub use gzip::GzipStart;
pub use names::{Kind, Name, Namespace, TableName, fold, url_segment};
pub use namespace_location::{LOCATION, check_location_property};
pub use operation::Operation;
pub use page::{Page, PageRequest};
pub use planning_mode::PlanningMode;
pub use pointers::{
    Answer, Cacheable, Claims, Condemned, ContentHash, Document, Entry, FileNaming, Fingerprint,
    Freshness, Merge, Merger, Merging, MetadataCache, Pointer, PointerCatalog, PointerStore,
    Queues, Rebased, Referee, Swap, SwapOutcome, TIME_FOR_A_COMMIT, TableLocks, Ticket, Turn,
    WaitingRoom, folder_name, fresh_folder_name, is_fresh_folder_name, is_managed_folder_name,
    is_metadata_file, is_plain_folder_name, managed_folder_name, name_in_fresh_folder, registering,
};
pub use shared::SharedByKey;
pub use slot::Slot;

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> i64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}
