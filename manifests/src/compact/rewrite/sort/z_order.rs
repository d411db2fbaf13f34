//! The keys of a z-order, which take their bits from each column in turn.
//!
//! The bits are not those of the values. A column whose values share their first bits, as dates
//! and ids do, would have no say until the others had had all of theirs. They are the bits of each
//! value's *rank* in a sample of the group, so each bit halves the rows.

use std::sync::Arc;

use arrow_array::BinaryArray;
use arrow_array::builder::BinaryBuilder;
use arrow_row::Rows;
use nunatak_catalog::{ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::keys::ValueKeys;
use crate::compact::attempt::Attempt;
use crate::compact::order::{OrderKey, OrderKind};
use crate::compact::rewrite::blocking::{self, DECODING, Stage};
use crate::compact::rewrite::inputs::{Miss, Opener};
use crate::compact::rewrite::leaf::lone_column;

/// About how many rows are sampled, if the memory allows.
const SAMPLE_ROWS: usize = 8192;
/// Values that agree in this many bytes of their keys have the same rank.
const VALUE_BYTES: usize = 96;
/// What a sampled value takes at most.
const SAMPLED_BYTES: usize = VALUE_BYTES + 32;

/// The keys of some rows in each column of a z-order, sorted. It is empty for any other order.
#[derive(Default)]
pub(crate) struct Sample(Vec<Vec<Box<[u8]>>>);

fn shortened(key: &[u8]) -> &[u8] {
    &key[..key.len().min(VALUE_BYTES)]
}

/// Reads the columns of the group's z-order, if it has one.
pub(in crate::compact) async fn sample(attempt: &Arc<Attempt>) -> Result<Sample> {
    let order = attempt.group.recipe.order.as_ref();
    let Some(order) = order.filter(|order| order.kind == OrderKind::Z) else {
        return Ok(Sample::default());
    };
    let keys = order.keys.clone();
    let attempt = Arc::clone(attempt);
    blocking::run(&DECODING, move |stage| Sample::take(&attempt, stage, &keys)).await
}

impl Sample {
    /// Deleted rows are sampled too. They can only make the order less good.
    fn take(attempt: &Attempt, stage: &Arc<Stage>, keys: &[OrderKey]) -> Result<Self> {
        let files = || attempt.group.inputs.iter().map(|input| &input.file);
        let mut opener = Opener::new(attempt, stage, files())?;
        let mut columns = Vec::new();
        for key in keys.chunks(1) {
            let column = lone_column(opener.table, key[0].column, &opener.partition)?;
            columns.push((ValueKeys::new(key, &column.fields)?, column));
        }
        let affordable = attempt.allowance.for_writing() / 8 / SAMPLED_BYTES / keys.len();
        let wanted = affordable.clamp(1, SAMPLE_ROWS) as u64;
        let stride = attempt.group.rows().div_ceil(wanted).max(1);
        let mut sample = vec![Vec::new(); keys.len()];
        let mut seen = 0u64;
        // A file that cannot be read is dealt with when its rows are.
        for file in files() {
            let file = match opener.open(&file.entry) {
                Ok(file) => file,
                Err(Miss::Failure(error)) => return Err(error),
                Err(_) => continue,
            };
            let Ok(stored) = file.columns_for(columns.iter().map(|(_, column)| column)) else {
                continue;
            };
            let outcome = file.read(stored, 0, |batch, _| {
                // A hash picks the rows, because a fixed step could fall in with a cycle in them.
                let is_picked = |row: &usize| {
                    xxh3_64(&(seen + *row as u64).to_le_bytes()).is_multiple_of(stride)
                };
                let picked: Vec<_> = (0..batch.num_rows()).filter(is_picked).collect();
                seen += batch.num_rows() as u64;
                for ((keys, projection), values) in columns.iter().zip(&mut sample) {
                    let keys = keys.encode(&projection.conform(batch.clone())?)?;
                    values.extend(
                        picked
                            .iter()
                            .map(|row| shortened(keys.row(*row).data()).into()),
                    );
                }
                Ok(())
            });
            match outcome {
                Err(error)
                    if !matches!(error.kind, ErrorKind::BadRequest | ErrorKind::NotFound) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        for values in &mut sample {
            values.sort_unstable();
        }
        Ok(Self(sample))
    }

    pub(super) fn size_in_memory(&self) -> usize {
        self.0.iter().map(Vec::len).sum::<usize>() * SAMPLED_BYTES
    }

    /// Makes the z-order's keys from the keys of each of its columns. Rows whose ranks are all the
    /// same go by their values.
    pub(super) fn z_keys(&self, columns: &[Rows], rows: usize) -> BinaryArray {
        let mut keys = BinaryBuilder::with_capacity(rows, 0);
        let mut key = Vec::new();
        let mut ranks = Vec::new();
        for row in 0..rows {
            let values = columns.iter().map(|column| column.row(row).data());
            ranks.clear();
            ranks.extend(
                values
                    .clone()
                    .zip(&self.0)
                    .map(|(value, all)| rank(value, all)),
            );
            key.clear();
            interleave_bits(&ranks, &mut key);
            values.for_each(|value| key.extend(shortened(value)));
            keys.append_value(&key);
        }
        keys.finish()
    }
}

/// Returns a value's place in a sorted sample, scaled to 16 bits. A value that is there many times
/// is in the middle of them, so the first bit divides even two distinct values.
fn rank(value: &[u8], sample: &[Box<[u8]>]) -> u16 {
    let value = shortened(value);
    let below = sample.partition_point(|other| **other < *value);
    let rest = &sample[below..];
    let equal = if rest.first().is_some_and(|other| **other == *value) {
        rest.partition_point(|other| **other == *value)
    } else {
        0
    };
    let scaled = ((2 * below + equal) << 15) / sample.len().max(1);
    scaled.try_into().unwrap_or(u16::MAX)
}

/// Appends the first bit of each number, then the second of each, and so on.
fn interleave_bits(numbers: &[u16], bytes: &mut Vec<u8>) {
    let mut byte = 0;
    let mut bits = 0;
    for place in (0..u16::BITS).rev() {
        for number in numbers {
            byte = byte << 1 | u8::from(number >> place & 1 == 1);
            bits += 1;
            if bits % 8 == 0 {
                bytes.push(byte);
            }
        }
    }
}
