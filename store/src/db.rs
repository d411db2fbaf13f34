//! Runs statements and transactions on either database, so that the other modules need not know
//! which one is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use metrics::Counter;
use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::{Error, ErrorKind, Name};
use nunatak_pool::Usage;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Decode, Postgres, Row as _, Sqlite, SqliteConnection, SqlitePool, Type};
use tokio::sync::Mutex;
use tracing::{Instrument, trace_span};
use uuid::Uuid;

use crate::audit;
use crate::changes::Changes;
use crate::outage::{Outage, outlast_outage_if};
use crate::pool::{Lease, PgQuery, Pool};

/// The connections to the database.
#[derive(Clone)]
pub(crate) enum Pools {
    Postgres {
        general: Pool,
        /// A separate pool, so that lookups never queue behind other statements.
        lookups: Pool,
    },
    Sqlite {
        readers: SqlitePool,
        /// This has one connection, so that writers queue here and not on SQLite's busy timer.
        writer: SqlitePool,
        /// An in-memory database lasts only while some connection is open.
        _keeper: Option<Arc<Mutex<SqliteConnection>>>,
    },
}

/// The connection pools, with the metric that counts the statements sent through them.
#[derive(Clone)]
pub(crate) struct Database {
    pools: Pools,
    statements: Counter,
    /// Whether reads and the starts of transactions wait out an outage.
    pub is_patient: bool,
}

/// An open transaction. Dropping it rolls it back.
pub(crate) struct Transaction {
    pub open: OpenTransaction,
    statements: Counter,
    /// Lasts as long as the transaction, which is what a trace shows.
    _span: tracing::Span,
    /// Flags that are set once the database has confirmed the commit.
    pub confirmations: Vec<Arc<AtomicBool>>,
    /// Audit records to write just before the commit, while the change holds its locks. Two changes
    /// to one row therefore get their events in the right order.
    pub records: Vec<AuditEntry>,
    /// For the first of those records, the ids of the snapshots that each change adds.
    pub added_snapshots: Vec<Vec<i64>>,
    /// The id of the drop that this change undoes, if it is a restore.
    pub undone_drop: Option<Uuid>,
}

pub(crate) enum OpenTransaction {
    Postgres(Box<Lease>),
    Sqlite(sqlx::Transaction<'static, Sqlite>),
}

/// The text of a statement for each database. It is `'static`, so no user's text can become part of
/// it.
#[derive(Clone, Copy)]
pub(crate) struct Sql {
    pub postgres: &'static str,
    pub sqlite: &'static str,
}

impl From<&'static str> for Sql {
    fn from(common: &'static str) -> Self {
        Self {
            postgres: common,
            sqlite: common,
        }
    }
}

/// A value that is bound to a placeholder. `None` binds NULL.
#[derive(Clone, Copy)]
pub(crate) enum Param<'a> {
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

/// Builds the values for `$1`, `$2` and so on.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::db::Param::from($value)),*] };
}
pub(crate) use params;

/// Builds a query with its parameters bound. It is a macro because the query's type differs between
/// the databases.
macro_rules! bound {
    ($sql:expr, $params:expr) => {
        $params
            .iter()
            .fold(sqlx::query($sql), |query, param| match *param {
                Param::Text(value) => query.bind(value),
                Param::Int(value) => query.bind(value),
                Param::Bool(value) => query.bind(value),
                Param::Id(value) => query.bind(value),
                Param::Bytes(value) => query.bind(value),
            })
    };
}

/// A result row from either database.
pub(crate) enum Row {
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

    /// Parses a text column as JSON.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> DbResult<T> {
        serde_json::from_str(self.get(column)?).map_err(|error| DbError::corrupt(column, error))
    }

    /// Parses a text column as JSON, or returns `None` if it is NULL.
    pub fn optional_json<T: DeserializeOwned>(&self, column: &str) -> DbResult<Option<T>> {
        if self.get::<Option<&str>>(column)?.is_none() {
            return Ok(None);
        }
        self.json(column).map(Some)
    }
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> DbResult<String> {
    serde_json::to_string(value).map_err(|error| DbError(sqlx::Error::Encode(error.into())))
}

/// Writes ids as a JSON array, in the form that both databases can turn into rows.
pub(crate) fn ids_to_json(ids: &[Uuid]) -> DbResult<String> {
    to_json(&Vec::from_iter(ids.iter().map(Uuid::as_simple)))
}

fn statement_counter(source: &'static str) -> Counter {
    metrics::counter!("nunatak_database_statements_total", "source" => source)
}

impl Database {
    pub fn new(pools: Pools) -> Self {
        Self {
            pools,
            statements: statement_counter("request"),
            is_patient: false,
        }
    }

