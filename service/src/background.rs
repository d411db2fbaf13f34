//! Starts the tasks that run beside requests for as long as the process does: the job worker, the
//! policy scheduler, the inspector, the webhook sender, the sweep of expired rows, a check of the
//! clock and the renewal of the Kerberos ticket.

use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::memory::Budget;
use nunatak_catalog::now_ms;
use nunatak_store::{JobKind, Store};
use tokio::task::JoinSet;

use crate::Config;
use crate::catalogs::Backends;
use crate::jobs::spark::Spark;
use crate::jobs::{self, Inspector, Scheduler, WebhookSender, Worker};

const COMPARE_CLOCKS_EVERY: Duration = Duration::from_mins(10);
const TOLERATED_SKEW_MS: i64 = 5000;

/// Starts the kinds of background work that `config.jobs` enables in this process. The tasks run
/// until the returned set is dropped.
pub(crate) fn start(
    config: &Config,
    store: &Store,
    backends: &Arc<Backends>,
    inspector: &Arc<Inspector>,
    spark: Option<Spark>,
) -> JoinSet<()> {
    let store = store.for_background();
    let mut tasks = JoinSet::new();
    let memory = Budget::new(config.memory_limit.for_jobs());
    let worker = Worker {
        store: store.clone(),
        backends: Arc::new(backends.for_jobs()),
        kinds: config.jobs.clone(),
        spark,
        setup: inspector.setup.clone(),
        workspace: nunatak_manifests::Workspace::new(memory.clone()),
        memory,
    };
    tasks.spawn(worker.run());
    if config.jobs.contains(&JobKind::Maintenance) {
        tasks.spawn(jobs::follow_cleaned(store.clone()));
        tasks.spawn(jobs::retry_hindered(store.clone(), inspector.setup.clone()));
    }
    if config.jobs.contains(&JobKind::Inspection) {
        tasks.spawn(Arc::clone(inspector).run());
    }
    if config.jobs.contains(&JobKind::Policy) {
        let scheduler = Scheduler {
            store: store.clone(),
            backends: Arc::clone(backends),
            interval: config.maintenance_interval,
            limit: config.maintenance_jobs,
        };
        tasks.spawn(scheduler.run());
    }
    if config.jobs.contains(&JobKind::Webhook) {
        let sender = WebhookSender {
            store: store.clone(),
            backends: Arc::clone(backends),
        };
        tasks.spawn(sender.run());
    }
    if config.jobs.contains(&JobKind::Cleanup) {
        tasks.spawn(jobs::sweep(store.clone(), config.audit_retention));
    }
    tasks.spawn(watch_clock(store));
    tasks.spawn(nunatak_kerberos::Identity::current().keep_renewed());
    tasks
}

/// Logs a warning whenever this server's clock differs from the database's.
///
/// Leases, and the holds on dropped tables, run by the database's clock. But tokens, and the times
/// in metadata and in the audit trail, use the server's own.
async fn watch_clock(store: Store) {
    loop {
        let asked_ms = now_ms();
        if let Ok(database_ms) = store.now_ms().await {
            // The database read its clock at some moment between the question and the answer.
            let ahead_ms = asked_ms - database_ms;
            let behind_ms = database_ms - now_ms();
            if ahead_ms.max(behind_ms) > TOLERATED_SKEW_MS {
                tracing::warn!(
                    seconds_ahead = ahead_ms / 1000,
                    "this server's clock differs from the database's"
                );
            }
        }
        tokio::time::sleep(COMPARE_CLOCKS_EVERY).await;
    }
}
