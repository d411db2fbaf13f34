//! Sorts a group's rows within its memory.
//!
//! Each row gets a *key*, bytes that compare as the rows should. Rows move in *blocks*: sorted
//! batches of a limited size, with the keys and the sizes of their rows as two more columns.
//!
//! 1. The thread that reads makes a block of each batch, while that is still in the core's cache.
//! 2. The other collects blocks until the memory is full, and then merges them into a temporary file,
//!    as a *run*.
//! 3. At the end the runs are merged. A group that fits in memory never leaves it.

mod block;
mod gather;
mod keys;
mod merge;
mod spill;
mod z_order;

use std::sync::Arc;

use arrow_array::RecordBatch;
use nunatak_catalog::Result;

use self::block::Block;
use self::gather::Gatherer;
use self::keys::Keys;
pub(super) use self::keys::ValueKeys;
use self::spill::{Run, Spill};
use self::z_order::Sample;
use super::inputs;
use super::pipe::{self, Receiver, Sender};
use crate::compact::Compacted;
use crate::compact::attempt::Attempt;

/// The rows that have come since the last run was spilled.
#[derive(Default)]
pub(super) struct Collected {
    blocks: Vec<Block>,
    /// The memory of the blocks, and what merging them will take.
    bytes: usize,
}

impl Collected {
    fn bytes_for(block: &Block) -> usize {
        block.batch.get_array_memory_size() + merge::BYTES_FOR_A_RUN
    }

    fn push(&mut self, block: Block) {
        self.bytes += Self::bytes_for(&block);
        self.blocks.push(block);
    }

    fn merge_into(self, gatherer: Gatherer<'_>) -> Result<()> {
        let as_run = |block| Ok(std::iter::once(Ok(block)));
        merge::merge(self.blocks.into_iter().map(as_run), gatherer)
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

/// Reads a group's rows, as `inputs::read` does, and brings them into runs.
pub(super) async fn read(attempt: &Arc<Attempt>) -> Result<(Compacted, Runs)> {
    let sample = z_order::sample(attempt).await?;
    // The reader's own memory does not cover the sample, nor a batch's keys and its sorted copy.
    let lent = sample.size_in_memory() + 2 * attempt.allowance.for_a_batch();
    let read = move |attempt: &_, sink: &_| read_blocks(attempt, &sample, sink);
    let collect = move |attempt: &_, source: &mut _| into_runs(attempt, lent, source);
    pipe::run(attempt, read, collect).await
}

/// `sample` is the group's, if its order needs one.
fn read_blocks(attempt: &Attempt, sample: &Sample, sink: &Sender) -> Result<Compacted> {
    let mut keys = None;
    inputs::read(attempt, &sink.stage, &mut |batch: RecordBatch| {
        let keys = match &mut keys {
            Some(keys) => keys,
            none => none.insert(Keys::new(attempt, sample, batch.schema_ref().fields())?),
        };
        sink.send(Block::sorted(keys.encode(&batch)?, batch)?.batch)
    })
}

/// Takes all blocks from `source`. `lent` is how much of this thread's memory the reader uses.
fn into_runs(attempt: &Attempt, lent: usize, source: &mut Receiver) -> Result<Runs> {
    let stage = source.stage.clone();
    let block_bytes = block_bytes(attempt);
    let overhead = lent + Spill::bytes_to_write(block_bytes);
    let mut room = attempt.allowance.for_writing().saturating_sub(overhead);
    let mut spare = source.spare.take();
    let mut collected = Collected::default();
    let mut spill = Spill::default();
    let mut runs = Vec::new();
    let mut spill_run = |rows: Collected| {
        spill.write_run(|sink| rows.merge_into(Gatherer::of_blocks(&stage, block_bytes, sink)))
    };
    source.for_each(|batch: RecordBatch| {
        let block = Block::of(batch);
        let is_full = collected.bytes + Collected::bytes_for(&block) > room;
        if is_full && !collected.blocks.is_empty() {
            runs.push(spill_run(std::mem::take(&mut collected))?);
            // The rows do not fit in memory anyway. From now on the runs are shorter, so that the
            // reader has room for the next while one is being spilled.
            room = room.saturating_sub(spare.take().map_or(0, |spare| spare.bytes()));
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
            Self::InMemory(rows) => rows.merge_into(gatherer),
            Self::Spilled(runs) => {
                let overhead = Gatherer::bytes_for(batch_bytes) + spill::CODEC_BYTES;
                let room = attempt.allowance.for_reading().saturating_sub(overhead);
                let runs = merge::until_few(runs, room, &sink.stage, block_bytes(attempt))?;
                merge::merge_spilled(runs, gatherer)
            }
        }
    }
}
