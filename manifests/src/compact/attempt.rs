//! What the threads of one try at rewriting a group share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nunatak_catalog::{Document, Error, ErrorKind};

use super::Group;
use super::memory::Allowance;
use super::progress::{Tally, lock};
use crate::Rewriter;
use crate::manifest::{Entry, FileKey};

pub(super) struct Attempt {
    pub rewriter: Arc<Rewriter>,
    pub table: Arc<Document>,
    pub group: Arc<Group>,
    pub allowance: Arc<Allowance>,
    pub tally: Arc<Tally>,
    pub damage: Arc<Damage>,
}

/// A data file that stays as it is, because it or one of its delete files cannot be read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unreadable {
    /// The path of the file that is at fault.
    pub path: String,
    pub cause: String,
}

/// The files of a group that have turned out to be damaged or missing. It outlasts the tries, so
/// that a try which fails in the middle of such a file is repeated without it.
#[derive(Default)]
pub(super) struct Damage(Mutex<HashMap<FileKey, Unreadable>>);

impl Damage {
    /// Records an error from reading a file, if the file is to blame for it. Any other error is
    /// returned.
    pub fn blame(&self, file: &Entry, error: Error) -> Result<Unreadable, Error> {
        let cause = match error.kind {
            ErrorKind::BadRequest => error.message,
            ErrorKind::NotFound => "it is not in storage".into(),
            _ => return Err(error),
        };
        let unreadable = Unreadable {
            path: file.path.to_string(),
            cause,
        };
        lock(&self.0).insert(file.key(), unreadable.clone());
        Ok(unreadable)
    }

    pub fn of(&self, file: &Entry) -> Option<Unreadable> {
        lock(&self.0).get(&file.key()).cloned()
    }

    pub fn files(&self) -> usize {
        lock(&self.0).len()
    }
}
