//! Applies the updates to snapshots, branches and tags, and keeps the snapshot log in step with
//! them.

use std::collections::{HashMap, HashSet};

use super::{SnapshotLogEntry, TableMetadata};
use crate::UnknownKeys;
use crate::error::{Error, Result, ensure};
use crate::snapshot::{MAIN_BRANCH, Snapshot, SnapshotRef};

/// How far out of order a log's timestamps may be before Java and the `iceberg` crate refuse the
/// file.
const READER_TOLERANCE_MS: i64 = 60_000;
/// How far a new snapshot's time may be ahead of the server's. One that is further ahead comes from
/// a broken clock, and snapshot expiry would never find it old enough.
const MAX_CLOCK_LEAD_MS: i64 = 3_600_000;

/// What one commit has done to a table's snapshots so far.
pub(super) struct HistoryEdit {
    now_ms: i64,
    /// The ids of the snapshots that the table has at this point of the commit.
    live: HashSet<i64>,
    /// The timestamp of each snapshot that this commit added.
    added: HashMap<i64, i64>,
    /// Snapshots that this commit has removed, but that are still in the table's lists. Java sends
    /// one update for each expired snapshot, so removing each at once would take quadratic time.
    pending_removals: HashSet<i64>,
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
            pending_removals: HashSet::new(),
            removed_any: false,
            added_to_main: HashSet::new(),
        }
    }

    pub fn add_snapshot(&mut self, table: &mut TableMetadata, snapshot: &Snapshot) -> Result<bool> {
        let id = snapshot.snapshot_id;
        if self.pending_removals.contains(&id) {
            self.apply_removals(table);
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
            "Snapshot {id} has timestamp-ms {}, over an hour ahead of the server's {}: check the \
             writer's clock",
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
            if added_at.is_some() {
                self.added_to_main.insert(snapshot_id);
            }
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

    /// Notes the snapshots for [`Self::apply_removals`]. Ids that the table does not have are
    /// ignored.
    pub fn remove_snapshots(&mut self, ids: &[i64]) -> bool {
        let mut removed = false;
        for id in ids {
            if self.live.remove(id) {
                removed |= self.pending_removals.insert(*id);
            }
        }
        self.removed_any |= removed;
        removed
    }

    /// Takes the removed snapshots out of the table, with their statistics and the branches and
    /// tags that name them.
    pub fn apply_removals(&mut self, table: &mut TableMetadata) {
        let removed = std::mem::take(&mut self.pending_removals);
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
        self.apply_removals(table);
        self.prune_log(table)?;
        order_log(table);
        Ok(())
    }

    /// Removes the entries that would mislead time travel from the snapshot log.
    ///
    /// A snapshot that this commit put on `main` and then replaced was never current for any
    /// reader, so its entry goes. So does everything up to the last removed snapshot, because a gap
    /// in the log would attribute that snapshot's time to the one before it.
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
        // An empty log passes, because a registered table need not have one.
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

/// Corrects the timestamps in the snapshot log that are so far out of order that readers would
/// refuse the file. They come from the writers' clocks. The snapshots keep their own timestamps.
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

/// Moves the table's last sequence number on to that of a new snapshot. A stale number is a
/// conflict, since the client may succeed after a reload.
fn advance_sequence(table: &mut TableMetadata, number: i64, has_parent: bool) -> Result<()> {
    if table.format_version == 1 {
        ensure!(number == 0, "Sequence number must be 0 in v1, not {number}");
        return Ok(());
    }
    // A snapshot without a parent inherits no files, so it may reuse the last number. Two racing
    // REPLACE TABLE statements depend on that.
    let last = table.last_sequence_number;
    if number < last || (number == last && has_parent) {
        return Err(Error::Conflict(format!(
            "Cannot add snapshot with sequence number {number}: the table is at {last}; reload \
             and retry"
        )));
    }
    table.last_sequence_number = number;
    Ok(())
}

/// Moves the table's `next-row-id` past the rows of a new snapshot. A stale `first-row-id` is a
/// conflict.
fn advance_row_ids(table: &mut TableMetadata, snapshot: &Snapshot) -> Result<()> {
    let id = snapshot.snapshot_id;
    let missing = || {
        Error::Invalid(format!(
            "Snapshot {id} needs first-row-id and added-rows in format version 3"
        ))
    };
    let first = snapshot.first_row_id.ok_or_else(missing)?;
    let added = snapshot.added_rows.ok_or_else(missing)?;
    let next = table.next_row_id;
    if first < next {
        return Err(Error::Conflict(format!(
            "Cannot add snapshot with first-row-id {first}: the table's next-row-id is {next}; \
             reload and retry"
        )));
    }
    table.next_row_id = next
        .checked_add(added)
        .ok_or_else(|| Error::Invalid(format!("Snapshot {id} overflows next-row-id")))?;
    Ok(())
}
