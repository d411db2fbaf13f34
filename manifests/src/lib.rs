//! Everything that opens a table's manifests and data files.
//!
//! The `iceberg` crate reads and writes the data files that are compacted. It has no part in planning, or in writing
//! manifests: its evaluators and its index of deletes are private, its tasks lack statistics, and it cannot read the
//! manifests of a table with a geometry column.

// A few helpers of the shared types have their only callers in `compact::rewrite`.
#![cfg_attr(not(feature = "compaction"), allow(dead_code))]

mod avro;
mod compact;
mod datum;
mod filter;
mod health;
mod manifest;
mod manifest_list;
mod names;
mod paths;
mod plan;
mod reachable;
mod statistics;
mod thread;
mod transform;
mod write;

pub use compact::{Compacted, Group, Limits, Obstacles, Selection};
pub use health::health;
pub use paths::{files_in, manifests_in, missing_manifest};
pub use plan::{Cursor, Manifests, Page, PinnedScan, keeps_to_its_folders};
pub use reachable::{Reachable, Released};
pub use write::{Merges, Proposal, Rewriter};
