//! `nunatak catalogs`.

use clap::{ArgAction, Command};
use nunatak_api_spec::management::DEFAULT_BASE_LOCATION;
use nunatak_catalog::Name;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::call::{Call, option, verb};
use super::client::managed;
use super::exit::usage;
use super::full_name::Container;
use super::output::{cell, field};
use super::{Failure, documented};
use crate::present::overview::items;
use nunatak_api_spec::management::ROUTED;

const NAME: &str = "NAME";
const LOCATION: &str = "location";
const STORAGE: &str = "storage";
const CONNECTION: &str = "connection";
const PROPERTY: &str = "property";

pub fn command() -> Command {
    let examples = [
        "catalogs",
        "catalogs create sales --location s3://lake/sales --storage @s3.json",
        r#"catalogs create old --location s3://lake/old --connection '{"connectionType":"HIVE","uri":"thrift://hive:9083"}'"#,
        "catalogs set sales --property nunatak.drop-hold=7d",
    ];
    let property = || option(PROPERTY, "KEY=VALUE", "May be repeated").action(ArgAction::Append);
    documented(
        "catalogs",
        "List, create, change and delete catalogs",
        &examples,
    )
    .subcommands([
        verb(
            "list",
            "List those in which you have a grant (the default)",
            &[],
        ),
        verb("create", "Create a catalog", &[NAME]).args([
            option(LOCATION, "URL", "Where its tables go"),
            option(
                STORAGE,
                "JSON|@FILE",
                "Its storageConfigInfo; the type follows from the location. Keep keys in a file",
            ),
            option(
                CONNECTION,
                "JSON|@FILE",
                "Its connectionConfigInfo, which makes it external",
            ),
            property(),
        ]),
        verb("set", "Set properties; an empty value removes one", &[NAME])
            .arg(property().required(true)),
        verb("delete", "Delete an empty or an external catalog", &[NAME]),
    ])
}

pub async fn all(call: &Call<'_>) -> Result<Value, Failure> {
    Ok(call.client.require(&managed(["catalogs"])).await?["catalogs"].take())
}

pub fn is_routed(catalog: &Value) -> bool {
    catalog["connectionConfigInfo"]["connectionType"] == ROUTED
}

/// Those that hold tables themselves.
pub async fn unrouted(call: &Call<'_>) -> Result<Vec<Container>, Failure> {
    let container = |catalog: &Value| {
        Ok(Container {
            catalog: Name::new(cell(&catalog["name"]))?,
            namespace: None,
        })
    };
    items(&all(call).await?)
        .filter(|catalog| !is_routed(catalog))
        .map(container)
        .collect()
}

pub async fn list(call: &Call<'_>) -> Result<(), Failure> {
    let kind = |catalog: &Value| {
        cell(
            catalog["connectionConfigInfo"]
                .get("connectionType")
                .unwrap_or(&catalog["type"]),
        )
    };
    let location = |catalog: &Value| cell(&catalog["properties"][DEFAULT_BASE_LOCATION]);
    call.output.list(
        &all(call).await?,
        &[
            ("name", &field("name")),
            ("type", &kind),
            ("location", &location),
        ],
    );
    Ok(())
}

pub async fn run(call: &Call<'_>) -> Result<(), Failure> {
    let name = call.text(NAME);
    let path = managed(["catalogs", name]);
    match call.verb {
        "create" => {
            call.change(
                Method::POST,
                &managed(["catalogs"]),
                definition(call)?,
                format!("Created catalog {name}"),
            )
            .await
        }
        "set" => {
            let current = call.client.require(&path).await?;
            let properties = with_properties(
                call,
                current["properties"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            )?;
            let update =
                json!({"currentEntityVersion": current["entityVersion"], "properties": properties});
            call.change(
                Method::PUT,
                &path,
                update,
                format!("Updated catalog {name}"),
            )
            .await
        }
        "delete" => {
            call.change(
                Method::DELETE,
                &path,
                Value::Null,
                format!("Deleted catalog {name}"),
            )
            .await
        }
        _ => list(call).await,
    }
}

fn with_properties(
    call: &Call<'_>,
    mut properties: Map<String, Value>,
) -> Result<Map<String, Value>, Failure> {
    for assignment in call.all(PROPERTY) {
        match assignment
            .split_once('=')
            .ok_or_else(|| usage("--property takes KEY=VALUE"))?
        {
            (key, "") => properties.remove(key),
            (key, value) => properties.insert(key.into(), value.into()),
        };
    }
    Ok(properties)
}

fn object(call: &Call<'_>, name: &str) -> Result<Option<Map<String, Value>>, Failure> {
    let Some(given) = call.optional(name) else {
        return Ok(None);
    };
    let read = |file| {
        std::fs::read_to_string(file)
            .map_err(|error| usage(format!("--{name}: cannot read {file}: {error}")))
    };
    let text = given
        .strip_prefix('@')
        .map_or_else(|| Ok(given.to_owned()), read)?;
    // As a value first, since an error about its type would quote what may be a secret.
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(Value::Object(fields)) => Ok(Some(fields)),
        Ok(_) => Err(usage(format!("--{name} takes a JSON object"))),
        Err(error) => Err(usage(format!("--{name} is not JSON: {error}"))),
    }
}

fn definition(call: &Call<'_>) -> Result<Value, Failure> {
    let connection = object(call, CONNECTION)?;
    let mut storage = object(call, STORAGE)?;
    let mut properties = with_properties(call, Map::new())?;
    if let Some(location) = call.optional(LOCATION) {
        let storage_type = match location.split(':').next().unwrap_or_default() {
            "s3" | "s3a" | "s3n" => "S3",
            "abfs" | "abfss" | "wasb" | "wasbs" => "AZURE",
            "gs" => "GCS",
            "hdfs" => "HDFS",
            _ => "FILE",
        };
        storage
            .get_or_insert_default()
            .entry("storageType")
            .or_insert(storage_type.into());
        properties.insert(DEFAULT_BASE_LOCATION.into(), location.into());
    } else if connection
        .as_ref()
        .and_then(|connection| connection.get("connectionType"))
        .is_none_or(|kind| kind != ROUTED)
    {
        return Err(usage("a catalog needs --location, unless it is routed"));
    }
    let kind = if connection.is_some() {
        "EXTERNAL"
    } else {
        "INTERNAL"
    };
    Ok(
        json!({"name": call.text(NAME), "type": kind, "properties": properties, "storageConfigInfo": storage, "connectionConfigInfo": connection}),
    )
}
