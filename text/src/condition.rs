//! Reads a condition on rows as people type it in SQL, such as `day >= '2026-01-01'`.
//!
//! What was typed is never passed on. The condition is written anew from its parts, as a filter of
//! Iceberg's REST protocol and as Spark SQL. That filter has Iceberg's logic, in which a null passes
//! `<>`. A filter that decides who sees a row needs SQL's logic, and comes from [`row_filter`].

mod normal_form;
pub mod row_filter;
mod sql;

use std::iter::Peekable;
use std::str::Chars;

use nunatak_catalog::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::spark_sql;

const MAX_LENGTH: usize = 10_000;
const MAX_NESTING: usize = 50;
/// Each operator, with its name in a filter.
const COMPARISONS: [(&str, &str); 8] = [
    ("=", "eq"),
    ("==", "eq"),
    ("!=", "not-eq"),
    ("<>", "not-eq"),
    ("<", "lt"),
    ("<=", "lt-eq"),
    (">", "gt"),
    (">=", "gt-eq"),
];
const A_VALUE: &str = "a value (text, dates and times go in single quotes)";

/// A condition in the two forms in which it is used.
#[derive(Debug)]
pub struct Condition {
    /// The JSON of a filter.
    pub filter: String,
    /// Like [`spark_sql::dotted`], this is safe only inside a [`spark_sql::literal`].
    pub spark_sql: String,
}

#[derive(Debug, PartialEq)]
enum Token {
    /// A keyword, a number, or a name without quotes. It may hold dots.
    Word(String),
    /// What stood between two of this quote.
    Quoted(char, String),
    Symbol(String),
}

struct Literal {
    json: Value,
    spark_sql: String,
}

/// A condition as it was typed.
enum Syntax {
    Test {
        filter: Value,
        spark_sql: String,
    },
    Not(Box<Self>),
    /// The operator, which is `and` or `or`, the first operand, and the others.
    Joined(&'static str, Box<Self>, Vec<Self>),
}

/// What a condition is read for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Selection,
    RowFilter,
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(format!("Invalid condition: {problem}"))
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_.-+".contains(character)
}

/// Reads up to the closing quote. Two quotes in a row stand for one.
fn rest_of_quoted(characters: &mut Peekable<Chars<'_>>, quote: char) -> Result<String> {
    let mut text = String::new();
    while let Some(character) = characters.next() {
        if character == quote && characters.next_if_eq(&quote).is_none() {
            return Ok(text);
        }
        text.push(character);
    }
    Err(invalid(format_args!("a closing {quote} is missing")))
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    let mut characters = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = characters.next() {
        let mut run_of = |belongs: fn(char) -> bool| -> String {
            let rest = std::iter::from_fn(|| characters.next_if(|next| belongs(*next)));
            [first].into_iter().chain(rest).collect()
        };
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            _ if is_in_word(first) => Token::Word(run_of(is_in_word)),
            '<' | '>' | '=' | '!' => Token::Symbol(run_of(|next| "<>=".contains(next))),
            '\'' | '"' | '`' => Token::Quoted(first, rest_of_quoted(&mut characters, first)?),
            _ => Token::Symbol(first.into()),
        });
    }
    Ok(tokens)
}

impl Condition {
    /// It takes comparisons of a column with a value, `IN`, `BETWEEN`, `IS NULL` and `LIKE 'start%'`,
    /// with `AND`, `OR`, `NOT` and brackets.
    pub fn parse(text: &str) -> Result<Self> {
        Syntax::parse(text, Purpose::Selection).map(Self::of)
    }

    fn of(syntax: Syntax) -> Self {
        match syntax {
            Syntax::Test { filter, spark_sql } => Self {
                filter: filter.to_string(),
                spark_sql,
            },
            Syntax::Not(child) => Self::of(*child).negated(),
            Syntax::Joined(operator, first, others) => {
                let join = |left: Self, right| left.joined(operator, &Self::of(right));
                others.into_iter().fold(Self::of(*first), join)
            }
        }
    }

    fn joined(self, operator: &str, right: &Self) -> Self {
        Self {
            filter: format!(
                r#"{{"type":"{operator}","left":{},"right":{}}}"#,
                self.filter, right.filter
            ),
            spark_sql: format!("({} {operator} {})", self.spark_sql, right.spark_sql),
        }
    }

    fn negated(self) -> Self {
        Self {
            filter: format!(r#"{{"type":"not","child":{}}}"#, self.filter),
            spark_sql: format!("(not {})", self.spark_sql),
        }
    }
}

impl Syntax {
    fn parse(text: &str, purpose: Purpose) -> Result<Self> {
        if text.len() > MAX_LENGTH {
            return Err(invalid(format_args!(
                "it is longer than {MAX_LENGTH} bytes"
            )));
        }
        let mut parser = Parser {
            tokens: tokens(text)?.into_iter().peekable(),
            purpose,
        };
        let syntax = parser.any_of(0)?;
        if parser.tokens.peek().is_some() {
            return Err(parser.expected("AND, OR or the end"));
        }
        Ok(syntax)
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated {
            Self::Not(Box::new(self))
        } else {
            self
        }
    }
}

/// The parts of a column's name.
struct Column(Vec<String>);

impl Column {
    fn test(&self, mut filter: Value, spark_test: &str) -> Syntax {
        filter["term"] = self.0.join(".").into();
        let name = spark_sql::dotted(self.0.iter().map(String::as_str));
        Syntax::Test {
            filter,
            spark_sql: format!("{name} {spark_test}"),
        }
    }

