//! Packs small Parquet files into larger ones, and applies their deletes.
//!
//! A new file takes the sequence number of the snapshot that it was read from, so an equality delete that is committed
//! meanwhile applies to it too. Any other change to a group's files or to their deletes makes it give the group up.

#[cfg(feature = "compaction")]
mod rewrite;
mod select;

/// Stands in for the module that needs Arrow, Parquet and the `iceberg` crate.
#[cfg(not(feature = "compaction"))]
mod rewrite {
    use std::sync::Arc;

    use nunatak_catalog::{Document, ErrorKind, Result};

    use crate::{Compacted, Group, Rewriter};

    pub(super) async fn compact(
        _: &Arc<Rewriter>,
        _: &Arc<Document>,
        _: Group,
    ) -> Result<Compacted> {
        Err(ErrorKind::Unsupported
            .with("Cannot rewrite data files: this build lacks the Cargo feature `compaction`"))
    }
}

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use nunatak_api_spec::scan::Content;
use nunatak_catalog::{Document, Result};
use nunatak_metadata::table::TableMetadata;
use select::Input;
pub(crate) use select::Selector;
pub use select::{Group, Limits, Obstacles, Selection};

use crate::manifest::{Entry, FileKey};
use crate::plan::{File, for_each_file};
use crate::write::{Line, Revision};
use crate::{Proposal, Rewriter, thread};

/// A group whose rows are in a new file, which no snapshot names yet.
pub struct Compacted {
    inputs: Vec<Input>,
    /// `None` if every row had been deleted.
    output: Option<Arc<Entry>>,
    /// Of the table and its snapshot, when they were read.
    format_version: u8,
    sequence_number: i64,
    pub obstacles: Obstacles,
}

impl Compacted {
    fn still_applies(&self, delete: &File) -> bool {
        delete.entry.content == Content::EqualityDeletes
            && delete
                .sequence_number()
                .is_ok_and(|number| number > self.sequence_number)
    }

    /// The inputs as the table has them now, unless one has gone or no longer has the rows that were read.
    fn unchanged<'a>(
        &self,
        table: &TableMetadata,
        present: &'a HashMap<FileKey, Vec<Input>>,
    ) -> Option<Vec<&'a Input>> {
        let traits = |Input { file, deletes }: &Input| {
            let applied = deletes
                .iter()
                .filter(|delete| !self.still_applies(delete))
                .map(|delete| delete.entry.key());
            (
                file.sequence_number().ok(),
                file.entry.first_row_id(&file.listed),
                applied.collect::<BTreeSet<_>>(),
            )
        };
        let if_same = |then: &Input| match &present.get(&then.file.entry.key())?[..] {
            [now]
                if traits(now) == traits(then) && table.format_version() == self.format_version =>
            {
                Some(now)
            }
            _ => None,
        };
        self.inputs.iter().map(if_same).collect()
    }
}

impl Rewriter {
    /// Writes the live rows of a group's files into one new file, and commits nothing. `table` is
    /// the version of the table in which the group was selected.
    ///
    /// Without the Cargo feature `compaction`, this fails with `ErrorKind::Unsupported`.
    pub async fn compact(
        self: &Arc<Self>,
        table: &Arc<Document>,
        group: Group,
    ) -> Result<Compacted> {
        rewrite::compact(self, table, group).await
    }

    /// Also returns how many files it has given up. There is no snapshot if that is all of them.
    pub async fn propose_compaction(
        self: &Arc<Self>,
        latest: Arc<Document>,
        groups: Arc<[Compacted]>,
    ) -> Result<(Option<Proposal>, u64)> {
        let rewriter = Arc::clone(self);
        thread::run(async move || {
            let (revision, given_up) = rewriter.revision(latest.table()?, &groups).await?;
            Ok((rewriter.propose(latest.table()?, revision).await?, given_up))
        })
        .await
    }

    async fn revision(
        &self,
        table: &TableMetadata,
        groups: &[Compacted],
    ) -> Result<(Revision, u64)> {
        let inputs = groups.iter().flat_map(|group| &group.inputs);
        let mut present: HashMap<_, Vec<Input>> = inputs
            .map(|input| (input.file.entry.key(), Vec::new()))
            .collect();
        // The delete files that some file which stays has need of.
        let mut needed = HashSet::new();
        for_each_file(table, &self.manifests, |file, deletes| {
            match present.get_mut(&file.entry.key()) {
                Some(entries) => entries.push(Input { file, deletes }),
                None => needed.extend(deletes.iter().map(|delete| delete.entry.key())),
            }
        })
        .await?;

        let mut revision = Revision::default();
        let mut given_up = 0;
        for group in groups {
            let Some(inputs) = group.unchanged(table, &present) else {
                let staying = group
                    .inputs
                    .iter()
                    .filter_map(|input| present.get(&input.file.entry.key()))
                    .flatten();
                needed.extend(
                    staying
                        .flat_map(|input| &input.deletes)
                        .map(|delete| delete.entry.key()),
                );
                given_up += group.inputs.len() as u64;
                continue;
            };
            for Input { file, deletes } in &inputs {
                needed.extend(
                    deletes
                        .iter()
                        .filter(|delete| group.still_applies(delete))
                        .map(|delete| delete.entry.key()),
                );
                revision.removed.extend(
                    deletes
                        .iter()
                        .chain([file])
                        .map(|file| (file.entry.key(), file.clone())),
                );
            }
            if let Some((output, first)) = group.output.clone().zip(inputs.first()) {
                let line = Line::added(output, self.snapshot_id, group.sequence_number);
                revision
                    .added
                    .entry(first.file.listed.spec_id)
                    .or_default()
                    .push(line);
            }
        }
        revision.removed.retain(|key, _| !needed.contains(key));
        revision.manifests = revision
            .removed
            .values()
            .map(|file| file.listed.path.clone())
            .collect();
        Ok((revision, given_up))
    }
}
