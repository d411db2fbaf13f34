//! Sets the gauges whose values are in the database, when the metrics are asked for.

use std::time::Duration;

use metrics::gauge;
use nunatak_store::{Status, Store};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// The metrics are needed most while the database is down, so a scrape waits for it only briefly.
const WAIT_FOR_DATABASE: Duration = Duration::from_secs(2);
/// Anyone may scrape, and must not be able to keep the database busy that way. After each reading,
/// the values stand for this many times as long as the reading took.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(5);

pub struct Monitor {
    store: Store,
    /// The lock is held during a reading, so that only one runs at a time.
    next_reading: Mutex<Instant>,
}

impl Monitor {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            next_reading: Mutex::new(Instant::now()),
        }
    }

    /// If the database does not answer, the gauges keep their last values.
    pub async fn refresh(&self) {
        let connections = self.store.connections();
        gauge!("nunatak_database_connections", "state" => "busy").set(connections.leased as f64);
        gauge!("nunatak_database_connections", "state" => "idle").set(connections.idle as f64);
        gauge!("nunatak_database_connection_limit").set(connections.max_leases as f64);

        let mut next_reading = self.next_reading.lock().await;
        let started = Instant::now();
        if started < *next_reading {
            return;
        }
        let reading = tokio::time::timeout(WAIT_FOR_DATABASE, self.store.status()).await;
        *next_reading = Instant::now() + LONGEST_REST.min(started.elapsed() * REST_FACTOR);
        let status = reading.ok().and_then(Result::ok);
        gauge!("nunatak_database_up").set(u8::from(status.is_some()));
        if let Some(status) = status {
            publish(&status);
        }
    }
}

fn publish(status: &Status) {
    let seconds = |millis: i64| (millis / 1000) as f64;
    for (queue, jobs) in &status.queues {
        let labels = [("queue", queue.as_str())];
        gauge!("nunatak_jobs_waiting", &labels).set(jobs.waiting as f64);
        gauge!("nunatak_jobs_retrying", &labels).set(jobs.retrying as f64);
        gauge!("nunatak_jobs_longest_wait_seconds", &labels).set(seconds(jobs.longest_wait_ms));
        gauge!("nunatak_jobs_last_success_timestamp_seconds", &labels)
            .set(seconds(jobs.last_success_ms));
        gauge!("nunatak_jobs_last_failure_timestamp_seconds", &labels)
            .set(seconds(jobs.last_failure_ms));
    }
    gauge!("nunatak_tables_unhealthy").set(status.unhealthy_tables as f64);
    gauge!("nunatak_webhook_backlog").set(status.webhook_backlog as f64);
    gauge!("nunatak_webhooks_failing").set(status.failing_webhooks as f64);
}
