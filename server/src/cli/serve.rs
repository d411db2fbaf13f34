//! `nunatak serve`: puts the parts together, and takes them down in order.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::{MetadataCache, now_ms};
use nunatak_storage::{Environment, GuardedHttp, LocalFolders};
use secrecy::SecretString;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Failure;
use super::banner::banner;
use super::bootstrap::bootstrap;
use crate::audit::AuditLog;
use crate::authn::Authenticator;
use crate::backends::Backends;
use crate::gate::Gate;
use crate::http::{self, Capacity, Services, Socket};
use crate::idempotency::Idempotency;
use crate::jobs::{self, Courier, Scheduler, Worker};
use crate::keys::{Keys, random_hex};
use crate::sealing::Sealer;
use crate::settings::{DatabaseUrl, JobKind, Settings};
use crate::spark::Spark;
use crate::store::{Lookup, Store};
use crate::{data_dir, telemetry};

/// How long a shutdown waits for requests in progress. Less than the 30 s that orchestrators allow.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);
const RETRY_DATABASE_EVERY: Duration = Duration::from_millis(500);
const COMPARE_CLOCKS_EVERY: Duration = Duration::from_mins(10);
const TOLERATED_SKEW_MS: i64 = 5000;

pub async fn serve(settings: Settings) -> Result<(), Failure> {
    // Before anything is stored: a start that failed later would lose the credential it had generated.
    let socket = Socket::bind(
        settings.listen,
        settings.tls.as_ref(),
        settings.max_connections,
    )?;
    let local_folders = LocalFolders::new(&settings.allow_paths, &settings.private_files())
        .map_err(|error| format!("NUNATAK_ALLOW_PATHS: {error}"))?;
    let spark = settings
        .spark
        .clone()
        .map(Spark::new)
        .transpose()
        .map_err(|error| format!("NUNATAK_SPARK_CONNECT: {error}"))?;
    let stop = stop_signal()?;
    let metrics = telemetry::start_metrics()?;
    let Some(store) = open_store(&settings.database, &socket, &stop).await? else {
        return Ok(());
    };
    let _in_use = if let DatabaseUrl::Sqlite(file) = &settings.database {
        Some(data_dir::mark_in_use(file)?)
    } else {
        None
    };
    let keys = Keys::new(
        &secret_key(&settings)?,
        settings.previous_secret_key.as_ref(),
    );
    let http = GuardedHttp::new(settings.allow_hosts.clone());
    let environment = Environment {
        local_folders,
        http,
        credential_lifetime: settings.credential_lifetime,
    };
    let cache = Arc::new(MetadataCache::new(settings.cache_bytes));
    let backends = Arc::new(Backends::new(
        environment,
        Sealer::new(&keys)?,
        Arc::clone(&cache),
        store.clone(),
    ));
    backends.reseal(&store).await?;
    let audit = AuditLog::new(store.for_background());
    let authenticator = Authenticator::new(store.clone(), audit.clone(), &keys, &settings)?;

    let generated = bootstrap(&store, &backends, &settings).await?;
    let has_catalog = store
        .look_up(Lookup::catalog(&settings.default_catalog))
        .await?
        .catalog
        .is_some();
    // Nobody may be reading our output, and that is no reason to stop.
    drop(writeln!(
        std::io::stdout(),
        "{}",
        banner(
            &settings,
            socket.address()?,
            generated.as_ref(),
            has_catalog
        )
    ));

    let mut background = start_background_work(&settings, &store, &backends, spark);
    tokio::spawn(audit.clone().run());
    let changes = TaskTracker::new();
    let router = http::router(Services {
        authenticator,
        gate: Arc::new(Gate::new(store.clone(), backends, audit.clone())),
        default_catalog: settings.default_catalog,
        public_url: settings.public_url,
        has_tls: settings.tls.is_some(),
        plan_lifetime: settings.plan_lifetime,
        metrics,
        cache,
        changes: changes.clone(),
        capacity: Capacity::new(settings.max_requests),
        idempotency: Idempotency::new(store.clone(), &keys)?,
        router: Default::default(),
    });
    let serve_and_drain = async {
        socket.serve(router, stop.clone()).await?;
        changes.close();
        changes.wait().await;
        background.abort_all();
        audit.settle().await;
        store.close().await;
        std::io::Result::Ok(())
    };
    let out_of_patience = async {
        stop.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
        tracing::warn!("stopping with requests still in progress");
    };
    tokio::select! {
        outcome = serve_and_drain => Ok(outcome?),
        () = out_of_patience => Ok(()),
    }
}

