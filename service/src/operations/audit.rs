//! Queries the audit trail.

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::{ErrorKind, Name, Page, PageRequest, Result};

use super::Session;
use crate::gate::{AdminPermit, ReadAudit};

pub use nunatak_store::AuditFilter;

/// Queries the whole trail, for a service administrator. The filter may name a catalog that has
/// been deleted.
pub async fn query(
    session: &Session,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditEntry>> {
    let permit = session.admit(ReadAudit(None)).await?;
    check_following(filter)?;
    records(&permit, filter, page).await
}

/// Queries one catalog's part of the trail. It leaves out the records of any earlier catalog of the
/// same name.
pub async fn query_catalog(
    session: &Session,
    catalog: &Name,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditEntry>> {
    let permit = session.admit(ReadAudit(Some(catalog))).await?;
    let created = permit.catalog()?.revision.create_timestamp;
    let filter = AuditFilter {
        catalog: Some(catalog.as_str()),
        since: filter.since.max(Some(created)),
        ..*filter
    };
    check_following(&filter)?;
    records(&permit, &filter, page).await
}

async fn records(
    permit: &AdminPermit<'_, ReadAudit<'_>>,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditEntry>> {
    let mut records = permit.audit_trail().await.records(filter, page).await?;
    let redaction = permit.redaction().await?;
    for record in &mut records.items {
        redaction.apply(record);
    }
    Ok(records)
}

fn check_following(filter: &AuditFilter<'_>) -> Result<()> {
    if filter.follows && (filter.catalog.is_none() || filter.object.is_none()) {
        return Err(ErrorKind::BadRequest.with("follow needs a catalog and an object"));
    }
    Ok(())
}
