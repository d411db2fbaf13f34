//! Starts imports, and reports on them. `jobs::import` does the work.

use nunatak_api_spec::management::{Import, ImportItem, ImportRequest, SourceEntries};
use nunatak_catalog::{Error, ErrorKind, Name, Namespace, Page, PageRequest, Result};
use uuid::Uuid;

use super::Session;
use crate::gate::{AdminAction, AdminPermit};

pub async fn start(session: &Session, catalog: &Name, request: &ImportRequest) -> Result<Import> {
    let source = &Name::new(&request.from)?;
    let permit = session
        .admit(AdminAction::ImportInto { catalog, source })
        .await?;
    let is_source_managed = !session
        .admit(AdminAction::ImportFrom(source))
        .await?
        .unrouted_catalog()?
        .is_external();
    let target = permit.unrouted_catalog()?;
    request
        .namespaces
        .iter()
        .try_for_each(|levels| Namespace::new(levels).map(drop))?;
    let problem = if target.is_external() {
        format!("Catalog {catalog} is EXTERNAL, and only a managed catalog can import")
    } else if source == catalog {
        "A catalog cannot import from itself".into()
    } else if is_source_managed && request.source_entries != SourceEntries::Remove {
        format!(
            "Two managed catalogs cannot share a table, so an import from {source} has to remove its entries (--release)"
        )
    } else {
        let id = permit
            .store()
            .start_import(target.id, request, permit.caller().0)
            .await?;
        // It has started, so a failure to read it back must not look like a refusal.
        return Ok(find(&permit, &id.to_string())
            .await
            .map_err(Error::unknown_outcome)?
            .1);
    };
    Err(ErrorKind::BadRequest.with(problem))
}

pub async fn list(session: &Session, catalog: &Name) -> Result<Vec<Import>> {
    let permit = session.admit(AdminAction::ReadImports(catalog)).await?;
    permit.store().imports(permit.catalog()?.id).await
}

pub async fn get(session: &Session, catalog: &Name, id: &Name) -> Result<Import> {
    Ok(find(
        &session.admit(AdminAction::ReadImports(catalog)).await?,
        id.as_str(),
    )
    .await?
    .1)
}

pub async fn items(
    session: &Session,
    catalog: &Name,
    id: &Name,
    page: &PageRequest,
) -> Result<Page<ImportItem>> {
    let permit = session.admit(AdminAction::ReadImports(catalog)).await?;
    permit
        .store()
        .import_items(find(&permit, id.as_str()).await?.0, page)
        .await
}

async fn find(permit: &AdminPermit<'_>, text: &str) -> Result<(Uuid, Import)> {
    let missing = || ErrorKind::NotFound.with(format!("Import does not exist: {text}"));
    let id = text.parse().map_err(|_| missing())?;
    let catalog = permit.catalog()?.id;
    let entry = permit
        .store()
        .import(id)
        .await?
        .filter(|entry| entry.catalog == catalog);
    Ok((id, entry.ok_or_else(missing)?.import))
}
