//! Writes a filter as SQL that lets the same rows through.

use std::collections::HashSet;

use serde_json::Value;

use super::bare_literal;
use super::normal_form::{Filter, Operator, Test};
use crate::dotted::quoted;

/// The words that would not be read as a column's name, or that would mislead a reader.
const KEYWORDS: [&str; 10] = [
    "and", "between", "false", "in", "is", "like", "not", "null", "or", "true",
];

/// Takes a filter in Iceberg's logic. Returns `None` if the SQL that is read here cannot say it.
pub fn write(filter: Filter) -> Option<String> {
    match in_sql_logic(filter) {
        Filter::Constant(constant) => Some(constant.to_string().to_uppercase()),
        other => expression(&other),
    }
}

/// Spells out that a null passes a negative test.
fn in_sql_logic(filter: Filter) -> Filter {
    match filter {
        Filter::Test(test) if test.differs_for_null() => {
            let is_null = test.about_null("is-null");
            Filter::joined(Operator::Or, [test, is_null].map(Filter::Test))
        }
        Filter::Joined(Operator::And, operands) => all_in_sql_logic(operands),
        Filter::Joined(Operator::Or, operands) => {
            Filter::joined(Operator::Or, operands.into_iter().map(in_sql_logic))
        }
        other => other,
    }
}

/// A negative test together with a `not-null` on its column is what SQL means by that test alone.
fn all_in_sql_logic(operands: Vec<Filter>) -> Filter {
    let columns_where = |is_wanted: fn(&Test) -> bool| -> HashSet<String> {
        let columns = operands.iter().filter_map(|operand| match operand {
            Filter::Test(test) if is_wanted(test) => Some(test.column.clone()),
            _ => None,
        });
        columns.collect()
    };
    let not_null = columns_where(|test| test.kind == "not-null");
    let negative = columns_where(Test::differs_for_null);
    let operands = operands.into_iter().filter_map(|operand| match &operand {
        Filter::Test(test) if test.kind == "not-null" && negative.contains(&test.column) => None,
        Filter::Test(test) if not_null.contains(&test.column) => Some(operand),
        _ => Some(in_sql_logic(operand)),
    });
    Filter::joined(Operator::And, operands)
}

fn expression(filter: &Filter) -> Option<String> {
    match filter {
        // A constant is read only as a whole filter.
        Filter::Constant(_) => None,
        Filter::Test(test) => Some(format!("{} {}", column(&test.column), demand(test)?)),
        Filter::Joined(operator, operands) => {
            let bracketed = |operand: &Filter| match operand {
                Filter::Joined(..) => Some(format!("({})", expression(operand)?)),
                _ => expression(operand),
            };
            let operands: Vec<_> = operands.iter().map(bracketed).collect::<Option<_>>()?;
            Some(operands.join(match operator {
                Operator::And => " AND ",
                Operator::Or => " OR ",
            }))
        }
    }
}

fn column(name: &str) -> String {
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && part.chars().all(|it| it.is_alphanumeric() || it == '_')
            && !KEYWORDS.contains(&part.to_lowercase().as_str())
    };
    if name.split('.').all(is_plain) {
        name.to_owned()
    } else {
        quoted(name, "\"")
    }
}

/// Writes what follows the column's name.
fn demand(test: &Test) -> Option<String> {
    let (operator, operand) = match test.kind {
        "is-null" => ("IS", "NULL".into()),
        "not-null" => ("IS NOT", "NULL".into()),
        "eq" => ("=", literal(&test.operand)?),
        "not-eq" => ("<>", literal(&test.operand)?),
        "lt" => ("<", literal(&test.operand)?),
        "lt-eq" => ("<=", literal(&test.operand)?),
        "gt" => (">", literal(&test.operand)?),
        "gt-eq" => (">=", literal(&test.operand)?),
        "in" => ("IN", list(&test.operand)?),
        "not-in" => ("NOT IN", list(&test.operand)?),
        "starts-with" => ("LIKE", pattern(&test.operand)?),
        "not-starts-with" => ("NOT LIKE", pattern(&test.operand)?),
        _ => return None,
    };
    Some(format!("{operator} {operand}"))
}

fn literal(operand: &Value) -> Option<String> {
    let marked = operand.get("value");
    let is_bare = |text: &str| bare_literal(text).is_some_and(|read| read.json == text);
    match marked.unwrap_or(operand) {
        Value::String(text) if marked.is_some() && is_bare(text) => Some(text.clone()),
        Value::String(text) => Some(quoted(text, "'")),
        value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
        _ => None,
    }
}

fn list(operand: &Value) -> Option<String> {
    let values = operand.as_array().filter(|values| !values.is_empty())?;
    let values: Vec<_> = values.iter().map(literal).collect::<Option<_>>()?;
    Some(format!("({})", values.join(", ")))
}

/// A prefix that holds a wildcard has no pattern, because the parser takes no escapes.
fn pattern(operand: &Value) -> Option<String> {
    let prefix = operand.get("value").unwrap_or(operand).as_str()?;
    let has_wildcard = prefix.contains(['%', '_', '\\']);
    (!has_wildcard).then(|| quoted(&format!("{prefix}%"), "'"))
}
