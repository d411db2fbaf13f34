//! Decides whether a commit that only appends may be put on a branch that has moved on.
//!
//! This is the part of that decision which the metadata alone can make. A snapshot's claim to be an
//! append still has to be proved from its manifests.

use std::collections::HashSet;

use super::{StreamingWriter, TableMetadata, TableRequirement, TableUpdate};
use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::snapshot::{MAIN_BRANCH, RefType, Snapshot, SnapshotRef};

/// What a summary says of its own files, which no merge changes.
const ADDITIONS: [&str; 4] = [
    "operation",
    "added-data-files",
    "added-records",
    "added-files-size",
];
/// A cherry-pick has one of these. Its client checks that the branch does not have those files yet.
const PUBLICATIONS: [&str; 2] = ["source-snapshot-id", "published-wap-id"];

/// A commit that adds snapshots of the operation `append` to one branch, and does nothing else.
#[derive(Debug)]
pub struct Append<'a> {
    branch: &'a str,
    /// The branch as the commit would leave it.
    reference: &'a SnapshotRef,
    /// Each is the parent of the next. There is at least one.
    snapshots: Vec<&'a Snapshot>,
    first: &'a Snapshot,
    /// The updates that give those snapshots their statistics, as Trino's inserts have.
    statistics: Vec<&'a TableUpdate>,
    requirements: &'a [TableRequirement],
}

fn summary_value<'a>(snapshot: &'a Snapshot, key: &str) -> Option<&'a str> {
    Some(snapshot.summary.as_ref()?.get(key)?)
}

/// The reason completes the sentence "The append was not merged, since …".
fn doubt_if(is_doubtful: bool, reason: &str) -> Result<()> {
    if is_doubtful {
        return Err(doubt(reason));
    }
    Ok(())
}

fn doubt(reason: &str) -> Error {
    Error::Conflict(reason.into())
}

impl<'a> Append<'a> {
    /// Returns `None` for any other commit. That includes one with no requirement on the branch,
    /// which is how a table is replaced.
    pub fn of(requirements: &'a [TableRequirement], updates: &'a [TableUpdate]) -> Option<Self> {
        let (branch, reference) = updates.iter().rev().find_map(|update| match update {
            TableUpdate::SetSnapshotRef {
                ref_name,
                reference,
            } => Some((ref_name, reference)),
            _ => None,
        })?;
        let mut statistics = Vec::new();
        let mut snapshots: Vec<&Snapshot> = Vec::new();
        for update in updates {
            let last_id = snapshots.last().map(|last| last.snapshot_id);
            match update {
                TableUpdate::AddSnapshot { snapshot }
                    if summary_value(snapshot, "operation") == Some("append")
                        && (last_id.is_none() || snapshot.parent_snapshot_id == last_id) =>
                {
                    snapshots.push(snapshot);
                }
                TableUpdate::SetSnapshotRef {
                    ref_name,
                    reference,
                } if ref_name == branch
                    && reference.ref_type == RefType::Branch
                    && Some(reference.snapshot_id) == last_id => {}
                TableUpdate::SetStatistics { statistics: file }
                    if Some(file.snapshot_id) == last_id =>
                {
                    statistics.push(update);
                }
                _ => return None,
            }
        }
        if snapshots.last()?.snapshot_id != reference.snapshot_id {
            return None;
        }
        let append = Self {
            branch,
            reference,
            first: snapshots.first()?,
            snapshots,
            statistics,
            requirements,
        };
        let is_guarded = requirements.iter().any(|each| append.is_its_guard(each));
        is_guarded.then_some(append)
    }

    /// Whether a requirement says that the branch is where the client built on it, or is yet to be
    /// made.
    fn is_its_guard(&self, requirement: &TableRequirement) -> bool {
        let TableRequirement::AssertRefSnapshotId { name, snapshot_id } = requirement else {
            return false;
        };
        name == self.branch
            && (snapshot_id.is_none() || *snapshot_id == self.first.parent_snapshot_id)
    }

    /// The snapshots as the client has sent them, the oldest first.
    pub fn snapshots(&self) -> &[&'a Snapshot] {
        &self.snapshots
    }

