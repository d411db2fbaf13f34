//! Server-side scan planning.
//!
//! No plan is ever left `submitted`, which PyIceberg cannot wait for. The first page is made at once, and a task
//! leads from each page to the next.

use std::time::Duration;

use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::scan::{CompletedPlan, PlanTableScanRequest, PlanningResult, ScanTasks};
use nunatak_catalog::{Error, ErrorKind, Kind, Loaded, Result, Snapshots, TableName};
use nunatak_manifests::{Cursor, Page, PinnedScan};
use uuid::Uuid;

use super::CatalogSession;
use super::delegation::{self, Wanted};
use crate::gate::{Action, DataCheck, Permit};
use nunatak_store::StoredPlan;

/// The table, as one caller has been admitted to plan it.
struct Planner<'a> {
    session: &'a CatalogSession,
    name: &'a TableName,
    permit: Permit,
    table: Loaded,
}

impl<'a> Planner<'a> {
    async fn admit(session: &'a CatalogSession, name: &'a TableName) -> Result<Self> {
        let load = |permit: Permit| async move {
            let table = permit
                .backend()?
                .load(Kind::Table, name, Snapshots::All)
                .await?;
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

    async fn find(&self, id: &str) -> Result<Option<(Uuid, StoredPlan)>> {
        let Ok(id) = id.parse() else { return Ok(None) };
        Ok(self
            .permit
            .plans(&self.session.session.caller)
            .find(id)
            .await?
            .map(|plan| (id, plan)))
    }

    async fn page(&self, scan: PinnedScan, from: Cursor) -> Result<Page> {
        let (document, manifests) = self.permit.open_manifests(&self.table).await?;
        scan.page(document, manifests, from).await
    }

    async fn credentials(&self, wanted: Wanted) -> Result<Vec<StorageCredential>> {
        let wanted = Wanted {
            signing: false,
            ..wanted
        };
        let mut access =
            delegation::table_access(self.session, &self.permit, self.name, &self.table, wanted)
                .await?;
        // Java reads a plan's files with these alone, so they must also say where the store is.
        for credential in &mut access.storage_credentials {
            for (key, value) in delegation::store_config(&self.permit, &self.table) {
                credential.config.entry(key).or_insert(value);
            }
        }
        Ok(access.storage_credentials)
    }
}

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

pub async fn submit(
    session: &CatalogSession,
    name: &TableName,
    request: &PlanTableScanRequest,
    wanted: Wanted,
    lifetime: Duration,
) -> Result<PlanningResult> {
    let planner = Planner::admit(session, name).await?;
    let (document, manifests) = planner.permit.open_manifests(&planner.table).await?;
    let scan = PinnedScan::new(document.table()?, request)?;
    let page = scan
        .clone()
        .page(document, manifests, Cursor::default())
        .await?;
    let credentials = planner.credentials(wanted).await?;
    Ok(completed(
        planner
            .permit
            .plans(&session.session.caller)
            .add(&scan, lifetime)
            .await?,
        page,
        credentials,
    ))
}

/// The first page again.
pub async fn poll(
    session: &CatalogSession,
    name: &TableName,
    id: &str,
    wanted: Wanted,
) -> Result<PlanningResult> {
    let planner = Planner::admit(session, name).await?;
    match planner.find(id).await?.ok_or_else(|| no_such_plan(id))? {
        (_, StoredPlan::Cancelled) => Ok(PlanningResult::Cancelled),
        (id, StoredPlan::Open(scan)) => Ok(completed(
            id,
            planner.page(scan, Cursor::default()).await?,
            planner.credentials(wanted).await?,
        )),
    }
}

pub async fn fetch_tasks(
    session: &CatalogSession,
    name: &TableName,
    task: &str,
) -> Result<ScanTasks> {
    let planner = Planner::admit(session, name).await?;
    let (id, cursor) = task.split_once(':').unwrap_or_default();
    match (planner.find(id).await?, Cursor::parse(cursor)) {
        (Some((id, StoredPlan::Open(scan))), Some(cursor)) => Ok(tasks_of(id, planner.page(scan, cursor).await?)),
        _ => Err(ErrorKind::NoSuchPlanTask
            .with(format!("Plan task {task} does not exist, or its plan has expired, was cancelled or is another principal's"))),
    }
}

pub async fn cancel(session: &CatalogSession, name: &TableName, id: &str) -> Result<()> {
    let permit = session.admit(Action::PlanScan(name)).await?;
    if let Ok(id) = id.parse()
        && permit.plans(&session.session.caller).cancel(id).await?
    {
        return Ok(());
    }
    permit.backend()?.check_exists(Kind::Table, name).await?;
    Err(no_such_plan(id))
}
