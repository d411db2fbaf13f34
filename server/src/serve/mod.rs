//! `nunatak serve`, and the two commands that work on the database while no server needs to run.
//!
//! A start binds the socket, waits for the database, starts the service, and only then routes
//! requests to it. A stop goes the other way: it accepts no more connections, lets the changes in
//! progress finish, and then shuts the service down.

mod allocator;
mod banner;
pub mod copy_database;
pub mod reset_root;

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use nunatak_cli::Failure;
use nunatak_service::{Config, Connected, DatabaseUrl};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::http::{Capacity, Services, Socket};
use crate::router;
use crate::settings::Settings;
use crate::telemetry::Metrics;
use banner::banner;

/// How long a shutdown waits for requests in progress. Orchestrators usually allow 30 seconds.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

pub async fn serve(settings: Settings) -> Result<(), Failure> {
    // The socket is bound before anything is stored, because a start that failed later would lose
    // the root credential that it had generated.
    let socket = Socket::bind(
        settings.listen,
        "NUNATAK_LISTEN",
        settings.tls.as_ref(),
        settings.max_connections,
        settings.service.memory_limit.for_long_heads(),
    )?;
    let address = socket.address()?;
    let stop = stop_signal()?;
    let memory_limit = settings.service.memory_limit;
    let metrics = Metrics::start(memory_limit)?;
    let gate = Arc::new(OnceLock::new());
    if let Some(address) = settings.metrics_listen {
        serve_metrics(
            address,
            router::metrics_router(metrics.clone(), Arc::clone(&gate)),
        )?;
    }
    allocator::fit_to(memory_limit);
    let Some(connected) = connect(&settings.service, &socket, &stop).await? else {
        return Ok(());
    };
    let started = connected.start(&settings.service).await?;
    metrics.attach(started.service.monitor);
    gate.get_or_init(|| Arc::clone(&started.service.gate));

    // Nobody may be reading our output, and that is no reason to stop.
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        banner(
            &settings,
            address,
            started.generated_credential.as_ref(),
            started.has_default_catalog
        )
    );

    let changes = TaskTracker::new();
    let router = router::router(
        started.service.cache,
        Services {
            authenticator: started.service.authenticator,
            gate: started.service.gate,
            idempotency: started.service.idempotency,

            default_catalog: settings.service.default_catalog,
            public_url: settings.public_url,
            has_tls: settings.tls.is_some(),
            plan_lifetime: settings.plan_lifetime,
            metrics: settings.metrics_listen.is_none().then_some(metrics),
            changes: changes.clone(),
            capacity: Capacity::new(settings.service.max_requests, memory_limit.for_bodies()),
            router: Default::default(),
        },
    );
    allocator::release_unused();
    let mut shutdown = started.shutdown;
    let serve_and_drain = async {
        socket.serve(router, stop.clone()).await?;
        changes.close();
        changes.wait().await;
        shutdown.run().await;
        std::io::Result::Ok(())
    };
    let grace_has_ended = async {
        stop.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
        tracing::warn!("stopping with requests still in progress");
    };
    tokio::select! {
        outcome = serve_and_drain => Ok(outcome?),
        () = grace_has_ended => {
            shutdown.stop_jobs().await;
            Ok(())
        }
    }
}

/// Serves the metrics on a port of their own, until the process ends.
fn serve_metrics(address: SocketAddr, router: Router) -> Result<(), Failure> {
    const CONNECTIONS: usize = 64;
    const LONG_HEAD_BYTES: usize = 1 << 20;
    let variable = "NUNATAK_METRICS_LISTEN";
    let socket = Socket::bind(address, variable, None, CONNECTIONS, LONG_HEAD_BYTES)?;
    tracing::info!("serving metrics at http://{}/metrics", socket.address()?);
    tokio::spawn(socket.serve(router, CancellationToken::new()));
    Ok(())
}

/// Opens the database. While PostgreSQL is down, the server answers that it is alive but not ready.
/// Returns `None` if the server is told to stop meanwhile.
async fn connect(
    config: &Config,
    socket: &Socket,
    stop: &CancellationToken,
) -> Result<Option<Connected>, Failure> {
    let connecting = nunatak_service::connect(config);
    if !matches!(config.database, DatabaseUrl::Postgres(_)) {
        return Ok(Some(connecting.await?));
    }
    // Dropping the second branch stops it from accepting. This guard closes its open connections.
    let waiting = stop.child_token();
    let _close_connections = waiting.drop_guard_ref();
    tokio::select! {
        connected = connecting => Ok(Some(connected?)),
        stopped = socket.share()?.serve(router::waiting_router(), waiting.clone()) => {
            stopped?;
            Ok(None)
        }
    }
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
