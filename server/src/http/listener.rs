//! The server's socket, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::{Listener, ListenerExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use crate::settings::TlsFiles;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Socket {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Socket {
    pub async fn bind(address: SocketAddr, tls: Option<&TlsFiles>) -> Result<Self, String> {
        let tls = tls.map(acceptor).transpose()?;
        let listener = TcpListener::bind(address).await.and_then(TcpListener::into_std);
        Ok(Self {
            listener: listener
                .map_err(|error| format!("cannot listen on {address} (NUNATAK_LISTEN): {error}"))?,
            tls,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Another handle, so that the port stays bound after this one has served.
    pub fn share(&self) -> io::Result<Self> {
        Ok(Self { listener: self.listener.try_clone()?, tls: self.tls.clone() })
    }

    /// Returns once `stop` is cancelled and the requests in progress have been answered.
    pub async fn serve(self, router: Router, stop: CancellationToken) -> io::Result<()> {
        let (tcp, stop) = (TcpListener::from_std(self.listener)?, stop.cancelled_owned());
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        match self.tls {
            None => {
                axum::serve(tcp.tap_io(|stream| drop(stream.set_nodelay(true))), service)
                    .with_graceful_shutdown(stop)
                    .await
            }
            Some(acceptor) => {
                let listener = TlsListener { tcp, acceptor, handshakes: JoinSet::new() };
                let listener = listener.tap_io(|stream| drop(stream.get_ref().0.set_nodelay(true)));
                axum::serve(listener, service).with_graceful_shutdown(stop).await
            }
        }
    }
}

fn acceptor(TlsFiles { certificate, key }: &TlsFiles) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain
        .map_err(|error| format!("cannot read {} (NUNATAK_TLS_CERT): {error}", certificate.display()))?;
    // The parser's own message could quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| format!("cannot read a PEM private key from {} (NUNATAK_TLS_KEY)", key.display()))?;
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(
        config.map_err(|error| {
            format!("NUNATAK_TLS_CERT and NUNATAK_TLS_KEY cannot be used together: {error}")
        })?,
    )
    .into())
}

struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    /// Each in a task of its own, so that a slow client keeps no other waiting.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
