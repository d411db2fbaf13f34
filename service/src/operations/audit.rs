use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{Name, Page, PageRequest, Result};

use super::Session;
use crate::gate::AdminAction;
pub use nunatak_store::AuditFilter;

/// The whole trail, for a service administrator. The filter may name a catalog that has been deleted.
pub async fn query(
    session: &Session,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditRecord>> {
    let permit = session.admit(AdminAction::ReadAudit(None)).await?;
    permit.flush_audit().await;
    permit.store().audit_records(filter, page).await
}

/// One catalog's part of the trail, without that of an earlier catalog of the same name.
pub async fn query_catalog(
    session: &Session,
    catalog: &Name,
    filter: &AuditFilter<'_>,
    page: &PageRequest,
) -> Result<Page<AuditRecord>> {
    let permit = session.admit(AdminAction::ReadAudit(Some(catalog))).await?;
    let since = filter
        .since
        .max(Some(permit.catalog()?.revision.create_timestamp));
    permit.flush_audit().await;
    permit
        .store()
        .audit_records(
            &AuditFilter {
                catalog: Some(catalog.as_str()),
                since,
                ..*filter
            },
            page,
        )
        .await
}
