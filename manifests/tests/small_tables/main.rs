//! Tests of the crate's public items, on small tables in temporary folders.
//!
//! No engine takes part. `support` writes the manifests with an Avro writer of its own, so a
//! mistake that the crate's reader and writer share does not cancel out.

#![cfg(test)]

#[cfg(feature = "compaction")]
mod column_types;
#[cfg(feature = "compaction")]
mod compaction;
#[cfg(feature = "compaction")]
mod compaction_memory;
mod damage;
mod filters;
mod memory;
mod merging;
mod miscounts;
mod planning;
mod reachable;
mod selection;
#[cfg(feature = "compaction")]
mod sorting;
mod support;
