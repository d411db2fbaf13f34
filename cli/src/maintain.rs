//! `nunatak maintain`: starts a maintenance job, and follows it. The server does the work, also if this command ends.

use clap::{Arg, Command, value_parser};
use nunatak_api_spec::management::{
    MaintenanceChanges, MaintenanceJob, MaintenanceOperation, MaintenanceRequest, MaintenanceState,
    Rewritten,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::call::{Call, option, switch};
use super::client::POLL;
use super::full_name::{FullName, TABLE_NAME};
use super::output::{Output, remark};
use super::{Failure, documented};
use nunatak_text::display::one_line;
use nunatak_text::quantity::{byte_count, duration_with_unit};

const OPERATION: &str = "operation";
const DRY_RUN: &str = "dry-run";
const OLDER_THAN: &str = "older-than";
const TARGET_SIZE: &str = "target-size";
const RETAIN_LAST: &str = "retain-last";

pub fn command() -> Command {
    let examples = [
        "maintain lake.shop.orders compact",
        "maintain lake.shop.orders expire-snapshots --older-than 3d --retain-last 5 --dry-run",
    ];
    documented(
        "maintain",
        "Compact a table's files or manifests, expire its snapshots, or remove its orphan files",
        &examples,
    )
    .args([
        Arg::new(TABLE_NAME).required(true),
        Arg::new(OPERATION)
            .required(true)
            .value_parser(MaintenanceOperation::ALL.map(MaintenanceOperation::as_str)),
        switch(DRY_RUN, "Only say what would change"),
        option(
            OLDER_THAN,
            "TIME",
            "Such as 12h or 3d [default: the table's setting for snapshots, and 3d for orphans]",
        )
        .value_parser(milliseconds),
        option(
            RETAIN_LAST,
            "COUNT",
            "Snapshots to keep on each branch, however old [default: the table's setting]",
        )
        .value_parser(value_parser!(u32).range(1..)),
        option(
            TARGET_SIZE,
            "SIZE",
            "Of a compacted file, such as 256MB [default: the table's setting]",
        )
        .value_parser(byte_count),
    ])
}

fn milliseconds(text: &str) -> Result<u64, String> {
    Ok(duration_with_unit(text)?
        .as_millis()
        .try_into()
        .unwrap_or(u64::MAX))
}

pub async fn maintain(mut call: Call<'_>) -> Result<(), Failure> {
    let arguments = call.arguments;
    let output = call.output;
    let path = format!(
        "{}/maintenance",
        FullName::parse(call.text(TABLE_NAME))?.path("tables")
    );
    let request = MaintenanceRequest {
        dry_run: arguments.get_flag(DRY_RUN),
        older_than_ms: arguments.get_one(OLDER_THAN).copied(),
        retain_last: arguments.get_one(RETAIN_LAST).copied(),
        target_file_size_bytes: arguments.get_one(TARGET_SIZE).copied(),
        ..serde_json::from_value::<MaintenanceOperation>(call.text(OPERATION).into())?.into()
    };
    let mut job = MaintenanceJob::deserialize(
        call.client
            .change(Method::POST, &path, &json!(request))
            .await?,
    )?;
    output.text(format!(
        "Job {}{}",
        job.id,
        if request.dry_run {
            ", a dry run: nothing is changed"
        } else {
            ""
        }
    ));

    let path = format!("{path}/{}", job.id);
    let mut told = job.progress.clone();
    while job.state == MaintenanceState::Running {
        let news = job.error.as_ref().map_or_else(
            || job.progress.clone(),
            |error| format!("The server will try again: {error}"),
        );
        if news != told {
            remark(&news);
            told = news;
        }
        tokio::time::sleep(POLL).await;
        job = MaintenanceJob::deserialize(call.client.follow(&path).await?)?;
    }
    if job.state == MaintenanceState::Finished
        || job.changes.expired_snapshots + job.changes.deleted_files > 0
    {
        show(output, &job);
    }
    output.json(&json!(job));
    match job.state {
        MaintenanceState::Finished => Ok(()),
        MaintenanceState::Cancelled => Err("the job has been cancelled".into()),
        _ => Err(job.error.unwrap_or_default().into()),
    }
}

pub fn show(
    output: Output,
    MaintenanceJob {
        changes, request, ..
    }: &MaintenanceJob,
) {
    match &changes.spark_statement {
        Some(statement) => output.text(format!(
            "Spark {} {statement}",
            if request.dry_run { "would run" } else { "ran" }
        )),
        None if request.operation.deletes_files() => show_deleted(output, changes, request),
        None => {}
    }
    if !request.operation.deletes_files()
        && (changes.spark_statement.is_none() || changes.rewritten.data_files > 0)
    {
        show_rewritten(output, &changes.rewritten, request);
    }
    changes
        .notes
        .iter()
        .for_each(|note| output.text(one_line(note)));
}

fn show_rewritten(output: Output, rewritten: &Rewritten, request: &MaintenanceRequest) {
    let Rewritten {
        data_files,
        bytes,
        new_data_files,
        delete_files,
        manifests,
        new_manifests,
    } = rewritten;
    let megabytes = *bytes as f64 / f64::from(1 << 20);
    match (request.operation, request.dry_run) {
        (MaintenanceOperation::Compact, true) => output.text(format!(
            "Would rewrite {data_files} data file(s), {megabytes:.1} MB, as {new_data_files}"
        )),
        (MaintenanceOperation::Compact, false) => {
            output.text(format!(
                "Rewrote {data_files} data file(s), {megabytes:.1} MB, as {new_data_files}, and removed {delete_files} delete file(s)"
            ));
        }
        (_, true) => output.text(format!("Would rewrite {manifests} manifest(s)")),
        (_, false) => output.text(format!(
            "Rewrote {manifests} manifest(s) as {new_manifests}"
        )),
    }
}

fn show_deleted(output: Output, changes: &MaintenanceChanges, request: &MaintenanceRequest) {
    let [expired, removed, deleted] = if request.dry_run {
        ["Would expire", "Would remove", "Would delete"]
    } else {
        ["Expired", "Removed", "Deleted"]
    };
    changes
        .removed_refs
        .iter()
        .for_each(|name| output.text(format!("{removed} the branch or tag {}", one_line(name))));
    if request.operation == MaintenanceOperation::ExpireSnapshots {
        output.text(format!(
            "{expired} {} snapshot(s)",
            changes.expired_snapshots
        ));
    }
    output.text(format!("{deleted} {} file(s)", changes.deleted_files));
    changes
        .sample
        .iter()
        .for_each(|file| output.text(format!("  {file}")));
    if let more @ 1.. = changes
        .deleted_files
        .saturating_sub(changes.sample.len() as u64)
    {
        output.text(format!("  and {more} more"));
    }
}
