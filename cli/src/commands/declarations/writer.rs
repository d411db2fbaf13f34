//! Writes declarations as TOML, in the layout of the manual: a section for each named object, and a
//! line for each grant, so that a change to the server is a small change to the file.
//!
//! Strings are written as in JSON, which TOML reads alike. Unlike the literal strings that TOML's
//! own library may choose, those keep their meaning when a character is escaped for the terminal.

use serde_json::{Map, Value};

const HEADER: &str = "\
# Written by `nunatak export`. It holds no secrets. Before you apply it to another server, add the
# principals' secrets, the catalogs' keys and the webhooks' secrets. Before you share it, look for
# tokens in the webhooks' addresses.
";
/// The keys whose tables hold one object under each name.
const COLLECTIONS: [&str; 6] = [
    "principalRoles",
    "principals",
    "webhooks",
    "catalogs",
    "roles",
    "policies",
];
/// The key whose table holds a table of restrictions under each table's name.
const RESTRICTIONS: &str = "restrictions";

pub fn toml(document: &Value) -> String {
    let mut text = HEADER.to_owned();
    write_section(&mut text, "", document);
    text
}

/// Whether TOML can hold a value exactly. It has no null, and no integers beyond 64 signed bits.
pub fn is_writable(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => items.iter().all(is_writable),
        Value::Object(fields) => fields.values().all(is_writable),
        Value::Bool(_) | Value::String(_) => true,
    }
}

/// Writes an object's own values, and then the objects in it. `prefix` is empty or ends in a dot.
fn write_section(text: &mut String, prefix: &str, object: &Value) {
    let mut collections = Vec::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        match value {
            Value::Object(members) if COLLECTIONS.contains(&name.as_str()) => {
                collections.push((name, members));
            }
            Value::Object(_) if name == RESTRICTIONS => {}
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) if items.len() > 1 && !items[0].is_string() => {
                let lines = items.iter().map(|item| format!("    {},\n", inline(item)));
                *text += &format!("{name} = [\n{}]\n", lines.collect::<String>());
            }
            value => *text += &format!("{name} = {}\n", inline(value)),
        }
    }
    for (collection, members) in collections {
        // At the top, an empty table says that there are none, and a missing one says nothing.
        if members.is_empty() && prefix.is_empty() {
            *text += &format!("\n[{collection}]\n");
        }
        for (name, member) in members {
            let path = format!("{prefix}{collection}.{}", key(name));
            *text += &format!("\n[{path}]\n");
            write_section(text, &format!("{path}."), member);
        }
    }
    if let Some(tables) = object[RESTRICTIONS].as_object() {
        write_restrictions(text, &format!("{prefix}{RESTRICTIONS}"), tables);
    }
}

fn write_restrictions(text: &mut String, path: &str, tables: &Map<String, Value>) {
    // An empty table says that there are none, and a missing one says nothing.
    if tables.is_empty() {
        *text += &format!("\n[{path}]\n");
    }
    for (table, restrictions) in tables {
        for (name, restriction) in restrictions.as_object().into_iter().flatten() {
            let path = format!("{path}.{}.{}", key(table), key(name));
            *text += &format!("\n[{path}]\n");
            write_section(text, &format!("{path}."), restriction);
        }
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => Value::from(text.replace("${", "$${")).to_string(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(fields) if fields.is_empty() => "{}".into(),
        Value::Object(fields) => {
            let pairs = fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| format!("{} = {}", key(name), inline(value)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        other => other.to_string(),
    }
}

fn key(name: &str) -> String {
    let is_bare = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    if !name.is_empty() && name.chars().all(is_bare) {
        name.to_owned()
    } else {
        Value::from(name).to_string()
    }
}
