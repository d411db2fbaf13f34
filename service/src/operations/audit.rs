use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{Name, Page, PageRequest, Result};

use super::Session;
use crate::gate::ReadAudit;
pub use nunatak_store::AuditFilter;

/// The whole trail, for a service administrator. The filter may name a catalog that has been deleted.
pub async fn query(
    session: &Session,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditRecord>> {
    let permit = session.admit(ReadAudit(None)).await?;
    permit.audit_trail().await.records(filter, page).await
}

/// One catalog's part of the trail, without that of an earlier catalog of the same name.
pub async fn query_catalog(
    session: &Session,
    catalog: &Name,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditRecord>> {
    let permit = session.admit(ReadAudit(Some(catalog))).await?;
    let since = filter
        .since
        .max(Some(permit.catalog()?.revision.create_timestamp));
    permit
        .audit_trail()
        .await
        .records(
            &AuditFilter {
                catalog: Some(catalog.as_str()),
                since,
                ..*filter
            },
            page,
        )
        .await
}
