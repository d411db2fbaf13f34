//! Connections to PostgreSQL, on which nothing waits without a limit.
//!
//! sqlx's own pool pings each connection that comes back. That doubles the round trips of a read, and it has no
//! time limit, so each reply that the network swallows would cost the pool a connection for good.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Connection, Execute, Executor, PgConnection, Postgres};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::primary::{Primary, within};

/// After this, a connection may lead nowhere, or to a server that has been replaced.
const LIFETIME: Duration = Duration::from_secs(600);
const WAIT_FOR_CONNECTION: Duration = Duration::from_secs(10);
const WAIT_FOR_ROLLBACK: Duration = Duration::from_secs(5);
/// PostgreSQL's side of the limits, so that the locks of a replica that has gone silent are let go.
const SESSION_LIMITS: &str =
    "SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '20s'";

type PgQuery<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

#[derive(Clone)]
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    primary: Arc<Primary>,
    places: Arc<Semaphore>,
    /// The last is the one used most recently.
    idle: Mutex<Vec<Open>>,
    /// How long a statement may take.
    patience: Duration,
}

struct Open {
    connection: PgConnection,
    since: Instant,
    era: u64,
}

/// A connection in use. If it is dropped without [`Lease::release`], whatever it was doing is rolled back.
pub(super) struct Lease {
    pool: Pool,
    /// `None` once it has been found dead.
    held: Option<(Open, OwnedSemaphorePermit)>,
}

/// Whether the connection is of no more use. `57P` is a shutdown, `25006` a primary that has become a standby, and
/// `0A000` a prepared statement that a newer version's migration has outdated.
fn is_fatal(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => error
            .code()
            .is_some_and(|code| code.starts_with("57P") || ["25006", "0A000"].contains(&&*code)),
        other => matches!(
            other,
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::Tls(_)
        ),
    }
}

impl Pool {
    pub fn new(primary: Arc<Primary>, size: usize, patience: Duration) -> Self {
        Self(Arc::new(Shared {
            primary,
            places: Arc::new(Semaphore::new(size)),
            idle: Mutex::default(),
            patience,
        }))
    }

    /// Takes a first step that is safe to repeat. Connections are not tested before use, so after a restart of
    /// PostgreSQL it is this that finds them dead, and it then tries a new one.
    pub async fn start<T, F>(&self, step: impl Fn(Lease) -> F) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        match step(self.lease().await?).await {
            Err(error) if is_fatal(&error) => step(self.lease().await?).await,
            outcome => outcome,
        }
    }

    async fn lease(&self) -> sqlx::Result<Lease> {
        let take = async {
            let place = Arc::clone(&self.0.places)
                .acquire_owned()
                .await
                .map_err(|_| sqlx::Error::PoolClosed)?;
            let is_current =
                |open: &Open| open.era == self.0.primary.era() && open.since.elapsed() < LIFETIME;
            let idle = std::iter::from_fn(|| self.idle().pop()).find(is_current);
            let open = match idle {
                Some(open) => open,
                None => Box::pin(self.connect()).await?,
            };
            Ok(Lease {
                pool: self.clone(),
                held: Some((open, place)),
            })
        };
        within(WAIT_FOR_CONNECTION, take).await
    }

    async fn connect(&self) -> sqlx::Result<Open> {
        let era = self.0.primary.era();
        let mut connection = self.0.primary.connect().await?;
        connection.execute(SESSION_LIMITS).await?;
        Ok(Open {
            connection,
            since: Instant::now(),
            era,
        })
    }

    /// Retires the open connections of every pool, so that the next statement looks for the primary again.
    pub fn look_again(&self) {
        self.0.primary.look_again();
    }

    pub async fn close(&self) {
        self.0.places.close();
        let idle = std::mem::take(&mut *self.idle());
        for open in idle {
            // The socket closes either way.
            drop(within(WAIT_FOR_ROLLBACK, open.connection.close()).await);
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Open>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    /// For work that sets its own limits.
    pub fn connection(&mut self) -> sqlx::Result<&mut PgConnection> {
        let (open, _) = self
            .held
            .as_mut()
            .ok_or_else(|| io::Error::other("the connection has been lost"))?;
        Ok(&mut open.connection)
    }

    pub async fn fetch(&mut self, query: PgQuery<'_>) -> sqlx::Result<Vec<PgRow>> {
        let outcome = within(self.pool.0.patience, query.fetch_all(self.connection()?)).await;
        self.checked(outcome)
    }

    /// Returns the number of rows affected.
    pub async fn execute<'q>(
        &mut self,
        query: impl Execute<'q, Postgres> + 'q,
    ) -> sqlx::Result<u64> {
        let outcome = within(self.pool.0.patience, self.connection()?.execute(query)).await;
        self.checked(outcome).map(|done| done.rows_affected())
    }

    fn checked<T>(&mut self, outcome: sqlx::Result<T>) -> sqlx::Result<T> {
        if outcome.as_ref().is_err_and(is_fatal) {
            // Whatever has happened to this one has probably happened to the others.
            self.held = None;
            self.pool.look_again();
        }
        outcome
    }

    /// Gives back a connection that has no statement under way and no transaction open.
    pub fn release(mut self) {
        if let Some((open, _place)) = self.held.take() {
            self.pool.idle().push(open);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some((mut open, place)), Ok(runtime)) =
            (self.held.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let pool = self.pool.clone();
        runtime.spawn(async move {
            if within(WAIT_FOR_ROLLBACK, open.connection.execute("ROLLBACK"))
                .await
                .is_ok()
            {
                pool.idle().push(open);
            }
            drop(place);
        });
    }
}