    /// Returns a handle whose statements use the pool that is set aside for lookups.
    pub fn for_lookups(&self) -> Self {
        let mut handle = self.clone();
        if let Pools::Postgres { general, lookups } = &mut handle.pools {
            general.clone_from(lookups);
        }
        handle
    }

    /// Returns a handle whose statements are counted apart from those that requests wait for.
    pub fn for_background(&self) -> Self {
        Self {
            statements: statement_counter("background"),
            ..self.clone()
        }
    }

    /// Returns a handle that waits out an outage.
    pub fn patient(&self) -> Self {
        Self {
            is_patient: true,
            ..self.clone()
        }
    }

    /// Makes the next statement search for the primary. Call it when the PostgreSQL server that
    /// answers has turned out not to be the primary any more.
    pub fn look_again(&self) {
        if let Pools::Postgres { general, .. } = &self.pools {
            general.look_again();
        }
    }

    /// Whether several replicas of the server can share this database.
    pub fn has_replicas(&self) -> bool {
        matches!(self.pools, Pools::Postgres { .. })
    }

    /// Counts the connections of all the pools together.
    pub fn usage(&self) -> Usage {
        let of_sqlite = |pool: &SqlitePool| Usage {
            leased: (pool.size() as usize).saturating_sub(pool.num_idle()),
            idle: pool.num_idle(),
            max_leases: pool.options().get_max_connections() as usize,
        };
        let [first, second] = match &self.pools {
            Pools::Postgres { general, lookups } => [general.usage(), lookups.usage()],
            Pools::Sqlite {
                readers, writer, ..
            } => [of_sqlite(readers), of_sqlite(writer)],
        };
        Usage {
            leased: first.leased + second.leased,
            idle: first.idle + second.idle,
            max_leases: first.max_leases + second.max_leases,
        }
    }

    /// Runs a statement that changes nothing. The future is boxed, because otherwise every request
    /// that might miss a cache would carry the driver's state, which is several kilobytes.
    pub async fn fetch(&self, sql: impl Into<Sql>, params: &[Param<'_>]) -> DbResult<Vec<Row>> {
        let sql = sql.into();
        let fetch = || self.fetch_unboxed(sql, params);
        let read = outlast_outage_if(self.is_patient, fetch);
        Box::pin(read.instrument(trace_span!("database read"))).await
    }

    async fn fetch_unboxed(&self, sql: Sql, params: &[Param<'_>]) -> DbResult<Vec<Row>> {
        self.statements.increment(1);
        Ok(match &self.pools {
            Pools::Postgres { general, .. } => {
                let read = |mut lease: Lease| async move {
                    let rows = lease.fetch(bound!(sql.postgres, params)).await?;
                    lease.release();
                    Ok(rows)
                };
                general
                    .start(read)
                    .await?
                    .into_iter()
                    .map(Row::Postgres)
                    .collect()
            }
            Pools::Sqlite { readers, .. } => bound!(sql.sqlite, params)
                .fetch_all(readers)
                .await?
                .into_iter()
                .map(Row::Sqlite)
                .collect(),
        })
    }

    pub async fn fetch_optional(
        &self,
        sql: impl Into<Sql>,
        params: &[Param<'_>],
    ) -> DbResult<Option<Row>> {
        Ok(self.fetch(sql, params).await?.pop())
    }

    /// Starts a transaction that has no audit records or idempotency key. While it is open, read
    /// only through it, because the pool may have no other connection.
    pub async fn begin(&self) -> DbResult<Transaction> {
        outlast_outage_if(self.is_patient, || self.begin_once()).await
    }

    async fn begin_once(&self) -> DbResult<Transaction> {
        self.statements.increment(1);
        let span = trace_span!("database transaction");
        let open = match &self.pools {
            Pools::Postgres { general, .. } => {
                let begin = |mut lease: Lease| async move {
                    lease.execute("BEGIN").await.map(|_| Box::new(lease))
                };
                OpenTransaction::Postgres(Box::pin(general.start(begin)).await?)
            }
            Pools::Sqlite { writer, .. } => {
                OpenTransaction::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?)
            }
        };
        Ok(Transaction {
            open,
            statements: self.statements.clone(),
            _span: span,
            confirmations: Vec::new(),
            records: Vec::new(),
            added_snapshots: Vec::new(),
            undone_drop: None,
        })
    }

    pub async fn close(&self) {
        match &self.pools {
            Pools::Postgres { general, lookups } => {
                general.close().await;
                lookups.close().await;
            }
            Pools::Sqlite {
                readers, writer, ..
            } => {
                readers.close().await;
                writer.close().await;
            }
        }
    }
}

/// A prepared `*` fails once a newer version has added a column. Unlike a lone read, a transaction
/// cannot then start again, so such a statement is prepared anew each time.
fn read_in_transaction(sql: &'static str, params: &[Param<'_>]) -> PgQuery<'static> {
    if !sql.contains('*') {
        return bound!(sql, params);
    }
    // The driver would still take the statement that a lone read has cached under the same text.
    let distinct = AssertSqlSafe(format!("/* not cached */ {sql}"));
    bound!(distinct, params).persistent(false)
}

