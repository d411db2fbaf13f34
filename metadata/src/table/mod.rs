//! Table metadata, and the commits that change it.

mod builder;
mod create;
mod document;
mod history;
mod read;
mod requirement;
mod retention;
mod structure;
mod update;

pub use builder::{Base, NewTable};
pub use create::TableDefinition;
pub use document::{EncryptionKey, MetadataLogEntry, SnapshotLogEntry, TableMetadata};
pub use requirement::TableRequirement;
pub use retention::{DEFAULT_MAX_SNAPSHOT_AGE_MS, Expiry, Retention};
pub use update::TableUpdate;

const DEFAULT_FORMAT_VERSION: u8 = 2;
const NEWEST_FORMAT_VERSION: u8 = 3;

fn supported_version(version: i64) -> crate::Result<u8> {
    let supported = u8::try_from(version)
        .ok()
        .filter(|version| (1..=NEWEST_FORMAT_VERSION).contains(version));
    supported.ok_or_else(|| {
        crate::Error::Invalid(format!(
            "Unsupported table format version {version}: versions 1 to {NEWEST_FORMAT_VERSION} are supported"
        ))
    })
}
