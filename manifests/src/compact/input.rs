//! A data file that may be rewritten, with its deletes.

use std::collections::HashSet;

use nunatak_api_spec::scan::{Content, FileFormat};

use super::PREFIX;
use crate::plan::LiveFile;

// A file that is not small is still rewritten if it has this many position delete files, or if this
// share of its rows is deleted.
const MANY_DELETE_FILES: usize = 10;
const MANY_DELETED_PERCENT: i64 = 30;

/// A data file, with the delete files that apply to it.
#[derive(Clone)]
pub(super) struct Input {
    pub file: LiveFile,
    pub deletes: Vec<LiveFile>,
}

/// Whether a position delete file that applies to a data file by its partition cannot name that
/// file, because a compaction made up the file's name after the delete file was committed.
/// Otherwise a group's new file would keep alive the delete files that the job's next commit has
/// used up.
fn is_older_than_output(delete: &LiveFile, data: &LiveFile) -> bool {
    let committed = |file: &LiveFile| file.entry.file_sequence_number(&file.listed);
    let name = data.entry.path.rsplit('/').next().unwrap_or_default();
    delete.entry.content == Content::PositionDeletes
        && !names_one_file(delete)
        && name.starts_with(PREFIX)
        && committed(delete)
            .zip(committed(data))
            .is_some_and(|(delete, data)| delete < data)
}

fn names_one_file(delete: &LiveFile) -> bool {
    let deletes = delete.entry.deletes.as_ref();
    deletes.is_some_and(|deletes| deletes.target.is_some())
}

impl Input {
    /// `deletes` are those that a scan would apply to the file.
    pub fn new(file: LiveFile, mut deletes: Vec<LiveFile>) -> Self {
        deletes.retain(|delete| !is_older_than_output(delete, &file));
        Self { file, deletes }
    }

    pub fn bytes(&self) -> u64 {
        self.file.entry.size.unsigned_abs()
    }

    /// Whether the file's deletes alone make it worth rewriting. One equality delete does, because
    /// many readers refuse a table that has any.
    pub fn has_costly_deletes(&self) -> bool {
        let is_equality = |delete: &LiveFile| delete.entry.content == Content::EqualityDeletes;
        // A delete file that does not name this data file may have its rows in others.
        let own = self.deletes.iter().filter(|delete| names_one_file(delete));
        let deleted = own
            .map(|delete| delete.entry.records)
            .fold(0, i64::saturating_add);
        let threshold = self.file.entry.records.saturating_mul(MANY_DELETED_PERCENT);
        let has_many_deleted_rows = deleted > 0 && deleted.saturating_mul(100) >= threshold;
        has_many_deleted_rows
            || self.deletes.len() >= MANY_DELETE_FILES
            || self.deletes.iter().any(is_equality)
    }

    /// Returns why this file cannot be rewritten, as far as the manifests tell. `key_columns` are
    /// the columns on which we can apply equality deletes.
    pub fn obstacle(&self, key_columns: &HashSet<i32>) -> Option<&'static str> {
        let mut files = self
            .deletes
            .iter()
            .chain([&self.file])
            .map(|file| &file.entry);
        files.find_map(|file| {
            let mut keys = file
                .deletes
                .iter()
                .flat_map(|deletes| &deletes.equality_ids);
            if file
                .key_metadata
                .as_ref()
                .is_some_and(|key| !key.is_empty())
            {
                Some("they are encrypted")
            } else if matches!(file.format, FileFormat::Avro | FileFormat::Orc) {
                Some("they, or their delete files, are not Parquet")
            } else if file.content == Content::EqualityDeletes
                && !keys.all(|id| key_columns.contains(id))
            {
                Some("they have equality deletes on a nested or dropped column")
            } else {
                None
            }
        })
    }
}
