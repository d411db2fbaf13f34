//! How much memory a table's metadata takes.

use super::TableMetadata;
use crate::Companion;
use crate::size::{ALLOCATION_BYTES, HeapSize};
use crate::snapshot::StoredSnapshot;

/// What a snapshot adds to a metadata file besides its own JSON: a comma, and its entry in the log.
const LOG_ENTRY_BYTES: usize = 80;

impl TableMetadata {
    /// The bytes that this version takes in memory.
    pub fn size_in_memory(&self) -> usize {
        // Each snapshot's text is in an allocation of its own, after two reference counts.
        let snapshot_texts: usize = self
            .snapshots
            .iter()
            .map(|snapshot| snapshot.json_len() + 2 * ALLOCATION_BYTES)
            .sum();
        let shared = snapshot_texts + self.schemas.heap_size() + self.metadata_log.heap_size();
        shared + self.size_of_copy()
    }

    /// The bytes that a copy adds. It shares the snapshots, the schemas and the metadata log.
    pub fn size_of_copy(&self) -> usize {
        size_of::<Self>()
            + self.snapshots.capacity() * size_of::<StoredSnapshot>()
            + self.table_uuid.heap_size()
            + self.location.heap_size()
            + self.partition_specs.heap_size()
            + self.sort_orders.heap_size()
            + self.properties.heap_size()
            + self.encryption_keys.heap_size()
            + self.refs.heap_size()
            + self.statistics.heap_size()
            + self.partition_statistics.heap_size()
            + self.snapshot_log.heap_size()
            + self.unknown.heap_size()
    }

    /// About how many bytes of the metadata file the snapshots and their log take.
    pub fn history_length(&self) -> usize {
        self.snapshots
            .iter()
            .map(|snapshot| snapshot.json_len() + LOG_ENTRY_BYTES)
            .sum()
    }

    pub fn companion(&self) -> &Companion {
        &self.companion
    }
}
