//! The JSON bodies of Nunatak's HTTP APIs. They carry no rules: names and values are checked by the
//! code that uses them.
//!
//! `openapi.json` beside this crate is generated from the server's handlers and these types.

pub mod delegation;
pub mod error;
pub mod generic;
pub mod iceberg;
pub mod management;
pub mod oauth;
pub mod policy;
pub mod scan;
mod secret;
mod verbatim;

use std::collections::BTreeMap;

pub use secret::Secret;
pub use verbatim::{KeepsVerbatim, Verbatim};

pub type StringMap = BTreeMap<String, String>;

/// The path of the address that Iceberg clients are given.
pub const CATALOG_PATH: &str = "/api/catalog";
