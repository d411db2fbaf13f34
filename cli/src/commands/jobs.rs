//! `nunatak jobs`, which lists maintenance jobs and imports, and shows or cancels maintenance.

use std::cmp::Reverse;
use std::num::NonZeroUsize;

use clap::builder::PossibleValuesParser;
use clap::{Args, Subcommand};
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceRecord, MaintenanceState};
use nunatak_catalog::url_segment;
use nunatak_text::display::{self, one_line};
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::Value;

use super::{catalogs, maintain};
use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{ANY_NAME, Container, FullName, TABLE_NAME, or_no_such_name};
use crate::gathered::Gathered;
use crate::output::{dotted, full_name, remark, text_if};
use crate::replies::{ImportSummary, JobSummary, MaintenanceSummary, SKIPPED_WORK};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

const DEFAULT_LIMIT: usize = 100;

#[derive(Args)]
#[command(after_help = examples(&[
    "jobs",
    "jobs list lake.shop.orders",
    "jobs --state failed",
    "jobs list lake.shop --operation compact --skipped",
    "jobs cancel lake.shop.orders 019b5a6e-7c1d-7a30-9f10-3d4c2b1a0f9e",
]))]
pub struct JobsArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the latest, newest first (the default)
    List {
        /// Only those in here
        #[arg(id = "PLACE", value_name = ANY_NAME)]
        place: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show what a maintenance job has changed
    Show(JobArgs),
    /// Cancel a maintenance job
    Cancel(JobArgs),
}

#[derive(Default, PartialEq, Args)]
struct Filter {
    /// Only the maintenance of this kind
    #[arg(long, value_parser = maintain::operation_parser())]
    operation: Option<MaintenanceOperation>,
    /// Only those in this state
    #[arg(long, value_parser = PossibleValuesParser::new(MaintenanceState::ALL.map(MaintenanceState::as_str)))]
    state: Option<String>,
    /// Only the maintenance that has skipped work
    #[arg(long)]
    skipped: bool,
    /// How many to show [default: 100 of each catalog]
    #[arg(long, value_name = "COUNT")]
    limit: Option<NonZeroUsize>,
}

impl Filter {
    fn limit(&self) -> usize {
        self.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get)
    }

    /// Reads the maintenance jobs that match from a listing whose path ends in `?` or `&`. It reads
    /// one more than the limit, to learn whether there are more.
    async fn read(&self, client: &Client, catalog: &str, path: &str) -> Result<Vec<Row>> {
        let operation = self.operation.map_or("", MaintenanceOperation::as_str);
        let state = self.state.as_deref().unwrap_or_default();
        let path = format!(
            "{path}operation={operation}&state={state}&skipped={}&",
            self.skipped
        );
        let jobs = client
            .list_up_to(&path, self.limit().saturating_add(1))
            .await?;
        Ok(jobs
            .iter()
            .map(|job| Row::maintenance(catalog, job))
            .collect())
    }
}

#[derive(Args)]
struct JobArgs {
    #[arg(id = TABLE_NAME)]
    table: String,
    #[arg(id = "ID")]
    id: String,
}

impl JobArgs {
    fn path(&self) -> Result<String> {
        let jobs_path = FullName::parse(&self.table)?.maintenance_path();
        Ok(format!("{jobs_path}/{}", url_segment(&self.id)))
    }
}

pub async fn run(args: JobsArgs) -> Result<()> {
    if args.action.is_some() && args.filter != Filter::default() {
        return Err(CommandError::usage(
            "the options that choose jobs go after `list`",
        ));
    }
    let session = args.session.log_in().await?;
    let by_default = Action::List {
        place: None,
        filter: args.filter,
    };
    match args.action.unwrap_or(by_default) {
        Action::List { place, filter } => list(&session, place.as_deref(), &filter).await,
        Action::Show(job) => show(&session, &job.path()?).await,
        Action::Cancel(job) => {
            let confirmation = format!("Job {} is cancelled, unless it had ended", job.id);
            session.delete(&job.path()?, &confirmation).await
        }
    }
}

async fn show(session: &Session, path: &str) -> Result<()> {
    let job: Reply<MaintenanceRecord> = session.client.get(path).await?;
    let status = job.error.as_ref().unwrap_or(&job.progress);
    let note = text_if(!job.skipped.is_empty(), &format!(", with {SKIPPED_WORK}"));
    let text = format!("{}: {status}{note}", job.state.as_str());
    session.output.show(&job, one_line(&text));
    if let Some(step) = &job.next_step {
        session
            .output
            .text(format!("Next step: {}", one_line(step)));
    }
    maintain::show_changes(session.output, &job);
    Ok(())
}

/// One row of `jobs list`: a maintenance job or an import. Its JSON is the server's, with the
/// catalog added, and the table too where the server's listing leaves that out.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    json: Value,
    catalog: String,
    #[serde(rename = "table", skip_serializing_if = "Option::is_none")]
    added_table: Option<TableIdentifier>,
    #[serde(skip)]
    cells: Cells,
}

