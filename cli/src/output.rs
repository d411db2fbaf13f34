//! Prints a command's result, as text for people or as JSON.
//!
//! Control characters are escaped on the way out, so that nothing that the server has sent can act
//! on the terminal.

use std::io::Write;

use clap::Args;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_text::display::{one_line, printable};
use serde::Serialize;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

/// Puts the options that many commands share after a command's own options in `--help`.
pub(crate) const SHARED_OPTIONS_ORDER: usize = 100;
/// The number of spaces between the columns of a table.
const COLUMN_GAP: usize = 2;

/// Prints to standard output. Returns false if nobody is reading any more, as after `| head`.
pub fn print(text: &str) -> bool {
    let text = printable(text.trim_end_matches('\n'));
    writeln!(std::io::stdout(), "{text}").is_ok()
}

/// Prints progress or a hint. These go to standard error, since they are not part of the result.
pub(crate) fn remark(text: &str) {
    // A remark that nobody reads is no reason to stop the command.
    let _ = writeln!(std::io::stderr(), "{}", one_line(text));
}

/// Tells the user why the server is retrying a job, without repeating the same reason.
#[derive(Default)]
pub(crate) struct RetryNotices {
    last_error: Option<String>,
}

impl RetryNotices {
    /// Takes the error that a running job reports, if it has one.
    pub(crate) fn report(&mut self, error: Option<&str>) {
        if let Some(error) = error
            && self.last_error.as_deref() != Some(error)
        {
            remark(&format!("The server will try again: {error}"));
            self.last_error = Some(error.to_owned());
        }
    }
}

/// The choice between text and JSON. A command offers both forms, and only one is printed.
#[derive(Clone, Copy, Args)]
pub struct Output {
    /// Print JSON
    #[arg(long = "json", global = true, display_order = SHARED_OPTIONS_ORDER)]
    pub is_json: bool,
}

impl Output {
    /// Prints `text`, unless `--json` was given.
    pub fn text(self, text: impl AsRef<str>) {
        if !self.is_json {
            print(text.as_ref());
        }
    }

    /// Prints `result` if `--json` was given.
    pub fn json(self, result: &impl Serialize) {
        if self.is_json {
            print(&format!("{:#}", json!(result)));
        }
    }

    /// Prints `result` if `--json` was given, and `text` otherwise.
    pub fn show(self, result: &impl Serialize, text: impl AsRef<str>) {
        self.json(result);
        self.text(text);
    }

    /// Prints items as a JSON array, or as a table with one row for each.
    pub(crate) fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) {
        if self.is_json {
            self.json(&items);
        } else if items.is_empty() {
            remark("There are none.");
        } else {
            self.text(table(items, headings, row));
        }
    }
}

/// Lays out a table with one row for each item, under headings in capitals.
pub(crate) fn table<T, const N: usize>(
    items: &[T],
    headings: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> String {
    let mut rows = vec![headings.map(str::to_uppercase)];
    rows.extend(items.iter().map(row));
    align(rows)
}

/// Lays out a label and a value on each line. Lines whose value is empty are left out.
pub(crate) fn facts(facts: impl IntoIterator<Item = (impl Into<String>, String)>) -> String {
    let rows = facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| [label.into(), value]);
    align(rows.collect())
}

/// Pads each column to the width of its widest cell, as a terminal displays it.
fn align<const N: usize>(mut rows: Vec<[String; N]>) -> String {
    let mut widths = [0; N];
    for row in &mut rows {
        for (cell, width) in row.iter_mut().zip(&mut widths) {
            *cell = one_line(cell).into_owned();
            *width = cell.width().max(*width);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += cell;
            line += &" ".repeat(width + COLUMN_GAP - cell.width());
        }
        text += line.trim_end();
        text += "\n";
    }
    text
}

/// Formats any JSON value for a cell: `null` as nothing, a string without its quotes, and an array
/// as a comma list.
pub(crate) fn json_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(json_cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// The name that the API gives to a variant of an enum, such as `caught-up`.
pub(crate) fn wire_name(variant: &impl Serialize) -> String {
    json_cell(&json!(variant))
}

/// A cell that holds the text if there is any.
pub(crate) fn optional(text: &Option<String>) -> String {
    text.clone().unwrap_or_default()
}

/// A cell that holds `text` if `condition` is true, and is empty otherwise.
pub(crate) fn text_if(condition: bool, text: &str) -> String {
    if condition {
        text.to_owned()
    } else {
        String::new()
    }
}

/// Joins a namespace's levels, and optionally a name in it, in the form that commands take.
pub(crate) fn dotted(namespace: &[String], name: Option<&str>) -> String {
    nunatak_text::dotted::join(namespace.iter().map(String::as_str).chain(name))
}

/// Names a table with its catalog, in the form that commands take.
pub(crate) fn full_name(catalog: &str, table: &TableIdentifier) -> String {
    let catalog = dotted(&[], Some(catalog));
    format!("{catalog}.{}", dotted(&table.namespace, Some(&table.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_aligned_by_their_width_on_screen() {
        let rows = [("表", "wide"), ("a\n", "")];
        let text = table(&rows, ["name", "note"], |row| [row.0.into(), row.1.into()]);
        assert_eq!(text, "NAME     NOTE\n表       wide\na\\u000a\n");
    }
}