    fn compared(&self, (symbol, operator): (&str, &str), value: &Literal) -> Syntax {
        let filter = json!({"type": operator, "value": value.json});
        self.test(filter, &format!("{symbol} {}", value.spark_sql))
    }
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    purpose: Purpose,
}

impl Parser {
    fn expected(&mut self, what: &str) -> Error {
        let found = match self.tokens.peek() {
            Some(Token::Word(text) | Token::Symbol(text)) => text.clone(),
            Some(Token::Quoted(quote, text)) => format!("{quote}{text}{quote}"),
            None => "the end".into(),
        };
        invalid(format_args!("expected {what}, and found {found}"))
    }

    /// Takes the next token if it is this keyword or symbol.
    fn take(&mut self, wanted: &str) -> bool {
        let is_it = |token: &Token| match token {
            Token::Word(text) | Token::Symbol(text) => text.eq_ignore_ascii_case(wanted),
            Token::Quoted(..) => false,
        };
        self.tokens.next_if(is_it).is_some()
    }

    fn require(&mut self, wanted: &str) -> Result<()> {
        if self.take(wanted) {
            Ok(())
        } else {
            Err(self.expected(wanted))
        }
    }

    fn any_of(&mut self, depth: usize) -> Result<Syntax> {
        let first = self.all_of(depth)?;
        let mut others = Vec::new();
        while self.take("OR") {
            others.push(self.all_of(depth)?);
        }
        Ok(Syntax::Joined("or", Box::new(first), others))
    }

    fn all_of(&mut self, depth: usize) -> Result<Syntax> {
        let first = self.operand(depth)?;
        let mut others = Vec::new();
        while self.take("AND") {
            others.push(self.operand(depth)?);
        }
        Ok(Syntax::Joined("and", Box::new(first), others))
    }

    fn operand(&mut self, depth: usize) -> Result<Syntax> {
        if depth > MAX_NESTING {
            return Err(invalid(format_args!(
                "it is more than {MAX_NESTING} levels deep"
            )));
        }
        if self.take("NOT") {
            return Ok(self.operand(depth + 1)?.negated_if(true));
        }
        if self.take("(") {
            let inner = self.any_of(depth + 1)?;
            self.require(")")?;
            return Ok(inner);
        }
        let column = self.column()?;
        self.test_of(&column)
    }

    fn column(&mut self) -> Result<Column> {
        let mut parts = Vec::new();
        let mut wants_part = true;
        loop {
            match self.tokens.peek() {
                Some(Token::Quoted('"' | '`', part)) if wants_part => {
                    parts.push(part.clone());
                    wants_part = false;
                }
                Some(Token::Word(word)) if wants_part || word.starts_with('.') => {
                    let own = word.split('.').filter(|part| !part.is_empty());
                    parts.extend(own.map(str::to_owned));
                    wants_part = word.ends_with('.');
                }
                _ if wants_part => return Err(self.expected("a column")),
                _ => return Ok(Column(parts)),
            }
            self.tokens.next();
        }
    }

    fn test_of(&mut self, column: &Column) -> Result<Syntax> {
        if let Some(comparison) = COMPARISONS
            .into_iter()
            .find(|(symbol, _)| self.take(symbol))
        {
            return Ok(column.compared(comparison, &self.literal()?));
        }
        let is_about_null = self.take("IS");
        let is_negated = self.take("NOT");
        let condition = if is_about_null {
            self.require("NULL")?;
            column.test(json!({"type": "is-null"}), "is null")
        } else if self.take("IN") {
            self.list_test(column)?
        } else if self.take("BETWEEN") {
            let from = column.compared((">=", "gt-eq"), &self.literal()?);
            self.require("AND")?;
            let to = column.compared(("<=", "lt-eq"), &self.literal()?);
            Syntax::Joined("and", Box::new(from), vec![to])
        } else if self.take("LIKE") {
            self.prefix_test(column)?
        } else {
            return Err(self.expected("a comparison, IN, BETWEEN, IS or LIKE"));
        };
        Ok(condition.negated_if(is_negated))
    }

    fn list_test(&mut self, column: &Column) -> Result<Syntax> {
        self.require("(")?;
        let mut values = vec![self.literal()?];
        while self.take(",") {
            values.push(self.literal()?);
        }
        self.require(")")?;
        let as_json: Vec<_> = values.iter().map(|value| &value.json).collect();
        let as_sql: Vec<_> = values.iter().map(|value| &*value.spark_sql).collect();
        let filter = json!({"type": "in", "values": as_json});
        Ok(column.test(filter, &format!("in ({})", as_sql.join(", "))))
    }

