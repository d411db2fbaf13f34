//! What the threads of one try at rewriting a group share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nunatak_catalog::{Document, Error, ErrorKind};
use nunatak_metadata::table::TableMetadata;

use super::memory::Allowance;
use super::progress::{Tally, lock};
use super::{Cleaning, Group};
use crate::Rewriter;
use crate::manifest::{Entry, FileKey};

/// The kind of an error that leaves files to Spark, and that more memory or a smaller group would
/// not mend. Its message completes the sentence "Skipped N file(s), since …".
pub(super) const OBSTACLE: ErrorKind = ErrorKind::Unprocessable;

pub(super) struct Attempt {
    pub rewriter: Arc<Rewriter>,
    pub table: Arc<Document>,
    pub group: Arc<Group>,
    pub allowance: Arc<Allowance>,
    pub tally: Arc<Tally>,
    pub faults: Arc<Faults>,
}

impl Attempt {
    /// What the rows pass on their way, if they go to a cleaned table.
    pub fn cleaning(&self) -> Option<&Cleaning> {
        Some(&self.group.recipe.cleaned.as_ref()?.cleaning)
    }

    /// The table that the new files are for.
    pub fn output_table(&self) -> nunatak_catalog::Result<&TableMetadata> {
        let cleaned = self.cleaning().map(|cleaning| &cleaning.table);
        cleaned.unwrap_or(&self.table).table()
    }

    /// Whether the new files keep the rows' ids. Their gaps would tell of a cleaned table's hidden
    /// rows.
    pub fn keeps_lineage(&self) -> bool {
        let has_lineage = |table: &TableMetadata| table.format_version() > 2;
        self.cleaning().is_none() && self.table.table().is_ok_and(has_lineage)
    }
}

/// A data file that stays as it is, because it or one of its delete files cannot be read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unreadable {
    /// The path of the file that is at fault.
    pub path: String,
    pub cause: String,
}

/// Why a file has been given up.
#[derive(Clone)]
pub(super) enum Fault {
    /// The server cannot rewrite it, for this reason, but Spark may.
    Obstacle(String),
    Unreadable(Unreadable),
}

/// The faults that have turned up in a group's files. They outlast the tries, so that a try which
/// fails in the middle of a file is repeated without it.
#[derive(Default)]
pub(super) struct Faults(Mutex<HashMap<FileKey, Fault>>);

impl Faults {
    /// Records an error from reading a file, if the file is to blame for it. Any other error is
    /// returned.
    pub fn blame(&self, file: &Entry, error: Error) -> Result<Fault, Error> {
        let unreadable = |cause| {
            let path = file.path.to_string();
            Fault::Unreadable(Unreadable { path, cause })
        };
        let fault = match error.kind {
            ErrorKind::BadRequest => unreadable(error.message),
            ErrorKind::NotFound => unreadable("it is not in storage".into()),
            OBSTACLE => Fault::Obstacle(error.message),
            _ => return Err(error),
        };
        lock(&self.0).insert(file.key(), fault.clone());
        Ok(fault)
    }

    pub fn of(&self, file: &Entry) -> Option<Fault> {
        lock(&self.0).get(&file.key()).cloned()
    }

    pub fn files(&self) -> usize {
        lock(&self.0).len()
    }
}
