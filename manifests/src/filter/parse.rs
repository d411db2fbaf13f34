//! Parses a filter from JSON, and resolves the columns that it names.
//!
//! The REST specification has two forms of predicate, and a filter may mix them. The present form
//! has operands (`left` and `right`, or `child`), each a reference, a literal or a function call.
//! The deprecated form has a `term`, which names a column, and a `value`.

use std::collections::HashMap;
use std::fmt::Display;
use std::mem::discriminant;

use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::{Column, Primitive};
use nunatak_metadata::transform::Transform;
use serde_json::Value;
use serde_json::value::RawValue;

use super::bind::{Form, bind};
use super::{Filter, Leaf, Meaning, Tree};
use crate::names::Names;

/// A filter's size is limited because it is stored with the plan, and repeated in every task's
/// residual.
pub(crate) const MAX_FILTER_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 500;
/// The number of predicates is limited because each is evaluated on every file.
const MAX_PREDICATES: usize = 10_000;
/// The name of the catalog that holds Iceberg's built-in functions.
const OWN_FUNCTIONS: &str = "iceberg_functions";

pub(super) fn invalid(problem: impl Display) -> Error {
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

/// A literal as the client wrote it, with the type that the client declared for it, if any.
pub(super) type RawLiteral<'a> = (&'a Value, Option<Primitive>);

fn declared_type(object: &Value) -> Option<Primitive> {
    object.get("data-type")?.as_str().map(Primitive::from_name)
}

fn raw_literal(json: &Value) -> Result<RawLiteral<'_>> {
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
    Literal(RawLiteral<'a>),
    Column(&'a Column<'a>, Transform),
    /// An expression that the planner cannot evaluate, such as a call to a user's function.
    Unknown,
}

struct Parser<'a> {
    names: &'a Names<'a>,
    leaves: Vec<Leaf>,
}

impl Filter {
    /// No filter at all is the filter that is always true.
    pub fn parse(json: Option<&RawValue>, names: &Names<'_>) -> Result<Self> {
        if json.is_some_and(|json| json.get().len() > MAX_FILTER_BYTES) {
            return Err(invalid(format_args!(
                "it is longer than {MAX_FILTER_BYTES} bytes"
            )));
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
    /// Parses one level of JSON at a time, because a long chain of `or` nests deeper than
    /// `serde_json` allows in one value.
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
        if let Some(value) = json.as_bool() {
            return Ok(Tree::Constant(value));
        }
        if operator == "literal"
            && let Some(value) = json["value"].as_bool()
        {
            return Ok(Tree::Constant(value));
        }
        // This reports a missing type, which has left `operator` empty.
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
        let term = json.get("term");
        let form = if term.is_some() {
            Form::Deprecated
        } else {
            Form::Present
        };
        let first_operand = |name| match term {
            Some(term) => self.term(term),
            None => self.operand(member(json, name)?),
        };
        let bind_to = |subject: Operand<'_>, operator: &str, values: &[RawLiteral<'_>]| {
            match subject {
                // Inside a list or a map, statistics count elements and not rows.
                Operand::Column(column, transform) if !column.repeated => {
                    bind(operator, column, transform, values, form)
                }
                _ => Ok(Meaning::Unknown),
            }
        };
        match operator {
            "is-null" | "not-null" | "is-nan" | "not-nan" => {
                bind_to(first_operand("child")?, operator, &[])
            }
            "in" | "not-in" => bind_to(first_operand("child")?, operator, &literals(json)?),
            "lt" | "lt-eq" | "gt" | "gt-eq" | "eq" | "not-eq" | "starts-with"
            | "not-starts-with" => {
                let right_name = if json.get("right").is_some() {
                    "right"
                } else {
                    "value"
                };
                let right = self.operand(member(json, right_name)?)?;
                let left = first_operand("left")?;
                match (left, right) {
                    (Operand::Literal((a, _)), Operand::Literal((b, _)))
                        if discriminant(a) != discriminant(b) =>
                    {
                        Err(invalid(format_args!(
                            "cannot compare the values {a} and {b}; a column needs a reference"
                        )))
                    }
                    (subject, Operand::Literal(value)) => bind_to(subject, operator, &[value]),
                    (Operand::Literal(value), subject) => match mirrored(operator) {
                        Some(mirrored) => bind_to(subject, mirrored, &[value]),
                        None => Ok(Meaning::Unknown),
                    },
                    _ => Ok(Meaning::Unknown),
                }
            }
            _ => Err(invalid(format_args!(
                "there is no predicate of type '{operator}'"
            ))),
        }
    }

    /// Parses the `term` of the deprecated form, in which bare text is a column's name and not a
    /// literal.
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
            Some("reference") => Ok(Operand::Column(self.reference(json)?, Transform::Identity)),
            Some("apply") => self.call(json),
            _ => raw_literal(json).map(Operand::Literal),
        }
    }

    /// Finds the column that a reference gives by id or by name.
    fn reference(&self, json: &Value) -> Result<&Column<'_>> {
        let Some(id) = json.get("id") else {
            let key = if json.get("term").is_some() {
                "term"
            } else {
                "name"
            };
            return self.names.find(text(json, key)?);
        };
        let found = id
            .as_i64()
            .and_then(|id| self.names.columns.by_id(id.try_into().ok()?));
        found.ok_or_else(|| invalid(format_args!("the schema has no field with id {id}")))
    }

    /// Parses a function call. Only Iceberg's partition transforms are understood.
    fn call<'a>(&'a self, json: &'a Value) -> Result<Operand<'a>> {
        let function = own_function(member(json, "function")?);
        let arguments = list(json, "arguments")?;
        match (function, &arguments[..]) {
            (Some(name @ ("identity" | "year" | "month" | "day" | "hour")), [input]) => {
                transformed(self.operand(input)?, name)
            }
            (Some(name @ ("bucket" | "truncate")), [width, input]) => {
                let Operand::Literal((width, _)) = self.operand(width)? else {
                    return Ok(Operand::Unknown);
                };
                transformed(self.operand(input)?, &format!("{name}[{width}]"))
            }
            _ => Ok(Operand::Unknown),
        }
    }
}

/// Parses the `values` of an `in`: a plain list, or an object with a list and one type for all.
fn literals(predicate: &Value) -> Result<Vec<RawLiteral<'_>>> {
    let values = member(predicate, "values")?;
    let (items, common_type) = if values.is_object() {
        (list(values, "values")?, declared_type(values))
    } else {
        (list(predicate, "values")?, None)
    };
    let parse = |item| {
        let (value, own_type) = raw_literal(item)?;
        Ok((value, own_type.or_else(|| common_type.clone())))
    };
    items.iter().map(parse).collect()
}

/// Returns the operator that means the same when the operands are swapped, if there is one.
fn mirrored(operator: &str) -> Option<&'static str> {
    match operator {
        "lt" => Some("gt"),
        "lt-eq" => Some("gt-eq"),
        "gt" => Some("lt"),
        "gt-eq" => Some("lt-eq"),
        "eq" => Some("eq"),
        "not-eq" => Some("not-eq"),
        _ => None,
    }
}

/// Returns a function's name, if it can only be one of Iceberg's built-in functions. A bare name
/// qualifies, because a catalog's own functions are all in namespaces.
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

/// Applies the transform `name` to an operand. A transform of anything but a plain column is
/// unknown.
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