/// What the text form of a [`Row`] shows.
struct Cells {
    id: String,
    /// The job's table, if the server's listing names one.
    table: Option<TableIdentifier>,
    /// What the job does, such as `compact (dry run)`.
    work: String,
    state: String,
    has_skipped: bool,
    create_timestamp: i64,
    principal: String,
}

impl Row {
    fn maintenance(catalog: &str, job: &Reply<JobSummary<MaintenanceSummary>>) -> Self {
        let work = job.request.operation.to_string();
        Self::new(catalog, job, work, job.request.dry_run)
    }

    fn import(catalog: &str, job: &Reply<JobSummary<ImportSummary>>) -> Self {
        let work = format!("import from {}", job.request.from);
        Self::new(catalog, job, work, job.request.dry_run)
    }

    fn new<R>(catalog: &str, job: &Reply<JobSummary<R>>, work: String, dry_run: bool) -> Self {
        Self {
            json: job.json().clone(),
            catalog: catalog.to_owned(),
            added_table: None,
            cells: Cells {
                id: job.id.clone(),
                table: job.table.clone(),
                work: work + &text_if(dry_run, " (dry run)"),
                state: job.state.clone(),
                has_skipped: !job.skipped.is_empty(),
                create_timestamp: job.create_timestamp,
                principal: job.principal.clone(),
            },
        }
    }

    /// The full name of the job's table, or for an import the name of its catalog.
    fn place(&self) -> String {
        match self.added_table.as_ref().or(self.cells.table.as_ref()) {
            Some(table) => full_name(&self.catalog, table),
            None => dotted(&[], Some(&self.catalog)),
        }
    }
}

async fn list(session: &Session, place: Option<&str>, filter: &Filter) -> Result<()> {
    let client = &session.client;
    let containers = match place {
        Some(place) => vec![Container::parse(place)?],
        None => catalogs::unrouted(client).await?,
    };
    let mut gathered = Gathered::default();
    let mut has_more = false;
    for container in &containers {
        let mut jobs = maintenance_in(client, container, place.unwrap_or_default(), filter).await;
        if let Ok(jobs) = &mut jobs {
            has_more |= jobs.len() > filter.limit();
            jobs.truncate(filter.limit());
        }
        gathered.add(jobs)?;
        if container.namespace.is_none() && filter.operation.is_none() && !filter.skipped {
            match imports_into(client, container.catalog.as_str(), filter).await {
                // The right to see imports must not hide that the maintenance was refused.
                Ok(imports) => gathered.rows.extend(imports),
                refused => gathered.add(refused)?,
            }
        }
    }
    let rows = &mut gathered.rows;
    rows.sort_by_key(|row| Reverse(row.cells.create_timestamp));
    if let Some(limit) = filter.limit {
        has_more |= rows.len() > limit.get();
        rows.truncate(limit.get());
    }
    let headings = ["id", "on", "job", "state", "started (UTC)", "by", "note"];
    gathered.show(session.output, headings, |row| {
        [
            row.cells.id.clone(),
            row.place(),
            row.cells.work.clone(),
            row.cells.state.clone(),
            display::time(row.cells.create_timestamp),
            row.cells.principal.clone(),
            text_if(row.cells.has_skipped, SKIPPED_WORK),
        ]
    })?;
    if has_more {
        remark("There are older jobs; raise --limit.");
    }
    Ok(())
}

/// Lists the maintenance jobs of a table, or else of a catalog or a namespace. The table is not
/// loaded to tell which it is, because its jobs matter most when it cannot be read.
async fn maintenance_in(
    client: &Client,
    container: &Container,
    place: &str,
    filter: &Filter,
) -> Result<Vec<Row>> {
    let catalog = container.catalog.as_str();
    if let Ok(table) = FullName::parse(place) {
        let path = table.maintenance_path() + "?";
        match filter.read(client, catalog, &path).await {
            Ok(mut rows) => {
                for row in &mut rows {
                    row.added_table = Some((&table.name).into());
                }
                return Ok(rows);
            }
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => {}
            Err(error) => return Err(error),
        }
    }
    let path = management_path(["catalogs", catalog, "maintenance"]);
    let path = format!("{path}?namespace={}&", container.encoded_namespace());
    or_no_such_name(filter.read(client, catalog, &path).await, container, place)
}

async fn imports_into(client: &Client, catalog: &str, filter: &Filter) -> Result<Vec<Row>> {
    let path = management_path(["catalogs", catalog, "imports"]);
    let mut imports = client.list::<JobSummary<ImportSummary>>(&path).await?;
    imports.retain(|import| {
        filter
            .state
            .as_ref()
            .is_none_or(|state| import.state == *state)
    });
    Ok(imports
        .iter()
        .map(|job| Row::import(catalog, job))
        .collect())
}
