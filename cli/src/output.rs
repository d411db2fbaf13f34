//! What commands print: text for people, or JSON. Nothing that a server has said can act on the terminal.

use std::io::Write;

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::present::overview::items;
use nunatak_text::display::{self, one_line, printable};

const JSON: &str = "json";

pub fn argument() -> Arg {
    Arg::new(JSON)
        .long(JSON)
        .global(true)
        .action(ArgAction::SetTrue)
        .display_order(100)
        .help("Print JSON")
}

/// Returns false once nobody reads, as after `| head`.
pub fn print(text: &str) -> bool {
    writeln!(
        std::io::stdout(),
        "{}",
        printable(text.trim_end_matches('\n'))
    )
    .is_ok()
}

/// For what is not the result: progress and hints.
pub fn remark(text: &str) {
    drop(writeln!(std::io::stderr(), "{}", one_line(text)));
}

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

/// A column's heading, and how to fill it from an item.
pub type Column<'a> = (&'a str, &'a dyn Fn(&Value) -> String);

impl Output {
    pub fn of(arguments: &ArgMatches) -> Self {
        Self {
            is_json: arguments.get_flag(JSON),
        }
    }

    /// Left out of JSON.
    pub fn text(self, text: impl AsRef<str>) {
        if !self.is_json {
            print(text.as_ref());
        }
    }

    /// Left out of text.
    pub fn json(self, result: &Value) {
        if self.is_json {
            print(&format!("{result:#}"));
        }
    }

    pub fn show(self, result: &Value, text: impl AsRef<str>) {
        self.json(result);
        self.text(text);
    }

    /// An array, as a table.
    pub fn list(self, array: &Value, columns: &[Column<'_>]) {
        self.json(array);
        match items(array).len() {
            0 if !self.is_json => remark("There are none."),
            _ => self.text(table(array, columns)),
        }
    }
}

pub fn table(array: &Value, columns: &[Column<'_>]) -> String {
    let headings = columns
        .iter()
        .map(|(heading, _)| heading.to_uppercase())
        .collect();
    let rows = items(array).map(|item| columns.iter().map(|(_, fill)| fill(item)).collect());
    aligned(std::iter::once(headings).chain(rows))
}

/// A label and a value on each line. Empty values are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    aligned(
        facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(label, value)| vec![label.into(), value]),
    )
}

fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = rows
        .map(|row| row.iter().map(|cell| one_line(cell).into()).collect())
        .collect();
    let width_of = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.width())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len))
        .map(width_of)
        .collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.width())));
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(all) => all.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// Fills a column from one field.
pub fn field(name: &str) -> impl Fn(&Value) -> String {
    move |item| cell(&item[name])
}

pub fn time(name: &str) -> impl Fn(&Value) -> String {
    move |item| item[name].as_i64().map(display::time).unwrap_or_default()
}

pub fn count(name: &str) -> impl Fn(&Value) -> String {
    move |item| item[name].as_u64().map(display::count).unwrap_or_default()
}

pub fn size(name: &str) -> impl Fn(&Value) -> String {
    move |item| item[name].as_u64().map(display::size).unwrap_or_default()
}

/// A namespace's levels and any name in it, as commands take them.
pub fn dotted(namespace: &Value, name: &Value) -> String {
    nunatak_text::dotted::join(items(namespace).chain([name]).filter_map(Value::as_str))
}
