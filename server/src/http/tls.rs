//! Holds the server's certificate, and replaces it when its files change.

use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::settings::TlsFiles;

/// The files are read again and not watched, because Kubernetes renews them by swapping a link
/// above them.
const READ_EVERY: Duration = Duration::from_secs(2);

/// The certificate that new connections get.
#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let key = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Some(Arc::clone(&key))
    }
}

/// Reads the files, and starts a task that reads them again for as long as the acceptor exists.
pub fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, String> {
    let current = Arc::new(Current(RwLock::new(Arc::new(read(files)?))));
    tokio::spawn(renew(files.clone(), Arc::downgrade(&current)));
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("cannot set up TLS: {error}"))?
        .with_no_client_auth()
        .with_cert_resolver(current);
    Ok(Arc::new(config).into())
}

/// Files that cannot be used leave the certificate as it is. That is also what happens between the
/// writing of one file and of the other.
async fn renew(files: TlsFiles, current: Weak<Current>) {
    let mut last_problem = None;
    loop {
        tokio::time::sleep(READ_EVERY).await;
        let files = files.clone();
        let outcome = tokio::task::spawn_blocking(move || read(&files)).await;
        let (Some(current), Ok(outcome)) = (current.upgrade(), outcome) else {
            return;
        };
        match outcome {
            Ok(renewed) => {
                last_problem = None;
                let mut key = current.0.write().unwrap_or_else(PoisonError::into_inner);
                if key.cert != renewed.cert {
                    *key = Arc::new(renewed);
                    tracing::info!("serving a renewed TLS certificate");
                }
            }
            Err(problem) => {
                if last_problem.as_ref() != Some(&problem) {
                    tracing::warn!(problem, "keeping the present TLS certificate");
                }
                last_problem = Some(problem);
            }
        }
    }
}

fn read(TlsFiles { certificate, key }: &TlsFiles) -> Result<CertifiedKey, String> {
    let chain =
        CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| {
        format!(
            "cannot read {} (NUNATAK_TLS_CERT): {error}",
            certificate.display()
        )
    })?;
    // The parser's own message could quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
        format!(
            "cannot read a PEM private key from {} (NUNATAK_TLS_KEY)",
            key.display()
        )
    })?;
    CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| {
        format!("NUNATAK_TLS_CERT and NUNATAK_TLS_KEY cannot be used together: {error}")
    })
}
