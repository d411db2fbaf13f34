//! Listens on the server's socket, with or without TLS, and serves HTTP/1 on each connection.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use nunatak_catalog::memory::Budget;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::Service;

use super::connections::{Activity, Connections};
use super::metered::{MAX_HEAD_BYTES, Metered};
use super::{aliases, tls};
use crate::settings::TlsFiles;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often idle connections are looked for and closed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const BACKLOG: u32 = 1024;

/// A bound port that is not being served yet.
pub struct Socket {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    long_heads: Budget,
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}

/// Raises the limit on open files as far as it goes, and returns how many connections to allow.
/// They get at most half of the files, because storage and the database need some too.
fn connection_limit(wanted: usize) -> usize {
    let files = rlimit::increase_nofile_limit(u64::MAX)
        .ok()
        .and_then(|files| usize::try_from(files).ok());
    let possible = files.map_or(wanted, |files| wanted.min(files / 2));
    if possible < wanted {
        tracing::warn!(
            possible,
            "the limit on open files allows fewer connections than NUNATAK_MAX_CONNECTIONS"
        );
    }
    possible
}

impl Socket {
    /// `variable` is the setting that gave the address.
    pub fn bind(
        address: SocketAddr,
        variable: &str,
        tls: Option<&TlsFiles>,
        max_connections: usize,
        long_head_bytes: usize,
    ) -> Result<Self, String> {
        let tls = tls.map(tls::acceptor).transpose()?;
        let listener = listen(address)
            .map_err(|error| format!("cannot listen on {address} ({variable}): {error}"))?;
        Ok(Self {
            listener,
            tls,
            max_connections: connection_limit(max_connections),
            long_heads: Budget::new(long_head_bytes),
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Returns another handle on the same socket, so that the port stays bound when one handle has
    /// finished serving.
    pub fn share(&self) -> io::Result<Self> {
        Ok(Self {
            listener: self.listener.try_clone()?,
            tls: self.tls.clone(),
            long_heads: self.long_heads.clone(),
            ..*self
        })
    }

    /// Serves connections. Returns once `stop` is cancelled and the requests in progress have been
    /// answered.
    pub async fn serve(self, router: Router, stop: CancellationToken) -> io::Result<()> {
        let mut tcp = TcpListener::from_std(self.listener)?;
        let tasks = TaskTracker::new();
        let mut connections = Connections::new(self.max_connections);
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        loop {
            let (stream, peer) = tokio::select! {
                accepted = Listener::accept(&mut tcp) => accepted,
                _ = sweeps.tick() => {
                    connections.sweep();
                    continue;
                }
                () = stop.cancelled() => break,
            };
            // If there is no room, the stream is dropped, which closes it.
            if connections.make_room() {
                let connection = Connection {
                    peer,
                    activity: Activity::new(),
                    long_heads: self.long_heads.clone(),
                    router: router.clone(),
                    stop: stop.child_token(),
                };
                let activity = connection.activity.clone();
                let task = tasks.spawn(connection.run(stream, self.tls.clone()));
                connections.add(activity, task.abort_handle());
            }
        }
        drop(tcp);
        tasks.close();
        tasks.wait().await;
        Ok(())
    }
}

/// One accepted connection.
struct Connection {
    peer: SocketAddr,
    activity: Activity,
    long_heads: Budget,
    router: Router,
    stop: CancellationToken,
}

impl Connection {
    /// Completes any TLS handshake, and serves the connection until it closes.
    async fn run(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        // Without this option the connection is only slower, so a failure is ignored.
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else {
            return self.serve(stream).await;
        };
        let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
        if let Some(Ok(Ok(stream))) = Box::pin(self.stop.run_until_cancelled(handshake)).await {
            Box::pin(self.serve(stream)).await;
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let answer = hyper::service::service_fn(|mut request: Request<Incoming>| {
            self.activity.start_request();
            if let Some(uri) = aliases::usual_form(request.uri()) {
                *request.uri_mut() = uri;
            }
            request.extensions_mut().insert(ConnectInfo(self.peer));
            request.extensions_mut().insert(self.activity.clone());
            let response = self.router.clone().call(request);
            async { response.await.inspect(|_| self.activity.end_request()) }
        });
        let stream = Metered::new(stream, self.activity.clone(), self.long_heads.clone());
        let connection = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), answer);
        let mut connection = pin!(connection);
        // A connection's error is ignored, because it concerns only that client.
        let ended = self.stop.run_until_cancelled(connection.as_mut()).await;
        if ended.is_none() {
            // The server is stopping, so the request in progress is the last on this connection.
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
