//! A row filter, in the form in which it is evaluated.
//!
//! A scan's filter may be taken loosely, because the client applies it again. This one decides who
//! sees a row. So whatever is unclear is refused: an unknown member, a transform, or a value that
//! would have to be rounded.
//!
//! The logic has two values, as in Iceberg's specification of expressions. A null or a NaN fails
//! every comparison, and so passes its negation.

use nunatak_catalog::Result;
use nunatak_metadata::schema::{Column, Primitive};
use serde_json::{Map, Value, json};

use super::invalid;
use crate::datum::{Datum, is_float};
use crate::filter::exact_value;

/// A stored filter is nested in more JSON, and all of that has to stay within the parser's limit.
const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone)]
pub enum Predicate {
    Constant(bool),
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Test(Test),
}

/// A question about one column's value.
#[derive(Debug, Clone)]
pub struct Test {
    pub field_id: i32,
    /// This is `Unknown` for a struct, a list or a map.
    pub ty: Primitive,
    pub operator: Operator,
    pub(crate) operands: Vec<Datum<'static>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    IsNull,
    IsNan,
    Below,
    AtMost,
    Above,
    AtLeast,
    /// Equality is a set of one.
    In,
    StartsWith,
}

/// How a filter names a column.
pub(super) enum Reference<'a> {
    Name(&'a str),
    Id(i64),
}

/// The column that a reference stands for, and the type in which its literals were written.
pub(super) type Resolved<'a> = (&'a Column<'a>, Primitive);

/// Finds the column of each reference.
pub(super) type Resolver<'r, 'a> = dyn FnMut(Reference<'_>) -> Result<Resolved<'a>> + 'r;

fn object_of(json: &Value) -> Result<&Map<String, Value>> {
    let refusal = || invalid(format_args!("{json} is not a predicate"));
    json.as_object().ok_or_else(refusal)
}

/// Returns the members with these names, and fails if there is any other beside `type`.
fn members<'a, const N: usize>(json: &'a Value, names: [&str; N]) -> Result<[&'a Value; N]> {
    let object = object_of(json)?;
    if let Some(missing) = names.iter().find(|name| !object.contains_key(**name)) {
        return Err(invalid(format_args!("'{missing}' is missing from {json}")));
    }
    let is_known = |key: &&String| *key == "type" || names.contains(&key.as_str());
    if let Some(unknown) = object.keys().find(|key| !is_known(key)) {
        return Err(invalid(format_args!("'{unknown}' has no place in {json}")));
    }
    Ok(names.map(|name| &json[name]))
}

/// Returns the member of a predicate or a reference that holds a column's name.
pub(super) fn name_member(json: &Value) -> Option<&'static str> {
    if json["term"].is_string() {
        Some("term")
    } else if json["type"] == "reference" && json["name"].is_string() {
        Some("name")
    } else {
        None
    }
}

fn reference(json: &Value, may_be_bare: bool) -> Result<Reference<'_>> {
    let in_object = || {
        let name = || json[name_member(json)?].as_str().map(Reference::Name);
        json["id"].as_i64().map(Reference::Id).or_else(name)
    };
    let found = match json {
        Value::String(name) if may_be_bare => Some(Reference::Name(name)),
        _ if json["type"] == "reference" => in_object(),
        _ => None,
    };
    found.ok_or_else(|| {
        invalid(format_args!(
            "{json} is not a plain column, and nothing else can be tested"
        ))
    })
}

fn operand(json: &Value, column: &Column<'_>, ty: &Primitive) -> Result<Datum<'static>> {
    let value = if json["type"] == "literal" {
        &json["value"]
    } else {
        json
    };
    if value.is_null() {
        return Err(invalid("a value cannot be null; use is-null or not-null"));
    }
    // A number would count days or microseconds, which nobody who writes 20260101 means.
    let is_moment = matches!(
        ty,
        Primitive::Date | Primitive::Time | Primitive::Timestamp | Primitive::Timestamptz
    );
    if is_moment && value.is_number() {
        return Err(invalid(format_args!(
            "{value} is a number, and a value of {} is written as text, in ISO 8601",
            column.name
        )));
    }
    let fits = |datum: &Datum<'_>| datum.to_json(ty).is_some();
    exact_value(value, ty).filter(fits).ok_or_else(|| {
        invalid(format_args!(
            "{value} is no value of {}, whose type is {}",
            column.name, column.column_type
        ))
    })
}

impl Predicate {
    /// Reads both forms of the REST protocol: the one with a `term`, and the one with references.
    pub(super) fn parse(json: &Value, resolve: &mut Resolver<'_, '_>) -> Result<Self> {
        Self::parse_at(json, resolve, 0)
    }

    fn parse_at(json: &Value, resolve: &mut Resolver<'_, '_>, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(invalid(format_args!(
                "it is more than {MAX_DEPTH} levels deep"
            )));
        }
        if let Some(constant) = json.as_bool() {
            return Ok(Self::Constant(constant));
        }
        let kind = object_of(json)?.get("type").and_then(Value::as_str);
        let kind = kind.ok_or_else(|| invalid(format_args!("'type' is missing from {json}")))?;
        let mut inner = |json| Self::parse_at(json, resolve, depth + 1);
        Ok(match kind {
            "true" | "false" => {
                members(json, [])?;
                Self::Constant(kind == "true")
            }
            "not" => {
                let [child] = members(json, ["child"])?;
                Self::Not(Box::new(inner(child)?))
            }
            "and" | "or" => {
                let [left, right] = members(json, ["left", "right"])?;
                let sides = Box::new([inner(left)?, inner(right)?]);
                if kind == "and" {
                    Self::And(sides)
                } else {
                    Self::Or(sides)
                }
            }
            _ => {
                let test = Self::Test(Test::parse(kind, json, resolve)?);
                if kind.starts_with("not-") {
                    Self::Not(Box::new(test))
                } else {
                    test
                }
            }
        })
    }

    /// Writes the specification's present form, which names columns by their ids.
    pub fn to_json(&self) -> Value {
        let joined = |kind, [left, right]: &[Self; 2]| json!({"type": kind, "left": left.to_json(), "right": right.to_json()});
        match self {
            Self::Constant(constant) => (*constant).into(),
            Self::Not(child) => json!({"type": "not", "child": child.to_json()}),
            Self::And(sides) => joined("and", sides),
            Self::Or(sides) => joined("or", sides),
            Self::Test(test) => test.to_json(),
        }
    }
}

