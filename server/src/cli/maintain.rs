//! `nunatak maintain`: starts a maintenance job, and follows it. The server does the work, also if this command ends.

use clap::{Arg, ArgAction, ArgMatches, value_parser};
use nunatak_api_spec::management::{
    MaintenanceChanges, MaintenanceJob, MaintenanceOperation, MaintenanceRequest, MaintenanceState, Rewritten,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::Failure;
use super::client::{self, Client, POLL};
use super::full_name::FullName;
use crate::audit::storable;
use crate::settings::{byte_count, duration_with_unit};

const TABLE: &str = "table";
const OPERATION: &str = "operation";
const DRY_RUN: &str = "dry-run";
const OLDER_THAN: &str = "older-than";
const TARGET_SIZE: &str = "target-size";
const RETAIN_LAST: &str = "retain-last";

pub fn arguments() -> [Arg; 8] {
    [
        Arg::new(TABLE).value_name("CATALOG.NAMESPACE.TABLE").required(true),
        Arg::new(OPERATION)
            .required(true)
            .value_parser(MaintenanceOperation::ALL.map(MaintenanceOperation::as_str)),
        Arg::new(DRY_RUN).long(DRY_RUN).action(ArgAction::SetTrue).help("Only say what would change"),
        Arg::new(OLDER_THAN)
            .long(OLDER_THAN)
            .value_name("TIME")
            .value_parser(milliseconds)
            .help("Such as 12h or 3d [default: the table's setting for snapshots, and 3d for orphans]"),
        Arg::new(RETAIN_LAST)
            .long(RETAIN_LAST)
            .value_name("COUNT")
            .value_parser(value_parser!(u32).range(1..))
            .help("Snapshots to keep on each branch, however old [default: the table's setting]"),
        Arg::new(TARGET_SIZE)
            .long(TARGET_SIZE)
            .value_name("SIZE")
            .value_parser(byte_count)
            .help("Of a compacted file, such as 256MB [default: the table's setting]"),
        client::url_argument(),
        client::credential_argument(),
    ]
}

fn milliseconds(text: &str) -> Result<u64, String> {
    Ok(duration_with_unit(text)?.as_millis().try_into().unwrap_or(u64::MAX))
}

pub async fn maintain(arguments: &ArgMatches) -> Result<(), Failure> {
    let text = |name| arguments.get_one::<String>(name).map_or("", String::as_str);
    let path = format!("{}/maintenance", FullName::parse(text(TABLE))?.path("tables"));
    let request = MaintenanceRequest {
        dry_run: arguments.get_flag(DRY_RUN),
        older_than_ms: arguments.get_one(OLDER_THAN).copied(),
        retain_last: arguments.get_one(RETAIN_LAST).copied(),
        target_file_size_bytes: arguments.get_one(TARGET_SIZE).copied(),
        ..serde_json::from_value::<MaintenanceOperation>(text(OPERATION).into())?.into()
    };
    let mut client = Client::new(arguments)?;
    client.log_in(arguments).await?;
    let mut job = MaintenanceJob::deserialize(client.change(Method::POST, &path, &json!(request)).await?)?;
    println!("Job {}{}", job.id, if request.dry_run { ", a dry run: nothing is changed" } else { "" });

    let (path, mut told) = (format!("{path}/{}", job.id), job.progress.clone());
    while job.state == MaintenanceState::Running {
        let news = job
            .error
            .as_ref()
            .map_or_else(|| job.progress.clone(), |error| format!("The server will try again: {error}"));
        if news != told {
            eprintln!("{}", storable(&news));
            told = news;
        }
        tokio::time::sleep(POLL).await;
        job = MaintenanceJob::deserialize(client.follow(arguments, &path).await?)?;
    }
    if job.state == MaintenanceState::Finished
        || job.changes.expired_snapshots + job.changes.deleted_files > 0
    {
        show(&job.changes, &request);
    }
    match job.state {
        MaintenanceState::Finished => Ok(()),
        MaintenanceState::Cancelled => Err("the job has been cancelled".into()),
        _ => Err(storable(&job.error.unwrap_or_default()).into()),
    }
}

fn show(changes: &MaintenanceChanges, request: &MaintenanceRequest) {
    match &changes.spark_statement {
        Some(statement) => {
            println!("Spark {} {statement}", if request.dry_run { "would run" } else { "ran" })
        }
        None if request.operation.deletes_files() => show_deleted(changes, request),
        None => {}
    }
    if !request.operation.deletes_files()
        && (changes.spark_statement.is_none() || changes.rewritten.data_files > 0)
    {
        show_rewritten(&changes.rewritten, request);
    }
    changes.notes.iter().for_each(|note| println!("{}", storable(note)));
}

fn show_rewritten(rewritten: &Rewritten, request: &MaintenanceRequest) {
    let Rewritten { data_files, bytes, new_data_files, delete_files, manifests, new_manifests } = rewritten;
    let megabytes = *bytes as f64 / f64::from(1 << 20);
    match (request.operation, request.dry_run) {
        (MaintenanceOperation::Compact, true) => {
            println!("Would rewrite {data_files} data file(s), {megabytes:.1} MB, as {new_data_files}")
        }
        (MaintenanceOperation::Compact, false) => {
            println!(
                "Rewrote {data_files} data file(s), {megabytes:.1} MB, as {new_data_files}, and removed {delete_files} delete file(s)"
            );
        }
        (_, true) => println!("Would rewrite {manifests} manifest(s)"),
        (_, false) => println!("Rewrote {manifests} manifest(s) as {new_manifests}"),
    }
}

fn show_deleted(changes: &MaintenanceChanges, request: &MaintenanceRequest) {
    let [expired, removed, deleted] = if request.dry_run {
        ["Would expire", "Would remove", "Would delete"]
    } else {
        ["Expired", "Removed", "Deleted"]
    };
    changes.removed_refs.iter().for_each(|name| println!("{removed} the branch or tag {}", storable(name)));
    if request.operation == MaintenanceOperation::ExpireSnapshots {
        println!("{expired} {} snapshot(s)", changes.expired_snapshots);
    }
    println!("{deleted} {} file(s)", changes.deleted_files);
    changes.sample.iter().for_each(|file| println!("  {file}"));
    if let more @ 1.. = changes.deleted_files.saturating_sub(changes.sample.len() as u64) {
        println!("  and {more} more");
    }
}
