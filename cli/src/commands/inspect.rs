//! `nunatak inspect`, which shows the health of tables and what to run on them.

use std::num::NonZeroUsize;

use clap::Args;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{HealthReport, TableHealth};
use nunatak_catalog::{Kind, Name, now_ms, url_segment};
use nunatak_text::display::{self, one_line, shell_word};
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{ANY_NAME, Container, FullName, Named, or_no_such_name};
use crate::output::{Output, facts, full_name, remark, table, text_if};
use crate::replies::{JobSummary, MaintenanceSummary, SKIPPED_WORK};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "inspect lake --unhealthy",
    "inspect lake.shop --limit 20",
    "inspect lake.shop.orders",
]))]
pub struct InspectArgs {
    #[arg(id = "NAME", value_name = ANY_NAME)]
    name: String,
    /// Leave out the healthy tables
    #[arg(long)]
    unhealthy: bool,
    /// How many to show
    #[arg(long, value_name = "COUNT", default_value = "100")]
    limit: NonZeroUsize,
    #[command(flatten)]
    session: SessionArgs,
}

/// Reads the API's `Inspection`. With the tables of all pages, it is also what `--json` prints.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Inspection {
    tables: Vec<Reply<Inspected>>,
    total: u64,
    unhealthy: u64,
    pending: u64,
    partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    #[serde(skip_serializing)]
    next_page_token: Option<String>,
}

/// Reads the API's `InspectedTable`, whatever options its last job had.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Inspected {
    table: TableIdentifier,
    health: Option<HealthReport>,
    problem: Option<String>,
    last_job: Option<JobSummary<MaintenanceSummary>>,
}

impl Inspected {
    fn name(&self, catalog: &Name) -> String {
        full_name(catalog.as_str(), &self.table)
    }

    fn last_job(&self) -> String {
        let describe = |job: &JobSummary<MaintenanceSummary>| {
            let note = text_if(!job.skipped.is_empty(), &format!(", {SKIPPED_WORK}"));
            format!("{}: {}{note}", job.request.operation, job.state)
        };
        self.last_job.as_ref().map(describe).unwrap_or_default()
    }

    /// Says in a few words what to run, or why nothing can be run.
    fn verdict(&self) -> String {
        let Some(report) = self.health.as_ref().filter(|_| self.problem.is_none()) else {
            let verdict = match self.problem {
                Some(_) => "(cannot be read)",
                None => "(not inspected yet)",
            };
            return verdict.into();
        };
        let advised = report.health.advice.iter();
        let advised = advised.map(|advice| advice.operation.as_str().to_owned());
        let blocked = report.obstacles.iter();
        let blocked =
            blocked.map(|obstacle| format!("({} is blocked)", obstacle.operation.as_str()));
        advised.chain(blocked).collect::<Vec<_>>().join(", ")
    }

    /// Explains, in one line each, whatever running a job would not mend.
    fn troubles(&self) -> Vec<String> {
        let problem = self.problem.iter();
        let problem = problem.map(|problem| format!("It cannot be read: {problem}"));
        let obstacles = self.health.iter().flat_map(|report| &report.obstacles);
        let obstacles = obstacles.map(|obstacle| {
            let operation = obstacle.operation.as_str();
            let reason = &obstacle.reason;
            format!("{operation} is blocked: {reason}. {}.", obstacle.next_step)
        });
        let lines = problem.chain(obstacles);
        lines.map(|line| one_line(&line).into_owned()).collect()
    }
}

pub async fn run(args: InspectArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    match Named::resolve(&client, &args.name).await? {
        Named::Tabular(Kind::Table, name) => {
            let mut inspection = inspect_table(&client, &name).await?;
            if args.unhealthy && inspection.unhealthy == 0 {
                inspection.tables.clear();
            }
            output.json(&inspection);
            match inspection.tables.first() {
                Some(table) => output.text(describe_table(&name.catalog, table)),
                None => output.text("The table is healthy."),
            }
        }
        Named::Tabular(kind, _) => return Err(CommandError::no_iceberg_table(&args.name, kind)),
        Named::Container(container) => {
            let inspection = inspect_container(&client, &container, &args).await;
            let inspection = or_no_such_name(inspection, &container, &args.name)?;
            show_list(output, &container.catalog, &inspection, args.unhealthy);
        }
    }
    Ok(())
}

/// Has the server read one table now, and gives the result the form of a list.
async fn inspect_table(client: &Client, name: &FullName) -> Result<Inspection> {
    let mut table = json!({
        "table": TableIdentifier::from(&name.name),
        "inspectTimestamp": now_ms(),
        "pending": false,
    });
    let health_path = format!("{}/health", name.management_path("tables"));
    let mut is_healthy = false;
    match client.get::<Reply<HealthReport>>(&health_path).await {
        Ok(report) => {
            is_healthy = report.is_healthy();
            table["health"] = json!(report);
        }
        // The request has no parameters, so the fault lies in the table's own files.
        Err(error) if error.has_status(StatusCode::BAD_REQUEST) => {
            table["problem"] = error.to_string().into();
        }
        Err(error) => return Err(error),
    }
    let jobs_path = format!("{}?noDryRuns=true&", name.maintenance_path());
    let jobs = client.list_up_to::<JobSummary<MaintenanceSummary>>(&jobs_path, 1);
    if let Some(job) = jobs.await?.first() {
        table["lastJob"] = json!(job);
    }
    Ok(Inspection {
        tables: vec![serde_json::from_value(table).map_err(CommandError::UnexpectedReply)?],
        total: 1,
        unhealthy: u64::from(!is_healthy),
        ..Inspection::default()
    })
}