    /// Whether the table has these snapshots already, on whichever parent.
    pub fn is_in(&self, table: &TableMetadata) -> bool {
        self.snapshots.iter().all(|sent| {
            let is_same = |stored: Snapshot| {
                let agree = |key| summary_value(&stored, key) == summary_value(sent, key);
                ADDITIONS.into_iter().all(agree)
            };
            table.lineage(sent.snapshot_id).next().is_some_and(is_same)
        })
    }

    /// Returns the snapshot that the branch is at, if it exists.
    pub fn head_in(&self, table: &TableMetadata) -> Option<Snapshot> {
        let branch = table.refs.get(self.branch)?;
        let head = table.lineage(branch.snapshot_id).next();
        head.filter(|_| branch.ref_type == RefType::Branch)
    }

    /// Returns the branch's head, if the append may be put on it. Otherwise the error's message
    /// completes the sentence "The append was not merged, since …".
    pub fn new_parent(&self, table: &TableMetadata) -> Result<Snapshot> {
        let mut others = self.requirements.iter();
        let holds = |each| self.is_its_guard(each) || TableRequirement::check(each, table).is_ok();
        doubt_if(!others.all(holds), "another requirement fails too")?;
        let head = self.head_in(table);
        let head = head.ok_or_else(|| doubt("the table has no such branch"))?;
        doubt_if(table.is_encrypted(), "the table is encrypted")?;
        self.check_retention(table)?;
        for snapshot in &self.snapshots {
            check_snapshot(snapshot, table)?;
        }
        let missed = self.check_missed(table, head.snapshot_id)?;
        self.check_not_rolled_back(table, &missed)?;
        Ok(head)
    }

    /// A client repeats the branch's retention as it has loaded it, or gives none. Any other
    /// retention may be one that it means to set.
    fn check_retention(&self, table: &TableMetadata) -> Result<()> {
        let id = self.reference.snapshot_id;
        let is_kept = *self.reference == SnapshotRef::branch(id)
            || Some(self.reference) == self.moved_branch(table, id).as_ref();
        doubt_if(!is_kept, "the branch has another retention")
    }

    fn moved_branch(&self, table: &TableMetadata, snapshot_id: i64) -> Option<SnapshotRef> {
        Some(SnapshotRef {
            snapshot_id,
            ..table.refs.get(self.branch)?.clone()
        })
    }

    /// Goes through the snapshots that the branch has gained since the client loaded it, and returns
    /// their ids.
    fn check_missed(&self, table: &TableMetadata, head: i64) -> Result<HashSet<i64>> {
        let parent = self.first.parent_snapshot_id;
        let own = self.snapshots.iter().copied();
        let writers: Vec<_> = own.flat_map(StreamingWriter::all_in).collect();
        let mut missed = HashSet::new();
        for snapshot in table.lineage(head) {
            if Some(snapshot.snapshot_id) == parent {
                return Ok(missed);
            }
            let mut rivals = StreamingWriter::all_in(&snapshot).into_iter();
            doubt_if(
                rivals.any(|rival| writers.iter().any(|own| own.may_be(&rival))),
                "the same streaming writer has committed meanwhile",
            )?;
            missed.insert(snapshot.snapshot_id);
            if parent.is_none() && self.could_be_in_place_of(&snapshot) {
                return Ok(missed);
            }
        }
        Err(doubt(
            "the branch does not lead back to its parent: the table was rolled back or replaced, \
             or the parent has expired",
        ))
    }

    /// Whether a snapshot is the first of the empty branch that the client has seen. One that has
    /// replaced the table, or lost its parent to an expiry, has no parent either.
    fn could_be_in_place_of(&self, snapshot: &Snapshot) -> bool {
        let number = |of: &Snapshot| of.sequence_number.unwrap_or(0);
        let count = |key| summary_value(snapshot, key).unwrap_or("0");
        snapshot.parent_snapshot_id.is_none()
            && number(snapshot) == number(self.first)
            && count("total-data-files") == count("added-data-files")
    }

