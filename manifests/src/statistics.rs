//! A file's column statistics, packed, because they are most of a cached manifest.

use std::mem::take;

use nunatak_api_spec::scan::{ColumnMap, FileStatistics};
use serde_json::Value;

use crate::avro::{Field, Parsed, Record};

pub(crate) const COUNTS: [Field; 4] = [
    Field(108, "column_sizes"),
    Field(109, "value_counts"),
    Field(110, "null_value_counts"),
    Field(137, "nan_value_counts"),
];
pub(crate) const BOUNDS: [Field; 2] = [Field(125, "lower_bounds"), Field(128, "upper_bounds")];
const UNKNOWN_COUNT: i64 = -1;
/// A span that lies in no text.
const UNKNOWN_BOUND: (u32, u32) = (1, 0);

#[derive(Default)]
pub(crate) struct Statistics {
    /// In order of id.
    columns: Box<[Packed]>,
    bounds: Box<[u8]>,
}

struct Packed {
    id: i32,
    counts: [i64; 4],
    /// Where they start and end in `bounds`.
    bounds: [(u32, u32); 2],
}

/// What a file's statistics say of one column.
#[derive(Default)]
pub(crate) struct ColumnStatistics<'a> {
    pub size: Option<i64>,
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<&'a [u8]>,
    pub upper: Option<&'a [u8]>,
}

fn entry(columns: &mut Vec<Packed>, id: i32) -> &mut Packed {
    let place = columns
        .binary_search_by_key(&id, |column| column.id)
        .unwrap_or_else(|place| {
            columns.insert(
                place,
                Packed {
                    id,
                    counts: [UNKNOWN_COUNT; 4],
                    bounds: [UNKNOWN_BOUND; 2],
                },
            );
            place
        });
    &mut columns[place]
}

impl Statistics {
    pub fn parse(file: Record<'_>) -> Parsed<Self> {
        let mut columns = Vec::new();
        let mut bounds = Vec::new();
        for (place, field) in COUNTS.into_iter().enumerate() {
            for pair in file.by_column(field) {
                let (id, count) = pair?;
                entry(&mut columns, id).counts[place] = count;
            }
        }
        let end =
            |bounds: &[u8]| u32::try_from(bounds.len()).map_err(|_| "its bounds are too large");
        for (place, field) in BOUNDS.into_iter().enumerate() {
            for pair in file.by_column::<&[u8]>(field) {
                let (id, bound) = pair?;
                let start = end(&bounds)?;
                bounds.extend(bound);
                entry(&mut columns, id).bounds[place] = (start, end(&bounds)?);
            }
        }
        Ok(Self {
            columns: columns.into(),
            bounds: bounds.into(),
        })
    }

    pub fn set(&mut self, id: i32, column: ColumnStatistics<'_>) {
        let mut columns = Vec::from(take(&mut self.columns));
        let mut bounds = Vec::from(take(&mut self.bounds));
        let mut span = |bound: &[u8]| {
            let start = bounds.len();
            bounds.extend(bound);
            u32::try_from(start)
                .ok()
                .zip(u32::try_from(bounds.len()).ok())
        };
        *entry(&mut columns, id) = Packed {
            id,
            counts: [column.size, column.values, column.nulls, column.nans]
                .map(|count| count.unwrap_or(UNKNOWN_COUNT)),
            bounds: [column.lower, column.upper]
                .map(|bound| bound.and_then(&mut span).unwrap_or(UNKNOWN_BOUND)),
        };
        *self = Self {
            columns: columns.into(),
            bounds: bounds.into(),
        };
    }

    pub fn columns(&self) -> impl Iterator<Item = (i32, ColumnStatistics<'_>)> {
        self.columns
            .iter()
            .map(|column| (column.id, self.of(column.id)))
    }

    pub fn size_in_memory(&self) -> usize {
        size_of_val(&*self.columns) + self.bounds.len()
    }

    pub fn of(&self, id: i32) -> ColumnStatistics<'_> {
        let Ok(place) = self.columns.binary_search_by_key(&id, |column| column.id) else {
            return ColumnStatistics::default();
        };
        let Packed { counts, bounds, .. } = self.columns[place];
        let [size, values, nulls, nans] = counts.map(|count| (count >= 0).then_some(count));
        let [lower, upper] =
            bounds.map(|(start, end)| self.bounds.get(start as usize..end as usize));
        ColumnStatistics {
            size,
            values,
            nulls,
            nans,
            lower,
            upper,
        }
    }

    pub fn to_wire(&self, ids: &[i32]) -> FileStatistics {
        let map = |value: fn(ColumnStatistics<'_>) -> Option<Value>| {
            let (keys, values): (Vec<_>, _) = ids
                .iter()
                .filter_map(|id| Some((*id, value(self.of(*id))?)))
                .unzip();
            (!keys.is_empty()).then_some(ColumnMap { keys, values })
        };
        FileStatistics {
            column_sizes: map(|column| column.size.map(Value::from)),
            value_counts: map(|column| column.values.map(Value::from)),
            null_value_counts: map(|column| column.nulls.map(Value::from)),
            nan_value_counts: map(|column| column.nans.map(Value::from)),
            lower_bounds: map(|column| column.lower.map(hex::encode_upper).map(Value::from)),
            upper_bounds: map(|column| column.upper.map(hex::encode_upper).map(Value::from)),
        }
    }
}
