//! What a catalog is: names, errors, the backend traits, and the one commit loop.
//!
//! A backend is a [`Catalog`]. One that only keeps a pointer to each table's metadata file implements
//! the smaller [`PointerStore`], and [`PointerCatalog`] does the rest. Nothing here knows HTTP, SQL,
//! or who is asking.

mod backend;
mod error;
mod generic;
mod gzip;
mod names;
mod namespace_location;
mod operation;
mod page;
mod planning_mode;
mod pointers;

pub use backend::{
    Catalog, Directory, Loaded, NamespaceInfo, PropertyChanges, Purge, Snapshots, UpstreamAccess, Version,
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
    Answer, Cacheable, Claims, ContentHash, Document, Entry, FileNaming, Fingerprint, Freshness,
    MetadataCache, Pointer, PointerCatalog, PointerStore, Swap, SwapOutcome, TableLocks, folder_name,
    fresh_folder_name, is_fresh_folder_name, is_metadata_file,
};

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> i64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}
