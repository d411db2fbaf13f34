//! The backends of `EXTERNAL` catalogs, whose tables are recorded by another catalog: the
//! *upstream*.
//!
//! # From settings to a request
//!
//! Each `connectionType` has a [`CatalogFactory`]. It checks a catalog's [`Settings`] and makes a
//! [`Connection`], which holds what all requests share, such as sockets and tokens. For each
//! request the server lends a [`Context`], and the connection makes a short-lived
//! [`Catalog`](nunatak_catalog::Catalog) from it. The server reaches all of this through
//! [`Upstream`], which gives every backend the same time limits, the same limit on concurrency, the
//! same refusal of what it cannot do, and the same record of each change.
//!
//! This crate knows nothing of the server's database, of grants, or of who is asking. What has to
//! be stored on our side goes through the [`Ledger`], which the server implements.
//!
//! # Two kinds of backend
//!
//! Most upstreams only record which metadata file is current: Hadoop, Hive, Glue, JDBC and Nessie.
//! Their backends implement [`PointerStore`](nunatak_catalog::PointerStore), and the commit loop of
//! `nunatak-catalog` writes the metadata. An Iceberg REST service, Unity included, writes its own
//! metadata, so its backend implements `Catalog` directly and forwards each commit.
//!
//! # What every backend must ensure
//!
//! - A failed change says whether it may have happened. A change that certainly did not happen can
//!   be retried, and its files deleted. One whose reply was lost must keep its files.
//! - Every host and path in the settings goes through the guards in [`Settings::environment`],
//!   because whoever edits a catalog must not be able to steer the server.
//! - No table gets a folder that overlaps another's, because credentials are vended by folder.
//! - No error quotes a secret, because its message goes to the client.
//!
//! To add a backend, write a module with a [`CatalogFactory`] and list it in `FACTORIES`.

mod check;
mod factory;
mod fault;
mod glue;
mod hadoop;
mod hive;
mod jdbc;
mod ledger;
mod metastore;
mod nessie;
mod occupants;
mod overlap;
mod placement;
mod rest;
mod settings;
mod supervised;
#[cfg(test)]
mod testing;
mod transport;
mod unity;
mod upstream;

pub use factory::{CatalogFactory, Connection, Context};
pub use ledger::{Announcement, Change, Ledger, Remains, Sweep};
use nunatak_catalog::{ErrorKind, Result};
pub use rest::PASSING_PROPERTY;
pub use settings::Settings;
pub use upstream::Upstream;

const FACTORIES: &[&dyn CatalogFactory] = &[
    &glue::Factory,
    &hadoop::Factory,
    &hive::Factory,
    &jdbc::Factory,
    &nessie::Factory,
    &rest::Factory,
    &unity::Factory,
];

/// Finds the factory of a `connectionType`. The error for an unknown type lists the known ones.
pub fn factory(connection_type: &str) -> Result<&'static dyn CatalogFactory> {
    FACTORIES
        .iter()
        .copied()
        .find(|factory| factory.connection_type() == connection_type)
        .ok_or_else(|| {
            let known: Vec<_> = FACTORIES
                .iter()
                .map(|factory| factory.connection_type())
                .collect();
            ErrorKind::BadRequest.with(format!(
                "connectionType {connection_type} is not supported; use one of {}, ROUTED",
                known.join(", ")
            ))
        })
}
