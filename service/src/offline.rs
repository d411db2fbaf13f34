//! The two tasks that work directly on the database, with no server running and no caller to
//! authorize. Whoever can open the database may do them.

use crate::audit::event;
use std::io;
use std::path::{Path, PathBuf};

use nunatak_store::{CopyError, DatabaseUrl, OpenError, Store, data_dir};

use crate::authn::Credential;
use crate::bootstrap::root_credential;
use crate::{Config, audit};

const SAME_SETTINGS: &str =
    "give the same NUNATAK_DATA_DIR or NUNATAK_DATABASE_URL as for `nunatak serve`";

#[derive(Debug, thiserror::Error)]
pub enum OfflineError {
    #[error("no server has been started on this database; {SAME_SETTINGS}")]
    NeverStarted,
    #[error("there is no SQLite database; {SAME_SETTINGS}")]
    NoSqliteDatabase,
    #[error(
        "a server is using the SQLite database; stop it first, or its next commits would be lost"
    )]
    InUse,
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Copy(#[from] CopyError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Catalog(#[from] nunatak_catalog::Error),
}

/// The result of [`copy_database`].
pub struct Copied {
    pub rows: u64,
    /// The SQLite file that they came from.
    pub source: PathBuf,
}

/// Copies the SQLite database of a stopped server into an empty PostgreSQL database.
pub async fn copy_database(config: &Config, target: &DatabaseUrl) -> Result<Copied, OfflineError> {
    let file = sqlite_file(config).filter(|file| file.exists());
    let file = file.ok_or(OfflineError::NoSqliteDatabase)?;
    let _exclusive_lock = data_dir::exclude_servers(file)?.ok_or(OfflineError::InUse)?;
    let from = Store::open(&config.database, &config.postgres).await?;
    let to = Store::open(target, &config.postgres).await?;
    let rows = from.copy_to(&to).await?;
    tokio::join!(from.close(), to.close());
    Ok(Copied {
        rows,
        source: file.to_owned(),
    })
}

/// Gives the root principal the credential in the settings, or else a generated one.
pub async fn reset_root(config: &Config) -> Result<Credential, OfflineError> {
    // Opening would create the file.
    if sqlite_file(config).is_some_and(|file| !file.exists()) {
        return Err(OfflineError::NeverStarted);
    }
    let store = Store::open(&config.database, &config.postgres).await?;
    if !store.is_bootstrapped().await? {
        return Err(OfflineError::NeverStarted);
    }
    let credential = root_credential(config)?;
    let record = audit::record("", None, event!("reset-root").as_str(), "principal root");
    store
        .recording(vec![record])
        .reset_root(&credential.to_stored().await?)
        .await?;
    store.close().await;
    Ok(credential)
}

fn sqlite_file(config: &Config) -> Option<&Path> {
    match &config.database {
        DatabaseUrl::Sqlite(file) => Some(file),
        DatabaseUrl::Postgres(_) | DatabaseUrl::Memory => None,
    }
}
