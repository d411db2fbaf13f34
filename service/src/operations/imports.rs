//! Starts imports, in which a managed catalog adopts another catalog's tables, and reports on them.
//! `jobs::import` does the work.

use nunatak_api_spec::management::{Import, ImportItem, ImportRequest, SourceEntries};
use nunatak_catalog::{Error, ErrorKind, Name, Namespace, Page, PageRequest, Result};

use super::Session;
use crate::gate::ImportAction;

/// Validates the request and queues the import. The caller must be allowed in both catalogs.
pub async fn start(session: &Session, catalog: &Name, request: &ImportRequest) -> Result<Import> {
    let source = &Name::new(&request.from)?;
    let permit = session
        .admit(ImportAction::Start { catalog, source })
        .await?;
    let source_permit = session.admit(ImportAction::UseAsSource(source)).await?;
    let is_source_managed = !source_permit.unrouted_catalog()?.is_external();
    // A release would hand the target files that the mirror's sender still owns.
    source_permit.unrouted_catalog()?.check_not_mirror()?;
    let target = permit.unrouted_catalog()?;
    for levels in &request.namespaces {
        Namespace::new(levels)?;
    }
    if target.is_external() {
        let problem =
            format!("Catalog {catalog} is EXTERNAL, and only a managed catalog can import");
        return Err(ErrorKind::BadRequest.with(problem));
    }
    target.check_not_mirror()?;
    if source == catalog {
        return Err(ErrorKind::BadRequest.with("A catalog cannot import from itself"));
    }
    if is_source_managed && request.source_entries != SourceEntries::Remove {
        return Err(ErrorKind::BadRequest.with(format!(
            "Two managed catalogs cannot share a table, so an import from {source} has to remove \
             its entries (--release)"
        )));
    }

    let imports = permit.imports()?;
    let id = imports.start(request, permit.caller_name()).await?;
    // The import has started, so a failure to read it back must not look like a refusal.
    imports
        .get(&id.to_string())
        .await
        .map_err(Error::unknown_outcome)
}

pub async fn list(session: &Session, catalog: &Name) -> Result<Vec<Import>> {
    let permit = session.admit(ImportAction::Read(catalog)).await?;
    permit.imports()?.list().await
}

pub async fn get(session: &Session, catalog: &Name, id: &Name) -> Result<Import> {
    let permit = session.admit(ImportAction::Read(catalog)).await?;
    permit.imports()?.get(id.as_str()).await
}

/// Lists what became of each namespace, table and view in an import.
pub async fn items(
    session: &Session,
    catalog: &Name,
    id: &Name,
    page: &PageRequest,
) -> Result<Page<ImportItem>> {
    let permit = session.admit(ImportAction::Read(catalog)).await?;
    permit.imports()?.items(id.as_str(), page).await
}
