//! Computes the statistics for a new file's manifest entry, as far as the table's
//! `write.metadata.metrics.*` properties allow.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Fields};
use nunatak_catalog::Result;
use nunatak_metadata::properties::size;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics as ChunkStatistics;

use super::conform::id_of;
use super::write::Written;
use crate::compact::order::Order;
use crate::datum::is_float;
use crate::statistics::{ColumnStatistics, Statistics};

/// Which statistics are kept for a column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    None,
    Counts,
    /// The counts, and bounds of at most this many characters or bytes.
    Bounds(usize),
}

const DEFAULT_MODE: Mode = Mode::Bounds(16);

impl Mode {
    fn parse(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Some(Self::None),
            "counts" => Some(Self::Counts),
            "full" => Some(Self::Bounds(usize::MAX)),
            other => other
                .strip_prefix("truncate(")?
                .strip_suffix(')')?
                .parse()
                .ok()
                .filter(|length| *length > 0)
                .map(Self::Bounds),
        }
    }
}

/// Shortens an upper bound to at most `length` items. If items are cut off, the last one that can
/// be is raised with `next`, so that the result is still an upper bound. Returns `None` if no item
/// can be raised.
fn raised<T: Copy>(mut items: Vec<T>, length: usize, next: fn(T) -> Option<T>) -> Option<Vec<T>> {
    if items.len() <= length {
        return Some(items);
    }
    items.truncate(length);
    loop {
        if let Some(higher) = next(items.pop()?) {
            items.push(higher);
            return Some(items);
        }
    }
}

/// Shortens a lower bound of a string or binary column. A prefix is never above the whole value.
fn shortened_lower(bound: Vec<u8>, ty: &Primitive, length: usize) -> Option<Vec<u8>> {
    match ty {
        Primitive::String => {
            let text = String::from_utf8(bound).ok()?;
            Some(String::from_iter(text.chars().take(length)).into_bytes())
        }
        Primitive::Binary => Some(bound.into_iter().take(length).collect()),
        _ => Some(bound),
    }
}

fn shortened_upper(bound: Vec<u8>, ty: &Primitive, length: usize) -> Option<Vec<u8>> {
    match ty {
        Primitive::String => {
            let characters = String::from_utf8(bound).ok()?.chars().collect();
            // A range of `char` steps over the surrogates, which adding 1 would not.
            let next = |character: char| (character..=char::MAX).nth(1);
            Some(String::from_iter(raised(characters, length, next)?).into_bytes())
        }
        Primitive::Binary => raised(bound, length, |byte| byte.checked_add(1)),
        _ => Some(bound),
    }
}

/// The number of NaNs in each floating-point column, by its id. Parquet's statistics lack it.
#[derive(Default)]
pub(super) struct NanCounts(HashMap<i32, i64>);

impl NanCounts {
    pub fn count(&mut self, fields: &Fields, columns: &[ArrayRef]) {
        self.count_within(&[], fields, columns);
    }

    /// Where one of the `structs` around a column is null, a required column holds any value.
    fn count_within(&mut self, structs: &[&ArrayRef], fields: &Fields, columns: &[ArrayRef]) {
        for (field, column) in fields.iter().zip(columns) {
            let is_present = |row: &usize| {
                column.is_valid(*row) && structs.iter().all(|outer| outer.is_valid(*row))
            };
            let rows = 0..column.len();
            let nans = match field.data_type() {
                DataType::Float32 => {
                    let values = column.as_primitive::<Float32Type>().values();
                    rows.filter(|row| values[*row].is_nan())
                        .filter(is_present)
                        .count()
                }
                DataType::Float64 => {
                    let values = column.as_primitive::<Float64Type>().values();
                    rows.filter(|row| values[*row].is_nan())
                        .filter(is_present)
                        .count()
                }
                DataType::Struct(inner) => {
                    let structs = [structs, &[column]].concat();
                    self.count_within(&structs, inner, column.as_struct().columns());
                    continue;
                }
                _ => continue,
            };
            if let Some(id) = id_of(field) {
                *self.0.entry(id).or_default() += nans as i64;
            }
        }
    }
}

