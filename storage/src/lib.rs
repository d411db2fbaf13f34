//! Storage locations, the files at them, and the credentials by which clients reach those files.
//!
//! A [`Storage`] belongs to one catalog and refuses every location outside that catalog's area, so
//! its callers cannot forget the check. Every address that comes from a catalog's settings is contacted
//! through [`GuardedHttp`].

mod azure;
mod check;
mod cloud;
mod error;
mod expiring;
mod gcs;
mod guard;
mod http;
mod local;
mod location;
mod s3;
mod storage;
mod vending;

pub use cloud::Environment;
pub use error::{Error, Result};
pub use guard::AllowedHosts;
pub use http::GuardedHttp;
pub use local::LocalFolders;
pub use location::Location;
pub use storage::Storage;
pub use vending::{Access, Scope};