fn start_background_work(
    settings: &Settings,
    store: &Store,
    backends: &Arc<Backends>,
    spark: Option<Spark>,
) -> JoinSet<()> {
    let store = store.for_background();
    let mut tasks = JoinSet::new();
    let worker = Worker {
        store: store.clone(),
        backends: Arc::clone(backends),
        kinds: settings.jobs.clone(),
        spark,
        compaction_limit_bytes: settings.compaction_limit_bytes,
    };
    tasks.spawn(worker.run());
    if settings.jobs.contains(&JobKind::Policy) {
        let scheduler = Scheduler {
            store: store.clone(),
            backends: Arc::clone(backends),
            interval: settings.maintenance_interval,
            limit: settings.maintenance_jobs,
        };
        tasks.spawn(scheduler.run());
    }
    if settings.jobs.contains(&JobKind::Webhook) {
        tasks.spawn(
            Courier {
                store: store.clone(),
                backends: Arc::clone(backends),
            }
            .run(),
        );
    }
    if settings.jobs.contains(&JobKind::Cleanup) {
        tasks.spawn(jobs::sweep(store.clone(), settings.audit_retention));
    }
    tasks.spawn(watch_clock(store));
    tasks
}

/// Holds and leases run by the database's clock. Tokens, and the times in metadata and in the audit trail, do not.
async fn watch_clock(store: Store) {
    loop {
        let asked_ms = now_ms();
        if let Ok(database_ms) = store.now_ms().await {
            // The database read its clock at some moment between the question and the answer.
            let ahead_ms = asked_ms - database_ms;
            let behind_ms = database_ms - now_ms();
            if ahead_ms.max(behind_ms) > TOLERATED_SKEW_MS {
                tracing::warn!(
                    seconds_ahead = ahead_ms / 1000,
                    "this server's clock differs from the database's"
                );
            }
        }
        tokio::time::sleep(COMPARE_CLOCKS_EVERY).await;
    }
}

/// Waits out an outage of PostgreSQL, alive but not ready. `None` if the server is told to stop meanwhile.
async fn open_store(
    database: &DatabaseUrl,
    socket: &Socket,
    stop: &CancellationToken,
) -> Result<Option<Store>, Failure> {
    if !matches!(database, DatabaseUrl::Postgres(_)) {
        return Ok(Some(Store::open(database).await?));
    }
    let open = async {
        let mut logged = String::new();
        loop {
            match Store::open(database).await {
                Err(error) if error.is_outage() => {
                    if std::mem::replace(&mut logged, error.to_string()) != logged {
                        tracing::warn!(%error, "waiting for the database");
                    }
                    tokio::time::sleep(RETRY_DATABASE_EVERY).await;
                }
                outcome => return outcome,
            }
        }
    };
    // Dropping the second branch stops its accepting, and this closes the connections that it has.
    let waiting = stop.child_token();
    let _close_connections = waiting.drop_guard_ref();
    tokio::select! {
        store = open => Ok(Some(store?)),
        stopped = socket.share()?.serve(http::waiting_router(), waiting.clone()) => Ok(stopped.map(|()| None)?),
    }
}

fn secret_key(settings: &Settings) -> Result<SecretString, Failure> {
    if let Some(key) = &settings.secret_key {
        return Ok(key.clone());
    }
    let fresh = random_hex::<32>()?;
    if matches!(settings.database, DatabaseUrl::Memory) {
        return Ok(fresh.into());
    }
    let folder = &settings.data_dir;
    let stored = data_dir::secret_key(folder, fresh);
    Ok(stored.map_err(|error| {
        format!(
            "cannot keep the secret key in {} (NUNATAK_DATA_DIR): {error}",
            folder.display()
        )
    })?)
}

/// A token that is cancelled on SIGINT or SIGTERM.
fn stop_signal() -> std::io::Result<CancellationToken> {
    use tokio::signal::unix::{SignalKind, signal};
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
