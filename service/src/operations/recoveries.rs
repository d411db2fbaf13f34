//! Starts recoveries, which catch a catalog's pointers up with the metadata files in storage, and
//! reports on them. `jobs::recover` does the work.

use nunatak_api_spec::management::{Recovery, RecoveryItem, RecoveryRequest};
use nunatak_catalog::{ErrorKind, Name, Page, PageRequest, Result};

use super::Session;
use crate::gate::RecoveryAction;

/// Validates the request and queues the recovery.
pub async fn start(session: &Session, name: &Name, request: &RecoveryRequest) -> Result<Recovery> {
    let permit = session
        .admit(RecoveryAction::Start {
            catalog: name,
            is_dry_run: request.dry_run,
        })
        .await?;
    let catalog = permit.unrouted_catalog()?;
    if catalog.is_external() && !request.dry_run {
        let message = format!(
            "Catalog {name} is EXTERNAL and keeps its own pointers, so it takes only a dry run"
        );
        return Err(ErrorKind::BadRequest.with(message));
    }
    if !request.dry_run {
        catalog.check_not_mirror()?;
    }
    super::check_folders("search", request.search.as_deref())?;
    permit
        .recoveries()?
        .start(request, permit.caller_name())
        .await
}

pub async fn list(session: &Session, catalog: &Name) -> Result<Vec<Recovery>> {
    let permit = session.admit(RecoveryAction::Read(catalog)).await?;
    permit.recoveries()?.list().await
}

pub async fn get(session: &Session, catalog: &Name, id: &Name) -> Result<Recovery> {
    let permit = session.admit(RecoveryAction::Read(catalog)).await?;
    permit.recoveries()?.get(id.as_str()).await
}

/// Lists the tables and views that a recovery did not find as the database had them.
pub async fn items(
    session: &Session,
    catalog: &Name,
    id: &Name,
    page: &PageRequest,
) -> Result<Page<RecoveryItem>> {
    let permit = session.admit(RecoveryAction::Read(catalog)).await?;
    permit.recoveries()?.items(id.as_str(), page).await
}
