//! Sorts a group's rows within its memory.
//!
//! Each row gets a *key*, bytes that compare as the rows should. Rows are collected until the memory
//! is full, and then sorted and written to a temporary file as a *run*. At the end the runs are
//! merged. A group that fits in memory is one run, which never leaves it.
//!
//! Rows move in *blocks*: batches of a limited size, with the keys and the sizes of their rows as two
//! more columns.

mod block;
mod keys;
mod merge;
mod spill;
mod z_order;

use arrow_array::RecordBatch;
use nunatak_catalog::Result;

use self::block::{Block, Gatherer, Prefix};
use self::keys::Keys;
pub(super) use self::keys::ValueKeys;
use self::spill::{Run, Spill};
use self::z_order::Sample;
pub(super) use self::z_order::sample;
use super::pipe::{Receiver, Sender};
use crate::compact::attempt::Attempt;

/// A row of a run that is in memory, in a form that is quick to move and to compare.
#[derive(Clone, Copy)]
struct Row {
    prefix: Prefix,
    block: u32,
    row: u32,
}

/// The rows that have come since the last run was spilled.
#[derive(Default)]
pub(super) struct Collected {
    blocks: Vec<Block>,
    rows: usize,
    /// The memory of the blocks, and what sorting them will take.
    bytes: usize,
}

impl Collected {
    fn bytes_for(block: &Block) -> usize {
        block.batch.get_array_memory_size() + block.rows() * size_of::<Row>()
    }

    fn push(&mut self, block: Block) {
        self.rows += block.rows();
        self.bytes += Self::bytes_for(&block);
        self.blocks.push(block);
    }

    /// Gives all rows to `gatherer`. Those with equal keys stay in the order in which they came.
    fn sort_into(self, mut gatherer: Gatherer<'_>) -> Result<()> {
        let blocks = &self.blocks;
        let mut rows = Vec::with_capacity(self.rows);
        for (block, index) in blocks.iter().zip(0..) {
            rows.extend((0..block.rows()).map(|row| Row {
                prefix: Prefix::of(block.key(row)),
                block: index,
                row: row as u32,
            }));
        }
        let rest = |at: &Row| {
            (
                blocks[at.block as usize].key(at.row as usize),
                at.block,
                at.row,
            )
        };
        rows.sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| rest(a).cmp(&rest(b))));
        for at in rows {
            gatherer.push(blocks, at.block as usize, at.row as usize)?;
        }
        gatherer.flush(blocks)
    }
}

/// All of a group's rows.
pub(super) enum Runs {
    InMemory(Collected),
    Spilled(Vec<Run>),
}

/// Returns the size of the blocks of a spilled run. A merge holds one block of each run, so small
/// ones let it take many runs at once. Each column of a block has its overhead, though.
fn block_bytes(attempt: &Attempt) -> usize {
    let room = attempt.allowance.for_reading();
    let for_columns = attempt.group.recipe.columns.saturating_mul(4 << 10);
    let bytes = (room / 512).max(for_columns).max(32 << 10);
    bytes.min(attempt.allowance.for_a_batch())
}

/// Takes all rows from `source`. `sample` is the group's, if its order needs one.
pub(super) fn into_runs(attempt: &Attempt, sample: Sample, source: &mut Receiver) -> Result<Runs> {
    let stage = source.stage.clone();
    let block_bytes = block_bytes(attempt);
    let overhead = sample.size_in_memory() + Spill::bytes_to_write(block_bytes);
    let room = attempt.allowance.for_writing().saturating_sub(overhead);
    let mut keys = None;
    let mut collected = Collected::default();
    let mut spill = Spill::default();
    let mut runs = Vec::new();
    let mut spill_run = |rows: Collected| {
        spill.write_run(|sink| rows.sort_into(Gatherer::of_blocks(&stage, block_bytes, sink)))
    };
    source.for_each(|batch: RecordBatch| {
        let keys = match &mut keys {
            Some(keys) => keys,
            none => none.insert(Keys::new(attempt, &sample, batch.schema_ref().fields())?),
        };
        let block = Block::new(keys.encode(&batch)?, batch)?;
        if collected.rows > 0 && collected.bytes + Collected::bytes_for(&block) > room {
            runs.push(spill_run(std::mem::take(&mut collected))?);
        }
        collected.push(block);
        Ok(())
    })?;
    if runs.is_empty() {
        return Ok(Runs::InMemory(collected));
    }
    runs.push(spill_run(collected)?);
    Ok(Runs::Spilled(runs))
}

impl Runs {
    /// Sends all the rows in order.
    pub fn merge(self, attempt: &Attempt, sink: &Sender) -> Result<()> {
        let mut send = |batch| sink.send(batch);
        let batch_bytes = attempt.allowance.for_a_batch() / 2;
        let gatherer = Gatherer::of_rows(&sink.stage, batch_bytes, &mut send);
        match self {
            Self::InMemory(rows) => rows.sort_into(gatherer),
            Self::Spilled(runs) => {
                let room = attempt.allowance.for_reading().saturating_sub(batch_bytes);
                let runs = merge::until_few(runs, room, &sink.stage, block_bytes(attempt))?;
                merge::merge(runs, gatherer)
            }
        }
    }
}
