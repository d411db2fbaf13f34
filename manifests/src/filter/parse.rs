//! Reads a filter in either of the specification's forms, and binds it to a schema.

use std::collections::HashMap;
use std::fmt::Display;
use std::mem::discriminant;

use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::{Column, Primitive};
use nunatak_metadata::transform::Transform;
use serde_json::Value;
use serde_json::value::RawValue;

use super::literal::{Literal, convert};
use super::test::{Test, set};
use super::{Filter, Leaf, Meaning, Term, Tree};
use crate::datum::{Datum, is_float};
use crate::names::Names;
use crate::transform::result_type;

/// It is stored with the plan, and repeated in every task's residual.
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 500;
/// Each is tried on every file.
const MAX_PREDICATES: usize = 10_000;
const OWN_FUNCTIONS: &str = "iceberg_functions";

fn invalid(problem: impl Display) -> Error {
    ErrorKind::BadRequest.with(format!("Invalid filter: {problem}"))
}

fn member<'a>(object: &'a Value, name: &str) -> Result<&'a Value> {
    object
        .get(name)
        .ok_or_else(|| invalid(format_args!("'{name}' is missing from {object}")))
}

fn text<'a>(object: &'a Value, name: &str) -> Result<&'a str> {
    member(object, name)?
        .as_str()
        .ok_or_else(|| invalid(format_args!("'{name}' must be text in {object}")))
}

fn list<'a>(object: &'a Value, name: &str) -> Result<&'a Vec<Value>> {
    member(object, name)?
        .as_array()
        .ok_or_else(|| invalid(format_args!("'{name}' must be a list in {object}")))
}

/// A value as the client wrote it, with the type that it declared.
type Written<'a> = (&'a Value, Option<Primitive>);

fn declared_type(object: &Value) -> Option<Primitive> {
    object.get("data-type")?.as_str().map(Primitive::from_name)
}

fn written(json: &Value) -> Result<Written<'_>> {
    let value = if json["type"] == "literal" {
        member(json, "value")?
    } else {
        json
    };
    match value {
        Value::Null => Err(invalid("a value cannot be null; use is-null or not-null")),
        Value::Array(_) | Value::Object(_) => Err(invalid(format_args!("{json} is not a literal"))),
        _ => Ok((value, declared_type(json))),
    }
}

enum Operand<'a> {
    Literal(Written<'a>),
    Column(&'a Column<'a>, Transform),
    /// Such as a function of the client's own.
    Unknown,
}

struct Parser<'a> {
    names: &'a Names<'a>,
    leaves: Vec<Leaf>,
}

impl Filter {
    pub fn parse(json: Option<&RawValue>, names: &Names<'_>) -> Result<Self> {
        if json.is_some_and(|json| json.get().len() > MAX_BYTES) {
            return Err(invalid(format_args!("it is longer than {MAX_BYTES} bytes")));
        }
        let mut parser = Parser {
            names,
            leaves: Vec::new(),
        };
        let root = json.map_or(Ok(Tree::Constant(true)), |json| parser.predicate(json, 0))?;
        Ok(Self {
            root: root.simplified(&|leaf| Tree::Leaf(*leaf)),
            leaves: parser.leaves,
        })
    }
}

