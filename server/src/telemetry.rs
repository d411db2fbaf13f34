//! Sets up where logs and metrics go.
//!
//! Every crate emits them through the `tracing` and `metrics` macros, and knows nothing of their
//! destination. This module installs the two global receivers at start: logs are written to
//! standard error, and metrics are kept in memory until Prometheus scrapes them.
//!
//! Neither may leak anything. Libraries can quote URLs and headers that hold secrets, so only our
//! own crates' log lines are kept. Anyone may read the metrics, so no label may hold a name that a
//! user chose.

use std::io::IsTerminal;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::LogFormat;

const SECONDS_BUCKETS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
];
/// A histogram's samples pile up in memory until they are sorted into buckets. That is done on a
/// timer, because a scrape may never come.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

/// Writes the log lines of our own crates, whose names start with `nunatak`, to standard error.
pub fn start_logging(level: LevelFilter, format: LogFormat) {
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let output = match format {
        LogFormat::Text => output.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => output
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(output)
        .with(Targets::new().with_target("nunatak", level))
        .init();
}

/// Installs the recorder of metrics, and returns the handle that renders them for a scrape.
pub fn start_metrics() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&SECONDS_BUCKETS)?
        .install_recorder()?;
    describe_metrics();
    start_counters_at_zero();
    let upkept = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            upkept.run_upkeep();
        }
    });
    Ok(handle)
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
    describe_counter!("nunatak_jobs_total", "Attempts at background jobs");
    metrics::describe_gauge!("nunatak_jobs_running", "Jobs that this process is running");
    metrics::describe_gauge!(
        "nunatak_jobs_waiting",
        "Jobs that are due and have no worker"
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
    for result in ["hit", "miss"] {
        counter!("nunatak_metadata_cache_requests_total", "result" => result).increment(0);
    }
    for outcome in ["finished", "failed"] {
        counter!("nunatak_jobs_total", "outcome" => outcome).increment(0);
    }
}
