//! A file's column statistics. They make up most of a cached manifest, so they are packed into two
//! allocations for each file.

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
/// This range ends before it starts, so slicing the bounds with it gives `None`.
const UNKNOWN_BOUND: (u32, u32) = (1, 0);

#[derive(Default)]
pub(crate) struct Statistics {
    /// Sorted by column id.
    columns: Box<[Packed]>,
    /// The bytes of all the bounds, one after another.
    bounds: Box<[u8]>,
}

struct Packed {
    id: i32,
    /// In the order of [`COUNTS`].
    counts: [i64; 4],
    /// Where the lower and the upper bound start and end in [`Statistics::bounds`].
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

/// Returns a column's statistics, which are first inserted as unknown if there are none.
fn entry(columns: &mut Vec<Packed>, id: i32) -> &mut Packed {
    let index = columns
        .binary_search_by_key(&id, |column| column.id)
        .unwrap_or_else(|index| {
            columns.insert(
                index,
                Packed {
                    id,
                    counts: [UNKNOWN_COUNT; 4],
                    bounds: [UNKNOWN_BOUND; 2],
                },
            );
            index
        });
    &mut columns[index]
}

impl Statistics {
    pub fn parse(file: Record<'_>) -> Parsed<Self> {
        let mut columns = Vec::new();
        let mut bounds = Vec::new();
        for (index, field) in COUNTS.into_iter().enumerate() {
            for pair in file.by_column(field) {
                let (id, count) = pair?;
                entry(&mut columns, id).counts[index] = count;
            }
        }
        let end =
            |bounds: &[u8]| u32::try_from(bounds.len()).map_err(|_| "its bounds are too large");
        for (index, field) in BOUNDS.into_iter().enumerate() {
            for pair in file.by_column::<&[u8]>(field) {
                let (id, bound) = pair?;
                let start = end(&bounds)?;
                bounds.extend(bound);
                entry(&mut columns, id).bounds[index] = (start, end(&bounds)?);
            }
        }
        Ok(Self {
            columns: columns.into(),
            bounds: bounds.into(),
        })
    }

    /// Sets the statistics of one column.
    pub fn set(&mut self, id: i32, column: ColumnStatistics<'_>) {
        let mut columns = Vec::from(take(&mut self.columns));
        let mut bounds = Vec::from(take(&mut self.bounds));
        let mut span = |bound: &[u8]| {
            let start = bounds.len();
            bounds.extend(bound);
            let end = bounds.len();
            Some((u32::try_from(start).ok()?, u32::try_from(end).ok()?))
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

    /// Returns the statistics of a column. All are `None` for a column that the manifest omits.
    pub fn of(&self, id: i32) -> ColumnStatistics<'_> {
        let Ok(index) = self.columns.binary_search_by_key(&id, |column| column.id) else {
            return ColumnStatistics::default();
        };
        let Packed { counts, bounds, .. } = self.columns[index];
        let [size, values, nulls, nans] =
            counts.map(|count| if count < 0 { None } else { Some(count) });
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

    /// Returns the statistics of the columns `ids` in the REST protocol's form.
    pub fn to_wire(&self, ids: &[i32]) -> FileStatistics {
        let map = |value: fn(ColumnStatistics<'_>) -> Option<Value>| {
            let (keys, values): (Vec<_>, _) = ids
                .iter()
                .filter_map(|id| Some((*id, value(self.of(*id))?)))
                .unzip();
            if keys.is_empty() {
                None
            } else {
                Some(ColumnMap { keys, values })
            }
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
