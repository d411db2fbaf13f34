//! `nunatak catalogs`, which lists, creates, changes and deletes catalogs.

use clap::{Args, Subcommand};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{DEFAULT_BASE_LOCATION, ROUTED, UpdateCatalogRequest};
use nunatak_catalog::Name;
use reqwest::Method;
use serde_json::{Map, Value};

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::Container;
use crate::output::remark;
use crate::replies::CatalogSummary;
use crate::reply::Reply;
use crate::requests::CatalogDefinition;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "catalogs",
    "catalogs create sales --location s3://lake/sales --storage @s3.json",
    concat!(
        "catalogs create old --location s3://lake/old ",
        r#"--connection '{"connectionType":"HIVE","uri":"thrift://hive:9083"}'"#,
    ),
    "catalogs set sales --property nunatak.drop-hold=7d",
]))]
pub struct CatalogsArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List those in which you have a grant (the default)
    List,
    /// Create a catalog
    Create(CreateArgs),
    /// Set properties; an empty value removes one
    Set(SetArgs),
    /// Delete an empty or an external catalog
    Delete {
        #[arg(id = "NAME")]
        name: String,
    },
}

#[derive(Args)]
struct CreateArgs {
    #[arg(id = "NAME")]
    name: String,
    /// Where its tables go
    #[arg(long, value_name = "URL")]
    location: Option<String>,
    /// Its storageConfigInfo; the type follows from the location. Keep keys in a file
    #[arg(long, value_name = "JSON|@FILE")]
    storage: Option<String>,
    /// Its connectionConfigInfo, which makes it external
    #[arg(long, value_name = "JSON|@FILE")]
    connection: Option<String>,
    /// Make it a read-only copy of another catalog, which sends notifications
    #[arg(long, conflicts_with = "connection")]
    mirror: bool,
    /// May be repeated
    #[arg(long = "property", value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

#[derive(Args)]
struct SetArgs {
    #[arg(id = "NAME")]
    name: String,
    /// May be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", required = true)]
    properties: Vec<String>,
}

pub async fn run(args: CatalogsArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&session).await,
        Action::Create(args) => create(&session, &args).await,
        Action::Set(args) => set(&session, &args).await,
        Action::Delete { name } => {
            let path = management_path(["catalogs", &name]);
            let confirmation = format!("Deleted catalog {name}");
            session.delete(&path, &confirmation).await
        }
    }
}

/// Every catalog that the caller may see.
pub async fn all(client: &Client) -> Result<Vec<Reply<CatalogSummary>>> {
    client.list(&management_path(["catalogs"])).await
}

/// The catalogs that hold tables themselves. A routed catalog would only repeat their tables.
pub async fn unrouted(client: &Client) -> Result<Vec<Container>> {
    let mut containers = Vec::new();
    for catalog in all(client).await? {
        if !catalog.is_routed() {
            containers.push(Container {
                catalog: Name::new(&catalog.name)?,
                namespace: None,
            });
        }
    }
    Ok(containers)
}

pub async fn list(session: &Session) -> Result<()> {
    let catalogs = all(&session.client).await?;
    let headings = ["name", "type", "location"];
    session.output.list(&catalogs, headings, |catalog| {
        let kind = match catalog.connection_type() {
            Some(connection_type) => connection_type.to_owned(),
            None => catalog.catalog_type.to_string(),
        };
        let location = catalog.properties.get(DEFAULT_BASE_LOCATION).cloned();
        [catalog.name.clone(), kind, location.unwrap_or_default()]
    });
    for catalog in &catalogs {
        warn_about(catalog);
    }
    Ok(())
}

