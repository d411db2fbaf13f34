//! The statistics that a new file gets in its manifest, as far as the table's `write.metadata.metrics` allow.

use std::collections::HashMap;

use iceberg::spec::{DataFile, Datum};
use nunatak_catalog::Result;
use nunatak_metadata::properties::size;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;

use crate::statistics::{ColumnStatistics, Statistics};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    None,
    Counts,
    /// With bounds of at most this many characters or bytes.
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

/// The shortest run of at most `length` items that is not below the value, if there is one.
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

fn shortened(
    [lower, upper]: [Option<Vec<u8>>; 2],
    of: &Primitive,
    length: usize,
) -> [Option<Vec<u8>>; 2] {
    let letters = |text: Vec<u8>| Some(String::from_utf8(text).ok()?.chars().collect::<Vec<_>>());
    let text = |letters: Vec<char>| String::from_iter(letters).into_bytes();
    match of {
        Primitive::String => [
            lower
                .and_then(letters)
                .map(|letters| text(letters.into_iter().take(length).collect())),
            upper
                .and_then(letters)
                .and_then(|letters| raised(letters, length, |letter| (letter..=char::MAX).nth(1)))
                .map(text),
        ],
        Primitive::Binary => [
            lower.map(|bytes| bytes.into_iter().take(length).collect()),
            upper.and_then(|bytes| raised(bytes, length, |byte| byte.checked_add(1))),
        ],
        _ => [lower, upper],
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
    // What is inside a list or a map says nothing of a row.
    let leaves = columns
        .all
        .iter()
        .filter(|column| !column.repeated)
        .filter_map(|column| Some((column, column.column_type.as_primitive()?)));
    for ((column, of), place) in leaves.zip(0..) {
        let usual = if place < inferred {
            Mode::Bounds(16)
        } else {
            Mode::None
        };
        let mode = mode(&format!("column.{}", column.name))
            .or_else(|| mode("default"))
            .unwrap_or(usual);
        let count = |counts: &HashMap<i32, u64>| i64::try_from(*counts.get(&column.id)?).ok();
        let bound = |bounds: &HashMap<i32, Datum>| {
            Some(
                bounds
                    .get(&column.id)
                    .filter(|bound| !bound.is_nan())?
                    .to_bytes()
                    .ok()?
                    .to_vec(),
            )
        };
        let [lower, upper] = match mode {
            Mode::None => continue,
            Mode::Counts => [None, None],
            Mode::Bounds(length) => shortened(
                [file.lower_bounds(), file.upper_bounds()].map(bound),
                of,
                length,
            ),
        };
        let [size, values, nulls, nans] = [
            file.column_sizes(),
            file.value_counts(),
            file.null_value_counts(),
            file.nan_value_counts(),
        ]
        .map(count);
        statistics.set(
            column.id,
            ColumnStatistics {
                size,
                values,
                nulls,
                nans,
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
            shortened([None, Some(text.into())], &Primitive::String, 2)[1]
                .clone()
                .map(|text| String::from_utf8(text).unwrap())
        };
        assert_eq!(upper("ab").unwrap(), "ab");
        assert_eq!(upper("aéc").unwrap(), "aê");
        assert_eq!(upper("a\u{d7ff}c").unwrap(), "a\u{e000}");
        assert_eq!(upper("a\u{10ffff}c").unwrap(), "b");
        assert_eq!(upper("\u{10ffff}\u{10ffff}c"), None);
        assert_eq!(
            shortened(
                [Some(vec![1, 2, 3]), Some(vec![1, 255, 0])],
                &Primitive::Binary,
                2
            ),
            [Some(vec![1, 2]), Some(vec![2])]
        );
    }
}