impl Parser<'_> {
    /// Reads one level at a time, since a long chain of `or` is deeper than JSON may be anywhere else.
    fn predicate(&mut self, json: &RawValue, depth: usize) -> Result<Tree<usize>> {
        if depth > MAX_DEPTH {
            return Err(invalid(format_args!(
                "it is more than {MAX_DEPTH} levels deep"
            )));
        }
        let members: HashMap<String, &RawValue> =
            serde_json::from_str(json.get()).unwrap_or_default();
        let operator = members
            .get("type")
            .and_then(|name| serde_json::from_str::<String>(name.get()).ok());
        let operator = operator
            .unwrap_or_default()
            .to_ascii_lowercase()
            .replace('_', "-");
        let mut operand = |name| {
            let operand = members
                .get(name)
                .ok_or_else(|| invalid(format_args!("'{name}' is missing from an '{operator}'")));
            self.predicate(operand?, depth + 1)
        };
        Ok(match operator.as_str() {
            "true" | "false" => Tree::Constant(operator == "true"),
            "not" => Tree::Not(Box::new(operand("child")?)),
            "and" => Tree::And(Box::new([operand("left")?, operand("right")?])),
            "or" => Tree::Or(Box::new([operand("left")?, operand("right")?])),
            _ => self.leaf(&operator, json)?,
        })
    }

    fn leaf(&mut self, operator: &str, text_form: &RawValue) -> Result<Tree<usize>> {
        let json: Value = serde_json::from_str(text_form.get()).map_err(invalid)?;
        if let Some(value) = json
            .as_bool()
            .or_else(|| json["value"].as_bool().filter(|_| operator == "literal"))
        {
            return Ok(Tree::Constant(value));
        }
        text(&json, "type")?;
        if self.leaves.len() == MAX_PREDICATES {
            return Err(invalid(format_args!(
                "it has more than {MAX_PREDICATES} predicates"
            )));
        }
        self.leaves.push(Leaf {
            meaning: self.meaning(operator, &json)?,
            json: text_form.to_owned(),
        });
        Ok(Tree::Leaf(self.leaves.len() - 1))
    }

    fn meaning(&self, operator: &str, json: &Value) -> Result<Meaning> {
        let old_term = json.get("term");
        let first = |name| {
            old_term.map_or_else(|| self.operand(member(json, name)?), |term| self.term(term))
        };
        let (operator, subject, values) = match operator {
            "is-null" | "not-null" | "is-nan" | "not-nan" => {
                (operator, first("child")?, Vec::new())
            }
            "in" | "not-in" => (operator, first("child")?, literals(json)?),
            "lt" | "lt-eq" | "gt" | "gt-eq" | "eq" | "not-eq" | "starts-with"
            | "not-starts-with" => {
                let second = self.operand(member(
                    json,
                    if json.get("right").is_some() {
                        "right"
                    } else {
                        "value"
                    },
                )?)?;
                match (first("left")?, second, mirrored(operator)) {
                    (Operand::Literal((a, _)), Operand::Literal((b, _)), _)
                        if discriminant(a) != discriminant(b) =>
                    {
                        return Err(invalid(format_args!(
                            "cannot compare the values {a} and {b}; a column needs a reference"
                        )));
                    }
                    (subject, Operand::Literal(value), _) => (operator, subject, vec![value]),
                    (Operand::Literal(value), subject, Some(mirrored)) => {
                        (mirrored, subject, vec![value])
                    }
                    _ => return Ok(Meaning::Unknown),
                }
            }
            _ => {
                return Err(invalid(format_args!(
                    "there is no predicate of type '{operator}'"
                )));
            }
        };
        match subject {
            // Statistics count a list's elements, not its rows.
            Operand::Column(column, transform) if !column.repeated => {
                bind(operator, column, transform, &values, old_term.is_none())
            }
            _ => Ok(Meaning::Unknown),
        }
    }

    /// The deprecated form, in which bare text is a name.
    fn term<'a>(&'a self, json: &'a Value) -> Result<Operand<'a>> {
        match json.as_str() {
            Some(name) => Ok(Operand::Column(self.names.find(name)?, Transform::Identity)),
            None if json["type"] == "transform" => {
                transformed(self.term(member(json, "term")?)?, text(json, "transform")?)
            }
            None => self.operand(json),
        }
    }

    fn operand<'a>(&'a self, json: &'a Value) -> Result<Operand<'a>> {
        match json["type"].as_str() {
            Some("reference") => {
                let column = match json.get("id") {
                    Some(id) => {
                        let found = id
                            .as_i64()
                            .and_then(|id| self.names.columns.by_id(id.try_into().ok()?));
                        found.ok_or_else(|| {
                            invalid(format_args!("the schema has no field with id {id}"))
                        })?
                    }
                    None => self.names.find(text(
                        json,
                        if json.get("term").is_some() {
                            "term"
                        } else {
                            "name"
                        },
                    )?)?,
                };
                Ok(Operand::Column(column, Transform::Identity))
            }
            Some("apply") => match (
                own_function(member(json, "function")?),
                &list(json, "arguments")?[..],
            ) {
                (Some(name @ ("identity" | "year" | "month" | "day" | "hour")), [input]) => {
                    transformed(self.operand(input)?, name)
                }
                (Some(name @ ("bucket" | "truncate")), [width, input]) => {
                    match self.operand(width)? {
                        Operand::Literal((width, _)) => {
                            transformed(self.operand(input)?, &format!("{name}[{width}]"))
                        }
                        _ => Ok(Operand::Unknown),
                    }
                }
                _ => Ok(Operand::Unknown),
            },
            _ => written(json).map(Operand::Literal),
        }
    }
}

fn literals(predicate: &Value) -> Result<Vec<Written<'_>>> {
    let values = member(predicate, "values")?;
    let (items, of_all) = if values.is_object() {
        (list(values, "values")?, declared_type(values))
    } else {
        (list(predicate, "values")?, None)
    };
    items
        .iter()
        .map(|item| written(item).map(|(value, own)| (value, own.or_else(|| of_all.clone()))))
        .collect()
}

