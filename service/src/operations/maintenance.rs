//! Starts, lists and cancels maintenance jobs. `jobs::maintenance` does the work.

use nunatak_api_spec::management::{
    MaintenanceOperation, MaintenanceRecord, MaintenanceRequest, StartMaintenanceRequest,
    TableJobRecord,
};
use nunatak_catalog::{
    Error, ErrorKind, Kind, Namespace, Page, PageRequest, Result, Snapshots, TableName,
};
use nunatak_store::{Maintained, Requester};

use super::{CatalogSession, compaction};
use crate::features;
use crate::gate::{Action, Container, ListJobs, Object};

pub use nunatak_store::JobFilter;

fn no_such_job(id: &str) -> Error {
    ErrorKind::NotFound.with(format!("The table has no maintenance job {id}"))
}

/// Validates the request, and queues a job for an Iceberg table or a Delta table.
pub async fn start(
    session: &CatalogSession,
    name: &TableName,
    request: &StartMaintenanceRequest,
) -> Result<MaintenanceRecord> {
    let permit = session
        .admit(Action::StartMaintenance(name, request))
        .await?;
    let (request, compaction) = request.parts();
    check_options(&request)?;
    permit.catalog().check_allows_maintenance()?;
    let backend = permit.backend()?;
    let mut task = Maintained::new(permit.catalog().id, name);
    match backend.load(Kind::Table, name, Snapshots::All).await {
        Ok(loaded) => {
            let document = permit.parse_table(&loaded).await?;
            task.table_uuid = document.uuid().map(str::to_owned);
            compaction::check_options(request.operation, &compaction, Some(&document)).await?;
        }
        // There is no Iceberg table of this name, but there may be a Delta table.
        Err(error) if error.kind == ErrorKind::NoSuchTable => {
            let Some(generic) = backend.directory().generic_tables() else {
                return Err(error);
            };
            let record = generic.load_generic(name).await.map_err(|_| error)?.record;
            if !record.format.eq_ignore_ascii_case("delta") || record.base_location.is_none() {
                return Err(ErrorKind::Unsupported.with(format!(
                    "{name} is neither an Iceberg table nor a Delta table with a location"
                )));
            }
            task.delta_location = record.base_location;
            compaction::check_options(request.operation, &compaction, None).await?;
        }
        Err(error) => return Err(error),
    }
    // Spark compacts Delta tables, so only Iceberg tables need the `compaction` feature.
    if request.operation == MaintenanceOperation::Compact && task.delta_location.is_none() {
        features::COMPACTION.require()?;
    }
    permit
        .maintenance()
        .start(
            task,
            &request,
            compaction,
            Requester::Principal(permit.principal()),
        )
        .await
}

/// Refuses options that do not belong to the requested operation, or whose values are invalid.
fn check_options(request: &MaintenanceRequest) -> Result<()> {
    use MaintenanceOperation::*;
    let check = |field: &str, value: Option<u64>, least: u64, taken_by: &[MaintenanceOperation]| {
        let Some(value) = value else {
            return Ok(());
        };
        if !taken_by.contains(&request.operation) {
            let operation = request.operation.as_str();
            return Err(ErrorKind::BadRequest.with(format!("{operation} takes no {field}")));
        }
        if value < least {
            return Err(ErrorKind::BadRequest.with(format!("{field} must be {least} or more")));
        }
        Ok(())
    };

    let age = request.older_than_ms;
    check("olderThanMs", age, 0, &[ExpireSnapshots, RemoveOrphans])?;
    let retain_last = request.retain_last.map(u64::from);
    check("retainLast", retain_last, 1, &[ExpireSnapshots])?;
    let folder_count = request.locations.as_ref().map(|list| list.len() as u64);
    check("locations", folder_count, 1, &[RemoveOrphans])?;
    let file_size = request.target_file_size_bytes;
    check("targetFileSizeBytes", file_size, 1, &[Compact])?;
    let min_input_files = request.min_input_files.map(u64::from);
    check("minInputFiles", min_input_files, 2, &[Compact])?;

    super::check_folders("locations", request.locations.as_deref())
}

/// Lists the jobs of one table, newest first.
pub async fn list(
    session: &CatalogSession,
    name: &TableName,
    filter: JobFilter,
    page: &PageRequest,
) -> Result<Page<MaintenanceRecord>> {
    let permit = session.admit(Action::ReadMaintenance(name)).await?;
    permit.check_exists(&Object::AnyTable(name.clone())).await?;
    permit.maintenance().list(filter, page).await
}

/// Lists the jobs of all the tables in the catalog, or in a namespace and those inside it.
pub async fn list_in_catalog(
    session: &CatalogSession,
    namespace: Option<&Namespace>,
    filter: JobFilter,
    page: &PageRequest,
) -> Result<Page<TableJobRecord>> {
    let container = Container::new(&session.catalog, namespace);
    let permit = session.session.admit(ListJobs(&container)).await?;
    permit.jobs().await?.list(filter, page).await
}

pub async fn get(
    session: &CatalogSession,
    name: &TableName,
    id: &str,
) -> Result<MaintenanceRecord> {
    let permit = session.admit(Action::ReadMaintenance(name)).await?;
    let job_id = id.parse().map_err(|_| no_such_job(id))?;
    let job = permit.maintenance().find(job_id).await?;
    job.ok_or_else(|| no_such_job(id))
}

pub async fn cancel(session: &CatalogSession, name: &TableName, id: &str) -> Result<()> {
    let permit = session.admit(Action::CancelMaintenance(name)).await?;
    let job_id = id.parse().map_err(|_| no_such_job(id))?;
    let was_found = permit.maintenance().cancel(job_id).await?;
    if !was_found {
        return Err(no_such_job(id));
    }
    Ok(())
}
