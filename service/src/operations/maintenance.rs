//! Starts, shows and cancels the jobs that look after a table, and says which it needs.

use crate::features;
use nunatak_api_spec::management::{
    MaintenanceJob, MaintenanceOperation, MaintenanceRequest, TableHealth, TableJob,
};
use nunatak_catalog::{Error, ErrorKind, Kind, Name, Result, Snapshots, TableName};
use nunatak_storage::Location;

use super::{CatalogSession, Session};
use crate::gate::{Action, DataCheck, ListJobs, Object, Permit};
use nunatak_store::{Maintained, Requester};

fn no_such_job(id: &str) -> Error {
    ErrorKind::NotFound.with(format!("The table has no maintenance job {id}"))
}

pub async fn start(
    session: &CatalogSession,
    name: &TableName,
    request: &MaintenanceRequest,
) -> Result<MaintenanceJob> {
    let permit = session
        .admit(Action::StartMaintenance(name, request))
        .await?;
    check(request)?;
    permit.catalog().check_allows_maintenance()?;
    let backend = permit.backend()?;
    let mut task = Maintained::new(permit.catalog().id, name);
    match (
        backend.load(Kind::Table, name, Snapshots::All).await,
        backend.directory().generic_tables(),
    ) {
        (Ok(loaded), _) => {
            task.table_uuid = permit.parse_table(&loaded).await?.uuid().map(str::to_owned)
        }
        (Err(error), Some(generic)) if error.kind == ErrorKind::NoSuchTable => {
            let record = generic.load_generic(name).await.map_err(|_| error)?.record;
            let location = record
                .base_location
                .filter(|_| record.format.eq_ignore_ascii_case("delta"));
            let neither = || {
                ErrorKind::Unsupported.with(format!(
                    "{name} is neither an Iceberg table nor a Delta table with a location"
                ))
            };
            task.delta_location = Some(location.ok_or_else(neither)?);
        }
        (Err(error), _) => return Err(error),
    }
    // Delta tables are compacted by Spark, which takes no feature.
    if request.operation == MaintenanceOperation::Compact && task.delta_location.is_none() {
        features::COMPACTION.require()?;
    }
    permit
        .maintenance()
        .start(task, request, Requester::Principal(permit.principal()))
        .await
}

fn check(request: &MaintenanceRequest) -> Result<()> {
    use MaintenanceOperation::*;
    let numbers = [
        (
            "olderThanMs",
            request.older_than_ms,
            0,
            &[ExpireSnapshots, RemoveOrphans][..],
        ),
        (
            "retainLast",
            request.retain_last.map(u64::from),
            1,
            &[ExpireSnapshots],
        ),
        (
            "locations",
            request
                .locations
                .as_ref()
                .map(|folders| folders.len() as u64),
            1,
            &[RemoveOrphans],
        ),
        (
            "targetFileSizeBytes",
            request.target_file_size_bytes,
            1,
            &[Compact],
        ),
        (
            "minInputFiles",
            request.min_input_files.map(u64::from),
            2,
            &[Compact],
        ),
    ];
    for (field, number, least, operations) in numbers {
        match number {
            Some(_) if !operations.contains(&request.operation) => {
                return Err(ErrorKind::BadRequest
                    .with(format!("{} takes no {field}", request.operation.as_str())));
            }
            Some(number) if number < least => {
                return Err(ErrorKind::BadRequest.with(format!("{field} must be {least} or more")));
            }
            _ => {}
        }
    }
    request
        .locations
        .iter()
        .flatten()
        .try_for_each(|folder| Ok(Location::parse(folder).map(drop)?))
}

pub async fn health(session: &CatalogSession, name: &TableName) -> Result<TableHealth> {
    let measure = |permit: Permit| async move {
        let loaded = permit
            .backend()?
            .load(Kind::Table, name, Snapshots::All)
            .await?;
        let (table, manifests) = permit.open_manifests(&loaded).await?;
        Ok(TableHealth {
            metadata_bytes: loaded.json.len() as u64,
            ..nunatak_manifests::health(table, manifests).await?
        })
    };
    session
        .admit_and_run(Action::ReadHealth(name), DataCheck::Make, measure)
        .await
}

pub async fn list(session: &CatalogSession, name: &TableName) -> Result<Vec<MaintenanceJob>> {
    let permit = session.admit(Action::ReadMaintenance(name)).await?;
    permit.check_exists(&Object::AnyTable(name.clone())).await?;
    permit.maintenance().list().await
}

pub async fn list_in_catalog(session: &Session, catalog: &Name) -> Result<Vec<TableJob>> {
    let permit = session.admit(ListJobs(catalog)).await?;
    permit.jobs()?.list().await
}

pub async fn get(session: &CatalogSession, name: &TableName, id: &str) -> Result<MaintenanceJob> {
    let permit = session.admit(Action::ReadMaintenance(name)).await?;
    permit
        .maintenance()
        .find(id.parse().map_err(|_| no_such_job(id))?)
        .await?
        .ok_or_else(|| no_such_job(id))
}

pub async fn cancel(session: &CatalogSession, name: &TableName, id: &str) -> Result<()> {
    let permit = session.admit(Action::CancelMaintenance(name)).await?;
    permit
        .maintenance()
        .cancel(id.parse().map_err(|_| no_such_job(id))?)
        .await?
        .then_some(())
        .ok_or_else(|| no_such_job(id))
}
