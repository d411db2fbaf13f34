//! Everything that the catalog server does, apart from speaking HTTP.
//!
//! A request passes through three parts, always in this order:
//!
//! 1. [`authn`] turns a token or a console session into a `Caller`. It says who is asking.
//! 2. A function in [`operations`] states what the caller wants, as an action.
//! 3. The [`gate`] checks that action against the caller's grants, and returns a permit. The
//!    permit is the operation's only way to a catalog, to the database or to a storage credential.
//!
//! So an operation cannot forget to authorize, and a protocol cannot go around the operations: this
//! crate exports neither the store nor the open catalogs.
//!
//! `catalogs` turns a catalog's stored definition into a working backend, and keeps the one cache of
//! those. `jobs` runs the work that outlasts a request, such as purges and compactions, on the same
//! open catalogs. Each change leaves a record in the audit trail, in the change's own transaction,
//! and `events` serves those records to subscribers. [`idempotency`] lets a client repeat a change
//! safely.
//!
//! [`connect`] and [`Connected::start`] put the parts together from a [`Config`].

mod audit;
pub mod authn;
mod background;
mod bootstrap;
mod catalogs;
mod cleaned;
mod compaction;
mod config;
mod delta;
mod events;
mod features;
pub mod gate;
pub mod idempotency;
mod jobs;
mod memory;
mod monitor;
pub mod offline;
pub mod operations;
mod policy;
mod start;
mod webhook;

pub use config::Config;
pub use jobs::spark::SparkAddress;
pub use memory::MemoryLimit;
pub use monitor::Monitor;
pub use nunatak_store::data_dir::{SECRET_KEY_FILE, SQLITE_FILE, WAREHOUSE};
pub use nunatak_store::{CATALOG_ADMIN, DatabaseUrl, JOB_KIND_NAMES, JobKind, PostgresOptions};
pub use start::{Connected, Service, Shutdown, StartError, Started, connect};
