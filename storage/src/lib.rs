//! Storage locations, the files at them, and the credentials with which clients reach those files.
//!
//! This crate covers local files, S3, Azure, Google Cloud Storage and HDFS. It knows nothing of
//! tables or grants: its callers decide who may do what, and this crate keeps them inside the
//! folders that they were given.
//!
//! # Locations and allowed locations
//!
//! A [`Location`] is a file or folder in one canonical spelling, so two locations can be compared
//! as text. A [`Storage`] belongs to one catalog. It holds the catalog's *allowed locations*, also
//! called its area, and refuses to read or write anywhere else, so a caller cannot forget that
//! check. A local path must also lie in the operator's [`LocalFolders`], and is checked again after
//! its symbolic links have been followed. The result of following them is the *real* location.
//!
//! There is one exception. A credential that an upstream catalog has vended may be used outside the
//! area, through [`TableReader`] or [`Storage::confined_to`].
//!
//! # Destroying files
//!
//! Anyone who holds a `Storage` can read files and create new ones. To delete, move or overwrite a
//! file takes an [`Eraser`], which only the first owner of the `Storage` can make. The exceptions
//! are empty folders and a [`Draft`], which is a file whose name its writer has just generated. The
//! methods of `Storage` that destroy other files are deprecated, and no crate of Nunatak compiles
//! with a call to them.
//!
//! # Giving clients access
//!
//! Engines read and write data files themselves. A [`Scope`] states what one principal may reach:
//! one table's folders, at one level of [`Access`]. The server can *vend* a short-lived credential
//! that the cloud confines to the scope ([`Storage::vend`]). On S3 it can also sign each of the
//! client's requests, after checking it against the scope ([`Storage::sign`]).
//!
//! # The outbound guard
//!
//! Whoever edits a catalog chooses addresses that the server will contact, and must not be able to
//! reach the server's private network that way. So every HTTP address from a catalog's settings is
//! contacted through [`GuardedHttp`], which applies the rules of [`AllowedHosts`]. A store's error
//! text is never passed on either, because it can quote a token.
//!
//! All connections, guarded or not, leave by the operator's [`Egress`]: its proxy, if there is one,
//! and its certificate authorities.
//!
//! # Storage types and features
//!
//! Each remote storage type is a module that implements the private trait `Cloud`, and
//! [`Storage::open`] chooses among them. HDFS needs the Cargo feature `hdfs`, which is on by
//! default.

mod aws;
mod azure;
mod check;
mod cloud;
mod download;
mod draft;
mod egress;
mod eraser;
mod error;
mod expiring;
mod gcs;
mod guard;
#[cfg_attr(not(feature = "hdfs"), path = "hdfs/disabled.rs")]
mod hdfs;
mod http;
mod lifetime;
mod local;
mod location;
mod odd_keys;
mod reader;
mod resolver;
mod s3;
mod storage;
mod throttling;
mod token_service;
mod tree;
mod upload;
mod vending;

pub use aws::{AwsIdentity, AwsRole, TableBucket, ambient_aws_region, aws_endpoint};
pub use check::is_scratch_folder;
pub use cloud::Environment;
pub use download::Download;
pub use draft::{Draft, DraftId};
pub use egress::{Authorities, Egress, OutboundProxy};
pub use eraser::Eraser;
pub use error::{Error, Result};
pub use gcs::GoogleIdentity;
pub use guard::AllowedHosts;
pub use http::GuardedHttp;
pub use local::LocalFolders;
pub use location::Location;
pub use reader::TableReader;
pub use storage::Storage;
pub use tree::{Children, DatedFile, Exclusive, Listed};
pub use upload::Upload;
pub use vending::{Access, Scope};
