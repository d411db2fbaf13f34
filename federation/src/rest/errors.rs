//! Turns a REST upstream's error reply into a [`Fault`] that means the same to our client.

use nunatak_catalog::ErrorKind::{self, *};
use serde_json::Value;

use crate::fault::Fault;
use crate::transport::Reply;

const MAX_MESSAGE_BYTES: usize = 2048;

/// What a 404 and a 409 mean on a route, where the reply's own type does not say.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StatusMeaning {
    pub missing: ErrorKind,
    pub conflict: ErrorKind,
}

impl StatusMeaning {
    pub const NAMESPACE: Self = Self {
        missing: NoSuchNamespace,
        conflict: AlreadyExists,
    };
}

/// Interprets a reply that is no success. `secrets` are those that the request carried. A service
/// may quote them, so they are removed from its message.
pub(super) fn fault(reply: &Reply, meaning: StatusMeaning, secrets: &[String]) -> Fault {
    let status = reply.status.as_u16();
    let body = reply.json::<Value>().unwrap_or_default();
    let own = body["error"]["message"]
        .as_str()
        .or(body["message"].as_str())
        .unwrap_or("It gave no reason");
    let mut message = own.to_owned();
    for secret in secrets {
        message = message.replace(secret, "…");
    }
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    // This finds which of some kinds the upstream has named as the error's `type`.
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
        // The server's own login has failed. A 401 would make our client renew its token in vain.
        401 | 419 => BadGateway.with(answered("it does not accept the connection's credentials")),
        // AWS and Databricks refuse a login with a 403 that lacks the protocol's error object.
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::reply;

    const ON_TABLE: StatusMeaning = StatusMeaning {
        missing: NoSuchTable,
        conflict: CommitFailed,
    };

    fn refusal(status: u16, kind: &str, message: &str) -> Reply {
        reply(
            status,
            &json!({"error": {"type": kind, "message": message}}),
        )
    }

    #[test]
    fn a_status_means_one_thing_for_a_read_and_perhaps_another_for_a_change() {
        for (status, on_read, on_change) in [
            (303, BadGateway, BadGateway),
            (400, BadRequest, BadRequest),
            (401, BadGateway, BadGateway),
            (403, Forbidden, Forbidden),
            (404, NoSuchTable, NoSuchTable),
            (405, Unsupported, Unsupported),
            (408, Unavailable, CommitStateUnknown),
            (409, CommitFailed, CommitFailed),
            (413, TooLarge, TooLarge),
            (418, BadGateway, BadGateway),
            (422, Unprocessable, Unprocessable),
            (429, Unavailable, Unavailable),
            (500, BadGateway, CommitStateUnknown),
            (501, Unsupported, Unsupported),
            (502, BadGateway, CommitStateUnknown),
            (503, Unavailable, CommitStateUnknown),
            (504, Unavailable, CommitStateUnknown),
        ] {
            let reply = refusal(status, "BaseException", "no");
            assert_eq!(
                fault(&reply, ON_TABLE, &[]).into_read_error().kind,
                on_read,
                "{status}"
            );
            assert_eq!(
                fault(&reply, ON_TABLE, &[]).into_change_error().kind,
                on_change,
                "{status}"
            );
        }
    }

    #[test]
    fn a_declared_type_counts_only_under_a_status_that_fits_it() {
        for (status, declared, expected) in [
            (404, "NoSuchNamespaceException", NoSuchNamespace),
            (409, "AlreadyExistsException", AlreadyExists),
            (400, "NamespaceNotEmptyException", NamespaceNotEmpty),
            (400, "NoSuchNamespaceException", BadRequest),
            (500, "CommitFailedException", CommitStateUnknown),
        ] {
            let error = fault(&refusal(status, declared, "no"), ON_TABLE, &[]).into_change_error();
            assert_eq!(error.kind, expected, "{status} {declared}");
        }
    }

    #[test]
    fn a_403_outside_the_envelope_is_about_our_login() {
        let reply = reply(403, &json!({"message": "The token has expired"}));
        let error = fault(&reply, ON_TABLE, &[]).into_read_error();
        assert_eq!(error.kind, BadGateway);
        assert_eq!(
            error.message,
            "The upstream answered 403: The token has expired"
        );
    }

    #[test]
    fn a_message_loses_our_secrets_and_is_cut_between_characters() {
        let message = |text: &str| {
            let reply = refusal(400, "BadRequestException", text);
            fault(&reply, ON_TABLE, &["hunter2".into()])
                .into_read_error()
                .message
        };
        assert_eq!(message("Bad token hunter2"), "Bad token …");
        assert_eq!(
            message(&"€".repeat(1000)),
            "€".repeat(MAX_MESSAGE_BYTES / 3)
        );
    }
}
