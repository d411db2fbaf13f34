//! Turns an upstream's refusal into ours.

use nunatak_catalog::ErrorKind::{self, *};
use serde_json::Value;

use crate::fault::Fault;
use crate::transport::Reply;

const MAX_MESSAGE_BYTES: usize = 2048;

/// What a 404 and a 409 mean on a route, where the reply's own type does not say.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Meaning {
    pub missing: ErrorKind,
    pub conflict: ErrorKind,
}

impl Meaning {
    pub const NAMESPACE: Self = Self {
        missing: NoSuchNamespace,
        conflict: AlreadyExists,
    };
}

/// `secrets` are what the request carried, which a service may quote.
pub(super) fn fault(reply: &Reply, meaning: Meaning, secrets: &[String]) -> Fault {
    let status = reply.status.as_u16();
    let body = reply.json::<Value>().unwrap_or_default();
    let own = body["error"]["message"]
        .as_str()
        .or(body["message"].as_str())
        .unwrap_or("It gave no reason");
    let mut message = secrets.iter().fold(own.to_owned(), |message, secret| {
        message.replace(secret, "…")
    });
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let declared = |kinds: &[ErrorKind]| {
        kinds
            .iter()
            .copied()
            .find(|kind| body["error"]["type"] == kind.wire_form().1)
    };
    let answered = |explanation: &str| format!("The upstream answered {status}: {explanation}");

    Fault::Definite(match status {
        400 => declared(&[InvalidMetadata, NamespaceNotEmpty, AlreadyExists])
            .unwrap_or(BadRequest)
            .with(message),
        404 => declared(&[
            NoSuchNamespace,
            NoSuchTable,
            NoSuchView,
            NoSuchFunction,
            NotFound,
        ])
        .unwrap_or(meaning.missing)
        .with(message),
        409 => declared(&[AlreadyExists, NamespaceNotEmpty, CommitFailed])
            .unwrap_or(meaning.conflict)
            .with(message),
        413 => TooLarge.with(answered(&message)),
        422 => Unprocessable.with(message),
        // It is the server's login that failed. The caller's would be renewed in vain.
        401 | 419 => BadGateway.with(answered("it does not accept the connection's credentials")),
        // AWS and Databricks say it this way, outside the protocol's envelope.
        403 if !body["error"].is_object() => BadGateway.with(answered(&message)),
        403 => Forbidden.with(answered(&message)),
        405 | 406 | 501 => Unsupported.with(answered(&message)),
        429 => Unavailable.with(answered("it keeps throttling the server")),
        300..400 => BadGateway.with(answered("a redirect, which is not followed; check uri")),
        408 | 503 | 504 => return Fault::InDoubt(Unavailable.with(answered(&message))),
        500.. => return Fault::InDoubt(BadGateway.with(answered(&message))),
        _ => BadGateway.with(answered(&message)),
    })
}