/// The operator that says the same with its operands swapped.
fn mirrored(operator: &str) -> Option<&'static str> {
    let pairs = [
        ("lt", "gt"),
        ("lt-eq", "gt-eq"),
        ("gt", "lt"),
        ("gt-eq", "lt-eq"),
        ("eq", "eq"),
        ("not-eq", "not-eq"),
    ];
    pairs
        .into_iter()
        .find(|(own, _)| *own == operator)
        .map(|(_, mirrored)| mirrored)
}

/// The name of a function, if it can only be one of Iceberg's. A catalog's own are all in namespaces.
fn own_function(function: &Value) -> Option<&str> {
    if function
        .get("catalog")
        .is_some_and(|catalog| !catalog.is_null() && catalog != OWN_FUNCTIONS)
    {
        return None;
    }
    match function.get("identifier").unwrap_or(function) {
        Value::Array(parts) => match &parts[..] {
            [name] => name.as_str(),
            [catalog, name] if catalog == OWN_FUNCTIONS => name.as_str(),
            _ => None,
        },
        name => name.as_str(),
    }
}

fn transformed<'a>(input: Operand<'a>, name: &str) -> Result<Operand<'a>> {
    match (input, Transform::parse(name)) {
        (_, Transform::Malformed) => Err(invalid(format_args!("{name} is not a transform"))),
        (input, Transform::Identity) => Ok(input),
        (_, Transform::Unknown | Transform::Void) => Ok(Operand::Unknown),
        (Operand::Column(column, Transform::Identity), transform) => {
            if transform.accepts(column.column_type) {
                Ok(Operand::Column(column, transform))
            } else {
                Err(invalid(format_args!(
                    "{name} cannot take {}, of type {}",
                    column.name, column.column_type
                )))
            }
        }
        _ => Ok(Operand::Unknown),
    }
}

/// In the present form a null or a NaN fails every comparison of order, and so passes its negation. In the
/// deprecated one, the negation of `<` is `>=`, as in Java.
fn bind(
    operator: &str,
    column: &Column<'_>,
    transform: Transform,
    values: &[Written<'_>],
    is_present_form: bool,
) -> Result<Meaning> {
    let source = column
        .column_type
        .as_primitive()
        .cloned()
        .unwrap_or(Primitive::Unknown);
    let result = result_type(transform, &source);
    let misfit = |what: &dyn Display| {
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
        match (
            convert(value, declared.as_ref(), &result).ok_or_else(|| misfit(value))?,
            operator,
        ) {
            (Literal::Exact(value), _) => exact.push(value),
            (Literal::Unclear, _) => return Ok(Meaning::Unknown),
            (Literal::OutOfRange(_), "eq" | "in") => {}
            (Literal::OutOfRange(_), _) if is_present_form && !column.never_null => {
                return Ok(Meaning::Unknown);
            }
            (Literal::OutOfRange(is_above), _) => {
                return Ok(Meaning::Constant(is_above == operator.starts_with("lt")));
            }
        }
    }
    let test = match (operator, exact.pop()) {
        ("null", _) if column.never_null => return Ok(Meaning::Constant(is_negated)),
        ("null", _) if column.column_type.as_primitive() == Some(&Primitive::Unknown) => {
            return Ok(Meaning::Constant(!is_negated));
        }
        ("null", _) => Test::IsNull,
        ("nan", _) if is_float(&result) => Test::IsNan,
        ("eq" | "in", None) => return Ok(Meaning::Constant(is_negated)),
        ("eq" | "in", last) => Test::In(set(exact.into_iter().chain(last))),
        ("starts-with", Some(Datum::Bytes(prefix))) if result == Primitive::String => {
            Test::StartsWith(prefix.into())
        }
        // Clients do not agree on the order of UUIDs.
        ("lt" | "lt-eq" | "gt" | "gt-eq", _) if result == Primitive::Uuid => {
            return Ok(Meaning::Unknown);
        }
        ("lt", Some(limit)) => Test::Below(limit),
        ("lt-eq", Some(limit)) => Test::AtMost(limit),
        ("gt", Some(limit)) => Test::Above(limit),
        ("gt-eq", Some(limit)) => Test::AtLeast(limit),
        _ => return Err(misfit(&format_args!("a test for {operator}"))),
    };
    let mut tests =
        [test.clone().opposite(), test.clone()].map(|test| vec![test.with_both_zeros()]);
    if is_present_form && test.is_of_order() {
        tests[0].extend(
            (!column.never_null)
                .then_some(Test::IsNull)
                .into_iter()
                .chain(is_float(&result).then_some(Test::IsNan)),
        );
    }
    if is_negated {
        tests.reverse();
    }
    Ok(Meaning::Tests(
        Term {
            column: column.id,
            source,
            transform,
        },
        tests,
    ))
}
