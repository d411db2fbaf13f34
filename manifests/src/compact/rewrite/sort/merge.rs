//! Merges sorted runs.

use std::cmp::{Ordering, Reverse};
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use arrow_array::{Array, BinaryArray};
use nunatak_catalog::Result;

use super::block::{Block, Gatherer, Prefix, Sink};
use super::spill::{Run, RunReader, Spill};
use crate::compact::memory::out_of_memory;
use crate::compact::rewrite::blocking::Stage;

/// The first row of a run that has not been merged yet.
struct Head {
    prefix: Prefix,
    run: usize,
    row: usize,
    /// The keys of the row's block. They are boxed so that a head is quick to move.
    keys: Box<BinaryArray>,
}

impl Head {
    fn first_of(block: &Block, run: usize) -> Self {
        Self {
            prefix: Prefix::of(block.key(0)),
            run,
            row: 0,
            keys: Box::new(block.keys().clone()),
        }
    }

    /// Moves on to the next row, and returns whether the block has one.
    fn advance(&mut self) -> bool {
        let has_more = self.row + 1 < self.keys.len();
        if has_more {
            self.row += 1;
            self.prefix = Prefix::of(self.keys.value(self.row));
        }
        has_more
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_key = || self.keys.value(self.row).cmp(other.keys.value(other.row));
        let order = self.prefix.cmp(&other.prefix).then_with(by_key);
        order.then(self.run.cmp(&other.run))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

/// Gives the rows of all the runs to `gatherer`, in the order of their keys.
pub(super) fn merge(runs: Vec<Run>, mut gatherer: Gatherer<'_>) -> Result<()> {
    let mut readers = Vec::new();
    let mut blocks = Vec::new();
    let mut heads = BinaryHeap::new();
    for run in runs {
        let mut reader = RunReader::new(run)?;
        if let Some(block) = reader.next_block()? {
            heads.push(Reverse(Head::first_of(&block, blocks.len())));
            blocks.push(block);
            readers.push(reader);
        }
    }
    while let Some(mut lowest) = heads.peek_mut() {
        let Reverse(head) = &mut *lowest;
        let run = head.run;
        gatherer.push(&blocks, run, head.row)?;
        if head.advance() {
            continue;
        }
        gatherer.flush(&blocks)?;
        match readers[run].next_block()? {
            Some(block) => {
                *head = Head::first_of(&block, run);
                blocks[run] = block;
            }
            None => drop(PeekMut::pop(lowest)),
        }
    }
    Ok(())
}

/// Merges runs into longer ones until all can be read at once in `room` bytes.
pub(super) fn until_few(
    runs: Vec<Run>,
    room: usize,
    stage: &Stage,
    block_bytes: usize,
) -> Result<Vec<Run>> {
    let mut runs = VecDeque::from(runs);
    let room_for_a_step = room.saturating_sub(Spill::bytes_to_write(block_bytes));
    loop {
        let needed: usize = runs.iter().map(|run| run.bytes_to_read).sum();
        if needed <= room {
            return Ok(runs.into());
        }
        let mut step = Vec::new();
        let mut held = 0;
        let mut largest = 0;
        // Each run that is merged here is written once more, so no more are taken than need be.
        while needed - held + largest > room
            && let Some(run) = runs.pop_front_if(|run| held + run.bytes_to_read <= room_for_a_step)
        {
            held += run.bytes_to_read;
            largest = largest.max(run.bytes_to_read);
            step.push(run);
        }
        if step.len() < 2 {
            return Err(out_of_memory());
        }
        let write = |sink: Sink<'_>| merge(step, Gatherer::of_blocks(stage, block_bytes, sink));
        runs.push_back(Spill::default().write_run(write)?);
    }
}
