//! The backends of `EXTERNAL` catalogs, which leave tables where another catalog records them.
//!
//! To add one, write a module with a [`CatalogFactory`] and list it in [`FACTORIES`]. [`Upstream`] puts the
//! same limits, refusals and records around them all.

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
