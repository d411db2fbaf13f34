//! Puts the service together, and takes it down in order.
//!
//! A start has two steps. [`connect`] may wait for PostgreSQL for any length of time, and is safe
//! to cancel. [`Connected::start`] may generate the root credential, so it must run to its end.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::memory::{Budget, WorkingMemory};
use nunatak_catalog::{MetadataCache, WaitingRoom};
use nunatak_storage::{Environment, GuardedHttp, LocalFolders};
use nunatak_store::keys::{Keys, random_hex};
use nunatak_store::sealing::Sealer;
use nunatak_store::{DatabaseUrl, Lookup, OpenError, Store, data_dir};
use secrecy::SecretString;
use tokio::task::JoinSet;

use crate::audit::AuditLog;
use crate::authn::{Authenticator, Credential};
use crate::bootstrap::bootstrap;
use crate::catalogs::Backends;
use crate::gate::Gate;
use crate::idempotency::Idempotency;
use crate::jobs::spark::Spark;
use crate::jobs::{Inspector, Setup};
use crate::{Config, Monitor, background};

const RETRY_DATABASE_EVERY: Duration = Duration::from_millis(500);
const TIME_TO_STOP_JOBS: Duration = Duration::from_secs(2);

/// Why the service could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{variable}: {source}")]
    Setting {
        variable: &'static str,
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error("cannot keep the secret key in {} (NUNATAK_DATA_DIR): {source}", folder.display())]
    SecretKey { folder: PathBuf, source: io::Error },
    #[error(transparent)]
    Database(#[from] OpenError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Catalog(#[from] nunatak_catalog::Error),
}

/// A service whose database is open and migrated, and that has stored nothing else yet.
pub struct Connected {
    store: Store,
    local_folders: LocalFolders,
    spark: Option<Spark>,
}

/// What a protocol needs in order to answer requests.
pub struct Service {
    pub authenticator: Authenticator,
    pub gate: Arc<Gate>,
    pub idempotency: Idempotency,
    pub cache: Arc<MetadataCache>,
    pub monitor: Monitor,
}

/// The result of a start.
pub struct Started {
    pub service: Service,
    pub shutdown: Shutdown,
    /// The root credential, if this start made it up. It cannot be shown again.
    pub generated_credential: Option<Credential>,
    pub has_default_catalog: bool,
}

/// Owns the background work and the database, which outlive the last request.
pub struct Shutdown {
    background: JoinSet<()>,
    inspector: Arc<Inspector>,
    audit: AuditLog,
    store: Store,
    /// While this file is open, `copy-database` knows that a server has the SQLite database.
    _in_use_marker: Option<File>,
}

/// Checks the settings, and opens the database. An outage of PostgreSQL is waited out.
pub async fn connect(config: &Config) -> Result<Connected, StartError> {
    let local_folders = LocalFolders::new(&config.allow_paths, &config.private_files());
    let local_folders = local_folders.map_err(|error| StartError::Setting {
        variable: "NUNATAK_ALLOW_PATHS",
        source: error.into(),
    })?;
    let spark = config.spark.clone();
    let spark = spark.map(|address| Spark::new(address, config.egress.authorities()));
    let spark = spark.transpose();
    let spark = spark.map_err(|error| StartError::Setting {
        variable: "NUNATAK_SPARK_CONNECT",
        source: error.into(),
    })?;
    Ok(Connected {
        store: open_store(config).await?,
        local_folders,
        spark,
    })
}

async fn open_store(config: &Config) -> Result<Store, OpenError> {
    let database = &config.database;
    for difference in database.differences_from_libpq() {
        tracing::warn!("NUNATAK_DATABASE_URL, unlike with libpq: {difference}");
    }
    let is_remote = matches!(database, DatabaseUrl::Postgres(_));
    let mut last_logged = String::new();
    loop {
        let error = match Store::open(database, &config.postgres).await {
            Err(error) if is_remote && error.is_outage() => error,
            outcome => return outcome,
        };
        let cause = error.to_string();
        if cause != last_logged {
            tracing::warn!(%error, "waiting for the database");
            last_logged = cause;
        }
        tokio::time::sleep(RETRY_DATABASE_EVERY).await;
    }
}

