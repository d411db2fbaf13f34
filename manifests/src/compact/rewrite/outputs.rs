//! Writes a group's rows into as many files as the target size needs.

use std::sync::Arc;

use arrow_array::RecordBatch;
use nunatak_catalog::Result;

use super::blocking::Stage;
use super::metrics;
use super::pipe::Receiver;
use super::sort::ValueKeys;
use super::write::FileWriter;
use crate::compact::attempt::Attempt;
use crate::compact::order::OrderKind;
use crate::manifest::Entry;

/// A file's size is looked at about this many times while it fills.
const CHECKS_PER_FILE: u64 = 16;

struct Outputs<'a> {
    attempt: &'a Attempt,
    stage: Arc<Stage>,
    /// The size at which a file ends, if there may be several.
    split_bytes: Option<usize>,
    /// The most rows to write between two looks at a file's size.
    step_rows: usize,
    open: Option<FileWriter>,
    /// The last row that was written, if the rows are sorted and may go into several files.
    last_row: Option<RecordBatch>,
    finished: Vec<Arc<Entry>>,
}

/// Writes the rows from `source`, and returns the entries of the new files.
pub(super) fn write(attempt: &Attempt, source: &mut Receiver) -> Result<Vec<Arc<Entry>>> {
    let group = &attempt.group;
    let in_memory = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
    let step_rows = group.split_bytes().map_or(u64::MAX, |_| {
        (group.rows() / group.new_files() / CHECKS_PER_FILE).max(1)
    });
    let mut outputs = Outputs {
        attempt,
        stage: Arc::clone(&source.stage),
        split_bytes: group.split_bytes().map(in_memory),
        step_rows: in_memory(step_rows),
        open: None,
        last_row: None,
        finished: Vec::new(),
    };
    source.for_each(|batch| outputs.write(&batch))?;
    outputs.finish_file()?;
    Ok(outputs.finished)
}

impl Outputs<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let keeps_last_row = self.split_bytes.is_some() && self.sort_order_id().is_some();
        let mut written = 0;
        while written < batch.num_rows() {
            let step = batch.slice(written, self.step_rows.min(batch.num_rows() - written));
            let rows = self.rows_for_open_file(&step)?;
            if rows == 0 {
                self.finish_file()?;
                continue;
            }
            let file = match &mut self.open {
                Some(file) => file,
                unopened => {
                    let fields = batch.schema_ref().fields();
                    let file = FileWriter::new(self.attempt, &self.stage, fields, self.split_bytes);
                    unopened.insert(file?)
                }
            };
            let taken = file.write_some(step, rows)?;
            written += taken;
            if keeps_last_row && taken > 0 {
                self.last_row = Some(batch.slice(written - 1, 1));
            }
        }
        Ok(())
    }

    fn sort_order_id(&self) -> Option<i32> {
        match self.attempt.group.recipe.order.as_ref()?.kind {
            OrderKind::Sorted(id) => Some(id),
            OrderKind::Z => None,
        }
    }

    /// Returns how many of the next rows may go into the open file.
    ///
    /// A file is full at four fifths of the target size, where it no longer counts as small. It then
    /// still takes the rows whose first sort key is that of its last row, so that its bounds do not
    /// touch those of the next file, unless that makes it half as large again as the target.
    fn rows_for_open_file(&self, next: &RecordBatch) -> Result<usize> {
        let (Some(file), Some(target)) = (&self.open, self.split_bytes) else {
            return Ok(next.num_rows());
        };
        let bytes = file.stored_bytes();
        if bytes < target - target / 5 {
            return Ok(next.num_rows());
        }
        let order = self.attempt.group.recipe.order.as_ref();
        let (Some(order), Some(last_row)) = (order, &self.last_row) else {
            return Ok(0);
        };
        if bytes >= target + target / 2 {
            return Ok(0);
        }
        let first_key = ValueKeys::new(&order.keys[..1], next.schema_ref().fields())?;
        let last = first_key.encode(last_row)?;
        let keys = first_key.encode(next)?;
        Ok(keys.iter().take_while(|key| *key == last.row(0)).count())
    }

    fn finish_file(&mut self) -> Result<()> {
        let group = &self.attempt.group;
        let (Some(file), Some(first)) = (self.open.take(), group.inputs.first()) else {
            return Ok(());
        };
        let written = file.finish()?;
        let order = group.recipe.order.as_ref();
        let mut entry = Entry::of_parquet(
            &written.path,
            &first.file.entry.partition,
            written.footer.file_metadata().num_rows(),
            written.bytes as i64,
            metrics::statistics(self.attempt.output_table()?, order, &written)?,
        );
        let row_groups = written.footer.row_groups().iter();
        entry.split_offsets = row_groups.filter_map(|group| group.file_offset()).collect();
        entry.sort_order_id = self.sort_order_id();
        self.finished.push(Arc::new(entry));
        Ok(())
    }
}
