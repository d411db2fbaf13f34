//! Calls a cloud's token service, and passes a refusal on in the cloud's own words.
//!
//! Those words are often all that tells one cause from another. But a reply may also quote the
//! request, so anything in them that could be a secret is taken out first.

use std::time::Duration;

use reqwest::{Request, RequestBuilder};
use serde_json::Value;

use crate::http::{error_code, read_answer, refusal};
use crate::throttling::Backoff;
use crate::{Error, Result};

const REPEATS: usize = 2;
/// A call that has failed more slowly than this is not repeated, because a client is waiting.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_WORDS_CHARACTERS: usize = 500;
/// A run of this many characters without a break is taken for a token. No name in a cloud is as
/// long, and no session token or JWT is shorter.
const TOKEN_LENGTH: usize = 100;
const SECRET_HEADERS: [&str; 2] = ["authorization", "x-amz-security-token"];
const SECRET_FIELDS: [&str; 5] = [
    "assertion",
    "client_secret",
    "refresh_token",
    "subject_token",
    "ExternalId",
];
/// Shorter text would be found inside ordinary words.
const SHORTEST_SECRET: usize = 8;
const REDACTED: &str = "[redacted]";

/// Sends a request, and returns the body of a successful reply. Throttling and outages are given two
/// more tries. Errors name the `service`.
pub(crate) async fn call(service: &str, request: RequestBuilder) -> Result<String> {
    let mut backoff = Backoff::new(PATIENCE);
    for _ in 0..REPEATS {
        let Some(copy) = request.try_clone() else {
            break;
        };
        match call_once(service, copy).await {
            Err(Error::Failed { .. }) if backoff.pause().await => {}
            outcome => return outcome,
        }
    }
    call_once(service, request).await
}

async fn call_once(service: &str, request: RequestBuilder) -> Result<String> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| Error::from_transport(service, &error.without_url()))?;
    let secrets = secrets_in(&request);
    let (status, body) = read_answer(service, RequestBuilder::from_parts(client, request)).await?;
    if status.is_success() {
        return Ok(body);
    }
    Err(explained_refusal(service, status, &body, &secrets))
}

/// Makes the error for a reply that is no success, with the service's own words.
pub(crate) fn explained_refusal(
    service: &str,
    status: reqwest::StatusCode,
    body: &str,
    secrets: &[String],
) -> Error {
    let words = message_in(body).map(|message| format!(": {}", without_secrets(&message, secrets)));
    let details = error_code(body) + &words.unwrap_or_default();
    refusal(service, status, &details)
}

fn secrets_in(request: &Request) -> Vec<String> {
    let headers = SECRET_HEADERS.iter().filter_map(|name| {
        let value = request.headers().get(*name)?.to_str().ok()?;
        // The last word of an `Authorization` header is its token or signature.
        Some(value.rsplit(' ').next()?.to_owned())
    });
    let body = request.body().and_then(reqwest::Body::as_bytes);
    let fields = form_urlencoded::parse(body.unwrap_or_default())
        .filter(|(name, _)| SECRET_FIELDS.contains(&name.as_ref()))
        .map(|(_, value)| value.into_owned());
    headers.chain(fields).collect()
}

/// Finds the message in an error of AWS or Azure Storage, of OAuth, or of Google's APIs.
fn message_in(body: &str) -> Option<String> {
    if let Some((_, rest)) = body.split_once("<Message>") {
        let escaped = rest.split('<').next()?;
        return Some(quick_xml::escape::unescape(escaped).ok()?.into_owned());
    }
    let json: Value = serde_json::from_str(body).ok()?;
    let message = json["error_description"].as_str();
    Some(message.or(json["error"]["message"].as_str())?.to_owned())
}

/// Returns the start of a message's first line, without the `secrets` and without anything that
/// looks like a token. Later lines hold request ids, or quote the request.
pub(crate) fn without_secrets(message: &str, secrets: &[String]) -> String {
    let first_line = message.trim_start().split(char::is_control).next();
    let mut text = first_line.unwrap_or_default().to_owned();
    for secret in secrets {
        if secret.len() >= SHORTEST_SECRET {
            text = text.replace(secret, REDACTED);
        }
    }
    let is_break = |c: char| !c.is_ascii_alphanumeric() && !"+/=_.%-".contains(c);
    let runs = text.split(is_break).filter(|run| run.len() >= TOKEN_LENGTH);
    let redacted = runs.fold(text.clone(), |text, run| text.replace(run, REDACTED));
    redacted.chars().take(MAX_WORDS_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use reqwest::StatusCode;

    use super::*;

    fn explained(body: &str, secret: &str) -> String {
        explained_refusal("STS", StatusCode::FORBIDDEN, body, &[secret.to_owned()]).to_string()
    }

    #[test]
    fn each_clouds_words_are_passed_on() {
        for (body, ending) in [
            (
                "<Error><Code>AccessDenied</Code><Message>User: a&amp;b is not</Message></Error>",
                "(AccessDenied): User: a&b is not",
            ),
            (
                r#"{"error": "invalid_client", "error_description": "AADSTS70: Old.\r\nTrace: 1"}"#,
                "(invalid_client): AADSTS70: Old.",
            ),
            (
                r#"{"error": {"status": "PERMISSION_DENIED", "message": "Permission denied"}}"#,
                "(PERMISSION_DENIED): Permission denied",
            ),
            ("<html>A gateway's page</html>", "403 Forbidden"),
        ] {
            let message = explained(body, "");
            assert!(message.ends_with(ending), "{message}");
        }
    }

    #[test]
    fn what_was_sent_and_what_looks_like_a_token_are_taken_out() {
        let token = "Ab3/+".repeat(30);
        let body = format!("<Message>Bad 'our-secret' and token={token}, sorry\nmore</Message>");
        let message = explained(&body, "our-secret");
        assert!(
            message.ends_with(": Bad '[redacted]' and [redacted], sorry"),
            "{message}"
        );
    }
}
