//! One external catalog's connection, with the limits that keep a slow upstream from holding up the
//! requests of other catalogs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nunatak_catalog::{Catalog, Error, ErrorKind, Name, Result, Slot};
use tokio::sync::Semaphore;

use crate::supervised::Supervised;
use crate::{Connection, Context, Settings};

/// An operation may make several calls, so its time limit is this many times that of one call.
const TIMEOUTS_PER_OPERATION: u32 = 4;

/// The server's handle on one version of an external catalog. All its requests share it.
pub struct Upstream {
    pub(crate) connection: Arc<dyn Connection>,
    pub(crate) limits: Arc<Limits>,
}

/// How many operations may run at once on an upstream, and for how long.
pub(crate) struct Limits {
    catalog: Name,
    connection_type: &'static str,
    /// Each running operation holds one permit.
    slots: Arc<Semaphore>,
    /// The time limit of one call, which is also the longest wait for a permit.
    timeout: Duration,
}

impl Upstream {
    /// Checks the settings and makes the connection. It contacts nothing.
    pub fn open(catalog: &Name, settings: &Settings<'_>) -> Result<Self> {
        let slots = Arc::new(Semaphore::new(settings.concurrency()?));
        let timeout = settings.timeout()?;
        let factory = crate::factory(&settings.config.connection_type)?;
        Ok(Self {
            connection: factory.connect(settings)?,
            limits: Arc::new(Limits {
                catalog: catalog.clone(),
                connection_type: factory.connection_type(),
                slots,
                timeout,
            }),
        })
    }

    /// Makes the backend for one request.
    pub fn catalog(&self, context: Context) -> Box<dyn Catalog> {
        let ledger = Arc::clone(&context.ledger);
        let limits = Arc::clone(&self.limits);
        Box::new(Supervised {
            backend: Arc::clone(&self.connection).catalog(context),
            ledger,
            limits,
        })
    }
}

impl Limits {
    /// Runs an operation once a permit is free, and records how long it took. `timeout_error` makes
    /// the error for an operation that runs out of time, which differs between reads and changes.
    pub async fn run<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        timeout_error: fn(String) -> Error,
    ) -> Result<T> {
        let limited = async {
            let slot = Slot::take(Arc::clone(&self.slots), self.timeout).await?;
            let time_limit = self.timeout * TIMEOUTS_PER_OPERATION;
            let outcome = tokio::time::timeout(time_limit, slot.run(work)).await;
            outcome.map_err(|_| {
                timeout_error(format!(
                    "The upstream took longer than {} s",
                    time_limit.as_secs()
                ))
            })?
        };
        let _span = tracing::trace_span!("upstream", backend = self.connection_type);
        let started = Instant::now();
        let outcome = limited.await;
        let has_failed = outcome
            .as_ref()
            .is_err_and(|error| error.kind.is_server_failure());
        let labels = [
            ("backend", self.connection_type),
            ("outcome", if has_failed { "failed" } else { "answered" }),
        ];
        metrics::histogram!("nunatak_upstream_duration_seconds", &labels).record(started.elapsed());
        outcome.map_err(|error| self.with_catalog_name(error))
    }

    /// Adds the catalog's name to an error whose cause lies with the upstream. Other messages stay
    /// as they are, because clients match on their words.
    fn with_catalog_name(&self, error: Error) -> Error {
        use ErrorKind::{
            BadGateway, CommitStateUnknown, Forbidden, TooManyRequests, Unavailable, Unsupported,
        };
        match error.kind {
            BadGateway | CommitStateUnknown | Forbidden | TooManyRequests | Unavailable
            | Unsupported => error
                .kind
                .with(format!("Catalog {}: {error}", self.catalog)),
            _ => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn one_at_a_time() -> Limits {
        Limits {
            catalog: Name::new("ext").unwrap(),
            connection_type: "TEST",
            slots: Arc::new(Semaphore::new(1)),
            timeout: Duration::from_secs(10),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_upstream_leaves_its_change_in_doubt_and_turns_the_next_one_away() {
        let limits = one_at_a_time();
        let (first, second) = tokio::join!(
            biased;
            limits.run(pending::<Result<()>>(), Error::unknown_outcome),
            limits.run(ready(Ok(())), Error::unknown_outcome),
        );
        let first = first.unwrap_err();
        assert_eq!(first.kind, ErrorKind::CommitStateUnknown);
        assert!(first.message.ends_with("longer than 40 s"), "{first}");
        assert_eq!(second.unwrap_err().kind, ErrorKind::Unavailable);
        limits
            .run(ready(Ok(())), Error::unknown_outcome)
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn only_the_upstreams_troubles_get_the_catalogs_name() {
        let limits = one_at_a_time();
        for (kind, message) in [
            (ErrorKind::BadGateway, "Catalog ext: cause"),
            (ErrorKind::NoSuchTable, "cause"),
        ] {
            let work = ready(Err::<(), _>(kind.with("cause")));
            let error = limits.run(work, Error::unknown_outcome).await.unwrap_err();
            assert_eq!(error.message, message);
        }
    }
}
