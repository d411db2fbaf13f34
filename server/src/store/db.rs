//! The only code that knows which of the two databases it is talking to.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::Counter;
use nunatak_catalog::{Error, ErrorKind, Name};
use serde::de::DeserializeOwned;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, PgPool, Postgres, Row as _, Sqlite, SqliteConnection, SqlitePool, Type};
use tokio::sync::Mutex;
use uuid::Uuid;

/// How many of the pool's connections stay out of it for reads, besides the one for lookups.
const KEPT_FOR_READS: usize = 4;
/// The pool's own limit on idleness. After it, a connection may lead nowhere, or to a server that has been replaced.
const KEPT_AT_MOST: Duration = Duration::from_secs(600);

struct Kept {
    connection: PoolConnection<Postgres>,
    since: Instant,
}

#[derive(Clone)]
pub(super) enum Pools {
    Postgres(PgPool),
    Sqlite {
        readers: SqlitePool,
        /// One connection, so that writers queue here and not on SQLite's busy timer.
        writer: SqlitePool,
        /// An in-memory database lasts only while some connection is open.
        _keeper: Option<Arc<Mutex<SqliteConnection>>>,
    },
}

#[derive(Clone)]
pub(super) struct Database {
    pools: Pools,
    /// sqlx pings every connection that goes back to its pool, which doubles the round trips of a read. So
    /// a few never go back.
    kept: Arc<[Mutex<Option<Kept>>; 1 + KEPT_FOR_READS]>,
    /// Those of them that this handle may use.
    usable: Range<usize>,
    statements: Counter,
}

pub(super) struct Transaction {
    pub open: OpenTransaction,
    statements: Counter,
}

pub(super) enum OpenTransaction {
    Postgres(sqlx::Transaction<'static, Postgres>),
    Sqlite(sqlx::Transaction<'static, Sqlite>),
}

/// A statement. It is `'static`, so no user's text can become part of it.
#[derive(Clone, Copy)]
pub(super) struct Sql {
    pub postgres: &'static str,
    pub sqlite: &'static str,
}

impl From<&'static str> for Sql {
    fn from(common: &'static str) -> Self {
        Self { postgres: common, sqlite: common }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Param<'a> {
    Text(Option<&'a str>),
    Int(i64),
    Bool(bool),
    Id(Option<Uuid>),
    Bytes(&'a [u8]),
}

macro_rules! param_from {
    ($($source:ty => $make:expr),+ $(,)?) => {
        $(impl<'a> From<$source> for Param<'a> {
            fn from(value: $source) -> Self {
                $make(value)
            }
        })+
    };
}

param_from! {
    &'a str => |text| Param::Text(Some(text)),
    &'a String => |text: &'a String| Param::Text(Some(text)),
    &'a Name => |name: &'a Name| Param::Text(Some(name.as_str())),
    Option<&'a str> => Param::Text,
    i64 => Param::Int,
    bool => Param::Bool,
    Uuid => |id| Param::Id(Some(id)),
    Option<Uuid> => Param::Id,
    &'a [u8] => Param::Bytes,
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::store::db::Param::from($value)),*] };
}
pub(super) use params;

macro_rules! bound {
    ($sql:expr, $params:expr) => {
        $params.iter().fold(sqlx::query($sql), |query, param| match *param {
            Param::Text(value) => query.bind(value),
            Param::Int(value) => query.bind(value),
            Param::Bool(value) => query.bind(value),
            Param::Id(value) => query.bind(value),
            Param::Bytes(value) => query.bind(value),
        })
    };
}

pub(super) enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: &str) -> DbResult<T>
    where
        T: Decode<'r, Postgres> + Type<Postgres> + Decode<'r, Sqlite> + Type<Sqlite>,
    {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?,
            Self::Sqlite(row) => row.try_get(column)?,
        })
    }

    /// Parses a text column.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> DbResult<T> {
        serde_json::from_str(self.get(column)?).map_err(|error| DbError::corrupt(column, error))
    }

    pub fn optional_json<T: DeserializeOwned>(&self, column: &str) -> DbResult<Option<T>> {
        self.get::<Option<&str>>(column)?.map(|_| self.json(column)).transpose()
    }
}

