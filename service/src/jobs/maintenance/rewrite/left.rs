//! Tells a job's record what a compaction has left undone.

use std::collections::BTreeMap;

use nunatak_manifests::Unreadable;

use crate::jobs::maintenance::Journal;

/// A job names this many files that it cannot read, and counts the others.
const MAX_NAMED_FILES: usize = 10;

/// The data files that a compaction leaves as they are, and that Spark is not asked for.
#[derive(Default)]
pub(super) struct Left {
    /// Writers have changed these.
    pub given_up: u64,
    /// These are beyond the job's limits.
    pub for_later: u64,
    /// For some files that cannot be read, the cause and the number of data files that it affects.
    named: BTreeMap<String, (String, u64)>,
    /// The data files that other such files affect.
    unnamed: u64,
}

impl Left {
    pub fn add_unreadable(&mut self, file: &Unreadable) {
        if self.named.len() < MAX_NAMED_FILES || self.named.contains_key(&file.path) {
            let named = self.named.entry(file.path.clone());
            named.or_insert_with(|| (file.cause.clone(), 0)).1 += 1;
        } else {
            self.unnamed += 1;
        }
    }

    pub fn report(self, journal: &mut Journal<'_>) {
        let note = |verb: &str, files: u64, reason: &str| {
            format!("{verb} {files} file(s), since {reason}")
        };
        let changed = "some of them gained deletes, or were removed or appended again";
        let too_much = "they are beyond what one job takes on. The next job starts with the oldest";
        for (verb, files, reason) in [
            ("Gave up", self.given_up, changed),
            ("Left", self.for_later, too_much),
        ] {
            if files > 0 {
                journal.postpone(note(verb, files, reason), Some(files));
            }
        }
        for (path, (cause, files)) in self.named {
            let reason = format!("{path} cannot be read: {cause}");
            journal.skip(note("Skipped", files, &reason), Some(files));
        }
        if self.unnamed > 0 {
            let reason = "yet more files cannot be read";
            journal.skip(note("Skipped", self.unnamed, reason), Some(self.unnamed));
        }
    }
}
