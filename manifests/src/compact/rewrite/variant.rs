//! Brings variants into their plain form, in which each is its metadata and one binary value.
//!
//! A writer may *shred* a variant into typed columns, and choose other ones for each file. The
//! plain form is the one that the rows of any files have in common.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, StructArray};
use arrow_buffer::NullBuffer;
use arrow_cast::cast_with_options;
use arrow_schema::{ArrowError, DataType, Fields};
use parquet_variant_compute::{VariantArray, unshred_variant};

use super::conform::{EXACT, id_of};
use super::schema::{VARIANT_METADATA, VARIANT_VALUE};
use crate::compact::attempt::OBSTACLE;

/// The encoding of a variant's own null, which is not the null of SQL.
const VARIANT_NULL: &[u8] = &[0];

/// Whether a struct of the new file is a variant. The members of any other have ids.
pub(super) fn is_variant(members: &Fields) -> bool {
    members.first().is_some_and(|first| id_of(first).is_none())
}

/// Whether a struct of an old file can be read as a variant.
pub(super) fn holds_variant(members: &Fields) -> bool {
    members.find(VARIANT_METADATA).is_some()
}

fn unshredded(stored: &StructArray) -> Result<StructArray, ArrowError> {
    // A required variant in a null struct has no null of its own, and no metadata to parse.
    let metadata = stored.column_by_name(VARIANT_METADATA);
    let metadata = metadata.and_then(|column| column.as_binary_opt::<i32>());
    let is_there =
        |row| stored.is_valid(row) && metadata.is_none_or(|all| !all.value(row).is_empty());
    let nulls = NullBuffer::from_iter((0..stored.len()).map(is_there));
    let (members, columns, _) = stored.clone().into_parts();
    let stored = StructArray::try_new(members, columns, Some(nulls))?;
    Ok(unshred_variant(&VariantArray::try_new(&stored)?)?.into_inner())
}

pub(super) fn to_plain(stored: &StructArray, to: &Fields) -> Result<StructArray, ArrowError> {
    // The library refuses some variants that engines read, such as one with an empty key.
    let plain = unshredded(stored).map_err(|_| {
        let obstacle = OBSTACLE.with("they have shredded variants that the server cannot join");
        ArrowError::ExternalError(Box::new(obstacle))
    })?;
    let part = |name| {
        let missing = || ArrowError::SchemaError(format!("a variant has no {name}"));
        let part = plain.column_by_name(name).ok_or_else(missing)?;
        cast_with_options(part, &DataType::Binary, &EXACT)
    };
    let mut values = part(VARIANT_VALUE)?;
    if values.null_count() > 0 {
        let each = values.as_binary::<i32>().iter();
        let filled = BinaryArray::from_iter_values(each.map(|value| value.unwrap_or(VARIANT_NULL)));
        values = Arc::new(filled) as ArrayRef;
    }
    let parts = vec![part(VARIANT_METADATA)?, values];
    StructArray::try_new(to.clone(), parts, stored.nulls().cloned())
}
