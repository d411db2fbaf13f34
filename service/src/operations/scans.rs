//! Server-side scan planning.
//!
//! A plan is never left in the state `submitted`, because PyIceberg cannot wait for one. The first
//! page of file tasks is made at once, and each page carries a *plan task* with which the client
//! fetches the next. A plan task is the plan's id and a cursor, so any replica can answer it.

use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::scan::{CompletedPlan, PlanTableScanRequest, PlanningResult, ScanTasks};
use nunatak_catalog::{Document, Error, ErrorKind, Kind, Loaded, Result, Snapshots, TableName};
pub use nunatak_manifests::Dialect;
use nunatak_manifests::{Cursor, Manifests, Page, PinnedScan};
use nunatak_store::{PlanLength, StoredPlan};
use uuid::Uuid;

use super::CatalogSession;
use super::delegation::{self, Wanted};
use crate::gate::{Action, DataCheck, Permit};

/// A loaded table, with one caller's permit to plan scans of it.
struct Planner<'a> {
    session: &'a CatalogSession,
    name: &'a TableName,
    permit: Permit,
    table: Loaded,
}

impl<'a> Planner<'a> {
    async fn admit(session: &'a CatalogSession, name: &'a TableName) -> Result<Self> {
        let load = |permit: Permit| async move {
            let table = permit.load_table(name, Snapshots::All).await?.loaded;
            Ok(Self {
                session,
                name,
                permit,
                table,
            })
        };
        session
            .admit_and_run(Action::PlanScan(name), DataCheck::Make, load)
            .await
    }

    /// Finds one of the caller's own plans on the table.
    async fn find(&self, id: &str) -> Result<Option<(Uuid, StoredPlan)>> {
        let Ok(id) = id.parse() else { return Ok(None) };
        let plans = self.permit.plans(&self.session.session.caller);
        let plan = plans.find(id).await?;
        Ok(plan.map(|plan| (id, plan)))
    }

    async fn page(&self, scan: PinnedScan, from: Cursor, dialect: Dialect) -> Result<Page> {
        let (document, manifests) = self.open(scan.snapshot_id()).await?;
        scan.page_in(dialect, document, manifests, from).await
    }

    async fn open(&self, snapshot_id: Option<i64>) -> Result<(Arc<Document>, Manifests)> {
        let version = self.permit.version_with(&self.table, snapshot_id).await?;
        self.permit.open_manifests(&version).await
    }

    /// The credentials that go with a plan, if the client wants any.
    async fn credentials(&self, wanted: Wanted) -> Result<Vec<StorageCredential>> {
        let wanted = Wanted {
            signing: false,
            ..wanted
        };
        let mut access =
            delegation::table_access(self.session, &self.permit, self.name, &self.table, wanted)
                .await?;
        // The Java client reads a plan's files with these settings alone, so they must also say
        // where the object store is.
        for credential in &mut access.storage_credentials {
            for (key, value) in delegation::store_config(&self.permit, &self.table) {
                credential.config.entry(key).or_insert(value);
            }
        }
        Ok(access.storage_credentials)
    }
}

/// The tasks of one page, with the plan task that leads to the next page if there is one.
fn tasks_of(plan: Uuid, Page { tasks, next }: Page) -> ScanTasks {
    ScanTasks {
        plan_tasks: next
            .iter()
            .map(|cursor| format!("{plan}:{cursor}"))
            .collect(),
        ..tasks
    }
}

fn completed(
    plan: Uuid,
    page: Page,
    storage_credentials: Vec<StorageCredential>,
) -> PlanningResult {
    PlanningResult::Completed(CompletedPlan {
        plan_id: plan.to_string(),
        tasks: tasks_of(plan, page),
        storage_credentials,
    })
}

fn no_such_plan(id: &str) -> Error {
    ErrorKind::NoSuchPlan.with(format!(
        "Plan {id} does not exist, has expired, or is another principal's"
    ))
}

/// Plans a scan and returns its first page. The plan is stored for `lifetime`.
pub async fn submit(
    session: &CatalogSession,
    name: &TableName,
    request: &PlanTableScanRequest,
    wanted: Wanted,
    dialect: Dialect,
    lifetime: Duration,
) -> Result<PlanningResult> {
    let planner = Planner::admit(session, name).await?;
    let (document, manifests) = planner.open(request.snapshot_id).await?;
    let scan = PinnedScan::off_thread(&document, request).await?;
    let page = scan
        .clone()
        .page_in(dialect, document, manifests, Cursor::default())
        .await?;
    let credentials = planner.credentials(wanted).await?;
    let plans = planner.permit.plans(&session.session.caller);
    let length = match page.next {
        Some(_) => PlanLength::SeveralPages,
        None => PlanLength::OnePage,
    };
    let id = plans.add(&scan, length, lifetime).await?;
    Ok(completed(id, page, credentials))
}

/// Makes the first page of a stored plan again, or reports that the plan was cancelled.
pub async fn poll(
    session: &CatalogSession,
    name: &TableName,
    id: &str,
    wanted: Wanted,
    dialect: Dialect,
) -> Result<PlanningResult> {
    let planner = Planner::admit(session, name).await?;
    match planner.find(id).await?.ok_or_else(|| no_such_plan(id))? {
        (_, StoredPlan::Cancelled) => Ok(PlanningResult::Cancelled),
        (id, StoredPlan::Open(scan)) => {
            let page = planner.page(scan, Cursor::default(), dialect).await?;
            let credentials = planner.credentials(wanted).await?;
            Ok(completed(id, page, credentials))
        }
    }
}

/// Makes the page that a plan task stands for.
pub async fn fetch_tasks(
    session: &CatalogSession,
    name: &TableName,
    task: &str,
    dialect: Dialect,
) -> Result<ScanTasks> {
    let planner = Planner::admit(session, name).await?;
    let (id, cursor) = task.split_once(':').unwrap_or_default();
    if let Some((id, StoredPlan::Open(scan))) = planner.find(id).await?
        && let Some(cursor) = Cursor::parse(cursor)
    {
        let page = planner.page(scan, cursor, dialect).await?;
        return Ok(tasks_of(id, page));
    }
    Err(ErrorKind::NoSuchPlanTask.with(format!(
        "Plan task {task} does not exist, or its plan has expired, was cancelled or is another \
         principal's"
    )))
}

/// Cancels one of the caller's own plans.
pub async fn cancel(session: &CatalogSession, name: &TableName, id: &str) -> Result<()> {
    let permit = session.admit(Action::PlanScan(name)).await?;
    if let Ok(id) = id.parse()
        && permit.plans(&session.session.caller).cancel(id).await?
    {
        return Ok(());
    }
    // If the table is missing as well, that is the error to report.
    permit.check_tabular_exists(Kind::Table, name).await?;
    Err(no_such_plan(id))
}
