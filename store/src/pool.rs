//! The store's connections to PostgreSQL, on which nothing waits without a limit.
//!
//! Connections are not pinged before use, since that would double the round trips of a read. The
//! first statement on a dead connection fails instead, and [`Pool::start`] repeats it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nunatak_pool::{AcquireError, Limits, Manager, Usage};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Connection, Execute, Executor, PgConnection, Postgres};

use super::primary::{Primary, within};

/// An older connection is not reused: it may lead nowhere, or to a server that has been replaced.
const LIFETIME: Duration = Duration::from_secs(600);
/// A gateway may forget an idle connection without telling either end. Azure's do after 4 minutes.
const LONGEST_IDLE_TIME: Duration = Duration::from_mins(3);
const WAIT_FOR_CONNECTION: Duration = Duration::from_secs(10);
const WAIT_FOR_ROLLBACK: Duration = Duration::from_secs(5);
/// Time limits that PostgreSQL enforces, so that it frees the locks of a replica of ours that has
/// gone silent.
const SESSION_LIMITS: &str =
    "SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '20s'";

pub(crate) type PgQuery<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// A bounded pool of connections to the primary. Its clones share the same connections.
#[derive(Clone)]
pub(super) struct Pool(nunatak_pool::Pool<Connector>);

/// A connection in use. If it is dropped without [`Lease::release`], whatever it was doing is
/// rolled back.
pub(super) struct Lease {
    /// This is `None` once the connection has been found dead.
    held: Option<nunatak_pool::Lease<Connector>>,
    statement_timeout: Duration,
}

struct Connector {
    primary: Arc<Primary>,
    statement_timeout: Duration,
}

impl Manager for Connector {
    type Connection = PgConnection;
    type Error = sqlx::Error;

    async fn connect(&self) -> sqlx::Result<PgConnection> {
        let mut connection = self.primary.connect().await?;
        connection.execute(SESSION_LIMITS).await?;
        Ok(connection)
    }

    fn era(&self) -> u64 {
        self.primary.era()
    }
}

/// Whether an error leaves its connection useless. The codes `57P…` mean a shutdown, `25006` a
/// primary that has become a standby, and `0A000` a prepared statement that a newer version's
/// migration has outdated.
fn is_fatal(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => error
            .code()
            .is_some_and(|code| code.starts_with("57P") || ["25006", "0A000"].contains(&&*code)),
        sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::Tls(_) => true,
        _ => false,
    }
}

impl Pool {
    /// Makes a pool that lends at most `size` connections at once.
    pub fn new(primary: Arc<Primary>, size: usize, statement_timeout: Duration) -> Self {
        let connector = Connector {
            primary,
            statement_timeout,
        };
        let limits = Limits {
            max_leases: Some(size),
            max_lifetime: Some(LIFETIME),
            max_idle_time: Some(LONGEST_IDLE_TIME),
            ..Limits::default()
        };
        Self(nunatak_pool::Pool::new(connector, limits))
    }

    /// Runs the first step on a lease, such as a read or `BEGIN`. The step must be safe to repeat:
    /// if it finds the connection dead, as after a restart of PostgreSQL, it runs once more on a
    /// new connection.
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
        let acquire = async {
            self.0.acquire().await.map_err(|error| match error {
                AcquireError::Closed => sqlx::Error::PoolClosed,
                AcquireError::Connect(error) => error,
            })
        };
        Ok(Lease {
            held: Some(within(WAIT_FOR_CONNECTION, acquire).await?),
            statement_timeout: self.0.manager().statement_timeout,
        })
    }

    pub fn usage(&self) -> Usage {
        self.0.usage()
    }

    /// Retires the open connections of every pool of this database, so that the next statement
    /// looks for the primary again.
    pub fn look_again(&self) {
        self.0.manager().primary.look_again();
    }

    /// Refuses further leases, and closes the idle connections.
    pub async fn close(&self) {
        for connection in self.0.close() {
            // The socket closes whether or not PostgreSQL hears the goodbye.
            let _ = within(WAIT_FOR_ROLLBACK, connection.close()).await;
        }
    }
}

impl Lease {
    /// The bare connection, for work that sets its own time limits.
    pub fn connection(&mut self) -> sqlx::Result<&mut PgConnection> {
        match &mut self.held {
            Some(lease) => Ok(lease),
            None => Err(io::Error::other("the connection has been lost").into()),
        }
    }

    pub async fn fetch(&mut self, query: PgQuery<'_>) -> sqlx::Result<Vec<PgRow>> {
        let outcome = within(self.statement_timeout, query.fetch_all(self.connection()?)).await;
        self.discard_if_fatal(outcome)
    }

    /// Returns the number of rows affected.
    pub async fn execute<'q>(
        &mut self,
        query: impl Execute<'q, Postgres> + 'q,
    ) -> sqlx::Result<u64> {
        let outcome = within(self.statement_timeout, self.connection()?.execute(query)).await;
        Ok(self.discard_if_fatal(outcome)?.rows_affected())
    }

    fn discard_if_fatal<T>(&mut self, outcome: sqlx::Result<T>) -> sqlx::Result<T> {
        if outcome.as_ref().is_err_and(is_fatal)
            && let Some(lease) = self.held.take()
        {
            // Whatever has happened to this connection has probably happened to the others.
            lease.manager().primary.look_again();
        }
        outcome
    }

    /// Gives back a connection that has no statement under way and no transaction open.
    pub fn release(mut self) {
        if let Some(lease) = self.held.take() {
            lease.release();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut lease) = self.held.take() else {
            return;
        };
        // Without a runtime the connection is closed, which also ends its transaction.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        runtime.spawn(async move {
            let connection: &mut PgConnection = &mut lease;
            let rollback = within(WAIT_FOR_ROLLBACK, connection.execute("ROLLBACK")).await;
            if rollback.is_ok() {
                lease.release();
            }
        });
    }
}