/// Reads pages up to the limit. The counts are those of the first page.
async fn inspect_container(
    client: &Client,
    container: &Container,
    args: &InspectArgs,
) -> Result<Inspection> {
    let path = format!(
        "{}?namespace={}&unhealthy={}",
        management_path(["catalogs", container.catalog.as_str(), "health"]),
        container.encoded_namespace(),
        args.unhealthy
    );
    let limit = args.limit.get();
    let page_path = |wanted: usize, token: &str| {
        let size = wanted.min(u16::MAX.into());
        format!("{path}&pageSize={size}&pageToken={}", url_segment(token))
    };
    let mut inspection: Inspection = client.get(&page_path(limit, "")).await?;
    while inspection.tables.len() < limit
        && let Some(token) = inspection.next_page_token.take()
    {
        let wanted = limit - inspection.tables.len();
        let page: Inspection = client.get(&page_path(wanted, &token)).await?;
        inspection.tables.extend(page.tables);
        inspection.next_page_token = page.next_page_token;
    }
    Ok(inspection)
}

fn show_list(output: Output, catalog: &Name, inspection: &Inspection, only_unhealthy: bool) {
    output.json(inspection);
    if !inspection.tables.is_empty() {
        output.text(describe_list(catalog, &inspection.tables));
    }
    let total = display::count(inspection.total);
    let unhealthy = display::count(inspection.unhealthy);
    remark(&format!("{unhealthy} of {total} table(s) need attention."));
    let mut reports = inspection.tables.iter().flat_map(|table| &table.health);
    if reports.any(|report| !report.health.advice.is_empty()) {
        remark(
            "`nunatak maintain TABLE JOB` runs a job, and `nunatak policies enable` all of them.",
        );
    }
    if inspection.next_page_token.is_some() {
        let which = if only_unhealthy { "unhealthy " } else { "" };
        remark(&format!("There are more {which}tables; raise --limit."));
    }
    if inspection.pending > 0 {
        let pending = display::count(inspection.pending);
        remark(&format!(
            "{pending} table(s) are waiting for an inspection, so ask again soon."
        ));
    }
    if inspection.partial {
        remark("Only the tables whose data you may read are counted.");
    }
    if let Some(warning) = &inspection.warning {
        remark(&format!("{warning}."));
    }
}

fn describe_list(catalog: &Name, tables: &[Reply<Inspected>]) -> String {
    let headings = [
        "table",
        "files",
        "small",
        "deletes",
        "snapshots",
        "size",
        "last job",
        "run",
    ];
    let mut text = table(tables, headings, |table| {
        let health = table.health.as_ref().map(|report| &report.health);
        let count = |of: fn(&TableHealth) -> u64| health.map(of).map(display::count);
        let size = health.map(|health| display::size(health.data_bytes));
        [
            Some(table.name(catalog)),
            count(|health| health.data_files),
            count(|health| health.small_files),
            count(|health| health.delete_files),
            count(|health| health.snapshots),
            size,
            Some(table.last_job()),
            Some(table.verdict()),
        ]
        .map(Option::unwrap_or_default)
    });
    for table in tables {
        let troubles = table.troubles();
        if !troubles.is_empty() {
            let name = table.name(catalog);
            text += &format!("\n{}\n  {}\n", one_line(&name), troubles.join("\n  "));
        }
    }
    text
}

fn describe_table(catalog: &Name, table: &Inspected) -> String {
    let Some(report) = &table.health else {
        return table.troubles().join("\n");
    };
    let health = &report.health;
    let last_job = table.last_job.as_ref().map(|job| {
        let started = display::time(job.create_timestamp);
        format!("{}, started {started} UTC, {}", table.last_job(), job.id)
    });
    let mut text = facts([
        ("Data files", display::count(health.data_files)),
        ("Small files", display::count(health.small_files)),
        ("Delete files", display::count(health.delete_files)),
        ("Size", display::size(health.data_bytes)),
        ("Snapshots", display::count(health.snapshots)),
        ("Manifests", display::count(health.manifests)),
        ("Metadata", display::size(health.metadata_bytes)),
        ("Last job", last_job.unwrap_or_default()),
    ]);
    text += "\n";
    if report.is_healthy() {
        text += "The table is healthy.\n";
    }
    let name = table.name(catalog);
    for advice in &health.advice {
        let operation = advice.operation.as_str();
        let command = format!("nunatak maintain {} {operation}", shell_word(&name));
        text += &format!("{}:\n  {}\n", advice.reason, one_line(&command));
    }
    text + &table.troubles().join("\n")
}
