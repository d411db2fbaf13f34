//! Translates between SQL and the Iceberg predicate of a restriction, so that both let the same rows
//! through.
//!
//! In SQL, a row whose `region` is null fails both `region = 'eu'` and `region <> 'eu'`. Iceberg's
//! logic has two values, so there it passes the second. A word-for-word translation would therefore
//! show rows that the filter's author meant to hide.

use nunatak_catalog::Result;
use serde_json::Value;

use super::normal_form::{Filter, Operator, Test};
use super::{Purpose, Syntax, invalid, sql};

/// The server takes no predicate with more levels of operators.
const MAX_DEPTH: usize = 100;

/// Returns a predicate that is true of exactly the rows for which the SQL is true. It takes what
/// [`super::Condition::parse`] does, except for text in double quotes, and also `TRUE` or `FALSE`
/// alone.
pub fn from_sql(text: &str) -> Result<Value> {
    if let Ok(constant) = text.trim().to_ascii_lowercase().parse::<bool>() {
        return Ok(constant.into());
    }
    let syntax = Syntax::parse(text, Purpose::RowFilter)?;
    let filter = in_iceberg_logic(&syntax, false);
    let filter = filter.ok_or_else(|| invalid("a row filter cannot hold one of its tests"))?;
    let predicate = filter.to_json();
    if depth(&predicate) > MAX_DEPTH {
        return Err(invalid(format_args!(
            "as a row filter it would be more than {MAX_DEPTH} levels deep"
        )));
    }
    Ok(predicate)
}

/// Pushes the negations down to the tests, where it can keep nulls out.
fn in_iceberg_logic(syntax: &Syntax, is_negated: bool) -> Option<Filter> {
    match syntax {
        Syntax::Not(child) => in_iceberg_logic(child, !is_negated),
        Syntax::Joined(name, first, others) => {
            let operands = [&**first].into_iter().chain(others);
            let operands = operands.map(|operand| in_iceberg_logic(operand, is_negated));
            let operands: Vec<_> = operands.collect::<Option<_>>()?;
            Some(Filter::joined(Operator::named(name, is_negated), operands))
        }
        Syntax::Test { filter, .. } => {
            let mut test = Test::read(filter)?;
            if is_negated {
                test = test.sql_negation()?;
            }
            let guard = test.differs_for_null().then(|| test.about_null("not-null"));
            let tests = guard.into_iter().chain([test]);
            Some(Filter::joined(Operator::And, tests.map(Filter::Test)))
        }
    }
}

/// Counts the operators above a predicate's deepest test.
pub fn depth(predicate: &Value) -> usize {
    match predicate["type"].as_str() {
        Some("and" | "or") => 1 + depth(&predicate["left"]).max(depth(&predicate["right"])),
        Some("not") => 1 + depth(&predicate["child"]),
        _ => 0,
    }
}

/// Writes a predicate that the server has accepted as SQL for people to read. Returns `None` if the
/// SQL that [`from_sql`] takes cannot say it.
pub fn to_sql(predicate: &Value) -> Option<String> {
    sql::write(Filter::read(predicate, false)?)
}

