//! What a catalog is: names, errors, the backend traits, and the one commit loop.
//!
//! A backend is a [`Catalog`]. One that only keeps a pointer to each table's metadata file implements
//! the smaller [`PointerStore`], and [`PointerCatalog`] does the rest. Nothing here knows HTTP, SQL,
//! or who is asking.
//!
//! No file is deleted or rewritten without the check in [`custody`].

mod backend;
pub mod custody;
mod error;
mod generic;
mod gzip;
pub mod lineage;
mod names;
mod namespace_location;
mod operation;
mod page;
mod planning_mode;
mod pointers;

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
    Freshness, MetadataCache, Pointer, PointerCatalog, PointerStore, Swap, SwapOutcome,
    TIME_FOR_A_COMMIT, TableLocks, folder_name, fresh_folder_name, is_fresh_folder_name,
    is_managed_folder_name, is_metadata_file, managed_folder_name, name_in_fresh_folder,
    registering,
};

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> i64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}
