//! `nunatak jobs`, which lists maintenance jobs and imports, and shows or cancels maintenance.

use std::cmp::Reverse;

use clap::{Args, Subcommand};
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::MaintenanceJob;
use nunatak_catalog::url_segment;
use nunatak_text::display;
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::Value;

use super::{catalogs, maintain};
use crate::client::{Client, management_path};
use crate::error::Result;
use crate::examples;
use crate::full_name::{FullName, TABLE_NAME};
use crate::output::{dotted, text_if, wire_name};
use crate::replies::{ImportSummary, JobSummary, MaintenanceSummary};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "jobs",
    "jobs list lake.shop.orders",
    "jobs cancel lake.shop.orders 019b5a6e-7c1d-7a30-9f10-3d4c2b1a0f9e",
]))]
pub struct JobsArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the latest, newest first (the default)
    List {
        /// Only those of a CATALOG or a CATALOG.NAMESPACE.TABLE
        #[arg(id = "PLACE")]
        place: Option<String>,
    },
    /// Show what a maintenance job has changed
    Show(JobArgs),
    /// Cancel a maintenance job
    Cancel(JobArgs),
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
    let session = args.session.log_in().await?;
    match args.action.unwrap_or(Action::List { place: None }) {
        Action::List { place } => list(&session, place.as_deref()).await,
        Action::Show(job) => show(&session, &job.path()?).await,
        Action::Cancel(job) => {
            let confirmation = format!("Job {} is cancelled, unless it had ended", job.id);
            session.delete(&job.path()?, &confirmation).await
        }
    }
}

async fn show(session: &Session, path: &str) -> Result<()> {
    let job: Reply<MaintenanceJob> = session.client.get(path).await?;
    let status = job.error.as_ref().unwrap_or(&job.progress);
    let text = format!("{}: {status}", wire_name(&job.state));
    session.output.show(&job, text);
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
                create_timestamp: job.create_timestamp,
                principal: job.principal.clone(),
            },
        }
    }

    /// The full name of the job's table, or for an import the name of its catalog.
    fn place(&self) -> String {
        let catalog = dotted(&[], Some(&self.catalog));
        match self.added_table.as_ref().or(self.cells.table.as_ref()) {
            Some(table) => format!("{catalog}.{}", dotted(&table.namespace, Some(&table.name))),
            None => catalog,
        }
    }
}

async fn list(session: &Session, place: Option<&str>) -> Result<()> {
    let client = &session.client;
    let mut rows = match place {
        None => in_all_catalogs(client).await?,
        Some(place) => match nunatak_text::dotted::split(place)?.as_slice() {
            [catalog] => in_catalog(client, catalog.as_str()).await?,
            _ => on_table(client, &FullName::parse(place)?).await?,
        },
    };
    rows.sort_by_key(|row| Reverse(row.cells.create_timestamp));
    let headings = ["id", "on", "job", "state", "started (UTC)", "by"];
    session.output.list(&rows, headings, |row| {
        [
            row.cells.id.clone(),
            row.place(),
            row.cells.work.clone(),
            row.cells.state.clone(),
            display::time(row.cells.create_timestamp),
            row.cells.principal.clone(),
        ]
    });
    Ok(())
}

/// Lists the jobs of every catalog whose jobs the caller may see.
async fn in_all_catalogs(client: &Client) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for container in catalogs::unrouted(client).await? {
        match in_catalog(client, container.catalog.as_str()).await {
            Ok(found) => rows.extend(found),
            Err(error) if error.has_status(StatusCode::FORBIDDEN) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(rows)
}

/// Lists a catalog's maintenance jobs and imports. A caller may have the right to see only one of
/// the two, so this fails only if both listings fail.
async fn in_catalog(client: &Client, catalog: &str) -> Result<Vec<Row>> {
    let maintenance_path = management_path(["catalogs", catalog, "maintenance"]);
    let imports_path = management_path(["catalogs", catalog, "imports"]);
    let maintenance = client.list(&maintenance_path).await;
    let imports = client.list(&imports_path).await;
    let maintenance = match maintenance {
        Err(error) if imports.is_err() => return Err(error),
        outcome => outcome.unwrap_or_default(),
    };
    let imports = imports.unwrap_or_default();

    let mut rows = Vec::new();
    rows.extend(maintenance.iter().map(|job| Row::maintenance(catalog, job)));
    rows.extend(imports.iter().map(|job| Row::import(catalog, job)));
    Ok(rows)
}

async fn on_table(client: &Client, table: &FullName) -> Result<Vec<Row>> {
    let jobs = client.list(&table.maintenance_path()).await?;
    let rows = jobs.iter().map(|job| Row {
        added_table: Some((&table.name).into()),
        ..Row::maintenance(table.catalog.as_str(), job)
    });
    Ok(rows.collect())
}
