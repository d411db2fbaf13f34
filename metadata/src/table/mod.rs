//! Table metadata, and the commits that change it.
//!
//! [`TableMetadata`] is one version of a table, in any format version from 1 to 3. Reading a file
//! fills in what old writers left out, so the rest of the code sees one shape.
//!
//! A commit never changes a version in place. [`Base::apply`] applies its [`TableUpdate`]s in order
//! to a copy, and fails as a whole if any of them does. Some rules can only be checked at the end,
//! because a commit may pass through a state that is not valid by itself. A new table is built in
//! the same way, by [`NewTable`], from empty metadata.
//!
//! [`TableMetadata::expiry`] works out which snapshots a table no longer has to keep. [`Append`]
//! says whether a commit that comes too late can be put on its branch's new head.

mod append;
mod builder;
mod create;
mod document;
mod footprint;
mod history;
mod past;
mod read;
mod requirement;
mod retention;
mod streaming;
mod structure;
mod transforms;
mod update;

pub use append::Append;
pub use builder::{Base, NewTable};
pub use create::TableDefinition;
pub use document::{EncryptionKey, MetadataLogEntry, SnapshotLogEntry, TableMetadata};
pub use requirement::TableRequirement;
pub use retention::{DEFAULT_MAX_SNAPSHOT_AGE_MS, Expiry, Retention};
pub use streaming::{
    DEFAULT_MAX_STREAMING_AGE_MS, KeptForWriter, MAX_STREAMING_AGE_PROPERTY, StreamingWriter,
};
pub use update::TableUpdate;

const DEFAULT_FORMAT_VERSION: u8 = 2;
const NEWEST_FORMAT_VERSION: u8 = 3;

/// Returns the format version, and fails unless this crate supports it.
fn supported_version(version: i64) -> crate::Result<u8> {
    match u8::try_from(version) {
        Ok(version @ 1..=NEWEST_FORMAT_VERSION) => Ok(version),
        _ => Err(crate::Error::Invalid(format!(
            "Unsupported table format version {version}: versions 1 to {NEWEST_FORMAT_VERSION} \
             are supported"
        ))),
    }
}