async fn create(session: &Session, args: &CreateArgs) -> Result<()> {
    let connection = read_object("connection", args.connection.as_deref())?;
    let mut storage = read_object("storage", args.storage.as_deref())?;
    let mut properties = StringMap::new();
    assign(&mut properties, &args.properties)?;

    if let Some(location) = &args.location {
        storage
            .get_or_insert_default()
            .entry("storageType")
            .or_insert(storage_type(location).into());
        properties.insert(DEFAULT_BASE_LOCATION.into(), location.clone());
    } else if !connection.as_ref().is_some_and(is_routed) {
        return Err(CommandError::usage(
            "a catalog needs --location, unless it is routed",
        ));
    }

    let definition = CatalogDefinition::new(
        &args.name,
        properties,
        storage.map(Value::Object),
        connection.map(Value::Object),
    )
    .external_if(args.mirror);
    let path = management_path(["catalogs"]);
    let confirmation = format!("Created catalog {}", args.name);
    let created = session
        .client
        .send(Method::POST, &path, &definition)
        .await?;
    show_changed(session, &created, confirmation);
    Ok(())
}

async fn set(session: &Session, args: &SetArgs) -> Result<()> {
    let path = management_path(["catalogs", &args.name]);
    let current: CatalogSummary = session.client.get(&path).await?;
    let mut properties = current.properties;
    assign(&mut properties, &args.properties)?;
    // An update replaces all properties. The version makes it fail, and not undo another user's
    // change, if the catalog has changed since it was read.
    let update = UpdateCatalogRequest {
        current_entity_version: Some(current.entity_version),
        properties: Some(properties),
        storage_config_info: None,
        connection_config_info: None,
    };
    let confirmation = format!("Updated catalog {}", args.name);
    let updated = session.client.send(Method::PUT, &path, &update).await?;
    show_changed(session, &updated, confirmation);
    Ok(())
}

fn show_changed(session: &Session, catalog: &Reply<CatalogSummary>, confirmation: String) {
    session.output.show(catalog, confirmation);
    warn_about(catalog);
}

pub fn warn_about(catalog: &CatalogSummary) {
    for line in catalog.warning_lines() {
        remark(&line);
    }
}

/// Applies each `KEY=VALUE`. An empty value removes the key.
fn assign(properties: &mut StringMap, assignments: &[String]) -> Result<()> {
    for assignment in assignments {
        let (key, value) = assignment
            .split_once('=')
            .ok_or_else(|| CommandError::usage("--property takes KEY=VALUE"))?;
        if value.is_empty() {
            properties.remove(key);
        } else {
            properties.insert(key.into(), value.into());
        }
    }
    Ok(())
}

/// Reads the value of an option that takes a JSON object, or `@` and a file that holds one.
fn read_object(option: &'static str, given: Option<&str>) -> Result<Option<Map<String, Value>>> {
    let Some(given) = given else {
        return Ok(None);
    };
    let text = match given.strip_prefix('@') {
        Some(file) => {
            std::fs::read_to_string(file).map_err(|source| CommandError::UnreadableFile {
                option,
                file: file.into(),
                source,
            })?
        }
        None => given.to_owned(),
    };
    let without_byte_order_mark = text.trim_start_matches('\u{feff}');
    // The text is parsed as any value, because serde's error for a value that is not an object
    // would quote that value, which may be a secret.
    match serde_json::from_str(without_byte_order_mark) {
        Ok(Value::Object(fields)) => Ok(Some(fields)),
        Ok(_) => Err(CommandError::usage(format!(
            "--{option} takes a JSON object"
        ))),
        Err(source) => Err(CommandError::NotJson { option, source }),
    }
}

/// Whether the user's `--connection` defines a routed catalog.
fn is_routed(connection: &Map<String, Value>) -> bool {
    connection
        .get("connectionType")
        .is_some_and(|connection_type| connection_type == ROUTED)
}

/// The `storageType` that goes with a location's scheme.
fn storage_type(location: &str) -> &'static str {
    match location.split(':').next().unwrap_or_default() {
        "s3" | "s3a" | "s3n" => "S3",
        "abfs" | "abfss" | "wasb" | "wasbs" => "AZURE",
        "gs" => "GCS",
        "hdfs" => "HDFS",
        _ => "FILE",
    }
}