pub(super) fn to_json(value: &impl serde::Serialize) -> DbResult<String> {
    serde_json::to_string(value).map_err(|error| DbError(sqlx::Error::Encode(error.into())))
}

fn statement_counter(source: &'static str) -> Counter {
    metrics::counter!("nunatak_database_statements_total", "source" => source)
}

impl Database {
    pub fn new(pools: Pools) -> Self {
        let statements = statement_counter("request");
        Self { pools, kept: Arc::default(), usable: 1..1 + KEPT_FOR_READS, statements }
    }

    /// A handle with a connection of its own, so that it never queues behind other statements.
    pub fn for_lookups(&self) -> Self {
        Self { usable: 0..1, ..self.clone() }
    }

    /// A handle whose statements are counted apart from those that requests wait for.
    pub fn for_background(&self) -> Self {
        Self { statements: statement_counter("background"), ..self.clone() }
    }

    /// Whether several servers can share it.
    pub fn has_replicas(&self) -> bool {
        matches!(self.pools, Pools::Postgres(_))
    }

    /// Runs a statement that changes nothing. It is boxed, or else every request that might miss a cache would
    /// carry the driver's state around, which is several kilobytes.
    pub async fn fetch(&self, sql: impl Into<Sql>, params: &[Param<'_>]) -> DbResult<Vec<Row>> {
        Box::pin(self.fetch_unboxed(sql.into(), params)).await
    }

    async fn fetch_unboxed(&self, sql: Sql, params: &[Param<'_>]) -> DbResult<Vec<Row>> {
        self.statements.increment(1);
        Ok(match &self.pools {
            Pools::Postgres(pool) => {
                let rows = on_live_connection(pool, || self.fetch_on_postgres(pool, sql, params)).await?;
                rows.into_iter().map(Row::Postgres).collect()
            }
            Pools::Sqlite { readers, .. } => {
                bound!(sql.sqlite, params).fetch_all(readers).await?.into_iter().map(Row::Sqlite).collect()
            }
        })
    }

    async fn fetch_on_postgres(
        &self,
        pool: &PgPool,
        sql: Sql,
        params: &[Param<'_>],
    ) -> sqlx::Result<Vec<PgRow>> {
        let mut place = self.kept[self.usable.clone()].iter().find_map(|place| place.try_lock().ok());
        // Taken out while in use, so that after an error or a cancellation it goes to the pool to be checked.
        let mut kept = place.as_mut().and_then(|place| place.take());
        if let Some(mut old) = kept.take_if(|kept| kept.since.elapsed() > KEPT_AT_MOST) {
            old.connection.close_on_drop();
        }
        let mut kept = match kept {
            Some(kept) => kept,
            None => Kept { connection: pool.acquire().await?, since: Instant::now() },
        };
        let rows = bound!(sql.postgres, params).fetch_all(&mut *kept.connection).await?;
        if let Some(mut place) = place.filter(|_| !pool.is_closed()) {
            *place = Some(kept);
        }
        Ok(rows)
    }

    pub async fn fetch_optional(&self, sql: impl Into<Sql>, params: &[Param<'_>]) -> DbResult<Option<Row>> {
        Ok(self.fetch(sql, params).await?.pop())
    }

    /// While the transaction is open, read through it alone: the pool may have no other connection.
    pub async fn begin(&self) -> DbResult<Transaction> {
        self.statements.increment(1);
        let open = match &self.pools {
            Pools::Postgres(pool) => {
                OpenTransaction::Postgres(on_live_connection(pool, || pool.begin()).await?)
            }
            Pools::Sqlite { writer, .. } => {
                OpenTransaction::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?)
            }
        };
        Ok(Transaction { open, statements: self.statements.clone() })
    }

    pub async fn close(&self) {
        match &self.pools {
            Pools::Postgres(pool) => {
                let closed = pool.close();
                for place in self.kept.iter() {
                    place.lock().await.take();
                }
                closed.await;
            }
            Pools::Sqlite { readers, writer, .. } => {
                readers.close().await;
                writer.close().await;
            }
        }
    }
}

/// Connections are not tested before use, which would cost a round trip. After a PostgreSQL restart
/// every pooled one is dead, so a step that is safe to repeat gets to try past them all.
async fn on_live_connection<T, F>(pool: &PgPool, step: impl Fn() -> F) -> sqlx::Result<T>
where
    F: Future<Output = sqlx::Result<T>>,
{
    let mut retries = pool.size();
    loop {
        let outcome = step().await;
        let dead = match &outcome {
            Err(sqlx::Error::Io(_)) => true,
            Err(sqlx::Error::Database(error)) => error.code().is_some_and(|code| code.starts_with("57P")),
            _ => false,
        };
        if !dead || retries == 0 {
            return outcome;
        }
        retries -= 1;
    }
}

impl Transaction {
    pub async fn fetch(&mut self, sql: impl Into<Sql>, params: &[Param<'_>]) -> DbResult<Vec<Row>> {
        let sql = sql.into();
        self.statements.increment(1);
        Ok(match &mut self.open {
            OpenTransaction::Postgres(tx) => bound!(sql.postgres, params)
                .fetch_all(&mut **tx)
                .await?
                .into_iter()
                .map(Row::Postgres)
                .collect(),
            OpenTransaction::Sqlite(tx) => {
                bound!(sql.sqlite, params).fetch_all(&mut **tx).await?.into_iter().map(Row::Sqlite).collect()
            }
        })
    }

    pub async fn fetch_optional(
        &mut self,
        sql: impl Into<Sql>,
        params: &[Param<'_>],
    ) -> DbResult<Option<Row>> {
        Ok(self.fetch(sql, params).await?.pop())
    }

    /// Returns whether any row was affected.
    pub async fn execute(&mut self, sql: impl Into<Sql>, params: &[Param<'_>]) -> DbResult<bool> {
        let sql = sql.into();
        self.statements.increment(1);
        Ok(match &mut self.open {
            OpenTransaction::Postgres(tx) => {
                bound!(sql.postgres, params).execute(&mut **tx).await?.rows_affected() > 0
            }
            OpenTransaction::Sqlite(tx) => {
                bound!(sql.sqlite, params).execute(&mut **tx).await?.rows_affected() > 0
            }
        })
    }

    /// The one step whose failure leaves the outcome unknown.
    pub async fn commit(self) -> Result<(), Error> {
        self.statements.increment(1);
        let outcome = match self.open {
            OpenTransaction::Postgres(tx) => tx.commit().await,
            OpenTransaction::Sqlite(tx) => tx.commit().await,
        };
        outcome.map_err(|error| {
            tracing::error!(%error, "the database did not confirm a commit");
            ErrorKind::CommitStateUnknown.with("The database did not confirm the change")
        })
    }
}

/// A failure before the commit, so nothing has changed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct DbError(#[from] sqlx::Error);

pub(super) type DbResult<T> = Result<T, DbError>;

impl From<DbError> for sqlx::Error {
    fn from(error: DbError) -> Self {
        error.0
    }
}

impl DbError {
    pub fn corrupt(column: &str, cause: impl std::fmt::Display) -> Self {
        Self(sqlx::Error::Decode(format!("column {column}: {cause}").into()))
    }

    pub fn is_duplicate(&self) -> bool {
        self.0.as_database_error().is_some_and(|error| error.is_unique_violation())
    }

    /// The row's parent is gone, or the row still has children.
    pub fn is_broken_reference(&self) -> bool {
        self.0.as_database_error().is_some_and(|error| error.is_foreign_key_violation())
    }

    /// Gives a broken reference the meaning that it has for this statement.
    pub fn reference_means(self, meaning: Error) -> Error {
        if self.is_broken_reference() { meaning } else { self.into() }
    }
}

/// The cause goes to the log only: it can name hosts, users and other people's rows.
impl From<DbError> for Error {
    fn from(error: DbError) -> Self {
        if error.is_duplicate() || error.is_broken_reference() {
            return ErrorKind::CommitFailed.with("Another request changed the same objects; try again");
        }
        tracing::error!(%error, "a database request failed");
        match error.0 {
            sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } | sqlx::Error::ColumnNotFound(_) => {
                ErrorKind::Internal.with("The database holds a row that cannot be read; see the server's log")
            }
            _ => ErrorKind::Unavailable.with("The database is not available; see the server's log"),
        }
    }
}
