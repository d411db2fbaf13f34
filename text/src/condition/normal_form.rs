//! A filter in which only single tests are negated, and runs of one operator are flat lists.
//!
//! In this form, Iceberg's logic and SQL's differ in one point only. A null passes Iceberg's
//! `not-eq`, `not-in` and `not-starts-with`, and fails SQL's `<>`, `NOT IN` and `NOT LIKE`.

use serde_json::{Value, json};

/// The tests that are each other's negation. The second of a pair is the negative one.
const NEGATIONS: [(&str, &str); 4] = [
    ("is-null", "not-null"),
    ("eq", "not-eq"),
    ("in", "not-in"),
    ("starts-with", "not-starts-with"),
];
/// The comparisons that are each other's negation for any value but a null or a NaN.
const OPPOSITE_COMPARISONS: [(&str, &str); 2] = [("lt", "gt-eq"), ("gt", "lt-eq")];

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    And,
    Or,
}

impl Operator {
    /// Returns the operator of this name, or the one that it becomes under a negation.
    pub fn named(name: &str, is_negated: bool) -> Self {
        if (name == "and") != is_negated {
            Self::And
        } else {
            Self::Or
        }
    }
}

pub enum Filter {
    Constant(bool),
    /// It has two operands or more, and none of them is joined by the same operator.
    Joined(Operator, Vec<Self>),
    Test(Test),
}

pub struct Test {
    pub column: String,
    /// The type of the predicate, such as `not-eq`.
    pub kind: &'static str,
    /// One value, a list of values, or null for a test that takes none.
    pub operand: Value,
}

impl Filter {
    pub fn joined(operator: Operator, operands: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for operand in operands {
            match operand {
                Self::Joined(same, inner) if same == operator => flat.extend(inner),
                other => flat.push(other),
            }
        }
        match <[Self; 1]>::try_from(flat) {
            Ok([only]) => only,
            Err(flat) => Self::Joined(operator, flat),
        }
    }

    /// Reads an Iceberg predicate, or its negation. Returns `None` for what this form cannot hold.
    pub fn read(json: &Value, is_negated: bool) -> Option<Self> {
        if let Some(constant) = json.as_bool() {
            return Some(Self::Constant(constant != is_negated));
        }
        match json["type"].as_str()? {
            kind @ ("true" | "false") => Some(Self::Constant((kind == "true") != is_negated)),
            "not" => Self::read(&json["child"], !is_negated),
            name @ ("and" | "or") => {
                let left = Self::read(&json["left"], is_negated)?;
                let right = Self::read(&json["right"], is_negated)?;
                let operator = Operator::named(name, is_negated);
                Some(Self::joined(operator, [left, right]))
            }
            _ if is_negated => Test::read(json)?.negation().map(Self::Test),
            _ => Test::read(json).map(Self::Test),
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Constant(constant) => (*constant).into(),
            Self::Joined(operator, operands) => balanced(*operator, operands),
            Self::Test(test) => test.to_json(),
        }
    }
}

/// Iceberg's operators take two operands. Halving the list keeps a long run within the depth that
/// the server takes.
fn balanced(operator: Operator, operands: &[Filter]) -> Value {
    let is_and = operator == Operator::And;
    match operands {
        [] => is_and.into(),
        [only] => only.to_json(),
        _ => {
            let (left, right) = operands.split_at(operands.len() / 2);
            json!({
                "type": if is_and { "and" } else { "or" },
                "left": balanced(operator, left),
                "right": balanced(operator, right),
            })
        }
    }
}

fn partner(pairs: &[(&'static str, &'static str)], kind: &str) -> Option<&'static str> {
    let mut both_ways = pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
    both_ways.find_map(|(one, other)| (one == kind).then_some(other))
}

impl Test {
    /// Reads both forms of the REST protocol: the one with a `term`, and the one with references.
    /// Returns `None` for a test for NaN, and for one that names its column by id.
    pub fn read(json: &Value) -> Option<Self> {
        let pairs = NEGATIONS.into_iter().chain(OPPOSITE_COMPARISONS);
        let mut kinds = pairs.flat_map(|(one, other)| [one, other]);
        let kind = kinds.find(|kind| json["type"] == *kind)?;
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| json.get(key));
        let subject = first_of(&["term", "child", "left"])?;
        // The server goes by the id where a reference has both.
        if subject.get("id").is_some() {
            return None;
        }
        let column = subject.get("name").unwrap_or(subject).as_str()?;
        let operand = first_of(&["value", "values", "right"]);
        let operand = operand.map(|operand| operand.get("values").unwrap_or(operand));
        Some(Self {
            column: column.to_owned(),
            kind,
            operand: operand.cloned().unwrap_or_default(),
        })
    }

    /// Returns a test of the same column that takes no value.
    pub fn about_null(&self, kind: &'static str) -> Self {
        Self {
            column: self.column.clone(),
            kind,
            operand: Value::Null,
        }
    }

    /// Whether a null passes this test in Iceberg's logic, and fails it in SQL's.
    pub fn differs_for_null(&self) -> bool {
        self.kind.starts_with("not-") && self.kind != "not-null"
    }

    /// Returns the negation in Iceberg's logic. That of a comparison is no single test, because a
    /// null and a NaN pass it.
    fn negation(self) -> Option<Self> {
        let kind = partner(&NEGATIONS, self.kind)?;
        Some(Self { kind, ..self })
    }

    /// Returns the negation in SQL's logic. Engines do not agree on the order of a NaN, so that
    /// fails both a comparison and its negation.
    pub fn sql_negation(self) -> Option<Self> {
        let opposite = partner(&OPPOSITE_COMPARISONS, self.kind);
        let kind = opposite.or_else(|| partner(&NEGATIONS, self.kind))?;
        Some(Self { kind, ..self })
    }

    fn to_json(&self) -> Value {
        let mut json = json!({"type": self.kind, "term": self.column});
        match &self.operand {
            Value::Null => {}
            list @ Value::Array(_) => json["values"] = list.clone(),
            value => json["value"] = value.clone(),
        }
        json
    }
}
