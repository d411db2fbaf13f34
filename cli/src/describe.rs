//! `nunatak describe` and `nunatak history`.

use clap::{Arg, Command};
use nunatak_catalog::{Kind, url_segment};
use serde_json::{Value, json};

use super::call::{Call, LIMIT, limit_option};
use super::client::managed;
use super::exit::{Refusal, status_of};
use super::full_name::{Container, FullName, Named, TABLE_NAME};
use super::output::{cell, count, facts, field, size, table, time};
use super::{Failure, documented};
use crate::present::overview::{self, Table, View, items};

const NAME: &str = "NAME";

pub fn describe_command() -> Command {
    documented(
        "describe",
        "Show a table, a view, a namespace or a catalog",
        &["describe lake.shop.orders", "describe lake --json"],
    )
    .arg(
        Arg::new(NAME)
            .required(true)
            .value_name("CATALOG[.NAMESPACE[.TABLE]]"),
    )
}

pub fn history_command() -> Command {
    documented(
        "history",
        "List a table's snapshots, newest first",
        &["history lake.shop.orders --limit 5"],
    )
    .args([Arg::new(TABLE_NAME).required(true), limit_option()])
}

/// Nested settings get dotted keys.
fn flattened(prefix: &str, settings: &Value) -> Vec<(String, String)> {
    let entries = settings.as_object().into_iter().flatten();
    let flatten = |(key, value): (&String, &Value)| match value {
        Value::Object(_) => flattened(&format!("{prefix}{key}."), value),
        _ => vec![(format!("{prefix}{key}"), cell(value))],
    };
    entries.flat_map(flatten).collect()
}

fn settings(title: &str, settings: &Value) -> String {
    let lines = facts(
        flattened("  ", settings)
            .iter()
            .map(|(key, value)| (key.as_str(), value.clone())),
    );
    if lines.is_empty() {
        lines
    } else {
        format!("\n{title}\n{lines}")
    }
}

fn columns(all: &Value) -> String {
    let required = |column: &Value| {
        if column["required"] == true {
            "yes".into()
        } else {
            String::new()
        }
    };
    let lines = table(
        all,
        &[
            ("column", &field("name")),
            ("type", &field("type")),
            ("required", &required),
            ("comment", &field("comment")),
        ],
    );
    if items(all).len() == 0 {
        String::new()
    } else {
        format!("\n{lines}")
    }
}

fn of_table(table: &Value) -> String {
    let current = &table["currentSnapshot"];
    let refs =
        items(&table["refs"]).map(|one| format!("{} ({})", cell(&one["name"]), cell(&one["type"])));
    let head = facts([
        (
            "Format",
            format!("Iceberg, version {}", table["formatVersion"]),
        ),
        ("Location", cell(&table["location"])),
        ("Changed (UTC)", time("lastUpdatedMs")(table)),
        ("Partitioning", cell(&table["partitioning"])),
        ("Sort order", cell(&table["sortOrder"])),
        ("Snapshots", count("snapshotCount")(table)),
        ("Current snapshot", cell(&current["id"])),
        ("Branches and tags", cell(&refs.collect())),
        ("Rows", count("totalRecords")(current)),
        ("Data files", count("totalDataFiles")(current)),
        ("Size", size("totalBytes")(current)),
    ]);
    head + &columns(&table["columns"]) + &settings("Properties", &table["properties"])
}

fn of_view(view: &Value) -> String {
    let current = items(&view["versions"])
        .find(|version| version["isCurrent"] == true)
        .unwrap_or(&Value::Null);
    let head = facts([
        ("Format", "Iceberg view".into()),
        ("Location", cell(&view["location"])),
        ("Version", cell(&current["id"])),
    ]);
    let queries = items(&current["queries"]).map(|query| {
        let indented: String = cell(&query["sql"])
            .lines()
            .map(|line| format!("  {line}\n"))
            .collect();
        format!("\nSQL for {}\n{indented}", cell(&query["dialect"]))
    });
    head + &columns(&view["columns"])
        + &queries.collect::<String>()
        + &settings("Properties", &view["properties"])
}

fn of_generic(table: &Value) -> String {
    let labels = [
        ("Format", "format"),
        ("Location", "base-location"),
        ("Comment", "doc"),
        ("Partitioning", "partition-columns"),
        ("Version", "version"),
    ];
    facts(labels.map(|(label, key)| (label, cell(&table[key]))))
        + &columns(&json!(overview::columns(&table["schema"])))
        + &settings("Properties", &table["properties"])
}

fn of_catalog(catalog: &Value) -> String {
    facts([
        ("Type", cell(&catalog["type"])),
        ("Created (UTC)", time("createTimestamp")(catalog)),
    ]) + &settings("Connection", &catalog["connectionConfigInfo"])
        + &settings("Storage", &catalog["storageConfigInfo"])
        + &settings("Properties", &catalog["properties"])
}

fn of_namespace(namespace: &Value) -> String {
    facts([(
        "Namespace",
        super::output::dotted(&namespace["namespace"], &Value::Null),
    )]) + &settings("Properties", &namespace["properties"])
}

pub async fn describe(call: &Call<'_>) -> Result<(), Failure> {
    let client = &call.client;
    let text = call.text(NAME);
    let (described, in_words): (_, fn(&Value) -> String) = match Named::find(client, text).await? {
        Named::Tabular(kind, name) => {
            let mut loaded = client.require(&name.address(kind)).await?;
            match kind {
                Kind::Table => (json!(Table::of(&loaded["metadata"])), of_table),
                Kind::View => (json!(View::of(&loaded["metadata"])), of_view),
                Kind::Generic => (loaded["table"].take(), of_generic),
            }
        }
        Named::Container(Container {
            catalog,
            namespace: None,
        }) => (
            client
                .require(&managed(["catalogs", catalog.as_str()]))
                .await?,
            of_catalog,
        ),
        Named::Container(container) => {
            let path = format!(
                "catalog/v1/{}/namespaces/{}",
                url_segment(container.catalog.as_str()),
                container.encoded_namespace()
            );
            match client.require(&path).await {
                Err(error) if status_of(error.as_ref()) == Some(404) => {
                    return Err(Refusal {
                        status: 404,
                        message: format!("there is no table, view or namespace {text}"),
                    }
                    .into());
                }
                loaded => (loaded?, of_namespace),
            }
        }
    };
    call.output.show(&described, in_words(&described));
    Ok(())
}

pub async fn history(call: &Call<'_>) -> Result<(), Failure> {
    let loaded = call
        .client
        .require(&FullName::parse(call.text(TABLE_NAME))?.address(Kind::Table))
        .await?;
    let mut snapshots = Table::of(&loaded["metadata"]).snapshots;
    snapshots.truncate(call.arguments.get_one(LIMIT).copied().unwrap_or(usize::MAX));
    call.output.list(
        &json!(snapshots),
        &[
            ("snapshot", &field("id")),
            ("time (UTC)", &time("timestampMs")),
            ("operation", &field("operation")),
            ("added", &count("addedRecords")),
            ("removed", &count("deletedRecords")),
            ("rows", &count("totalRecords")),
            ("size", &size("totalBytes")),
            ("refs", &field("refs")),
        ],
    );
    Ok(())
}
