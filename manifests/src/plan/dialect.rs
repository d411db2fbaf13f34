//! Writes a file's partition values in the form that the client can use.
//!
//! A client needs these values to read a file that lacks the column of an identity partition, as
//! files do after a migration from Hive. PyIceberg takes each JSON value as it stands, without
//! converting it to the field's type. A date in the protocol's form is then equal to no date, and
//! a filter on it silently gives no rows.

use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;
use serde_json::Value;

use super::scan::Spec;
use crate::datum::{Datum, ticks_per_second};
use crate::filter::PartitionField;
use crate::manifest::Entry;

/// The form of a plan that a client understands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// The form that Iceberg's Java library reads.
    #[default]
    Standard,
    /// The form for PyIceberg up to 0.12.
    ///
    /// Dates and times are numbers, as PyIceberg holds them. A partition ends before the first
    /// value that it would reject or misread. It accepts a partition that is too short, and fails
    /// only if it needs one of the missing values.
    PyIceberg,
}

impl Dialect {
    /// Returns the partition of a file, or `None` if a value does not fit its field.
    pub(super) fn partition(self, spec: &Spec<'_>, entry: &Entry) -> Option<Vec<Value>> {
        let mut values = Vec::with_capacity(entry.partition.len());
        let fields = spec.projection.fields.iter().zip(&spec.is_sent);
        for (value, (field, is_sent)) in entry.partition.iter().zip(fields) {
            let value = value.as_ref().filter(|_| *is_sent);
            let standard = match value {
                Some(value) => value.to_json(&field.result)?,
                None => Value::Null,
            };
            values.push(match (self, value) {
                (Self::Standard, _) => standard,
                (Self::PyIceberg, None) => break,
                (Self::PyIceberg, Some(Datum::Integer(number))) if is_temporal(&field.result) => {
                    i64::try_from(*number).ok()?.into()
                }
                (Self::PyIceberg, Some(_)) => {
                    let is_misread = standard.is_string() && field.result != Primitive::String;
                    if is_misread && may_stand_for_its_column(field, entry) {
                        break;
                    }
                    standard
                }
            });
        }
        Some(values)
    }
}

fn is_temporal(ty: &Primitive) -> bool {
    *ty == Primitive::Date || ticks_per_second(ty).is_some()
}

/// Whether a reader may have to take the column's value from the partition. A file that has
/// statistics for the column has the column itself.
fn may_stand_for_its_column(field: &PartitionField, entry: &Entry) -> bool {
    let has_column = |id: i32| {
        let column = entry.statistics.of(id);
        column.size.is_some() || column.values.is_some()
    };
    field.transform == Transform::Identity && !field.source.is_some_and(has_column)
}
