//! Finds the rows of a batch that a row filter allows.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_cast::cast_with_options;
use arrow_schema::{ArrowError, DataType, Fields};

use super::conform::{EXACT, id_of};
use super::values::is_bytes;
use crate::datum::Datum;
use crate::{Operator, Predicate, Test};

/// `batch` has the table's current columns.
pub(super) fn rows(filter: &Predicate, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
    Ok(match filter {
        Predicate::Constant(true) => BooleanBuffer::new_set(batch.num_rows()),
        Predicate::Constant(false) => BooleanBuffer::new_unset(batch.num_rows()),
        Predicate::Not(child) => !&rows(child, batch)?,
        Predicate::And(sides) => &rows(&sides[0], batch)? & &rows(&sides[1], batch)?,
        Predicate::Or(sides) => &rows(&sides[0], batch)? | &rows(&sides[1], batch)?,
        Predicate::Test(test) => passing(test, batch)?,
    })
}

/// Returns a column, and the rows in which neither it nor a struct around it is null.
fn find<'a>(
    id: i32,
    fields: &Fields,
    columns: &'a [ArrayRef],
) -> Option<(&'a ArrayRef, Option<NullBuffer>)> {
    fields.iter().zip(columns).find_map(|(field, column)| {
        if id_of(field) == Some(id) {
            return Some((column, column.logical_nulls()));
        }
        let members = column.as_struct_opt()?;
        let (inner, nulls) = find(id, members.fields(), members.columns())?;
        Some((inner, NullBuffer::union(nulls.as_ref(), members.nulls())))
    })
}

fn passing(test: &Test, batch: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
    let rows = batch.num_rows();
    // Only a column of the type `unknown` has no array, and all its values are null.
    let Some((column, nulls)) = find(test.field_id, batch.schema_ref().fields(), batch.columns())
    else {
        return Ok(BooleanBuffer::collect_bool(rows, |_| {
            test.operator == Operator::IsNull
        }));
    };
    let present = nulls.map_or_else(|| BooleanBuffer::new_set(rows), NullBuffer::into_inner);
    if test.operator == Operator::IsNull {
        return Ok(!&present);
    }
    let each = |passes: &dyn Fn(usize) -> bool| {
        BooleanBuffer::collect_bool(rows, |row| present.value(row) && passes(row))
    };
    let cast = |to| cast_with_options(column, &to, &EXACT);
    Ok(match column.data_type() {
        _ if test.operands.is_empty() && test.operator == Operator::In => each(&|_| false),
        DataType::Decimal128(..) => {
            let values = column.as_primitive::<Decimal128Type>();
            each(&|row| test.passes(&Datum::Integer(values.value(row))))
        }
        DataType::Float32 | DataType::Float64 => {
            let values = cast(DataType::Float64)?;
            let values = values.as_primitive::<Float64Type>();
            each(&|row| test.passes(&Datum::Float(values.value(row))))
        }
        ty if is_bytes(ty) => {
            let values = cast(DataType::Binary)?;
            let values = values.as_binary::<i32>();
            each(&|row| test.passes(&Datum::Bytes(values.value(row).into())))
        }
        _ => {
            let values = cast(DataType::Int64)?;
            let values = values.as_primitive::<Int64Type>();
            each(&|row| test.passes(&Datum::Integer(values.value(row).into())))
        }
    })
}
