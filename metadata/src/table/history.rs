//! The updates to snapshots, branches and tags, and the upkeep of the snapshot log.

use std::collections::{HashMap, HashSet};

use super::{SnapshotLogEntry, TableMetadata};
use crate::UnknownKeys;
use crate::error::{Error, Result, ensure};
use crate::snapshot::{MAIN_BRANCH, Snapshot, SnapshotRef};

/// How far out of order Java and the `iceberg` crate let log timestamps be before they refuse a file.
const READER_TOLERANCE_MS: i64 = 60_000;
/// A snapshot further ahead than this comes from a broken clock, and would outlive every expiry.
const MAX_CLOCK_LEAD_MS: i64 = 3_600_000;

pub(super) struct HistoryEdit {
    now_ms: i64,
    live: HashSet<i64>,
    /// The timestamp of each snapshot that this commit added.
    added: HashMap<i64, i64>,
    /// Java sends one update for each expired snapshot. Removing them in one sweep keeps that linear.
    unswept: HashSet<i64>,
    removed_any: bool,
    /// Snapshots that this commit both added and put on `main`.
    added_to_main: HashSet<i64>,
}

impl HistoryEdit {
    pub fn new(table: &TableMetadata, now_ms: i64) -> Self {
        Self {
            now_ms,
            live: table.snapshots.iter().map(|snapshot| snapshot.id).collect(),
            added: HashMap::new(),
            unswept: HashSet::new(),
            removed_any: false,
            added_to_main: HashSet::new(),
        }
    }

    pub fn add_snapshot(&mut self, table: &mut TableMetadata, snapshot: &Snapshot) -> Result<bool> {
        let id = snapshot.snapshot_id;
        if self.unswept.contains(&id) {
            self.sweep(table);
        }
        let stored = snapshot.accepted()?;
        ensure!(
            !table.schemas.is_empty()
                && !table.partition_specs.is_empty()
                && !table.sort_orders.is_empty(),
            "Cannot add a snapshot before the table has a schema, a partition spec and a sort order"
        );
        ensure!(self.live.insert(id), "Snapshot already exists for id: {id}");
        ensure!(
            snapshot.timestamp_ms <= self.now_ms.saturating_add(MAX_CLOCK_LEAD_MS),
            "Snapshot {id} has timestamp-ms {}, over an hour ahead of the server's {}: check the writer's clock",
            snapshot.timestamp_ms,
            self.now_ms
        );
        advance_sequence(
            table,
            stored.sequence_number,
            snapshot.parent_snapshot_id.is_some(),
        )?;
        if table.format_version >= 3 {
            advance_row_ids(table, snapshot)?;
        }
        self.added.insert(id, snapshot.timestamp_ms);
        table.snapshots.push(stored);
        Ok(true)
    }

    pub fn set_ref(
        &mut self,
        table: &mut TableMetadata,
        name: &str,
        reference: &SnapshotRef,
    ) -> Result<bool> {
        let snapshot_id = reference.snapshot_id;
        reference.check(name)?;
        ensure!(
            self.live.contains(&snapshot_id),
            "Cannot set {name} to unknown snapshot: {snapshot_id}"
        );
        if table.refs.get(name) == Some(reference) {
            return Ok(false);
        }
        if name == MAIN_BRANCH {
            let added_at = self.added.get(&snapshot_id).copied();
            self.added_to_main.extend(added_at.map(|_| snapshot_id));
            let timestamp_ms = added_at.unwrap_or(table.last_updated_ms);
            table.snapshot_log.push(SnapshotLogEntry {
                timestamp_ms,
                snapshot_id,
                unknown: UnknownKeys::new(),
            });
        }
        table.refs.insert(name.to_owned(), reference.clone());
        Ok(true)
    }

    pub fn remove_snapshots(&mut self, ids: &[i64]) -> bool {
        let before = self.unswept.len();
        self.unswept
            .extend(ids.iter().filter(|id| self.live.remove(id)));
        let removed = self.unswept.len() > before;
        self.removed_any |= removed;
        removed
    }

