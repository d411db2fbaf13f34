//! Computes the statistics for a new file's manifest entry, as far as the table's
//! `write.metadata.metrics.*` properties allow.

use std::collections::HashMap;

use iceberg::spec::{DataFile, Datum};
use nunatak_catalog::Result;
use nunatak_metadata::properties::size;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;

use crate::statistics::{ColumnStatistics, Statistics};

/// Which statistics are kept for a column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    None,
    Counts,
    /// The counts, and bounds of at most this many characters or bytes.
    Bounds(usize),
}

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

pub(super) fn statistics(table: &TableMetadata, file: &DataFile) -> Result<Statistics> {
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
            Mode::Bounds(16)
        } else {
            Mode::None
        };
        let mode = mode(&format!("column.{}", column.name))
            .or_else(|| mode("default"))
            .unwrap_or(default);
        let count = |counts: &HashMap<i32, u64>| i64::try_from(*counts.get(&column.id)?).ok();
        let bound = |bounds: &HashMap<i32, Datum>| {
            let bound = bounds.get(&column.id).filter(|bound| !bound.is_nan())?;
            Some(bound.to_bytes().ok()?.to_vec())
        };
        let (lower, upper) = match mode {
            Mode::None => continue,
            Mode::Counts => (None, None),
            Mode::Bounds(length) => (
                bound(file.lower_bounds()).and_then(|lower| shortened_lower(lower, ty, length)),
                bound(file.upper_bounds()).and_then(|upper| shortened_upper(upper, ty, length)),
            ),
        };
        statistics.set(
            column.id,
            ColumnStatistics {
                size: count(file.column_sizes()),
                values: count(file.value_counts()),
                nulls: count(file.null_value_counts()),
                nans: count(file.nan_value_counts()),
                lower: lower.as_deref(),
                upper: upper.as_deref(),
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