/// A bound of a column chunk, in a form that sorts as the column's values do.
#[derive(PartialEq, PartialOrd)]
enum Bound<'a> {
    Integer(i128),
    Float(f64),
    Bytes(&'a [u8]),
}

impl<'a> Bound<'a> {
    /// Reads a bound from the bytes that Parquet's statistics hold.
    fn parse(statistics: &ChunkStatistics, bytes: &'a [u8], ty: &Primitive) -> Option<Self> {
        use ChunkStatistics as S;
        Some(match (statistics, ty) {
            (S::Int32(_), _) => Self::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            (S::Int64(_), _) => Self::Integer(i64::from_le_bytes(bytes.try_into().ok()?).into()),
            (S::Float(_), _) => Self::Float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            (S::Double(_), _) => Self::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
            (_, Primitive::Decimal { .. }) => {
                let sign = i128::from(bytes.first()?.cast_signed() >> 7);
                let digits = bytes.iter().map(|byte| i128::from(*byte));
                Self::Integer(digits.fold(sign, |number, byte| number << 8 | byte))
            }
            _ => Self::Bytes(bytes),
        })
    }

    /// Returns the bound in Iceberg's binary form.
    fn encode(self, ty: &Primitive) -> Option<Vec<u8>> {
        Some(match (self, ty) {
            (Self::Integer(number), Primitive::Decimal { .. }) => {
                let sign_bits = number.leading_zeros().max(number.leading_ones());
                number.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            (Self::Integer(number), Primitive::Int | Primitive::Date) => {
                (number as i32).to_le_bytes().into()
            }
            (Self::Integer(number), _) => (number as i64).to_le_bytes().into(),
            (Self::Float(number), Primitive::Float) => (number as f32).to_le_bytes().into(),
            (Self::Float(number), _) => number.to_le_bytes().into(),
            // A truncated bound is no value of such a column.
            (Self::Bytes(bytes), Primitive::Fixed(length)) if bytes.len() != *length as usize => {
                return None;
            }
            (Self::Bytes(bytes), _) => bytes.into(),
        })
    }
}

/// Whether the bounds of some UUIDs, in the order of their bytes, would mislead Java. It compares
/// them as signed numbers, finds the lower one above the upper one, and skips all the rows.
pub(super) fn uuid_bounds_mislead(lower: Option<&[u8]>, upper: Option<&[u8]>) -> bool {
    // Java compares the two halves of a UUID one after the other, each with its sign.
    let sign = |bound: Option<&[u8]>, half: usize| Some(bound?.get(8 * half)? >> 7);
    let first_half = |bound: Option<&[u8]>| bound.and_then(<[u8]>::first_chunk::<8>).copied();
    let deciding_half = usize::from(first_half(lower) == first_half(upper));
    sign(lower, deciding_half) != sign(upper, deciding_half)
}

/// Returns the outermost of the chunks' bounds on one side, or `None` if a chunk lacks a bound for
/// its values. It needs none for nulls and NaNs.
fn outermost<'a>(
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    ty: &Primitive,
    side: fn(&ChunkStatistics) -> Option<&[u8]>,
    is_beyond: fn(&Bound<'a>, &Bound<'a>) -> bool,
) -> Option<Vec<u8>> {
    let mut outermost = None;
    for chunk in chunks {
        let statistics = chunk.statistics()?;
        let Some(bytes) = side(statistics) else {
            let is_all_null = statistics.null_count_opt() == chunk.num_values().try_into().ok();
            if is_all_null || is_float(ty) {
                continue;
            }
            return None;
        };
        let bound = Bound::parse(statistics, bytes, ty)?;
        let is_nan = matches!(bound, Bound::Float(number) if number.is_nan());
        if !is_nan
            && outermost
                .as_ref()
                .is_none_or(|other| is_beyond(&bound, other))
        {
            outermost = Some(bound);
        }
    }
    outermost?.encode(ty)
}