impl Transaction {
    pub async fn fetch(&mut self, sql: impl Into<Sql>, params: &[Param<'_>]) -> DbResult<Vec<Row>> {
        let sql = sql.into();
        self.statements.increment(1);
        Ok(match &mut self.open {
            OpenTransaction::Postgres(lease) => lease
                .fetch(read_in_transaction(sql.postgres, params))
                .await?
                .into_iter()
                .map(Row::Postgres)
                .collect(),
            OpenTransaction::Sqlite(tx) => bound!(sql.sqlite, params)
                .fetch_all(&mut **tx)
                .await?
                .into_iter()
                .map(Row::Sqlite)
                .collect(),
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
            OpenTransaction::Postgres(lease) => {
                lease.execute(bound!(sql.postgres, params)).await? > 0
            }
            OpenTransaction::Sqlite(tx) => {
                bound!(sql.sqlite, params)
                    .execute(&mut **tx)
                    .await?
                    .rows_affected()
                    > 0
            }
        })
    }

    /// Has the audit records say what this change alters.
    pub fn describe(&mut self, changes: &Changes) {
        for record in &mut self.records {
            record.detail = Some(changes.to_string());
        }
    }

    /// Writes the audit records and commits. This is the one step whose failure can leave the
    /// outcome unknown.
    pub async fn commit(mut self) -> Result<(), Error> {
        let records = std::mem::take(&mut self.records);
        Box::pin(audit::insert_changes(&mut self, &records)).await?;
        self.statements.increment(1);
        let outcome = match self.open {
            OpenTransaction::Postgres(mut lease) => {
                lease.execute("COMMIT").await.map(|_| lease.release())
            }
            OpenTransaction::Sqlite(tx) => tx.commit().await,
        };
        outcome.map_err(|error| {
            ErrorKind::CommitStateUnknown.because("The database did not confirm the change", &error)
        })?;
        for confirmed in self.confirmations {
            confirmed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// A failure before the commit, which means that nothing has changed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct DbError(#[from] sqlx::Error);

pub(crate) type DbResult<T> = Result<T, DbError>;

impl From<DbError> for sqlx::Error {
    fn from(error: DbError) -> Self {
        error.0
    }
}

impl DbError {
    /// Reports that a column holds a value which cannot be read.
    pub fn corrupt(column: &str, cause: impl std::fmt::Display) -> Self {
        Self(sqlx::Error::Decode(
            format!("column {column}: {cause}").into(),
        ))
    }

    fn is_unreadable_row(&self) -> bool {
        matches!(
            self.0,
            sqlx::Error::Decode(_)
                | sqlx::Error::ColumnDecode { .. }
                | sqlx::Error::ColumnNotFound(_)
        )
    }

    /// Whether the statement violated a unique constraint.
    pub fn is_duplicate(&self) -> bool {
        self.0
            .as_database_error()
            .is_some_and(|error| error.is_unique_violation())
    }

    /// Whether the statement violated a foreign key: the row's parent is gone, or the row still has
    /// children.
    pub fn is_broken_reference(&self) -> bool {
        self.0
            .as_database_error()
            .is_some_and(|error| error.is_foreign_key_violation())
    }

    /// Turns a violated foreign key into `meaning`, and converts any other error as usual.
    pub fn reference_means(self, meaning: Error) -> Error {
        if self.is_broken_reference() {
            meaning
        } else {
            self.into()
        }
    }
}

impl Outage for DbError {
    fn is_outage(&self) -> bool {
        !self.is_unreadable_row() && !self.is_duplicate() && !self.is_broken_reference()
    }
}

/// The cause goes only to the log, because it can name hosts, users and other people's rows.
impl From<DbError> for Error {
    fn from(error: DbError) -> Self {
        if error.is_duplicate() || error.is_broken_reference() {
            return ErrorKind::CommitFailed
                .with("Another request changed the same objects; try again");
        }

        if error.is_unreadable_row() {
            ErrorKind::Internal.because(
                "The database holds a row that cannot be read; see the server's log",
                &error,
            )
        } else {
            ErrorKind::Unavailable.because(
                "The database is not available; see the server's log",
                &error,
            )
        }
    }
}
