//! `nunatak describe`, which shows one object in detail.

use clap::Args;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::GenericTable;
use nunatak_api_spec::iceberg::NamespaceResponse;
use nunatak_api_spec::management::SOURCE_SNAPSHOT;
use nunatak_catalog::Kind;
use nunatak_text::display;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{ANY_NAME, Container, FullName, Named, or_no_such_name};
use crate::output::{dotted, facts, json_cell, optional, remark, table, text_if};
use crate::present::overview::{self, Column, Parts, Table, View};
use crate::replies::CatalogSummary;
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&["describe lake.shop.orders", "describe lake --json"]))]
pub struct DescribeArgs {
    #[arg(id = "NAME", value_name = ANY_NAME)]
    name: String,
    #[command(flatten)]
    session: SessionArgs,
}

/// A loaded table or view. The metadata stays plain JSON, because an external catalog may hold
/// metadata that our own types would refuse.
#[derive(Deserialize)]
struct Loaded {
    metadata: Box<RawValue>,
}

impl Loaded {
    fn parts(&self) -> Result<Parts<'_>> {
        Parts::of(self.metadata.get().as_bytes()).map_err(CommandError::UnexpectedReply)
    }
}

/// The part of a `LoadGenericTableResponse` that is shown. The rest can hold credentials.
#[derive(Deserialize)]
struct LoadedGeneric {
    table: Reply<GenericTable>,
}

pub async fn describe(args: DescribeArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    match Named::resolve(&client, &args.name).await? {
        Named::Tabular(Kind::Table, name) => {
            let table = load_table(&client, &name).await?;
            output.show(&table, describe_table(&table));
        }
        Named::Tabular(Kind::View, name) => {
            let loaded: Loaded = client.get(&name.load_path(Kind::View)).await?;
            let view = View::of(&loaded.parts()?);
            output.show(&view, describe_view(&view));
        }
        Named::Tabular(Kind::Generic, name) => {
            let loaded: LoadedGeneric = client.get(&name.load_path(Kind::Generic)).await?;
            output.show(&loaded.table, describe_generic(&loaded.table));
        }
        Named::Container(Container {
            catalog,
            namespace: None,
        }) => {
            let path = management_path(["catalogs", catalog.as_str()]);
            let catalog: Reply<CatalogSummary> = client.get(&path).await?;
            output.show(&catalog, describe_catalog(&catalog));
            super::catalogs::warn_about(&catalog);
        }
        Named::Container(container) => {
            let namespace = client.get(&container.namespace_path()).await;
            let namespace: Reply<NamespaceResponse> =
                or_no_such_name(namespace, &container, &args.name)?;
            output.show(&namespace, describe_namespace(&namespace));
        }
    }
    Ok(())
}

pub async fn load_table(client: &Client, name: &FullName) -> Result<Table> {
    let loaded: Loaded = client.get(&name.load_path(Kind::Table)).await?;
    let table = Table::of(&loaded.parts()?);
    if table.properties.get(SOURCE_SNAPSHOT).is_some() {
        remark(&format!(
            "Table {name} is restricted for you, so this is about its cleaned, read-only copy."
        ));
    }
    Ok(table)
}

fn describe_table(table: &Table) -> String {
    let format_version = Value::from(table.format_version);
    let changed = table.last_updated_ms.map(display::time);
    let refs: Vec<_> = table
        .refs
        .iter()
        .map(|reference| format!("{} ({})", reference.name, optional(&reference.kind)))
        .collect();
    let current = table.current_snapshot.as_ref();
    let current_id = current.map(|snapshot| snapshot.id.clone());
    let rows = current.and_then(|snapshot| snapshot.total_records);
    let data_files = current.and_then(|snapshot| snapshot.total_data_files);
    let bytes = current.and_then(|snapshot| snapshot.total_bytes);

    let mut text = facts([
        ("Format", format!("Iceberg, version {format_version}")),
        ("Location", optional(&table.location)),
        ("Changed (UTC)", optional(&changed)),
        ("Partitioning", table.partitioning.join(", ")),
        ("Sort order", table.sort_order.join(", ")),
        ("Snapshots", display::count(table.snapshot_count as u64)),
        ("Current snapshot", optional(&current_id)),
        ("Branches and tags", refs.join(", ")),
        ("Rows", count(rows)),
        ("Data files", count(data_files)),
        ("Size", size(bytes)),
    ]);
    text += &columns_section(&table.columns);
    text += &settings_section("Properties", &table.properties);
    text
}

