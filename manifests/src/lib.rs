//! Everything that opens a table's manifests.
//!
//! Scans are planned as Java plans them. The `iceberg` crate has no part in that: its evaluators and its index of
//! deletes are private, its tasks lack statistics, and it cannot read the manifests of a table with a geometry column.

mod avro;
mod datum;
mod filter;
mod manifest;
mod manifest_list;
mod names;
mod paths;
mod plan;
mod statistics;
mod transform;

pub use paths::{files_in, manifests_in};
pub use plan::{Cursor, Manifests, Page, PinnedScan};