pub(super) fn statistics(
    table: &TableMetadata,
    order: Option<&Order>,
    file: &Written,
) -> Result<Statistics> {
    let stored = file.footer.file_metadata().schema_descr().columns().iter();
    let stored = stored
        .map(|leaf| leaf.self_type().get_basic_info())
        .enumerate();
    let indexes_by_id: HashMap<_, _> = stored
        .filter(|(_, leaf)| leaf.has_id())
        .map(|(index, leaf)| (leaf.id(), index))
        .collect();
    let properties = table.properties();
    let mut statistics = Statistics::default();
    let mode = |key: &str| Mode::parse(properties.get(&format!("write.metadata.metrics.{key}"))?);
    let inferred = size(
        properties,
        "write.metadata.metrics.max-inferred-column-defaults",
    )
    .unwrap_or(100);
    let columns = table.current_schema()?.columns();
    // Columns inside a list or a map get no statistics, because those would say nothing about a
    // row.
    let leaves = columns
        .all
        .iter()
        .filter(|column| !column.repeated)
        .filter_map(|column| Some((column, column.column_type.as_primitive()?)));
    for ((column, ty), index) in leaves.zip(0..) {
        // Unless a property sets their mode, only the first columns get statistics.
        let default = if index < inferred {
            DEFAULT_MODE
        } else {
            Mode::None
        };
        // An order is of no use to a scan without the bounds of its columns.
        let mut keys = order.iter().flat_map(|order| &order.keys);
        let default = match mode("default").unwrap_or(default) {
            Mode::None | Mode::Counts if keys.any(|key| key.column == column.id) => DEFAULT_MODE,
            other => other,
        };
        let mode = mode(&format!("column.{}", column.name)).unwrap_or(default);
        // The bounds of spatial values are the corners of a box, and not their first and last bytes.
        let is_spatial = matches!(ty, Primitive::Geometry { .. } | Primitive::Geography { .. });
        let Some(leaf) = indexes_by_id.get(&column.id) else {
            continue;
        };
        let chunks = || {
            file.footer
                .row_groups()
                .iter()
                .map(|group| group.column(*leaf))
        };
        let nulls = chunks().map(|chunk| i64::try_from(chunk.statistics()?.null_count_opt()?).ok());
        let (lower, upper) = match mode {
            Mode::None => continue,
            Mode::Counts => (None, None),
            Mode::Bounds(_) if is_spatial => (None, None),
            Mode::Bounds(length) => (
                outermost(chunks(), ty, ChunkStatistics::min_bytes_opt, Bound::lt)
                    .and_then(|lower| shortened_lower(lower, ty, length)),
                outermost(chunks(), ty, ChunkStatistics::max_bytes_opt, Bound::gt)
                    .and_then(|upper| shortened_upper(upper, ty, length)),
            ),
        };
        let misleads =
            *ty == Primitive::Uuid && uuid_bounds_mislead(lower.as_deref(), upper.as_deref());
        statistics.set(
            column.id,
            ColumnStatistics {
                size: Some(chunks().map(ColumnChunkMetaData::compressed_size).sum()),
                values: Some(chunks().map(ColumnChunkMetaData::num_values).sum()),
                nulls: nulls.sum(),
                nans: file.nans.0.get(&column.id).copied(),
                lower: lower.as_deref().filter(|_| !misleads),
                upper: upper.as_deref().filter(|_| !misleads),
            },
        );
    }
    Ok(statistics)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_upper_bound_stays_above_the_value() {
        let upper = |text: &str| {
            shortened_upper(text.into(), &Primitive::String, 2)
                .map(|text| String::from_utf8(text).unwrap())
        };
        assert_eq!(upper("ab").unwrap(), "ab");
        assert_eq!(upper("aéc").unwrap(), "aê");
        assert_eq!(upper("a\u{d7ff}c").unwrap(), "a\u{e000}");
        assert_eq!(upper("a\u{10ffff}c").unwrap(), "b");
        assert_eq!(upper("\u{10ffff}\u{10ffff}c"), None);
        let binary = Primitive::Binary;
        assert_eq!(shortened_lower(vec![1, 2, 3], &binary, 2), Some(vec![1, 2]));
        assert_eq!(shortened_upper(vec![1, 255, 0], &binary, 2), Some(vec![2]));
    }
}
