//! Applies the updates to snapshots, branches and tags, and keeps the snapshot log in step with
//! them.

use std::collections::{HashMap, HashSet};

use super::{SnapshotLogEntry, TableMetadata};
use crate::UnknownKeys;
use crate::error::{Error, Result, ensure};
use crate::removals::Removals;
use crate::snapshot::{MAIN_BRANCH, Snapshot, SnapshotRef, StoredSnapshot};
use crate::statistics::{PartitionStatisticsFile, StatisticsFile};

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
    snapshots: Removals<StoredSnapshot, i64>,
    statistics: Removals<StatisticsFile, i64>,
    partition_statistics: Removals<PartitionStatisticsFile, i64>,
    /// The branches and tags to take out at the end, all in one pass.
    removed_refs: HashSet<String>,
    /// The names that have been given to each snapshot. A name may have moved on since. This is
    /// built when the first snapshot is removed.
    names: Option<HashMap<i64, Vec<String>>>,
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
            snapshots: Removals::new(|snapshot| snapshot.id),
            statistics: Removals::new(|file| file.snapshot_id),
            partition_statistics: Removals::new(|file| file.snapshot_id),
            removed_refs: HashSet::new(),
            names: None,
            removed_any: false,
            added_to_main: HashSet::new(),
        }
    }

    pub fn add_snapshot(&mut self, table: &mut TableMetadata, snapshot: &Snapshot) -> Result<bool> {
        let id = snapshot.snapshot_id;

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
        self.snapshots.push(&mut table.snapshots, stored);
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
        let was_removed = self.removed_refs.remove(name);
        if !was_removed && table.refs.get(name) == Some(reference) {
            return Ok(false);
        }
        if let Some(names) = &mut self.names {
            names.entry(snapshot_id).or_default().push(name.to_owned());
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

    pub fn remove_ref(&mut self, table: &TableMetadata, name: &str) -> bool {
        table.refs.contains_key(name) && self.removed_refs.insert(name.to_owned())
    }

    /// Removes snapshots, with their statistics and the branches and tags that name them. Ids that
    /// the table does not have are ignored.
    pub fn remove_snapshots(&mut self, table: &TableMetadata, ids: &[i64]) -> bool {
        let mut removed = false;
        for id in ids {
            if self.live.remove(id) {
                self.snapshots.remove(&table.snapshots, *id);
                self.remove_statistics(table, *id);
                self.remove_partition_statistics(table, *id);
                self.remove_refs_to(table, *id);
                removed = true;
            }
        }
        self.removed_any |= removed;
        removed
    }

    fn remove_refs_to(&mut self, table: &TableMetadata, id: i64) {
        let names = self.names.get_or_insert_with(|| {
            let mut names = HashMap::<_, Vec<_>>::new();
            for (name, reference) in &table.refs {
                let of_snapshot = names.entry(reference.snapshot_id).or_default();
                of_snapshot.push(name.clone());
            }
            names
        });
        for name in names.remove(&id).unwrap_or_default() {
            let reference = table.refs.get(&name);
            if reference.is_some_and(|reference| reference.snapshot_id == id) {
                self.removed_refs.insert(name);
            }
        }
    }

    pub fn set_statistics(&mut self, table: &mut TableMetadata, file: &StatisticsFile) {
        self.statistics.replace(&mut table.statistics, file.clone());
    }

    pub fn remove_statistics(&mut self, table: &TableMetadata, snapshot_id: i64) -> bool {
        self.statistics.remove(&table.statistics, snapshot_id)
    }

    pub fn set_partition_statistics(
        &mut self,
        table: &mut TableMetadata,
        file: &PartitionStatisticsFile,
    ) {
        self.partition_statistics
            .replace(&mut table.partition_statistics, file.clone());
    }

    pub fn remove_partition_statistics(&mut self, table: &TableMetadata, snapshot_id: i64) -> bool {
        self.partition_statistics
            .remove(&table.partition_statistics, snapshot_id)
    }

    pub fn finish(self, table: &mut TableMetadata) -> Result<()> {
        self.snapshots.apply(&mut table.snapshots);
        self.statistics.apply(&mut table.statistics);
        self.partition_statistics
            .apply(&mut table.partition_statistics);
        if !self.removed_refs.is_empty() {
            table
                .refs
                .retain(|name, _| !self.removed_refs.contains(name));
        }
        let mut never_visible = self.added_to_main;
        never_visible.retain(|id| Some(*id) != table.current_snapshot_id());
        prune_log(table, &self.live, &never_visible, self.removed_any)?;
        order_log(table);
        Ok(())
    }
}

/// Removes the entries that would mislead time travel from the snapshot log.
///
/// A snapshot that this commit put on `main` and then replaced was never current for any
/// reader, so its entry goes. So does everything up to the last removed snapshot, because a gap
/// in the log would attribute that snapshot's time to the one before it.
fn prune_log(
    table: &mut TableMetadata,
    live: &HashSet<i64>,
    never_visible: &HashSet<i64>,
    removed_any: bool,
) -> Result<()> {
    let current = table.current_snapshot_id();
    if never_visible.is_empty() && !removed_any {
        return Ok(());
    }
    let log = &mut table.snapshot_log;
    if removed_any
        && let Some(gap) = log
            .iter()
            .rposition(|entry| !live.contains(&entry.snapshot_id))
    {
        log.drain(..=gap);
    }
    log.retain(|entry| {
        live.contains(&entry.snapshot_id) && !never_visible.contains(&entry.snapshot_id)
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
