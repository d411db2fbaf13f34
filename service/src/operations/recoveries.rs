//! Starts recoveries, and reports on them. `jobs::recover` does the work.

use nunatak_api_spec::management::{Recovery, RecoveryItem, RecoveryRequest};
use nunatak_catalog::{ErrorKind, Name, Page, PageRequest, Result};
use nunatak_storage::Location;
use uuid::Uuid;

use super::Session;
use crate::gate::{AdminAction, AdminPermit};

pub async fn start(session: &Session, name: &Name, request: &RecoveryRequest) -> Result<Recovery> {
    let permit = session
        .admit(AdminAction::Recover {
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
    for folder in request.search.iter().flatten() {
        Location::parse(folder)?;
    }
    permit
        .store()
        .start_recovery(catalog.id, request, permit.caller().0)
        .await
}

pub async fn list(session: &Session, catalog: &Name) -> Result<Vec<Recovery>> {
    let permit = session.admit(AdminAction::ReadRecoveries(catalog)).await?;
    permit.store().recoveries(permit.catalog()?.id).await
}

pub async fn get(session: &Session, catalog: &Name, id: &Name) -> Result<Recovery> {
    let permit = session.admit(AdminAction::ReadRecoveries(catalog)).await?;
    Ok(find(&permit, id).await?.1)
}

pub async fn items(
    session: &Session,
    catalog: &Name,
    id: &Name,
    page: &PageRequest,
) -> Result<Page<RecoveryItem>> {
    let permit = session.admit(AdminAction::ReadRecoveries(catalog)).await?;
    permit
        .store()
        .recovery_items(find(&permit, id).await?.0, page)
        .await
}

async fn find(permit: &AdminPermit<'_>, text: &Name) -> Result<(Uuid, Recovery)> {
    let missing = || ErrorKind::NotFound.with(format!("Recovery does not exist: {text}"));
    let id = text.as_str().parse().map_err(|_| missing())?;
    match permit.store().recovery(id).await? {
        Some((catalog, recovery)) if catalog == permit.catalog()?.id => Ok((id, recovery)),
        _ => Err(missing()),
    }
}
