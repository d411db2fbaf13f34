//! Connects to the database, has it migrated, and makes the pools.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, SqlitePool};

use crate::db::Pools;
use crate::pool::Pool;
use crate::primary::Primary;
use crate::{DatabaseUrl, PostgresOptions, data_dir, migrate};

const SQLITE_READERS: u32 = 4;
const WAIT_FOR_CONNECTION: Duration = Duration::from_secs(10);
const WAIT_FOR_STATEMENT: Duration = Duration::from_secs(30);
/// This limit is short, because every request waits behind a lookup, and a lookup takes no lock.
const WAIT_FOR_LOOKUP: Duration = Duration::from_secs(5);

/// Why the database could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the database (NUNATAK_DATABASE_URL): {0}")]
    Connect(#[from] sqlx::Error),
    #[error(
        "the database was written by a newer version of Nunatak (it has migration {0}) and was \
         left untouched; run that version or a later one"
    )]
    Newer(i64),
    #[error(
        "cannot create or change the tables: {0}. Make the user of NUNATAK_DATABASE_URL the owner \
         of the database, or set NUNATAK_DATABASE_SCHEMA to a schema that it owns"
    )]
    NotOwner(String),
    #[error(
        "the table _sqlx_migrations belongs to another program, and was left untouched. Give \
         Nunatak a database of its own, or set NUNATAK_DATABASE_SCHEMA"
    )]
    AnotherProgram,
    #[error("cannot migrate the database: {0}")]
    Migrate(MigrateError),
    #[error(
        "cannot use the database file {path} (NUNATAK_DATA_DIR or NUNATAK_DATABASE_URL): {cause}"
    )]
    File { path: String, cause: std::io::Error },
}

impl OpenError {
    /// The driver's error, if the failure has one.
    pub(crate) fn cause(&self) -> Option<&sqlx::Error> {
        match self {
            Self::Connect(error)
            | Self::Migrate(
                MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _),
            ) => Some(error),
            _ => None,
        }
    }

    /// Whether PostgreSQL is unreachable or not ready, so that trying again may help. A wrong
    /// password is not an outage.
    pub fn is_outage(&self) -> bool {
        let Some(error) = self.cause() else {
            return false;
        };
        match error {
            sqlx::Error::Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
            // These codes mean that PostgreSQL is starting, stopping or out of connections.
            sqlx::Error::Database(error) => error
                .code()
                .is_some_and(|code| code.starts_with("57P") || code == "53300"),
            _ => false,
        }
    }
}

impl From<MigrateError> for OpenError {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::VersionMissing(version) => Self::Newer(version),
            other => Self::Migrate(other),
        }
    }
}

pub(crate) async fn open(url: &DatabaseUrl, options: &PostgresOptions) -> Result<Pools, OpenError> {
    match url {
        DatabaseUrl::Postgres(url) => open_postgres(url.expose_secret(), options).await,
        DatabaseUrl::Sqlite(path) => open_sqlite(path).await,
        DatabaseUrl::Memory => open_memory().await,
    }
}

async fn open_postgres(url: &str, options: &PostgresOptions) -> Result<Pools, OpenError> {
    let primary = Arc::new(Primary::of(url, options.schema.clone())?);
    // Migrations use a connection of their own, which reports why it cannot connect where a pool
    // would only time out.
    let mut connection = primary.connect().await?;
    migrate::postgres(&mut connection, options.schema.as_deref()).await?;
    connection.close().await?;
    Ok(Pools::Postgres {
        general: Pool::new(
            Arc::clone(&primary),
            options.connections - 1,
            WAIT_FOR_STATEMENT,
        ),
        lookups: Pool::new(primary, 1, WAIT_FOR_LOOKUP),
    })
}

async fn open_sqlite(path: &Path) -> Result<Pools, OpenError> {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(WAIT_FOR_CONNECTION)
        .disable_statement_logging();
    // sqlx has no migration lock for SQLite. A file beside the database serves as one.
    let unusable = |cause| OpenError::File {
        path: path.display().to_string(),
        cause,
    };
    let _lock = data_dir::lock_file(&path.with_added_extension("lock")).map_err(unusable)?;
    if !path.exists() {
        // The file will hold the hashes of secrets, and SQLite would create it readable to all.
        data_dir::open_private(path).map_err(unusable)?;
    }
    let writer = sqlite_pool(options.clone().journal_mode(SqliteJournalMode::Wal), 1);
    migrate::sqlite(&writer).await?;
    Ok(Pools::Sqlite {
        readers: sqlite_pool(options.read_only(true), SQLITE_READERS),
        writer,
        _keeper: None,
    })
}

async fn open_memory() -> Result<Pools, OpenError> {
    let options = SqliteConnectOptions::from_str("sqlite::memory:")?.disable_statement_logging();
    let keeper = Arc::new(options.connect().await?.into());
    let pool = sqlite_pool(options, 1);
    migrate::sqlite(&pool).await?;
    Ok(Pools::Sqlite {
        readers: pool.clone(),
        writer: pool,
        _keeper: Some(keeper),
    })
}

fn sqlite_pool(options: SqliteConnectOptions, connections: u32) -> SqlitePool {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .connect_lazy_with(options)
}
