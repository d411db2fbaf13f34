//! Copies rows of several runs into new batches of a limited size.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use arrow_select::interleave::interleave;
use nunatak_catalog::Result;

use super::block::{Block, OWN_COLUMNS, failed};
use crate::compact::rewrite::blocking::Stage;
use crate::compact::rewrite::pipe::Sink;

const MAX_ROWS: usize = 8192;

/// Where a gatherer has put a block. Each block needs a new one.
#[derive(Default)]
pub(super) struct Place {
    /// The number of the batch that the gatherer was filling. They count from 1.
    batch: u64,
    index: usize,
}

pub(super) struct Gatherer<'a> {
    stage: &'a Stage,
    sink: Sink<'a>,
    max_bytes: usize,
    /// How many of the blocks' last columns the new batches go without.
    dropped_columns: usize,
    schema: Option<SchemaRef>,
    /// The number of the batch that is being filled, and the blocks that its rows are in.
    batch: u64,
    blocks: Vec<RecordBatch>,
    /// The block and the row of each row that has yet to be copied, and the size of them all.
    picked: Vec<(usize, usize)>,
    bytes: usize,
    /// The memory of the blocks that nothing else holds any more.
    spent_bytes: usize,
}

impl<'a> Gatherer<'a> {
    /// Returns the most memory that a gatherer holds: a new batch, and as much in spent blocks.
    pub fn bytes_for(max_bytes: usize) -> usize {
        2 * max_bytes
    }

    /// The new batches are blocks again.
    pub fn of_blocks(stage: &'a Stage, max_bytes: usize, sink: Sink<'a>) -> Self {
        Self {
            stage,
            sink,
            max_bytes,
            dropped_columns: 0,
            schema: None,
            batch: 1,
            blocks: Vec::new(),
            picked: Vec::new(),
            bytes: 0,
            spent_bytes: 0,
        }
    }

    /// The new batches have only the table's columns.
    pub fn of_rows(stage: &'a Stage, max_bytes: usize, sink: Sink<'a>) -> Self {
        Self {
            dropped_columns: OWN_COLUMNS,
            ..Self::of_blocks(stage, max_bytes, sink)
        }
    }

    pub fn push(&mut self, block: &Block, place: &mut Place, row: usize) -> Result<()> {
        let bytes = block.bytes_of(row);
        if self.bytes + bytes > self.max_bytes || self.picked.len() == MAX_ROWS {
            self.flush()?;
        }
        if place.batch != self.batch {
            *place = Place {
                batch: self.batch,
                index: self.blocks.len(),
            };
            self.blocks.push(block.batch.clone());
        }
        self.picked.push((place.index, row));
        self.bytes += bytes;
        Ok(())
    }

    /// Takes a block whose last row has been pushed. It stays in memory until that row is copied.
    pub fn spend(&mut self, block: Block) -> Result<()> {
        self.spent_bytes += block.rows_bytes();
        drop(block);
        if self.spent_bytes > self.max_bytes {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let Some(first) = self.blocks.first() else {
            return Ok(());
        };
        let width = first.num_columns() - self.dropped_columns;
        let schema = self
            .schema
            .get_or_insert_with(|| Arc::new(Schema::new(&first.schema_ref().fields()[..width])));
        let columns = (0..width).map(|index| {
            let arrays = self.blocks.iter().map(|block| block.column(index).as_ref());
            interleave(&Vec::from_iter(arrays), &self.picked)
        });
        let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>().map_err(failed)?;
        let batch = RecordBatch::try_new(Arc::clone(schema), columns).map_err(failed)?;
        self.batch += 1;
        self.blocks.clear();
        self.picked.clear();
        self.bytes = 0;
        self.spent_bytes = 0;
        // Other compactions get their turn at the core, and one that was cancelled ends here.
        self.stage.wait(async {})?;
        (self.sink)(batch)
    }
}
