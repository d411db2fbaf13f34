//! Binds one predicate to its column: converts its literals to the column's type, and works out the
//! conditions under which a row makes it true or false.

use std::fmt::Display;

use nunatak_catalog::Result;
use nunatak_metadata::schema::{Column, Primitive};
use nunatak_metadata::transform::Transform;

use super::condition::{Condition, sorted_set};
use super::literal::{Literal, convert};
use super::parse::{RawLiteral, invalid};
use super::{Meaning, Term};
use crate::datum::{Datum, is_float};
use crate::transform::result_type;

/// The form in which a predicate was written. It decides how inequalities treat null and NaN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// A null or a NaN fails every inequality, and so passes its negation.
    Present,
    /// The negation of `<` is `>=`, as in Java.
    Deprecated,
}

/// Binds the predicate `transform(column) operator values`.
pub(super) fn bind(
    operator: &str,
    column: &Column<'_>,
    transform: Transform,
    values: &[RawLiteral<'_>],
    form: Form,
) -> Result<Meaning> {
    let source = column
        .column_type
        .as_primitive()
        .cloned()
        .unwrap_or(Primitive::Unknown);
    let result = result_type(transform, &source);
    let mismatch = |what: &dyn Display| {
        invalid(format_args!(
            "{what} does not fit {}, of type {}",
            column.name, column.column_type
        ))
    };
    let (operator, is_negated) = match operator.strip_prefix("not-") {
        Some(positive) => (positive, true),
        None => (operator.trim_start_matches("is-"), false),
    };
    let mut exact = Vec::with_capacity(values.len());
    for (value, declared) in values {
        let literal = convert(value, declared.as_ref(), &result).ok_or_else(|| mismatch(value))?;
        match (literal, operator) {
            (Literal::Exact(value), _) => exact.push(value),
            (Literal::Unclear, _) => return Ok(Meaning::Unknown),
            // No value equals such a literal, so it is left out of the set.
            (Literal::OutOfRange(_), "eq" | "in") => {}
            // All values compare alike with such a literal, but a null would still fail.
            (Literal::OutOfRange(_), _) if form == Form::Present && !column.never_null => {
                return Ok(Meaning::Unknown);
            }
            (Literal::OutOfRange(is_above), _) => {
                return Ok(Meaning::Constant(is_above == operator.starts_with("lt")));
            }
        }
    }
    let condition = match (operator, exact.pop()) {
        ("null", _) if column.never_null => return Ok(Meaning::Constant(is_negated)),
        // A column of the type `unknown` holds only nulls.
        ("null", _) if column.column_type.as_primitive() == Some(&Primitive::Unknown) => {
            return Ok(Meaning::Constant(!is_negated));
        }
        ("null", _) => Condition::IsNull,
        ("nan", _) if is_float(&result) => Condition::IsNan,
        ("eq" | "in", None) => return Ok(Meaning::Constant(is_negated)),
        ("eq" | "in", last) => Condition::In(sorted_set(exact.into_iter().chain(last))),
        ("starts-with", Some(Datum::Bytes(prefix))) if result == Primitive::String => {
            Condition::StartsWith(prefix.into())
        }
        // Clients do not agree on the order of UUIDs.
        ("lt" | "lt-eq" | "gt" | "gt-eq", _) if result == Primitive::Uuid => {
            return Ok(Meaning::Unknown);
        }
        ("lt", Some(limit)) => Condition::Below(limit),
        ("lt-eq", Some(limit)) => Condition::AtMost(limit),
        ("gt", Some(limit)) => Condition::Above(limit),
        ("gt-eq", Some(limit)) => Condition::AtLeast(limit),
        _ => return Err(mismatch(&format_args!("a test for {operator}"))),
    };
    let mut if_false = vec![condition.clone().opposite().with_both_zeros()];
    if form == Form::Present && condition.is_inequality() {
        if !column.never_null {
            if_false.push(Condition::IsNull);
        }
        if is_float(&result) {
            if_false.push(Condition::IsNan);
        }
    }
    let if_true = vec![condition.with_both_zeros()];
    let conditions = if is_negated {
        [if_true, if_false]
    } else {
        [if_false, if_true]
    };
    let term = Term {
        column: column.id,
        source,
        transform,
    };
    Ok(Meaning::Conditions(term, conditions))
}
