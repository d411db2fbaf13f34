//! Queries the audit trail.

use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{Name, Page, PageRequest, Result};

use super::Session;
use crate::gate::ReadAudit;

pub use nunatak_store::AuditFilter;

/// Queries the whole trail, for a service administrator. The filter may name a catalog that has
/// been deleted.
pub async fn query(
    session: &Session,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditRecord>> {
    let permit = session.admit(ReadAudit(None)).await?;
    permit.audit_trail().await.records(filter, page).await
}

/// Queries one catalog's part of the trail. It leaves out the records of any earlier catalog of the
/// same name.
pub async fn query_catalog(
    session: &Session,
    catalog: &Name,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditRecord>> {
    let permit = session.admit(ReadAudit(Some(catalog))).await?;
    let created = permit.catalog()?.revision.create_timestamp;
    let filter = AuditFilter {
        catalog: Some(catalog.as_str()),
        since: filter.since.max(Some(created)),
        ..*filter
    };
    permit.audit_trail().await.records(&filter, page).await
}
