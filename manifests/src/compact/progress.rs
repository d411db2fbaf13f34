//! Counts the files and the rows that a compaction has read.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How far a compaction has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The data files that have been read or skipped.
    pub files: u64,
    /// The rows that have been read or skipped, deleted ones included.
    pub rows: u64,
}

impl Progress {
    pub(super) fn add(&mut self, more: Self) {
        self.files = self.files.saturating_add(more.files);
        self.rows = self.rows.saturating_add(more.rows);
    }
}

pub(super) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The progress of one group. A group may start again, so it adds to the job's progress only what
/// goes beyond its furthest try, and that never moves back.
pub(super) struct Tally {
    of_job: Arc<Mutex<Progress>>,
    /// Where the current try is, and the furthest that any has come.
    own: Mutex<(Progress, Progress)>,
}

impl Tally {
    pub fn new(of_job: Arc<Mutex<Progress>>) -> Arc<Self> {
        Arc::new(Self {
            of_job,
            own: Mutex::default(),
        })
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let (current, furthest) = &mut *lock(&self.own);
        change(current);
        let beyond = Progress {
            files: current.files.saturating_sub(furthest.files),
            rows: current.rows.saturating_sub(furthest.rows),
        };
        furthest.add(beyond);
        lock(&self.of_job).add(beyond);
    }

    /// Returns where the current try is.
    pub fn position(&self) -> Progress {
        lock(&self.own).0
    }

    pub fn move_to(&self, position: Progress) {
        self.update(|current| *current = position);
    }

    pub fn add_files(&self, files: u64) {
        self.update(|current| current.add(Progress { files, rows: 0 }));
    }

    pub fn add_rows(&self, rows: u64) {
        self.update(|current| current.add(Progress { files: 0, rows }));
    }
}
