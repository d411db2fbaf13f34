//! Collects which rows of a batch are deleted, by deletes of any kind.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use nunatak_catalog::Result;

use super::failure;

/// At first all rows are live.
#[derive(Default)]
pub(super) struct LiveRows(Option<BooleanBuffer>);

impl LiveRows {
    /// Leaves only those of a batch's `rows` live for which `stays` is true.
    pub fn retain(&mut self, rows: usize, stays: impl FnMut(usize) -> bool) {
        let staying = BooleanBuffer::collect_bool(rows, stays);
        self.0 = Some(match &self.0 {
            Some(live) => live & &staying,
            None => staying,
        });
    }

    pub fn filter(self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(live) = self.0 else {
            return Ok(batch);
        };
        filter_record_batch(&batch, &BooleanArray::new(live, None))
            .map_err(|error| failure("apply deletes", &error))
    }
}
