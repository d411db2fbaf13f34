//! The JSON bodies of Nunatak's HTTP APIs, as Rust types.
//!
//! The server has two APIs. Engines use the catalog API, which is the Iceberg REST protocol
//! ([`iceberg`], [`scan`], [`delegation`] and [`oauth`]) plus Apache Polaris's generic tables and
//! policies ([`generic`] and [`policy`]). Administrators use the [`management`] API. Both report a
//! failure as an [`error::ErrorResponse`].
//!
//! These types describe shapes and carry no rules. A name here is a plain `String`, and the code
//! that uses a value checks it. They are written from the server's point of view: a field that only
//! the server may set is ignored when a body is parsed, and a [`Secret`] can be parsed but never
//! serialized. Some types are also stored in the database as JSON. Those say so, and a change to
//! them must still read what was stored before.
//!
//! `openapi.json`, beside this crate's sources, is generated from the server's handlers and these
//! types. The doc comments on the types become its descriptions.

pub mod coerce;
pub mod delegation;
pub mod error;
pub mod generic;
pub mod iceberg;
pub mod management;
pub mod notification;
pub mod oauth;
pub mod opa;
pub mod policy;
pub mod scan;
mod secret;
mod verbatim;

use std::collections::BTreeMap;

pub use secret::Secret;
pub use verbatim::{KeepsVerbatim, Verbatim};

/// Properties or settings, as strings, sorted by key.
pub type StringMap = BTreeMap<String, String>;

/// The path of the catalog API. Iceberg clients are given the server's address with this appended.
pub const CATALOG_PATH: &str = "/api/catalog";
