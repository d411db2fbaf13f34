//! Keeps the metrics in memory until Prometheus scrapes them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use nunatak_catalog::memory::working;
use nunatak_service::{MemoryLimit, Monitor};

use crate::process;

const SECONDS_BUCKETS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
];
/// A histogram's samples pile up in memory until they are sorted into buckets. That is done on a
/// timer, because a scrape may never come.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

/// Renders the metrics for a scrape. Clones share everything.
#[derive(Clone)]
pub struct Metrics {
    handle: PrometheusHandle,
    /// Empty while the server waits for its database.
    monitor: Arc<OnceLock<Monitor>>,
}

impl Metrics {
    /// Installs the recorder that all crates' metrics go to.
    pub fn start(memory_limit: MemoryLimit) -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new()
            .set_buckets(&SECONDS_BUCKETS)?
            .install_recorder()?;
        describe_metrics();
        start_counters_at_zero();
        gauge!("nunatak_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        gauge!("nunatak_memory_limit_bytes").set(memory_limit.bytes() as f64);
        gauge!("nunatak_database_up").set(0);
        let upkept = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                upkept.run_upkeep();
            }
        });
        Ok(Self {
            handle,
            monitor: Arc::default(),
        })
    }

    /// Adds the metrics of the service, once it has started.
    pub fn attach(&self, monitor: Monitor) {
        self.monitor.get_or_init(|| monitor);
    }

    pub async fn render(&self) -> String {
        // The working memory is set up by the service, and must not be looked at before.
        if let Some(monitor) = self.monitor.get() {
            gauge!("nunatak_memory_reserved_bytes").set(working().reserved() as f64);
            monitor.refresh().await;
        }
        if let Some(bytes) = process::resident_bytes() {
            gauge!("nunatak_memory_resident_bytes").set(bytes as f64);
        }
        self.handle.render()
    }
}

fn describe_metrics() {
    describe_counter!(
        "nunatak_http_requests_total",
        "Requests, by method, route and status"
    );
    describe_histogram!(
        "nunatak_http_request_duration_seconds",
        "Time to the start of the reply, by method and route"
    );
    describe_counter!(
        "nunatak_commit_conflicts_total",
        "Commits that failed a requirement, or lost a race and were retried"
    );
    describe_counter!(
        "nunatak_commit_groups_total",
        "Groups of two or more commits that shared a turn"
    );
    describe_counter!(
        "nunatak_commits_in_groups_total",
        "The commits in those groups"
    );
    describe_gauge!(
        "nunatak_commits_waiting",
        "Changes that wait for their table, or are in a group"
    );
    describe_counter!(
        "nunatak_commits_turned_away_total",
        "Changes that never got their turn, by cause"
    );
    describe_counter!(
        "nunatak_append_merges_total",
        "Appends that came too late to a table that merges them, by outcome"
    );
    describe_counter!(
        "nunatak_metadata_cache_requests_total",
        "Look-ups of table metadata in memory"
    );
    describe_histogram!(
        "nunatak_upstream_duration_seconds",
        "Operations on external catalogs, by backend and outcome"
    );
    describe_counter!(
        "nunatak_database_statements_total",
        "SQL statements, by who waits for them"
    );
    describe_counter!(
        "nunatak_storage_operations_total",
        "Operations on files, and credentials asked for"
    );
    describe_counter!(
        "nunatak_vending_failures_total",
        "Credentials that a cloud did not give, by its error code"
    );
    describe_gauge!(
        "nunatak_memory_limit_bytes",
        "The memory that the server keeps within"
    );
    describe_gauge!(
        "nunatak_memory_reserved_bytes",
        "The working memory in use, the cache included"
    );
    describe_counter!(
        "nunatak_memory_refusals_total",
        "Work that waited for memory in vain"
    );
    describe_counter!(
        "nunatak_compressed_bytes_total",
        "Bytes of replies that had to be compressed"
    );
    describe_counter!(
        "nunatak_jobs_total",
        "Attempts at background jobs, by outcome"
    );
    describe_gauge!("nunatak_jobs_running", "Jobs that this process is running");
    describe_gauge!(
        "nunatak_jobs_waiting",
        "Jobs that are due and have no worker"
    );
    describe_gauge!(
        "nunatak_jobs_retrying",
        "Jobs that have had a failed attempt and have not ended"
    );
    describe_gauge!(
        "nunatak_jobs_longest_wait_seconds",
        "For how long the first waiting job has been due"
    );
    describe_gauge!(
        "nunatak_jobs_last_success_timestamp_seconds",
        "When a job last succeeded, or 0"
    );
    describe_gauge!(
        "nunatak_jobs_last_failure_timestamp_seconds",
        "When a job last ended in failure, or 0"
    );
    describe_gauge!(
        "nunatak_tables_unhealthy",
        "Tables whose last inspection found something to mend"
    );
    describe_gauge!(
        "nunatak_webhook_backlog",
        "Events that the slowest webhook is behind"
    );
    describe_gauge!(
        "nunatak_webhooks_failing",
        "Webhooks whose last delivery failed"
    );
    describe_gauge!(
        "nunatak_database_up",
        "1 if the database answered this scrape"
    );
    describe_gauge!(
        "nunatak_database_connections",
        "Connections to the database, by state"
    );
    describe_gauge!(
        "nunatak_database_connection_limit",
        "The most connections to the database"
    );
    describe_gauge!(
        "nunatak_memory_resident_bytes",
        "The memory that the process has in use"
    );
    describe_gauge!(
        "nunatak_build_info",
        "Always 1, with the version as a label"
    );
}

/// Creates some series before their first event. A rate over a series that began with its first
/// event would miss that event.
fn start_counters_at_zero() {
    for cause in ["requirement", "race"] {
        counter!("nunatak_commit_conflicts_total", "cause" => cause).increment(0);
    }
    for cause in ["full", "late", "gone"] {
        counter!("nunatak_commits_turned_away_total", "cause" => cause).increment(0);
    }
    for outcome in ["merged", "refused", "repeated"] {
        counter!("nunatak_append_merges_total", "outcome" => outcome).increment(0);
    }
    counter!("nunatak_memory_refusals_total").increment(0);
    for cause in ["refused", "unavailable", "settings"] {
        counter!("nunatak_vending_failures_total", "cause" => cause).increment(0);
    }
    for result in ["hit", "miss"] {
        counter!("nunatak_metadata_cache_requests_total", "result" => result).increment(0);
    }
    for outcome in ["finished", "failed"] {
        counter!("nunatak_jobs_total", "outcome" => outcome).increment(0);
    }
}
