//! Finds the snapshot that a time or a name stands for.

use super::TableMetadata;
use crate::snapshot::SnapshotRef;

impl TableMetadata {
    /// Returns the branch or tag of this name.
    pub fn reference(&self, name: &str) -> Option<&SnapshotRef> {
        self.refs.get(name)
    }

    /// Returns the id of the snapshot that was current at a time, as time travel finds it. Returns
    /// `None` if the snapshot log does not go back that far.
    pub fn snapshot_id_at(&self, time_ms: i64) -> Option<i64> {
        let mut log = self.snapshot_log.iter();
        let entry = log.rfind(|entry| entry.timestamp_ms <= time_ms)?;
        Some(entry.snapshot_id)
    }

    /// Returns the time and the snapshot's id of the oldest entry in the snapshot log.
    pub fn start_of_log(&self) -> Option<(i64, i64)> {
        let entry = self.snapshot_log.first()?;
        Some((entry.timestamp_ms, entry.snapshot_id))
    }
}
