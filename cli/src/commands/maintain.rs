//! `nunatak maintain`, which starts a maintenance job and follows it.
//!
//! The server does the work, so the job goes on if this command is interrupted.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use nunatak_api_spec::management::{
    MaintenanceChanges, MaintenanceJob, MaintenanceOperation, MaintenanceRecord,
    MaintenanceRequest, MaintenanceState, Rewritten, StartMaintenanceRequest,
};
use nunatak_text::display::one_line;
use nunatak_text::quantity::{byte_count, duration_with_unit};
use reqwest::Method;

use crate::client::JOB_POLL_INTERVAL;
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{FullName, TABLE_NAME};
use crate::output::{Output, optional, remark, text_if};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "maintain lake.shop.orders compact",
    "maintain lake.shop.orders compact --z-order customer,day --where \"day>='2026-01-01'\"",
    "maintain lake.shop.orders expire-snapshots --older-than 3d --retain-last 5 --dry-run",
]))]
pub struct MaintainArgs {
    #[arg(id = TABLE_NAME)]
    table: String,
    #[arg(value_name = "operation", value_parser = operation_parser())]
    operation: MaintenanceOperation,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// Such as 12h or 3d [default: the table's setting for snapshots, and 3d for orphans]
    #[arg(long = "older-than", value_name = "TIME", value_parser = milliseconds)]
    older_than_ms: Option<u64>,
    /// Snapshots to keep on each branch, however old [default: the table's setting]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    retain_last: Option<u32>,
    /// Of a compacted file, such as 256MB [default: the table's setting]
    #[arg(long, value_name = "SIZE", value_parser = byte_count)]
    target_size: Option<u64>,
    /// Cluster compacted rows by these columns, such as a,b [default: the table's order]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    z_order: Option<Vec<String>>,
    /// Compact only the files that may have such rows, as in "day >= '2026-01-01'"
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Compact every file, whatever its size
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub fn operation_parser() -> impl TypedValueParser<Value = MaintenanceOperation> {
    let operations = MaintenanceOperation::ALL;
    PossibleValuesParser::new(operations.map(MaintenanceOperation::as_str)).try_map(move |name| {
        operations
            .into_iter()
            .find(|operation| operation.as_str() == name)
            .ok_or("unknown operation")
    })
}

fn milliseconds(text: &str) -> std::result::Result<u64, String> {
    let time = duration_with_unit(text)?;
    Ok(time.as_millis().try_into().unwrap_or(u64::MAX))
}

pub async fn run(args: MaintainArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    let jobs_path = FullName::parse(&args.table)?.maintenance_path();
    let mut request = StartMaintenanceRequest::from(args.operation);
    request.dry_run = args.dry_run;
    request.older_than_ms = args.older_than_ms;
    request.retain_last = args.retain_last;
    request.target_file_size_bytes = args.target_size;
    request.z_order = args.z_order;
    request.condition = args.condition;
    request.all = args.all;
    let mut job: Reply<MaintenanceRecord> = client.send(Method::POST, &jobs_path, &request).await?;
    let dry_run_note = text_if(args.dry_run, ", a dry run: nothing is changed");
    output.text(format!("Job {}{dry_run_note}", job.id));

    let job_path = format!("{jobs_path}/{}", job.id);
    let mut last_status = job.progress.clone();
    while job.state == MaintenanceState::Running {
        let status = match &job.error {
            Some(error) => format!("The server will try again: {error}"),
            None => job.progress.clone(),
        };
        if status != last_status {
            remark(&status);
            last_status = status;
        }
        tokio::time::sleep(JOB_POLL_INTERVAL).await;
        job = client.get_with_retries(&job_path).await?;
    }

    // A job that has failed or was cancelled may already have removed something.
    let has_removed = job.changes.expired_snapshots + job.changes.deleted_files > 0;
    if job.state == MaintenanceState::Finished || has_removed {
        show_changes(output, &job);
    }
    output.json(&job);
    match job.state {
        MaintenanceState::Finished => Ok(()),
        MaintenanceState::Cancelled => Err(CommandError::failed("the job has been cancelled")),
        MaintenanceState::Failed | MaintenanceState::Running => {
            let next_step = job
                .next_step
                .as_ref()
                .map(|step| format!(". Next step: {step}"));
            Err(CommandError::failed(
                optional(&job.error) + &optional(&next_step),
            ))
        }
    }
}

/// Prints, as text, what a job has changed, or what a dry run would have changed.
pub fn show_changes(output: Output, job: &MaintenanceJob) {
    let changes = &job.changes;
    let request = &job.request;
    if let Some(statement) = &changes.spark_statement {
        let verb = if request.dry_run { "would run" } else { "ran" };
        output.text(format!("Spark {verb} {statement}"));
    }
    // The counts leave out Spark's work, so they are shown only where the server did some itself.
    let used_spark = changes.spark_statement.is_some();
    if request.operation.deletes_files() {
        if !used_spark {
            show_deleted(output, changes, request);
        }
    } else if !used_spark || changes.rewritten.data_files > 0 {
        output.text(describe_rewritten(&changes.rewritten, request));
    }
    for note in &changes.notes {
        output.text(one_line(note));
    }
}

fn describe_rewritten(rewritten: &Rewritten, request: &MaintenanceRequest) -> String {
    let Rewritten {
        data_files,
        bytes,
        new_data_files,
        delete_files,
        manifests,
        new_manifests,
    } = rewritten;
    if request.operation == MaintenanceOperation::Compact {
        let megabytes = *bytes as f64 / f64::from(1 << 20);
        let files = format!("{data_files} data file(s), {megabytes:.1} MB, as {new_data_files}");
        if request.dry_run && *delete_files > 0 {
            format!("Would rewrite {files}, and remove {delete_files} unused delete file(s)")
        } else if request.dry_run {
            format!("Would rewrite {files}")
        } else {
            format!("Rewrote {files}, and removed {delete_files} delete file(s)")
        }
    } else if request.dry_run {
        format!("Would rewrite {manifests} manifest(s)")
    } else {
        format!("Rewrote {manifests} manifest(s) as {new_manifests}")
    }
}

fn show_deleted(output: Output, changes: &MaintenanceChanges, request: &MaintenanceRequest) {
    let verb = |done, planned| if request.dry_run { planned } else { done };
    for name in &changes.removed_refs {
        let removed = verb("Removed", "Would remove");
        output.text(format!("{removed} the branch or tag {}", one_line(name)));
    }
    if request.operation == MaintenanceOperation::ExpireSnapshots {
        let expired = verb("Expired", "Would expire");
        let snapshots = changes.expired_snapshots;
        output.text(format!("{expired} {snapshots} snapshot(s)"));
    }
    let deleted = verb("Deleted", "Would delete");
    output.text(format!("{deleted} {} file(s)", changes.deleted_files));
    for file in &changes.sample {
        output.text(format!("  {file}"));
    }
    let listed = changes.sample.len() as u64;
    if changes.deleted_files > listed {
        output.text(format!("  and {} more", changes.deleted_files - listed));
    }
}
