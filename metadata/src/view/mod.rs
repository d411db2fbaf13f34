//! View metadata, and the commits that change it.
//!
//! A view's [`ViewMetadata`] holds its recent [`ViewVersion`]s, one of which is current. Each
//! version has a schema, and the query in one or more SQL dialects. To replace a view, a client
//! adds a version and makes it current, and the oldest versions then expire.
//!
//! Commits work as for tables: [`ViewRequirement::check`] checks each requirement, and
//! [`ViewMetadata::apply`] applies the updates to a copy. Unlike a table, a view has no log of its
//! earlier metadata files.

mod builder;
mod document;
mod update;

pub use builder::ViewDefinition;
pub use document::{Representation, VersionLogEntry, ViewMetadata, ViewVersion};
pub use update::{ViewRequirement, ViewUpdate};

const FORMAT_VERSION: i64 = 1;

fn check_format_version(version: i64) -> crate::Result<()> {
    crate::error::ensure!(
        version == FORMAT_VERSION,
        "Unsupported view format version {version}: only version {FORMAT_VERSION} exists"
    );
    Ok(())
}
