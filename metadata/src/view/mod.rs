//! View metadata, and the commits that change it.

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