impl Test {
    /// Reads a test, without the negation that `kind` may hold.
    fn parse(kind: &str, json: &Value, resolve: &mut Resolver<'_, '_>) -> Result<Self> {
        let operator = match kind {
            "is-null" | "not-null" => Operator::IsNull,
            "is-nan" | "not-nan" => Operator::IsNan,
            "lt" => Operator::Below,
            "lt-eq" => Operator::AtMost,
            "gt" => Operator::Above,
            "gt-eq" => Operator::AtLeast,
            "eq" | "not-eq" | "in" | "not-in" => Operator::In,
            "starts-with" | "not-starts-with" => Operator::StartsWith,
            _ => return Err(invalid(format_args!("no predicate has the type '{kind}'"))),
        };
        let has_term = json.get("term").is_some();
        let subject_key = |present| if has_term { "term" } else { present };
        let (subject, values) = match kind {
            "is-null" | "not-null" | "is-nan" | "not-nan" => {
                let [subject] = members(json, [subject_key("child")])?;
                (subject, &[][..])
            }
            "in" | "not-in" => {
                let [subject, values] = members(json, [subject_key("child"), "values"])?;
                let list = values.get("values").unwrap_or(values).as_array();
                let not_a_list = || invalid(format_args!("'values' must be a list in {json}"));
                (subject, &list.ok_or_else(not_a_list)?[..])
            }
            _ => {
                let value_key = if has_term { "value" } else { "right" };
                let [subject, value] = members(json, [subject_key("left"), value_key])?;
                (subject, std::slice::from_ref(value))
            }
        };

        let (column, written_as) = resolve(reference(subject, has_term)?)?;
        if column.repeated {
            return Err(invalid(format_args!(
                "{} is inside a list or a map",
                column.name
            )));
        }
        let ty = column.column_type.as_primitive();
        let ty = ty.cloned().unwrap_or(Primitive::Unknown);
        let is_possible = match operator {
            Operator::IsNull | Operator::In => true,
            Operator::IsNan => is_float(&ty),
            Operator::StartsWith => ty == Primitive::String,
            // Engines do not agree on the order of UUIDs.
            _ => ty != Primitive::Uuid,
        };
        if !is_possible {
            return Err(invalid(format_args!(
                "{kind} cannot test {}, whose type is {}",
                column.name, column.column_type
            )));
        }
        let operands = values
            .iter()
            .map(|value| operand(value, column, &written_as));
        Ok(Self {
            field_id: column.id,
            ty,
            operator,
            operands: operands.collect::<Result<_>>()?,
        })
    }

    /// Returns what the column is compared with, each value in the JSON form of its type.
    pub fn values(&self) -> Vec<Value> {
        let values = self.operands.iter();
        values.filter_map(|value| value.to_json(&self.ty)).collect()
    }

    fn to_json(&self) -> Value {
        let column = json!({"type": "reference", "id": self.field_id});
        let values = self.values();
        let kind = match self.operator {
            Operator::IsNull => return json!({"type": "is-null", "child": column}),
            Operator::IsNan => return json!({"type": "is-nan", "child": column}),
            Operator::In if values.is_empty() => return false.into(),
            Operator::In if values.len() > 1 => {
                return json!({"type": "in", "child": column, "values": values});
            }
            Operator::In => "eq",
            Operator::Below => "lt",
            Operator::AtMost => "lt-eq",
            Operator::Above => "gt",
            Operator::AtLeast => "gt-eq",
            Operator::StartsWith => "starts-with",
        };
        json!({"type": kind, "left": column, "right": values.first()})
    }

    /// Whether a value that is not null passes. The two zeros of a float are equal.
    pub(crate) fn passes(&self, value: &Datum<'_>) -> bool {
        let order = |operand: &Datum<'_>| match (value, operand) {
            (Datum::Float(value), Datum::Float(operand)) => value.partial_cmp(operand),
            _ => Some(value.cmp(operand)),
        };
        let mut orders = self.operands.iter().filter_map(order);
        match self.operator {
            Operator::IsNull => false,
            Operator::IsNan => value.is_nan(),
            Operator::Below => orders.any(|order| order.is_lt()),
            Operator::AtMost => orders.any(|order| order.is_le()),
            Operator::Above => orders.any(|order| order.is_gt()),
            Operator::AtLeast => orders.any(|order| order.is_ge()),
            Operator::In => orders.any(|order| order.is_eq()),
            Operator::StartsWith => {
                let prefix = self.operands.first().and_then(Datum::bytes);
                let both = value.bytes().zip(prefix);
                both.is_some_and(|(value, prefix)| value.starts_with(prefix))
            }
        }
    }
}