    /// Fails if `main` has had a snapshot since the client loaded it, and has lost it again. No other
    /// branch has a log to tell that by.
    fn check_not_rolled_back(&self, table: &TableMetadata, missed: &HashSet<i64>) -> Result<()> {
        let was_rolled_back = match self.first.sequence_number {
            _ if self.branch != MAIN_BRANCH => false,
            Some(number @ 1..) => has_lost_a_snapshot(table, number, missed),
            _ => self.has_returned_to_parent(table),
        };
        doubt_if(was_rolled_back, "the branch has been rolled back meanwhile")
    }

    /// Without sequence numbers, only the times show what has happened since the client's load.
    fn has_returned_to_parent(&self, table: &TableMetadata) -> bool {
        let log = table.snapshot_log.iter();
        let visits = log.filter(|entry| Some(entry.snapshot_id) == self.first.parent_snapshot_id);
        let mut returns = visits.skip(1);
        returns.any(|entry| entry.timestamp_ms >= self.first.timestamp_ms)
    }

    /// Returns the updates that add `snapshots`, which are this append's on a new parent. The branch
    /// keeps the retention that it has in `table`.
    pub fn updates_with(
        &self,
        table: &TableMetadata,
        snapshots: Vec<Snapshot>,
    ) -> Vec<TableUpdate> {
        let add = |snapshot| TableUpdate::AddSnapshot {
            snapshot: Box::new(snapshot),
        };
        let moved = self.moved_branch(table, self.reference.snapshot_id);
        let set_branch = TableUpdate::SetSnapshotRef {
            ref_name: self.branch.to_owned(),
            reference: moved.unwrap_or_else(|| self.reference.clone()),
        };
        let updates = snapshots.into_iter().map(add).chain([set_branch]);
        updates
            .chain(self.statistics.iter().copied().cloned())
            .collect()
    }
}

/// Whether `main` has had a snapshot from the sequence number `since` on, apart from those it `has`.
fn has_lost_a_snapshot(table: &TableMetadata, since: i64, has: &HashSet<i64>) -> bool {
    let elsewhere: HashSet<i64> = table
        .snapshots
        .iter()
        .filter(|stored| stored.sequence_number >= since && !has.contains(&stored.id))
        .map(|stored| stored.id)
        .collect();
    let mut log = table.snapshot_log.iter();
    !elsewhere.is_empty() && log.any(|entry| elsewhere.contains(&entry.snapshot_id))
}

fn check_snapshot(snapshot: &Snapshot, table: &TableMetadata) -> Result<()> {
    doubt_if(
        snapshot.manifest_list.is_none() || snapshot.key_id.is_some(),
        "it has no manifest list that the server can read",
    )?;
    let is_publication = |key| summary_value(snapshot, key).is_some();
    doubt_if(
        PUBLICATIONS.into_iter().any(is_publication),
        "it publishes another snapshot",
    )?;
    let is_numbered = snapshot.sequence_number.is_some_and(|number| number > 0);
    doubt_if(
        is_numbered != (table.format_version > 1)
            || (table.format_version > 2 && snapshot.first_row_id.is_none()),
        "it was written for another format version",
    )?;
    let current = table.current_schema()?;
    let is_its_schema = |schema: &&Schema| match snapshot.schema_id {
        Some(id) => schema.schema_id == id,
        None => table.schemas.len() == 1,
    };
    let written = table.schemas().find(is_its_schema);
    doubt_if(
        !written.is_some_and(|written| takes_rows_of(current, written)),
        "the schema has changed by more than new optional columns and new names",
    )
}

/// Whether every row that is valid in `written` is valid in `current`, and keeps all its values.
fn takes_rows_of(current: &Schema, written: &Schema) -> bool {
    if current.schema_id == written.schema_id {
        return true;
    }
    let now = current.columns();
    let then = written.columns();
    let all_are_kept = then.all.iter().all(|old| {
        now.by_id(old.id).is_some_and(|new| {
            new.column_type.as_primitive() == old.column_type.as_primitive()
                && (old.required || !new.required)
        })
    });
    let mut added = now.all.iter().filter(|new| then.by_id(new.id).is_none());
    all_are_kept
        && added.all(|new| !new.required || new.has_initial_default)
        && current.identifier_field_ids == written.identifier_field_ids
}
