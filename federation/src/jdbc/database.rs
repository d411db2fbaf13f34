//! Runs statements and transactions on the catalog's database, through a pool of connections.

use std::time::Duration;

use nunatak_catalog::{Error, ErrorKind, Result, SwapOutcome};
use nunatak_pool::{AcquireError, Lease, Limits, Manager, Pool};

use super::address::Address;
use super::connection::{Connection, Row};
use super::dialect::{Dialect, Statement};
use super::errors::{failure, is_race};
use crate::Settings;

const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_IDLE: usize = 8;

/// Opens the pool's connections. The outbound guard checks the address anew for each one, since
/// what a host name or a path leads to can change.
struct Connector {
    address: Address,
    timeout: Duration,
}

impl Connector {
    async fn in_time<T>(&self, step: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        tokio::time::timeout(self.timeout, step)
            .await
            .map_err(|elapsed| sqlx::Error::Io(elapsed.into()))?
    }
}

impl Manager for Connector {
    type Connection = Connection;
    type Error = Error;

    async fn connect(&self) -> Result<Connection> {
        let mut last = ErrorKind::Unavailable.with("The database's host has no address");
        for options in self.address.check(self.timeout).await? {
            match self.in_time(Connection::open(&options)).await {
                Ok(connection) => return Ok(connection),
                Err(error) => last = failure(error),
            }
        }
        Err(last)
    }

    async fn is_alive(&self, connection: &mut Connection) -> bool {
        self.in_time(connection.check()).await.is_ok()
    }
}

/// The database of one JDBC catalog.
pub(super) struct Database {
    pool: Pool<Connector>,
}

impl Database {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let connector = Connector {
            address: Address::new(settings)?,
            timeout: settings.timeout()?,
        };
        // The leases need no bound here, because `Upstream` bounds the operations that take them.
        let limits = Limits {
            max_idle: Some(MAX_IDLE),
            max_idle_time: Some(MAX_IDLE_TIME),
            ..Limits::default()
        };
        Ok(Self {
            pool: Pool::new(connector, limits),
        })
    }

    pub fn dialect(&self) -> Dialect {
        self.pool.manager().address.dialect()
    }

    pub async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>> {
        let mut lease = self.lease().await?;
        let rows = self
            .in_time(lease.fetch(statement))
            .await
            .map_err(failure)?;
        lease.release();
        Ok(rows)
    }

    /// Runs the statements as one transaction. An `Err` means that nothing changed: a connection
    /// that has failed is closed, which ends its transaction.
    pub async fn change(&self, statements: &[Statement]) -> Result<SwapOutcome> {
        let mut lease = self.lease().await?;
        let outcome = match self.in_time(lease.begin(statements)).await {
            Ok(true) => match self.in_time(lease.control("COMMIT")).await {
                Ok(()) => SwapOutcome::Committed,
                Err(error) if is_race(&error) => return Ok(SwapOutcome::Conflict),
                Err(error) => return Ok(SwapOutcome::Unknown(failure(error).message)),
            },
            Ok(false) => SwapOutcome::Conflict,
            Err(error) if is_race(&error) => return Ok(SwapOutcome::Conflict),
            Err(error) => return Err(failure(error)),
        };
        lease.release();
        Ok(outcome)
    }

    async fn in_time<T>(&self, step: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        self.pool.manager().in_time(step).await
    }

    async fn lease(&self) -> Result<Lease<Connector>> {
        self.pool.acquire().await.map_err(|error| match error {
            AcquireError::Closed => failure(sqlx::Error::PoolClosed),
            AcquireError::Connect(error) => error,
        })
    }
}