impl Connected {
    /// Bootstraps a new database, and starts the background work.
    pub async fn start(self, config: &Config) -> Result<Started, StartError> {
        let store = self.store;
        let in_use_marker = match &config.database {
            DatabaseUrl::Sqlite(file) => Some(data_dir::mark_in_use(file)?),
            DatabaseUrl::Postgres(_) | DatabaseUrl::Memory => None,
        };
        let keys = Keys::new(&secret_key(config)?, config.previous_secret_key.as_ref());
        config.kerberos.clone().install();
        let environment = Environment {
            local_folders: self.local_folders,
            http: GuardedHttp::leaving_by(config.allow_hosts.clone(), config.egress.clone()),
            credential_lifetime: config.credential_lifetime,
        };
        let cache = Arc::new(MetadataCache::new(config.cache_bytes));
        let reclaimable = Arc::downgrade(&cache);
        let budget = Budget::reclaiming(config.memory_limit.for_work(), reclaimable);
        WorkingMemory::new(budget).install();
        let backends = Arc::new(Backends::new(
            environment,
            Sealer::new(&keys)?,
            Arc::clone(&cache),
            store.clone(),
            WaitingRoom::new(config.max_requests),
        ));
        backends.reseal(&store).await?;
        let audit = AuditLog::new(store.for_background(), config.audit_reads);
        let inspector = Arc::new(Inspector::new(
            store.for_background(),
            Arc::clone(&backends),
            Setup::of(config),
        ));
        let service = Service {
            authenticator: Authenticator::new(store.clone(), audit.clone(), &keys, config)?,
            gate: Arc::new(Gate::new(
                store.clone(),
                Arc::clone(&backends),
                audit.clone(),
                Arc::clone(&inspector),
            )),
            idempotency: Idempotency::new(store.clone(), &keys)?,
            cache,
            monitor: Monitor::new(store.for_background()),
        };

        // This comes late, because a start that failed after it would lose the root credential.
        let generated_credential = bootstrap(&store, &backends, config).await?;
        let default_catalog = store
            .look_up(Lookup::catalog(&config.default_catalog))
            .await?;

        let background = background::start(config, &store, &backends, &inspector, self.spark);
        tokio::spawn(audit.clone().run());
        Ok(Started {
            service,
            shutdown: Shutdown {
                background,
                inspector,
                audit,
                store,
                _in_use_marker: in_use_marker,
            },
            generated_credential,
            has_default_catalog: default_catalog.catalog.is_some(),
        })
    }
}

impl Shutdown {
    /// Stops the jobs, writes the last audit records, and closes the database. Call it once the
    /// last request has been answered. Another replica, or the next start, takes up the jobs.
    pub async fn run(&mut self) {
        self.stop_jobs().await;
        self.audit.flush_reads().await;
        self.audit.settle().await;
        self.store.close().await;
    }

    /// Stops the jobs, and records that they did not crash the server. It takes only a moment, so
    /// there is time for it even if requests have used up the grace period.
    pub async fn stop_jobs(&mut self) {
        self.background.abort_all();
        self.inspector.stop();
        // If the database does not answer, the stop counts as one crash, which a job survives.
        let _ = tokio::time::timeout(TIME_TO_STOP_JOBS, self.store.interrupt_jobs()).await;
    }
}

/// The key from the settings, or else the one in the data folder, which the first start generates.
fn secret_key(config: &Config) -> Result<SecretString, StartError> {
    if let Some(key) = &config.secret_key {
        return Ok(key.clone());
    }
    let fresh = random_hex::<32>()?;
    if matches!(config.database, DatabaseUrl::Memory) {
        return Ok(fresh.into());
    }
    data_dir::secret_key(&config.data_dir, fresh).map_err(|source| StartError::SecretKey {
        folder: config.data_dir.clone(),
        source,
    })
}