/// Like [`to_sql`], but only if [`from_sql`] is sure to read the text back with the same meaning.
pub fn to_exact_sql(predicate: &Value) -> Option<String> {
    to_sql(predicate).filter(|text| from_sql(text).is_ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Evaluates a predicate on text columns as the server does, in Iceberg's logic.
    fn passes(predicate: &Value, row: &Value) -> bool {
        let inner = |key: &str| passes(&predicate[key], row);
        let kind = predicate["type"].as_str().unwrap();
        match kind {
            "and" => return inner("left") && inner("right"),
            "or" => return inner("left") || inner("right"),
            "not" => return !inner("child"),
            _ => {}
        }
        let cell = row[predicate["term"].as_str().unwrap()].as_str();
        let value = predicate["value"].as_str().unwrap_or_default();
        let holds = cell.is_some_and(|cell| match kind.trim_start_matches("not-") {
            "eq" => cell == value,
            "lt" => cell < value,
            "lt-eq" => cell <= value,
            "gt" => cell > value,
            "gt-eq" => cell >= value,
            "in" => predicate["values"]
                .as_array()
                .unwrap()
                .contains(&cell.into()),
            "starts-with" => cell.starts_with(value),
            _ => true,
        });
        match kind {
            "is-null" => cell.is_none(),
            "not-null" => cell.is_some(),
            _ => holds != kind.starts_with("not-"),
        }
    }

    fn rows() -> Vec<Value> {
        let cells = [json!(null), json!("asia"), json!("eu"), json!("us")];
        let with_a = |a| cells.iter().map(move |b| json!({"a": a, "b": b}));
        cells.iter().flat_map(with_a).collect()
    }

    #[test]
    fn a_null_passes_only_a_test_for_null() {
        for (typed, expected) in [
            ("a <> 'eu'", "asia us"),
            ("a != 'eu'", "asia us"),
            ("NOT (a = 'eu')", "asia us"),
            ("NOT a <> 'eu'", "eu"),
            ("NOT NOT a <> 'eu'", "asia us"),
            ("a NOT IN ('eu', 'us')", "asia"),
            ("a NOT LIKE 'e%'", "asia us"),
            ("NOT a < 'eu'", "eu us"),
            ("NOT a <= 'eu'", "us"),
            ("NOT a > 'eu'", "asia eu"),
            ("NOT a >= 'eu'", "asia"),
            ("a NOT BETWEEN 'b' AND 'f'", "asia us"),
            ("NOT (a = 'eu' OR a = 'us')", "asia"),
            ("NOT (a = 'eu' AND a = 'us')", "asia eu us"),
            ("NOT (a = 'eu' AND a IS NOT NULL)", "null asia us"),
            ("NOT a IS NULL", "asia eu us"),
            ("a <> 'eu' OR a IS NULL", "null asia us"),
        ] {
            let predicate = from_sql(typed).unwrap();
            let cells = [None, Some("asia"), Some("eu"), Some("us")].into_iter();
            let seen = cells.filter(|cell| passes(&predicate, &json!({"a": cell})));
            let seen: Vec<_> = seen.map(|cell| cell.unwrap_or("null")).collect();
            assert_eq!(seen.join(" "), expected, "{typed}");
        }
    }

    #[test]
    fn the_sql_for_a_stored_predicate_lets_the_same_rows_through() {
        let mut tests = Vec::new();
        for term in ["a", "b"] {
            tests.extend([
                json!({"type": "not-null", "term": term}),
                json!({"type": "is-null", "term": term}),
                json!({"type": "eq", "term": term, "value": "eu"}),
                json!({"type": "not-in", "term": term, "values": ["eu", "us"]}),
                json!({"type": "not-starts-with", "term": term, "value": "u"}),
            ]);
        }
        let joined_with_tests = |left: &Value| {
            let mut all = Vec::new();
            for kind in ["and", "or"] {
                for right in &tests {
                    let joined = json!({"type": kind, "left": left, "right": right});
                    all.extend([json!({"type": "not", "child": joined}), joined]);
                }
            }
            all
        };
        let rows = rows();
        let pairs = tests.iter().flat_map(joined_with_tests);
        for stored in pairs.flat_map(|pair| joined_with_tests(&pair)) {
            let shown = to_exact_sql(&stored).unwrap();
            let read_back = from_sql(&shown).unwrap();
            for row in &rows {
                assert_eq!(passes(&read_back, row), passes(&stored, row), "{shown}");
            }
            assert_eq!(to_sql(&read_back).unwrap(), shown);
        }
    }

    #[test]
    fn plain_sql_is_shown_as_it_was_typed() {
        for typed in [
            "region <> 'eu'",
            "n > 5 AND price <= -1.50 AND zip = '01234' AND code < '10' AND ok = true",
            "(a NOT IN (1, 2) AND b LIKE 'it''s%') OR address.city IS NOT NULL",
            r#""first name" = '' OR "not" IS NULL OR "a""b" NOT LIKE 'x%'"#,
            "FALSE",
        ] {
            assert_eq!(to_exact_sql(&from_sql(typed).unwrap()).unwrap(), typed);
        }
    }

    #[test]
    fn what_sql_cannot_say_is_not_shown_as_sql() {
        let by_id = json!({"type": "reference", "id": 1, "name": "other"});
        for stored in [
            json!({"type": "is-nan", "term": "x"}),
            json!({"type": "not", "child": {"type": "lt", "term": "x", "value": "1"}}),
            json!({"type": "starts-with", "term": "s", "value": "a_"}),
            json!({"type": "not-in", "term": "s", "values": []}),
            json!({"type": "eq", "left": by_id, "right": "a"}),
        ] {
            assert_eq!(to_sql(&stored), None, "{stored}");
        }
    }

    #[test]
    fn a_bare_value_is_sent_as_a_number_if_that_keeps_its_digits() {
        for (typed, sent) in [
            ("500", json!(500)),
            ("-0.25", json!(-0.25)),
            ("TRUE", json!(true)),
            ("'500'", json!("500")),
            ("12.30", json!({"type": "literal", "value": "12.30"})),
        ] {
            assert_eq!(from_sql(&format!("a = {typed}")).unwrap()["value"], sent);
        }
    }

    #[test]
    fn a_long_run_of_one_operator_stays_shallow() {
        let typed = vec!["a <> 'x'"; 700].join(" OR ");
        assert_eq!(depth(&from_sql(&typed).unwrap()), 11);
    }

    #[test]
    fn what_is_unclear_or_too_deep_is_refused() {
        let deep = "a=1 OR a=2 OR a=3 AND a=4 AND (".repeat(40) + "a=5" + &")".repeat(40);
        for (typed, cause) in [
            (r#"owner <> "author""#, r#"quotes), and found "author""#),
            ("a = NULL", "and found NULL"),
            ("", "expected a column"),
            (&deep, "more than 100 levels deep"),
        ] {
            let message = from_sql(typed).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