fn describe_view(view: &View) -> String {
    let current = view.versions.iter().find(|version| version.is_current);
    let version_id = current.and_then(|version| version.id);
    let mut text = facts([
        ("Format", "Iceberg view".into()),
        ("Location", optional(&view.location)),
        ("Version", optional(&version_id.map(|id| id.to_string()))),
    ]);
    text += &columns_section(&view.columns);
    if let Some(version) = current {
        for query in &version.queries {
            text += &format!("\nSQL for {}\n", optional(&query.dialect));
            for line in optional(&query.sql).lines() {
                text += &format!("  {line}\n");
            }
        }
    }
    text += &settings_section("Properties", &view.properties);
    text
}

fn describe_generic(table: &GenericTable) -> String {
    let mut lines = vec![
        ("Format", table.record.format.clone()),
        ("Location", optional(&table.record.base_location)),
        ("Comment", optional(&table.record.doc)),
    ];
    let mut columns = Vec::new();
    if let Some(delta) = &table.delta {
        lines.push(("Partitioning", delta.partition_columns.join(", ")));
        lines.push(("Version", delta.version.to_string()));
        columns = overview::columns(&delta.schema);
    }
    facts(lines) + &columns_section(&columns) + &properties_section(&table.record.properties)
}

fn describe_catalog(catalog: &CatalogSummary) -> String {
    let mut text = facts([
        ("Type", catalog.catalog_type.to_string()),
        ("Created (UTC)", display::time(catalog.create_timestamp)),
    ]);
    if let Some(connection) = &catalog.connection_config_info {
        text += &settings_section("Connection", connection.json());
    }
    if let Some(storage) = &catalog.storage_config_info {
        text += &settings_section("Storage", storage);
    }
    text += &properties_section(&catalog.properties);
    text
}

fn describe_namespace(namespace: &NamespaceResponse) -> String {
    let name = dotted(&namespace.namespace, None);
    facts([("Namespace", name)]) + &properties_section(&namespace.properties)
}

pub fn count(number: Option<u64>) -> String {
    number.map(display::count).unwrap_or_default()
}

pub fn size(bytes: Option<u64>) -> String {
    bytes.map(display::size).unwrap_or_default()
}

fn columns_section(columns: &[Column]) -> String {
    if columns.is_empty() {
        return String::new();
    }
    let headings = ["column", "type", "required", "comment"];
    let lines = table(columns, headings, |column| {
        [
            column.name.clone(),
            column.column_type.clone(),
            text_if(column.required, "yes"),
            optional(&column.comment),
        ]
    });
    format!("\n{lines}")
}

fn properties_section(properties: &StringMap) -> String {
    section("Properties", properties.clone())
}

fn settings_section(title: &str, settings: &Value) -> String {
    section(title, flatten("", settings))
}

/// A title with indented keys and values under it, or nothing if there are no values.
fn section(title: &str, entries: impl IntoIterator<Item = (String, String)>) -> String {
    let indented = entries
        .into_iter()
        .map(|(key, value)| (format!("  {key}"), value));
    let lines = facts(indented);
    if lines.is_empty() {
        return String::new();
    }
    format!("\n{title}\n{lines}")
}

/// Lists the keys and values of a JSON object. The keys of nested objects are joined with dots.
fn flatten(prefix: &str, settings: &Value) -> Vec<(String, String)> {
    let Some(fields) = settings.as_object() else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    for (key, value) in fields {
        if value.is_object() {
            entries.extend(flatten(&format!("{prefix}{key}."), value));
        } else {
            entries.push((format!("{prefix}{key}"), json_cell(value)));
        }
    }
    entries
}