    fn prefix_test(&mut self, column: &Column) -> Result<Syntax> {
        let pattern = self.literal()?;
        let prefix = pattern
            .json
            .as_str()
            .and_then(|text| text.strip_suffix('%'));
        let Some(prefix) = prefix.filter(|prefix| !prefix.contains(['%', '_', '\\'])) else {
            return Err(invalid("LIKE takes only a start and one %, such as 'ab%'"));
        };
        let filter = json!({"type": "starts-with", "value": prefix});
        Ok(column.test(filter, &format!("like {}", pattern.spark_sql)))
    }

    fn literal(&mut self) -> Result<Literal> {
        let keyword = ["date ", "timestamp "]
            .into_iter()
            .find(|keyword| self.take(keyword.trim_end()));
        let is_row_filter = self.purpose == Purpose::RowFilter;
        let literal = match (self.tokens.peek(), keyword) {
            // In standard SQL this is a column. Taken as text, `a <> "b"` would hide no row.
            (Some(Token::Quoted('"', _)), _) if is_row_filter => None,
            (Some(Token::Quoted('\'' | '"', text)), _) => Some(Literal {
                json: text.as_str().into(),
                spark_sql: format!("{}{}", keyword.unwrap_or(""), spark_sql::literal(text)),
            }),
            (Some(Token::Word(word)), None) if is_row_filter => {
                bare_literal(word).map(Literal::marked_as_bare)
            }
            (Some(Token::Word(word)), None) => bare_literal(word),
            _ => None,
        };
        let literal = literal.ok_or_else(|| self.expected(A_VALUE))?;
        self.tokens.next();
        Ok(literal)
    }
}

impl Literal {
    /// Makes `5` differ from `'5'`, so that the server refuses it for a text or a date. A number that
    /// JSON would change, such as `12.30`, goes as text in the protocol's other form of a literal.
    fn marked_as_bare(self) -> Self {
        let text = self.json.as_str().unwrap_or_default();
        let json = serde_json::from_str::<Value>(text).ok();
        let json =
            json.filter(|json| serde_json::to_string(json).is_ok_and(|written| written == text));
        Self {
            json: json.unwrap_or_else(|| json!({"type": "literal", "value": text})),
            ..self
        }
    }
}

/// Reads a number or a boolean. It goes into the filter as text, so that a decimal keeps its digits.
fn bare_literal(word: &str) -> Option<Literal> {
    let word = word.to_ascii_lowercase();
    let is_number = word.parse::<f64>().is_ok_and(f64::is_finite);
    Some(Literal {
        json: word.as_str().into(),
        spark_sql: word.clone(),
    })
    .filter(|_| is_number || word.parse::<bool>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_spark(text: &str) -> String {
        Condition::parse(text).unwrap().spark_sql
    }

    #[test]
    fn and_binds_tighter_than_or_and_not_tighter_than_both() {
        let condition = Condition::parse("a=1 or NOT b.c<'x' And `d e` is null").unwrap();
        let expected = json!({
            "type": "or",
            "left": {"type": "eq", "term": "a", "value": "1"},
            "right": {
                "type": "and",
                "left": {"type": "not", "child": {"type": "lt", "term": "b.c", "value": "x"}},
                "right": {"type": "is-null", "term": "d e"},
            },
        });
        assert_eq!(condition.filter.parse::<Value>().unwrap(), expected);
        let expected = "(`a` = 1 or ((not `b`.`c` < 'x') and `d e` is null))";
        assert_eq!(condition.spark_sql, expected);
    }

    #[test]
    fn each_kind_of_test_is_written_anew_for_spark() {
        for (typed, expected) in [
            ("(n<>-1.5e3)", "`n` <> -1.5e3"),
            ("größe not in (1,\u{a0}2)\r\n", "(not `größe` in (1, 2))"),
            ("a.\"b.c\".d IS NOT NULL", "(not `a`.`b.c`.`d` is null)"),
            ("day = DATE '2026-01-01'", "`day` = date '2026-01-01'"),
            ("n between 1 and 2", "(`n` >= 1 and `n` <= 2)"),
            ("s like 'ab%'", r"`s` like 'ab\u0025'"),
            ("s = \"eu\" or ok == TRUE", "(`s` = 'eu' or `ok` == true)"),
            ("s = 'it''s ${x}'", r"`s` = 'it\u0027s \u0024\u007Bx\u007D'"),
        ] {
            assert_eq!(in_spark(typed), expected);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (typed, cause) in [
            ("", "expected a column, and found the end"),
            ("day = 2026-01-01", "single quotes), and found 2026-01-01"),
            ("region = ‘eu’", "single quotes), and found ‘"),
            ("region = 'eu", "a closing ' is missing"),
            ("day(ts) = 1", "IS or LIKE, and found ("),
            ("a = 1; drop table t", "AND, OR or the end, and found ;"),
            ("a like '%b'", "LIKE takes only a start"),
            (&"(".repeat(60), "more than 50 levels deep"),
        ] {
            let message = Condition::parse(typed).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
