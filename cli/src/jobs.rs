//! `nunatak jobs`.

use clap::{Arg, Command};
use reqwest::Method;
use serde_json::{Value, json};

use super::call::{Call, verb};
use super::client::managed;
use super::exit::status_of;
use super::full_name::{FullName, TABLE_NAME};
use super::output::{cell, dotted, field, time};
use super::{Failure, catalogs, documented, maintain};
use crate::present::overview::items;

const PLACE: &str = "PLACE";
const ID: &str = "ID";

pub fn command() -> Command {
    let examples = [
        "jobs",
        "jobs list lake.shop.orders",
        "jobs cancel lake.shop.orders 019b5a6e-7c1d-7a30-9f10-3d4c2b1a0f9e",
    ];
    documented(
        "jobs",
        "List maintenance jobs and imports, and cancel maintenance",
        &examples,
    )
    .subcommands([
        verb("list", "List the latest, newest first (the default)", &[])
            .arg(Arg::new(PLACE).help("Only those of a CATALOG or a CATALOG.NAMESPACE.TABLE")),
        verb(
            "show",
            "Show what a maintenance job has changed",
            &[TABLE_NAME, ID],
        ),
        verb("cancel", "Cancel a maintenance job", &[TABLE_NAME, ID]),
    ])
}

pub async fn run(call: &Call<'_>) -> Result<(), Failure> {
    if matches!(call.verb, "" | "list") {
        return list(call).await;
    }
    let id = call.text(ID);
    let path = format!(
        "{}/maintenance/{}",
        FullName::parse(call.text(TABLE_NAME))?.path("tables"),
        nunatak_catalog::url_segment(id)
    );
    if call.verb == "cancel" {
        return call
            .change(
                Method::DELETE,
                &path,
                Value::Null,
                format!("Job {id} is cancelled, unless it had ended"),
            )
            .await;
    }
    let job = call.client.require(&path).await?;
    call.output.show(
        &job,
        format!(
            "{}: {}",
            cell(&job["state"]),
            cell(job.get("error").unwrap_or(&job["progress"]))
        ),
    );
    maintain::show(call.output, &serde_json::from_value(job)?);
    Ok(())
}

/// Of each kind that the caller may see. It fails only if it may see neither.
async fn in_catalog(call: &Call<'_>, catalog: &str) -> Result<Vec<Value>, Failure> {
    let maintenance = call
        .client
        .require(&managed(["catalogs", catalog, "maintenance"]))
        .await;
    let (maintenance, imports) = match (
        maintenance,
        call.client
            .require(&managed(["catalogs", catalog, "imports"]))
            .await,
    ) {
        (Err(error), Err(_)) => return Err(error),
        (maintenance, imports) => (maintenance.unwrap_or_default(), imports.unwrap_or_default()),
    };
    let mut jobs: Vec<_> = items(&maintenance["jobs"])
        .chain(items(&imports["imports"]))
        .cloned()
        .collect();
    jobs.iter_mut()
        .for_each(|job| job["catalog"] = catalog.into());
    Ok(jobs)
}

async fn list(call: &Call<'_>) -> Result<(), Failure> {
    let mut jobs = Vec::new();
    match call
        .optional(PLACE)
        .map(|text| Ok::<_, Failure>((nunatak_text::dotted::split(text)?, text)))
        .transpose()?
    {
        Some((parts, _)) if parts.len() == 1 => {
            jobs = in_catalog(call, parts.first().map_or("", |name| name.as_str())).await?
        }
        Some((_, text)) => {
            let table = FullName::parse(text)?;
            jobs.extend(
                items(
                    &call
                        .client
                        .require(&format!("{}/maintenance", table.path("tables")))
                        .await?["jobs"],
                )
                .cloned(),
            );
            let place = [
                json!(table.catalog.as_str()),
                json!({"namespace": table.name.namespace.to_vec(), "name": table.name.name.as_str()}),
            ];
            jobs.iter_mut()
                .for_each(|job| (job["catalog"], job["table"]) = place.clone().into());
        }
        None => {
            for container in catalogs::unrouted(call).await? {
                match in_catalog(call, container.catalog.as_str()).await {
                    Err(error) if status_of(error.as_ref()) == Some(403) => {}
                    found => jobs.extend(found?),
                }
            }
        }
    }
    jobs.sort_by_key(|job| std::cmp::Reverse(job["createTimestamp"].as_i64()));
    let on = |job: &Value| {
        let table = job
            .get("table")
            .map(|table| format!(".{}", dotted(&table["namespace"], &table["name"])));
        dotted(&Value::Null, &job["catalog"]) + &table.unwrap_or_default()
    };
    let what = |job: &Value| {
        let request = &job["request"];
        let operation = request
            .get("operation")
            .map_or_else(|| format!("import from {}", cell(&request["from"])), cell);
        if request["dryRun"] == true {
            operation + " (dry run)"
        } else {
            operation
        }
    };
    let [id, state, principal] = ["id", "state", "principal"].map(field);
    call.output.list(
        &jobs.into(),
        &[
            ("id", &id),
            ("on", &on),
            ("job", &what),
            ("state", &state),
            ("started (UTC)", &time("createTimestamp")),
            ("by", &principal),
        ],
    );
    Ok(())
}