    /// Drops the removed snapshots, with their statistics and the references that name them.
    pub fn sweep(&mut self, table: &mut TableMetadata) {
        let removed = std::mem::take(&mut self.unswept);
        if removed.is_empty() {
            return;
        }
        table
            .snapshots
            .retain(|snapshot| !removed.contains(&snapshot.id));
        table
            .refs
            .retain(|_, reference| !removed.contains(&reference.snapshot_id));
        table
            .statistics
            .retain(|file| !removed.contains(&file.snapshot_id));
        table
            .partition_statistics
            .retain(|file| !removed.contains(&file.snapshot_id));
    }

    pub fn finish(mut self, table: &mut TableMetadata) -> Result<()> {
        self.sweep(table);
        self.prune_log(table)?;
        order_log(table);
        Ok(())
    }

    /// Keeps the log truthful for time travel: it omits snapshots that no reader ever saw as current,
    /// and starts after the last removed one, since a gap would credit its time to the wrong snapshot.
    fn prune_log(mut self, table: &mut TableMetadata) -> Result<()> {
        let current = table.current_snapshot_id();
        self.added_to_main.retain(|id| Some(*id) != current);
        let never_visible = self.added_to_main;
        if never_visible.is_empty() && !self.removed_any {
            return Ok(());
        }
        let log = &mut table.snapshot_log;
        if self.removed_any
            && let Some(gap) = log
                .iter()
                .rposition(|entry| !self.live.contains(&entry.snapshot_id))
        {
            log.drain(..=gap);
        }
        log.retain(|entry| {
            self.live.contains(&entry.snapshot_id) && !never_visible.contains(&entry.snapshot_id)
        });
        // An empty log passes: a registered table need not have one.
        ensure!(
            current.is_none()
                || log
                    .last()
                    .is_none_or(|entry| Some(entry.snapshot_id) == current),
            "Cannot set invalid snapshot log: latest entry is not the current snapshot"
        );
        Ok(())
    }
}

/// Log entries take their time from the writer's clock. Where that is so far off that readers would
/// refuse the file, the entry moves; the snapshot keeps its own timestamp.
fn order_log(table: &mut TableMetadata) {
    let mut previous = i64::MIN;
    for entry in &mut table.snapshot_log {
        if entry.timestamp_ms > table.last_updated_ms.saturating_add(READER_TOLERANCE_MS) {
            entry.timestamp_ms = table.last_updated_ms;
        }
        if entry.timestamp_ms < previous.saturating_sub(READER_TOLERANCE_MS) {
            entry.timestamp_ms = previous;
        }
        previous = entry.timestamp_ms;
    }
}

fn advance_sequence(table: &mut TableMetadata, number: i64, has_parent: bool) -> Result<()> {
    if table.format_version == 1 {
        ensure!(number == 0, "Sequence number must be 0 in v1, not {number}");
        return Ok(());
    }
    // A snapshot without a parent inherits no files, so it may share a number. Two racing
    // REPLACE TABLE statements depend on that.
    let last = table.last_sequence_number;
    if number < last || (number == last && has_parent) {
        return Err(Error::Conflict(format!(
            "Cannot add snapshot with sequence number {number}: the table is at {last}; reload and retry"
        )));
    }
    table.last_sequence_number = number;
    Ok(())
}

fn advance_row_ids(table: &mut TableMetadata, snapshot: &Snapshot) -> Result<()> {
    let id = snapshot.snapshot_id;
    let (first, added) = snapshot
        .first_row_id
        .zip(snapshot.added_rows)
        .ok_or_else(|| {
            Error::Invalid(format!(
                "Snapshot {id} needs first-row-id and added-rows in format version 3"
            ))
        })?;
    let next = table.next_row_id;
    if first < next {
        return Err(Error::Conflict(format!(
            "Cannot add snapshot with first-row-id {first}: the table's next-row-id is {next}; reload and retry"
        )));
    }
    table.next_row_id = next
        .checked_add(added)
        .ok_or_else(|| Error::Invalid(format!("Snapshot {id} overflows next-row-id")))?;
    Ok(())
}
