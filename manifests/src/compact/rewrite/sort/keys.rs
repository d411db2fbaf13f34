//! Encodes the key of each row, as bytes that compare as the rows should.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{DataType, Fields, SortOptions};
use nunatak_catalog::Result;
use nunatak_metadata::transform::Transform;

use super::block::failed;
use super::z_order::Sample;
use crate::compact::attempt::Attempt;
use crate::compact::order::{OrderKey, OrderKind};
use crate::compact::rewrite::leaf::Leaf;
use crate::compact::rewrite::values::map_values;
use crate::datum::Datum;
use crate::transform;

/// Gives all NaNs the same bits. Arrow would put those with a sign before every number, and Iceberg
/// puts them all after.
pub(super) fn with_one_nan(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Float32 => {
            let same = |value: f32| if value.is_nan() { f32::NAN } else { value };
            Arc::new(
                values
                    .as_primitive::<Float32Type>()
                    .unary::<_, Float32Type>(same),
            )
        }
        DataType::Float64 => {
            let same = |value: f64| if value.is_nan() { f64::NAN } else { value };
            Arc::new(
                values
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(same),
            )
        }
        _ => values,
    }
}

/// One key of an order, for batches of one schema.
struct Part {
    key: OrderKey,
    leaf: Leaf,
}

impl Part {
    fn data_type(&self) -> DataType {
        match self.key.transform {
            Transform::Identity | Transform::Truncate(_) => self.leaf.ty.clone(),
            _ => DataType::Int32,
        }
    }

    fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let OrderKey { transform, ty, .. } = &self.key;
        let values = self.leaf.of(batch);
        if *transform == Transform::Identity {
            return Ok(with_one_nan(values));
        }
        map_values(&values, &self.data_type(), |value| {
            // A result is lacking only at the ends of the type's range, so it goes to that end.
            let at_the_end = |value| match (transform, value) {
                (Transform::Truncate(_), value) => value,
                (_, Datum::Integer(..0)) => Datum::Integer(i32::MIN.into()),
                _ => Datum::Integer(i32::MAX.into()),
            };
            transform::apply(*transform, ty, value.clone()).unwrap_or_else(|| at_the_end(value))
        })
        .map_err(failed)
    }
}

/// Keys that compare by the first of some values, and then by the next.
pub(crate) struct ValueKeys {
    parts: Vec<Part>,
    converter: RowConverter,
}

impl ValueKeys {
    pub(in crate::compact) fn new(keys: &[OrderKey], fields: &Fields) -> Result<Self> {
        let parts = keys.iter().map(|key| {
            let leaf = Leaf::find(fields, key.column)?;
            let key = key.clone();
            Ok(Part { key, leaf })
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let fields = parts.iter().map(|part| {
            let options = SortOptions::new(part.key.is_descending, part.key.has_nulls_first);
            SortField::new_with_options(part.data_type(), options)
        });
        Ok(Self {
            converter: RowConverter::new(fields.collect()).map_err(failed)?,
            parts,
        })
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns = self.parts.iter().map(|part| part.values(batch));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        self.converter.convert_columns(&columns).map_err(failed)
    }
}

pub(super) enum Keys<'a> {
    Sorted(ValueKeys),
    /// The keys of each column by itself, and the sample in which they are ranked.
    Z(Vec<ValueKeys>, &'a Sample),
}

impl<'a> Keys<'a> {
    pub fn new(attempt: &Attempt, sample: &'a Sample, fields: &Fields) -> Result<Self> {
        let order = attempt.group.recipe.order.as_ref();
        let keys = order.map_or(&[][..], |order| &order.keys);
        if order.is_some_and(|order| order.kind == OrderKind::Z) {
            let each = keys.chunks(1).map(|key| ValueKeys::new(key, fields));
            return Ok(Self::Z(each.collect::<Result<_>>()?, sample));
        }
        // Rows that the order leaves equal go by the columns that were transformed. Bounds are of
        // columns and not of transforms, so that keeps those of two files apart.
        let transformed = keys
            .iter()
            .filter(|key| key.transform != Transform::Identity);
        let sources = transformed.map(|key| OrderKey {
            transform: Transform::Identity,
            ..key.clone()
        });
        let keys: Vec<_> = keys.iter().cloned().chain(sources).collect();
        ValueKeys::new(&keys, fields).map(Self::Sorted)
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<BinaryArray> {
        match self {
            Self::Sorted(keys) => keys.encode(batch)?.try_into_binary().map_err(failed),
            Self::Z(columns, sample) => {
                let columns = columns.iter().map(|keys| keys.encode(batch));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                Ok(sample.z_keys(&columns, batch.num_rows()))
            }
        }
    }
}
