//! `nunatak recover`, which starts a recovery, waits for it, and prints what it found.
//!
//! The server does the work, so the recovery goes on if this command is interrupted.

use clap::Args;
use nunatak_api_spec::management::{
    Recovery, RecoveryItem, RecoveryOutcome, RecoveryRequest, RecoveryState,
};
use reqwest::Method;
use serde::Serialize;

use crate::client::{Client, JOB_POLL_INTERVAL, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::output::{Output, RetryNotices, dotted, optional, wire_name};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

/// What to do about a table that has several metadata files which could each be the latest.
pub const HOW_TO_CHOOSE: &str =
    "Register the right file under the table's name, with \"overwrite\": true.";

#[derive(Args)]
#[command(after_help = examples(&[
    "recover lake --dry-run",
    "recover lake",
    "recover lake --register --search s3://lake/shop",
]))]
pub struct RecoverArgs {
    #[arg(id = "CATALOG")]
    catalog: String,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Also register the tables and views that only storage has
    #[arg(long)]
    register: bool,
    /// Look for those only in this folder [default: the catalog's allowed locations]
    #[arg(long, value_name = "LOCATION")]
    search: Option<Vec<String>>,
    #[command(flatten)]
    session: SessionArgs,
}

/// A finished recovery. This is what `recover --json` prints.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    recovery: Reply<Recovery>,
    /// The tables and views for which storage and the database did not simply agree.
    pub items: Vec<Reply<RecoveryItem>>,
}

impl Report {
    fn count(&self, outcome: RecoveryOutcome) -> usize {
        let items = self.items.iter();
        items.filter(|item| item.outcome == outcome).count()
    }
}

pub async fn run(args: RecoverArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    let request = RecoveryRequest {
        dry_run: args.dry_run,
        register: args.register,
        search: args.search,
    };
    let report = recover(&client, &args.catalog, &request).await?;
    output.json(&report);
    show(output, &report, &request);

    let undecided = report.count(RecoveryOutcome::Undecided);
    if undecided > 0 {
        let message = format!("{undecided} need a choice of head. {HOW_TO_CHOOSE}");
        return Err(CommandError::failed(message));
    }
    let unreadable = report.count(RecoveryOutcome::Unreadable);
    if unreadable > 0 {
        return Err(CommandError::failed(format!("{unreadable} cannot be read")));
    }
    Ok(())
}

/// Starts a recovery, and waits until it has ended.
pub async fn recover(client: &Client, catalog: &str, request: &RecoveryRequest) -> Result<Report> {
    let path = management_path(["catalogs", catalog, "recoveries"]);
    let mut recovery: Reply<Recovery> = client.send(Method::POST, &path, request).await?;
    let path = format!("{path}/{}", recovery.id);
    let mut notices = RetryNotices::default();
    while recovery.state == RecoveryState::Running {
        notices.report(recovery.error.as_deref());
        tokio::time::sleep(JOB_POLL_INTERVAL).await;
        recovery = client.get_with_retries(&path).await?;
    }
    if recovery.state == RecoveryState::Failed {
        return Err(CommandError::failed(optional(&recovery.error)));
    }
    let items = client.list_all(&format!("{path}/items?")).await?;
    Ok(Report { recovery, items })
}

/// The name of the item's table or view within its catalog.
pub fn name_of(item: &RecoveryItem) -> String {
    dotted(&item.namespace, Some(&item.name))
}

fn show(output: Output, report: &Report, request: &RecoveryRequest) {
    for item in &report.items {
        let outcome = wire_name(&item.outcome);
        output.text(format!("{outcome} {} {}", item.kind, name_of(item)));
        if let Some(reason) = &item.reason {
            output.text(format!("  {reason}"));
        }
        if let Some(location) = &item.metadata_location {
            output.text(format!("  {location}"));
        }
        for candidate in &item.candidates {
            output.text(format!("  {candidate}"));
        }
    }
    let checked = report.recovery.checked;
    if request.dry_run {
        let behind = report.count(RecoveryOutcome::Behind);
        output.text(format!(
            "Checked {checked}, of which {behind} are behind. Nothing was changed."
        ));
    } else {
        let caught_up = report.count(RecoveryOutcome::CaughtUp);
        output.text(format!("Checked {checked}, and caught up {caught_up}."));
    }
    if !request.register && report.count(RecoveryOutcome::Unknown) > 0 {
        output.text("To register those that are unknown, add --register.");
    }
}
