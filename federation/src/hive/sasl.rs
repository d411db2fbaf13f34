//! Thrift's SASL transport, which carries a Kerberos login and then frames every message.
//!
//! During the login, each message is a status byte, a length and a payload. Afterwards it is a
//! length and a payload, which the session signs or encrypts if that was agreed.

use std::io;

use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_kerberos::{Handshake, MECHANISM, Protection, Session};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::thrift;

const START: u8 = 1;
const OK: u8 = 2;
const BAD: u8 = 3;
const ERROR: u8 = 4;
const COMPLETE: u8 = 5;
/// A ticket from Active Directory can have 64 KB, and no message of a login is longer.
const MAX_LOGIN_MESSAGE_BYTES: usize = 1 << 17;

/// A login whose ticket is at hand. Getting that comes first, because it does not depend on which
/// server of the metastore is up.
pub(super) struct Login {
    service: String,
    handshake: Handshake,
    ticket: Vec<u8>,
}

fn kerberos_failure(error: nunatak_kerberos::Error) -> Error {
    let kind = if error.is_outage() {
        ErrorKind::Unavailable
    } else {
        ErrorKind::BadGateway
    };
    kind.with(error.to_string())
}

impl Login {
    /// Gets a ticket for the metastore's principal.
    pub async fn start(service: String) -> Result<Self> {
        let (handshake, ticket) = Handshake::start(&service).await.map_err(kerberos_failure)?;
        Ok(Self {
            service,
            handshake,
            ticket,
        })
    }

    /// Presents the ticket, and agrees on one of the `accepted` levels of protection.
    pub async fn finish(
        self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        accepted: &[Protection],
    ) -> Result<Session> {
        let mut handshake = self.handshake;
        let service = &self.service;
        let opening = [
            login_message(START, MECHANISM.as_bytes()),
            login_message(OK, &self.ticket),
        ];
        let proof = exchange(stream, service, &opening.concat()).await?;
        let verdict = handshake.verify_service(&proof).map_err(kerberos_failure)?;
        let offer = exchange(stream, service, &login_message(OK, &verdict)).await?;
        let (session, choice) = handshake
            .agree(&offer, accepted)
            .map_err(kerberos_failure)?;
        exchange(stream, service, &login_message(COMPLETE, &choice)).await?;
        Ok(session)
    }
}

fn login_message(status: u8, payload: &[u8]) -> Vec<u8> {
    [&[status][..], &thrift::length(payload.len()), payload].concat()
}

/// Sends one step of the login, and returns the payload of the server's answer.
async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    service: &str,
    message: &[u8],
) -> Result<Vec<u8>> {
    let answer = async {
        stream.write_all(message).await?;
        stream.flush().await?;
        let status = stream.read_u8().await?;
        if !(OK..=COMPLETE).contains(&status) {
            return Err(io::Error::other("its answer is not SASL"));
        }
        Ok((status, read_frame(stream, MAX_LOGIN_MESSAGE_BYTES).await?))
    };
    match answer.await {
        // Java tells the cause only to its own log.
        Ok((BAD | ERROR, reason)) => Err(ErrorKind::BadGateway.with(format!(
            "The Hive Metastore refused the Kerberos ticket for {service}: {}. Either that is the \
             wrong principal for it, or its keytab is outdated, or there is clock skew between it \
             and the KDC",
            String::from_utf8_lossy(&reason).trim_end_matches('.')
        ))),
        Ok((_, payload)) => Ok(payload),
        Err(error) => Err(ErrorKind::Unavailable.with(format!(
            "The Hive Metastore broke off the Kerberos login: {error}. It may not have \
             hive.metastore.sasl.enabled set, or may want TLS"
        ))),
    }
}

/// Reads a length and that many bytes. Memory is taken only as the bytes arrive.
pub(super) async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<Vec<u8>> {
    let length = u64::from(stream.read_u32().await?);
    if length > limit as u64 {
        let problem = "its reply is too large";
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    let mut frame = Vec::new();
    stream.take(length).read_to_end(&mut frame).await?;
    if (frame.len() as u64) < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame)
}
