//! Runs statements on the catalog's database, and says what its errors mean. Every value that is
//! sent or received is text, so one piece of code serves PostgreSQL and SQLite.

use std::time::Duration;

use nunatak_catalog::{Error, ErrorKind, Result, SwapOutcome};
use nunatak_pool::{AcquireError, Lease, Limits, Manager, Pool};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection as _, PgConnection, Row as _, SqliteConnection};

use super::address::{Address, Checked};
use crate::Settings;

const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_IDLE: usize = 8;

/// SQL, with the values of its parameters.
pub(super) struct Statement {
    sql: &'static str,
    values: Vec<String>,
    must_match: bool,
}

impl Statement {
    pub fn new(sql: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            sql,
            values: values.into_iter().map(|value| value.to_string()).collect(),
            must_match: false,
        }
    }

    /// Makes a statement that has no parameters.
    pub fn plain(sql: &'static str) -> Self {
        Self {
            sql,
            values: Vec::new(),
            must_match: false,
        }
    }

    /// Requires the statement to affect a row. If it affects none, its transaction is rolled back
    /// and counts as a conflict.
    pub fn or_conflict(self) -> Self {
        Self {
            must_match: true,
            ..self
        }
    }
}

pub(super) struct Row(Vec<Option<String>>);

impl Row {
    /// Returns a column's text, which is empty for a null.
    pub fn text(&self, column: usize) -> &str {
        self.0
            .get(column)
            .and_then(Option::as_deref)
            .unwrap_or_default()
    }
}

enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// Expands the same code once for each kind of connection.
macro_rules! on_either {
    ($either:expr, |$connection:ident| $body:expr) => {
        match $either {
            Connection::Postgres($connection) => $body,
            Connection::Sqlite($connection) => $body,
        }
    };
}

/// Makes a query of a [`Statement`], for whichever database the context asks for.
macro_rules! bound {
    ($statement:expr) => {{
        let mut query = sqlx::query($statement.sql);
        for value in &$statement.values {
            query = query.bind(value);
        }
        query
    }};
}

impl Connection {
    async fn fetch(&mut self, statement: &Statement) -> sqlx::Result<Vec<Row>> {
        let mut rows = Vec::new();
        on_either!(self, |connection| {
            for row in bound!(statement).fetch_all(connection).await? {
                let texts = (0..row.len()).map(|column| row.try_get(column));
                rows.push(Row(texts.collect::<sqlx::Result<_>>()?));
            }
        });
        Ok(rows)
    }

    /// Runs a statement that begins or ends a transaction.
    async fn control(&mut self, sql: &'static str) -> sqlx::Result<()> {
        on_either!(self, |connection| {
            sqlx::Executor::execute(connection, sql).await?;
        });
        Ok(())
    }

    /// Begins a transaction and runs the statements in it. Returns `true` if the transaction is
    /// ready to commit, and `false` if it met a conflict and has been rolled back.
    async fn begin(&mut self, statements: &[Statement]) -> sqlx::Result<bool> {
        let begin = match self {
            Self::Postgres(_) => "BEGIN",
            Self::Sqlite(_) => "BEGIN IMMEDIATE",
        };
        self.control(begin).await?;
        for statement in statements {
            let affected = on_either!(self, |connection| {
                bound!(statement).execute(connection).await?.rows_affected()
            });
            if statement.must_match && affected == 0 {
                self.control("ROLLBACK").await?;
                return Ok(false);
            }
        }
        Ok(true)
    }
}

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
        match self.address.check(self.timeout).await? {
            Checked::Sqlite(options) => {
                let connection = self.in_time(options.connect()).await.map_err(failure)?;
                Ok(Connection::Sqlite(connection))
            }
            Checked::Postgres(candidates) => {
                let mut last = ErrorKind::Unavailable.with("The database's host has no address");
                for options in candidates {
                    match self.in_time(connect_to_primary(&options)).await {
                        Ok(connection) => return Ok(Connection::Postgres(connection)),
                        Err(error) => last = failure(error),
                    }
                }
                Err(last)
            }
        }
    }

    async fn is_alive(&self, connection: &mut Connection) -> bool {
        let ping = on_either!(connection, |connection| {
            self.in_time(connection.ping()).await
        });
        ping.is_ok()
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

    pub fn is_sqlite(&self) -> bool {
        matches!(self.pool.manager().address, Address::Sqlite(..))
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

/// Connects, and refuses a standby. A standby would serve old pointers, and maintenance would then
/// take the files of newer commits for orphans.
async fn connect_to_primary(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    let mut connection = options.connect().await?;
    let is_standby: bool = sqlx::query_scalar("SELECT pg_is_in_recovery()")
        .fetch_one(&mut connection)
        .await?;
    if is_standby {
        return Err(std::io::Error::other("it is a standby, and only the primary will do").into());
    }
    Ok(connection)
}

/// Whether the transaction lost a race: its key was taken, or the database aborted it to end a
/// serialization failure (`40001`) or a deadlock (`40P01`).
fn is_race(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| {
        error.is_unique_violation()
            || error
                .code()
                .is_some_and(|code| code == "40001" || code == "40P01")
    })
}

/// Turns a database's error into ours: `Unavailable` if a later try may succeed, and otherwise
/// `BadGateway`.
fn failure(error: sqlx::Error) -> Error {
    /// Whether PostgreSQL is short of resources (class 53) or is stopping (class 57), or SQLite is
    /// busy or locked.
    fn is_transient(code: &str) -> bool {
        code.starts_with("53") || code.starts_with("57") || ["5", "6", "261", "517"].contains(&code)
    }
    match error {
        sqlx::Error::Io(error) => {
            ErrorKind::Unavailable.with(format!("The database did not answer: {error}"))
        }
        sqlx::Error::Database(error) => {
            let is_transient = error.code().is_some_and(|code| is_transient(&code));
            let kind = if is_transient {
                ErrorKind::Unavailable
            } else {
                ErrorKind::BadGateway
            };
            kind.with(format!("The database answered: {}", error.message()))
        }
        other => ErrorKind::BadGateway.with(format!("The database cannot be used: {other}")),
    }
}
