//! Reports on the health of one table, or of all the tables in a catalog or a namespace.
//!
//! One table is read when it is asked about. A list comes from what `jobs::inspect` has stored.

use std::sync::Arc;
use std::time::Duration;

use nunatak_api_spec::management::{HealthReport, Inspection};
use nunatak_catalog::{Kind, Namespace, PageRequest, Result, Snapshots, TableName};
use nunatak_manifests::Survey;
use tokio::time::timeout;

use super::CatalogSession;
use crate::gate::{Action, Container, DataCheck, Inspect, Permit};
use crate::jobs::Surveyed;

/// A list of up to this many tables waits for those that are pending. A longer one answers at once.
const MAX_TABLES_TO_WAIT_FOR: u64 = 1000;
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Counts a table's files, snapshots and manifests, and says which maintenance it needs.
pub async fn of_table(session: &CatalogSession, name: &TableName) -> Result<HealthReport> {
    let measure = |permit: Permit| async move {
        let loaded = permit
            .backend()?
            .load(Kind::Table, name, Snapshots::All)
            .await?;
        let (document, manifests) = permit.open_manifests(&loaded).await?;
        let adviser = session.session.gate.adviser(&permit, name)?;
        let limit = adviser.compaction_limit_bytes();
        let mut survey = Survey::of(Arc::clone(&document), manifests.clone(), limit).await?;
        survey.health.metadata_bytes = loaded.json.len() as u64;
        let surveyed = Surveyed {
            document,
            manifests,
            survey,
        };
        Ok(Box::pin(adviser.assess(surveyed, &[])).await?.report)
    };
    session
        .admit_and_run(Action::ReadHealth(name), DataCheck::Make, measure)
        .await
}

/// Lists the tables of the catalog, or of a namespace and those inside it, worst first.
pub async fn list(
    session: &CatalogSession,
    namespace: Option<&Namespace>,
    only_unhealthy: bool,
    page: &PageRequest,
) -> Result<Inspection> {
    let container = Container::new(&session.catalog, namespace);
    let permit = session.session.admit(Inspect(&container)).await?;
    let health = permit.health().await?;
    let known = health.list(only_unhealthy, page).await?;
    let is_external = permit.catalog()?.is_external();
    let may_be_behind = is_external || known.inspection.pending > 0;
    // New findings would change the order between one page and the next.
    if !may_be_behind || !page.after.is_empty() {
        return Ok(known.inspection);
    }
    if known.tables_in_scope > MAX_TABLES_TO_WAIT_FOR {
        permit.hasten_pass().await?;
        return Ok(known.inspection);
    }

    let has_found_all = match permit.start_pass()? {
        Some(end) => timeout(LONGEST_WAIT, end).await.ok(),
        None => None,
    };
    let mut inspection = health.list(only_unhealthy, page).await?.inspection;
    let warning = match has_found_all {
        Some(true) => None,
        Some(false) => Some("Not all tables could be listed; the server's log says why"),
        None => Some("The server is still going through the catalog's tables"),
    };
    inspection.warning = warning.filter(|_| is_external).map(str::to_owned);
    Ok(inspection)
}
