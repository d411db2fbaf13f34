//! Connections to the database, and what its errors mean. Every value in both directions is text.
//!
//! sqlx's pool cannot put each new connection before the outbound guard, so this keeps its own few.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nunatak_catalog::{Error, ErrorKind, Result, SwapOutcome};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection, Row as _, SqliteConnection};

use super::address::{Address, Checked};
use crate::Settings;

const LONGEST_IDLE: Duration = Duration::from_secs(30);
const MAX_IDLE: usize = 8;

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

    pub fn plain(sql: &'static str) -> Self {
        Self {
            sql,
            values: Vec::new(),
            must_match: false,
        }
    }

    /// Unless it affects a row, its transaction is a conflict.
    pub fn or_conflict(self) -> Self {
        Self {
            must_match: true,
            ..self
        }
    }
}

pub(super) struct Row(Vec<Option<String>>);

impl Row {
    /// Empty for a null.
    pub fn text(&self, column: usize) -> &str {
        self.0
            .get(column)
            .and_then(Option::as_deref)
            .unwrap_or_default()
    }
}

enum Link {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// The same code for either kind of connection.
macro_rules! on_link {
    ($link:expr, |$connection:ident| $body:expr) => {
        match $link {
            Link::Postgres($connection) => $body,
            Link::Sqlite($connection) => $body,
        }
    };
}

macro_rules! bound {
    ($statement:expr) => {
        $statement
            .values
            .iter()
            .fold(sqlx::query($statement.sql), |query, value| {
                query.bind(value)
            })
    };
}

impl Link {
    async fn fetch(&mut self, statement: &Statement) -> sqlx::Result<Vec<Row>> {
        on_link!(self, |connection| {
            let rows = bound!(statement).fetch_all(connection).await?;
            let texts = rows.iter().map(|row| {
                (0..row.len())
                    .map(|column| row.try_get(column))
                    .collect::<sqlx::Result<_>>()
            });
            texts.map(|texts| texts.map(Row)).collect()
        })
    }

    async fn control(&mut self, sql: &'static str) -> sqlx::Result<()> {
        on_link!(self, |connection| sqlx::Executor::execute(connection, sql)
            .await
            .map(drop))
    }

    /// Returns whether the transaction is to be committed.
    async fn begin(&mut self, statements: &[Statement]) -> sqlx::Result<bool> {
        self.control(if matches!(self, Self::Sqlite(_)) {
            "BEGIN IMMEDIATE"
        } else {
            "BEGIN"
        })
        .await?;
        for statement in statements {
            let affected = on_link!(self, |connection| bound!(statement)
                .execute(connection)
                .await?
                .rows_affected());
            if statement.must_match && affected == 0 {
                return self.control("ROLLBACK").await.map(|()| false);
            }
        }
        Ok(true)
    }
}

pub(super) struct Database {
    address: Address,
    timeout: Duration,
    idle: Mutex<Vec<(Link, Instant)>>,
}

impl Database {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        Ok(Self {
            address: Address::new(settings)?,
            timeout: settings.timeout()?,
            idle: Mutex::default(),
        })
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.address, Address::Sqlite(..))
    }

    pub async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>> {
        let mut link = self.link().await?;
        let rows = self.in_time(link.fetch(statement)).await.map_err(failure)?;
        self.keep(link);
        Ok(rows)
    }

    /// Runs the statements as one transaction. An `Err` means that nothing changed: a connection that has
    /// failed is closed, which ends its transaction.
    pub async fn change(&self, statements: &[Statement]) -> Result<SwapOutcome> {
        let mut link = self.link().await?;
        let outcome = match self.in_time(link.begin(statements)).await {
            Ok(true) => match self.in_time(link.control("COMMIT")).await {
                Ok(()) => SwapOutcome::Committed,
                Err(error) if is_race(&error) => return Ok(SwapOutcome::Conflict),
                Err(error) => return Ok(SwapOutcome::Unknown(failure(error).message)),
            },
            Ok(false) => SwapOutcome::Conflict,
            Err(error) if is_race(&error) => return Ok(SwapOutcome::Conflict),
            Err(error) => return Err(failure(error)),
        };
        self.keep(link);
        Ok(outcome)
    }

    async fn in_time<T>(&self, step: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        tokio::time::timeout(self.timeout, step)
            .await
            .map_err(|late| sqlx::Error::Io(late.into()))?
    }

    fn keep(&self, link: Link) {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MAX_IDLE {
            idle.push((link, Instant::now()));
        }
    }

    fn take_idle(&self) -> Option<Link> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
        idle.pop().map(|(link, _)| link)
    }

    async fn link(&self) -> Result<Link> {
        if let Some(mut link) = self.take_idle()
            && on_link!(&mut link, |connection| self
                .in_time(connection.ping())
                .await
                .is_ok())
        {
            return Ok(link);
        }
        match self.address.check(self.timeout).await? {
            Checked::Sqlite(options) => self
                .in_time(options.connect())
                .await
                .map(Link::Sqlite)
                .map_err(failure),
            Checked::Postgres(candidates) => {
                let mut last = ErrorKind::Unavailable.with("The database's host has no address");
                for options in candidates {
                    match self.in_time(connect_to_primary(&options)).await {
                        Ok(connection) => return Ok(Link::Postgres(connection)),
                        Err(error) => last = failure(error),
                    }
                }
                Err(last)
            }
        }
    }
}

/// A standby would serve old pointers, and maintenance would take the files of newer commits for orphans.
async fn connect_to_primary(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    let mut connection = options.connect().await?;
    if sqlx::query_scalar("SELECT pg_is_in_recovery()")
        .fetch_one(&mut connection)
        .await?
    {
        return Err(std::io::Error::other("it is a standby, and only the primary will do").into());
    }
    Ok(connection)
}

/// A key was taken, or the database chose this transaction to end a clash with another.
fn is_race(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| {
        error.is_unique_violation()
            || error
                .code()
                .is_some_and(|code| code == "40001" || code == "40P01")
    })
}

fn failure(error: sqlx::Error) -> Error {
    /// PostgreSQL is short of resources or is stopping, or SQLite is locked.
    fn is_passing(code: &str) -> bool {
        code.starts_with("53") || code.starts_with("57") || ["5", "6", "261", "517"].contains(&code)
    }
    match error {
        sqlx::Error::Io(error) => {
            ErrorKind::Unavailable.with(format!("The database did not answer: {error}"))
        }
        sqlx::Error::Database(error) => {
            let is_passing = error.code().is_some_and(|code| is_passing(&code));
            let kind = if is_passing {
                ErrorKind::Unavailable
            } else {
                ErrorKind::BadGateway
            };
            kind.with(format!("The database answered: {}", error.message()))
        }
        other => ErrorKind::BadGateway.with(format!("The database cannot be used: {other}")),
    }
}
