//! Merges sorted runs.

use std::cmp::{Ordering, Reverse};
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use nunatak_catalog::Result;

use super::block::{Block, Prefix};
use super::gather::{Gatherer, Place};
use super::spill::{Run, RunReader, Spill};
use crate::compact::memory::out_of_memory;
use crate::compact::rewrite::blocking::Stage;
use crate::compact::rewrite::pipe::Sink;

/// The memory that a merge takes for each run, beside the run's arrays.
pub(super) const BYTES_FOR_A_RUN: usize = 2 * (size_of::<Head>() + size_of::<Cursor>());

/// The first row of a run that has not been merged yet.
struct Head {
    prefix: Prefix,
    run: usize,
    /// This is boxed so that a head is quick to move.
    cursor: Box<Cursor>,
}

struct Cursor {
    block: Block,
    place: Place,
    row: usize,
}

impl Head {
    fn first_of(block: Block, run: usize) -> Self {
        Self {
            prefix: Prefix::of(block.key(0)),
            run,
            cursor: Box::new(Cursor {
                block,
                place: Place::default(),
                row: 0,
            }),
        }
    }

    fn key(&self) -> &[u8] {
        self.cursor.block.key(self.cursor.row)
    }

    /// Moves on to the next row, and returns whether the block has one.
    fn advance(&mut self) -> bool {
        let has_more = self.cursor.row + 1 < self.cursor.block.rows();
        if has_more {
            self.cursor.row += 1;
            self.prefix = Prefix::of(self.key());
        }
        has_more
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_rest = || (self.key(), self.run).cmp(&(other.key(), other.run));
        self.prefix.cmp(&other.prefix).then_with(by_rest)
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

/// Gives the rows of all the runs to `gatherer`, in the order of their keys. Of rows with equal
/// keys, those of an earlier run come first.
pub(super) fn merge(
    unopened: impl Iterator<Item = Result<impl Iterator<Item = Result<Block>>>>,
    mut gatherer: Gatherer<'_>,
) -> Result<()> {
    let mut heads = BinaryHeap::new();
    let mut runs = Vec::new();
    for (run, blocks) in unopened.enumerate() {
        let mut blocks = blocks?;
        if let Some(block) = blocks.next() {
            heads.push(Reverse(Head::first_of(block?, run)));
        }
        runs.push(blocks);
    }
    loop {
        let Some(mut lowest) = heads.peek_mut() else {
            return gatherer.flush();
        };
        let Reverse(head) = &mut *lowest;
        let Cursor { block, place, row } = &mut *head.cursor;
        gatherer.push(block, place, *row)?;
        if head.advance() {
            continue;
        }
        let Reverse(Head { run, cursor, .. }) = PeekMut::pop(lowest);
        gatherer.spend(cursor.block)?;
        if let Some(block) = runs[run].next() {
            heads.push(Reverse(Head::first_of(block?, run)));
        }
    }
}

pub(super) fn merge_spilled(runs: Vec<Run>, gatherer: Gatherer<'_>) -> Result<()> {
    merge(runs.into_iter().map(RunReader::new), gatherer)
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
        let write =
            |sink: Sink<'_>| merge_spilled(step, Gatherer::of_blocks(stage, block_bytes, sink));
        runs.push_back(Spill::default().write_run(write)?);
    }
}
