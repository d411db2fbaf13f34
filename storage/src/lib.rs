//! Storage locations, and reading and writing the files at them.
//!
//! A [`Storage`] belongs to one catalog and refuses every location outside that catalog's area, so
//! its callers cannot forget the check.

mod error;
mod local;
mod location;
mod storage;

pub use error::{Error, Result};
pub use local::LocalFolders;
pub use location::Location;
pub use storage::Storage;
