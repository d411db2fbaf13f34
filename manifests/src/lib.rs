//! Everything that opens an Iceberg table's manifests and data files: scan planning, and the parts
//! of table maintenance that read or write those files.
//!
//! # The model
//!
//! A snapshot names a *manifest list*, the list names *manifests*, and each manifest has an *entry*
//! for each of its data files or delete files. An entry may leave out its snapshot id, its sequence
//! numbers and its first row id, and then inherits them from the manifest's row in the list. Lists
//! and manifests never change once written, so [`Manifests`] caches them in parsed form.
//!
//! This crate knows no catalog and commits nothing. The caller passes in a table's metadata and a
//! reader that is confined to that table's files, and then acts on the result.
//!
//! # What it offers, and what must hold
//!
//! - **Planning.** [`PinnedScan`] turns a scan request into pages of files. A plan may hold files
//!   without a matching row, but never lacks a file that has one.
//! - **Finding unused files.** [`Reachable`] tells snapshot expiry and orphan removal which files a
//!   table still needs, and tells a purge which files it has. In any doubt it keeps a file.
//! - **Rewriting.** [`Merges`] chooses small manifests and [`Selection`] chooses small data files.
//!   A [`Rewriter`] writes their replacements and returns a [`Proposal`], a snapshot that has the
//!   same rows as its parent.
//! - **Merging appends.** [`AppendMerger`] proves that a client's snapshot only adds files, and makes
//!   it anew on a later parent.
//! - **Restricting.** A [`Policy`] is the row filters and masks that apply to one reader, and a
//!   [`Cleaner`] keeps a copy of a table that shows no more than a policy allows.
//! - **Reporting.** [`health()`] counts a table's files and says which maintenance is due.
//!
//! # The feature `compaction`
//!
//! The `iceberg` crate, Arrow and Parquet serve only to read and write the data files that are
//! compacted. The Cargo feature `compaction`, which is on by default, brings them in. Without it
//! the public items are the same, and only the rewriting of data files fails.
//!
//! The `iceberg` crate has no part in planning or in writing manifests: its evaluators and its
//! index of deletes are private, its tasks lack statistics, and it cannot read the manifests of a
//! table with a geometry column.

// A few helpers of the shared types have their only callers in `compact::rewrite`.
#![cfg_attr(not(feature = "compaction"), allow(dead_code))]

mod avro;
mod compact;
mod completeness;
mod datum;
mod filter;
mod health;
mod manifest;
mod manifest_list;
mod names;
mod paths;
mod plan;
mod reachable;
mod restrict;
mod statistics;
mod thread;
mod transform;
mod write;

pub use compact::{
    Compacted, Compaction, Group, Limits, Obstacles, Options, Passes, Progress, Selection,
    Unreadable, Workspace,
};
pub use health::{Need, Survey, health};
pub use paths::{files_in, manifests_in, missing_manifest};
pub use plan::{Cursor, Dialect, Manifests, Page, PinnedScan, keeps_to_its_folders};
pub use reachable::{Reachable, Released, Unneeded};
pub use restrict::{
    CleanedVersion, Cleaner, CopyState, NeededFiles, Operator, Policy, Predicate, Rule, Step, Test,
    vended_folder,
};
pub use write::{AppendMerger, KeptMemory, Merges, Proposal, Rewriter};
