//! Storage locations, the files at them, and the credentials by which clients reach those files.
//!
//! A [`Storage`] belongs to one catalog and refuses every location outside that catalog's area, so
//! its callers cannot forget the check. Every address that comes from a catalog's settings is contacted
//! through [`GuardedHttp`].
//!
//! It takes an [`Eraser`] to destroy a file, apart from a [`Draft`] of the caller's own. The methods of `Storage` that
//! do so without one are deprecated, and no crate of Nunatak compiles with a call to them.

mod aws;
mod azure;
mod check;
mod cloud;
mod draft;
mod eraser;
mod error;
mod expiring;
mod gcs;
mod guard;
#[cfg_attr(not(feature = "hdfs"), path = "hdfs/disabled.rs")]
mod hdfs;
mod http;
mod local;
mod location;
mod reader;
mod s3;
mod storage;
mod tree;
mod upload;
mod vending;

pub use aws::{AwsIdentity, AwsRole, ambient_aws_region, aws_endpoint};
pub use check::is_scratch_folder;
pub use cloud::Environment;
pub use draft::{Draft, DraftId};
pub use eraser::Eraser;
pub use error::{Error, Result};
pub use gcs::GoogleIdentity;
pub use guard::AllowedHosts;
pub use http::GuardedHttp;
pub use local::LocalFolders;
pub use location::Location;
pub use reader::TableReader;
pub use storage::Storage;
pub use tree::{Children, DatedFile, Exclusive};
pub use upload::Upload;
pub use vending::{Access, Scope};
