//! Finds in the audit trail whether a catalog has lately failed to vend a credential.
//!
//! A load that gets no credential still succeeds, so nobody sees the cause unless it is kept. The
//! storage check may not meet it either: it can depend on the table, the principal or the replica.

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::{PageRequest, Result, now_ms};
use nunatak_store::{AuditFilter, AuditTrail, CatalogRecord, Store};

/// The audit trail's name for a credential that has been issued.
pub const VEND_CREDENTIALS: &str = "vend-credentials";
/// The audit trail's name for a credential that a caller was entitled to, and the cloud did not give.
pub const VENDING_FAILURE: &str = "vending-failure";
const RECENT_MS: i64 = 3_600_000;

/// Describes the latest failure of the last hour, unless the catalog's settings have changed since,
/// or the same principal has since got a credential for the same table.
pub async fn recent_vending_failure(
    store: &Store,
    catalog: &CatalogRecord,
) -> Result<Option<String>> {
    let failures = AuditFilter {
        catalog: Some(catalog.name.as_str()),
        action: Some(VENDING_FAILURE),
        since: Some((now_ms() - RECENT_MS).max(catalog.revision.last_update_timestamp)),
        ..AuditFilter::default()
    };
    let Some(failure) = latest(store, &failures).await? else {
        return Ok(None);
    };
    let later_successes = AuditFilter {
        action: Some(VEND_CREDENTIALS),
        principal: failure.principal.as_deref(),
        object: Some(&failure.object),
        since: Some(failure.timestamp),
        ..failures
    };
    if latest(store, &later_successes).await?.is_some() {
        return Ok(None);
    }
    Ok(Some(format!(
        "{} got no credential for {}: {}",
        failure.principal.unwrap_or_default(),
        failure.object,
        failure.detail.unwrap_or_default()
    )))
}

async fn latest(store: &Store, filter: &AuditFilter<'_>) -> Result<Option<AuditEntry>> {
    let one = PageRequest {
        size: Some(1),
        ..PageRequest::default()
    };
    let page = AuditTrail::new(store).records(filter, &one).await?;
    Ok(page.items.into_iter().next())
}
