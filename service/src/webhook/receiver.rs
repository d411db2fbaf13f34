//! Posts an event to a webhook's receiver, and reads its answer, as the Standard Webhooks
//! specification describes.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;
use nunatak_api_spec::management::CloudEvent;
use nunatak_catalog::{Error, ErrorKind, Result, now_ms};
use nunatak_storage::GuardedHttp;
use nunatak_store::WebhookDefinition;
use nunatak_store::sealing::Sealer;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use super::Secrets;

/// The longest pause that a receiver can ask for, so that one wrong header cannot silence a webhook.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_REPLY_BYTES: usize = 64 << 10;

/// When the receiver wants the next attempt. A greater value is a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    NotBefore(Duration),
    Never,
}

/// Why an event has not been delivered.
pub struct Failure {
    pub message: String,
    pub retry: Retry,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            message: error.message,
            retry: Retry::NotBefore(Duration::ZERO),
        }
    }
}

/// The endpoint of one webhook.
pub struct Receiver<'a> {
    http: &'a GuardedHttp,
    /// This has the secret query, so only its authority may go into a message.
    url: Url,
    secrets: Secrets,
}

impl<'a> Receiver<'a> {
    /// How long a receiver has to answer one request.
    pub const TIMEOUT: Duration = Duration::from_secs(15);

    pub fn new(
        http: &'a GuardedHttp,
        sealer: &Sealer,
        webhook: &WebhookDefinition,
    ) -> Result<Self> {
        let secrets = Secrets::unseal(sealer, &webhook.secret)?;
        let mut url = http.endpoint("url", &webhook.settings.url)?;
        url.set_query(secrets.query());
        Ok(Self { http, url, secrets })
    }

    /// Posts one event.
    pub async fn send(&self, event: CloudEvent) -> Result<(), Failure> {
        let outcome = self.call(self.signed_request(&event)?).await;
        let label = if outcome.is_ok() {
            "delivered"
        } else {
            "failed"
        };
        metrics::counter!("nunatak_webhook_requests_total", "outcome" => label).increment(1);
        outcome
    }

    fn signed_request(&self, event: &CloudEvent) -> Result<RequestBuilder> {
        let body = serde_json::to_string(event)
            .map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
        let now = now_ms();
        let seconds = now / 1000;
        let signed = format!("{}.{seconds}.{body}", event.id);
        let signature = |key: &Vec<u8>| {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
            format!("v1,{}", STANDARD.encode(tag))
        };
        let signatures: Vec<_> = self
            .secrets
            .signing_keys(now)
            .iter()
            .map(signature)
            .collect();
        Ok(self
            .http
            .request(Method::POST, self.url.clone())?
            .timeout(Self::TIMEOUT)
            .headers(self.secrets.header_map()?)
            .header("webhook-id", &event.id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", signatures.join(" "))
            .header(CONTENT_TYPE, "application/cloudevents+json; charset=utf-8")
            .body(body))
    }

    async fn call(&self, request: RequestBuilder) -> Result<(), Failure> {
        let host = self.url.authority();
        let mut reply = request.send().await.map_err(|error| {
            Error::from(nunatak_storage::Error::from_transport(
                host,
                &error.without_url(),
            ))
        })?;
        // The body is read only so that the connection can be used again. Nothing of it is passed
        // on, because it may repeat the query or a header.
        let _ = GuardedHttp::read_body(host, &mut reply, MAX_REPLY_BYTES).await;
        let answered = format!("{host} answered {}", reply.status());
        match reply.status() {
            status if status.is_success() => Ok(()),
            StatusCode::GONE => Err(Failure {
                message: format!(
                    "{answered}, so delivery has stopped until the webhook is updated"
                ),
                retry: Retry::Never,
            }),
            _ => Err(Failure {
                message: answered,
                retry: Retry::NotBefore(retry_after(&reply).unwrap_or_default()),
            }),
        }
    }
}

fn retry_after(reply: &Response) -> Option<Duration> {
    pause_until(reply.headers().get(RETRY_AFTER)?.to_str().ok()?, now_ms())
}

/// Reads the value of `Retry-After`, which is a number of seconds or a date.
fn pause_until(value: &str, now_ms: i64) -> Option<Duration> {
    let pause = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let time = DateTime::parse_from_rfc2822(value).ok()?.timestamp_millis();
            Duration::from_millis(u64::try_from(time - now_ms).ok()?)
        }
    };
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let seconds = |value| pause_until(value, 60_000).map(|pause| pause.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:03:00 GMT"), Some(120));
        for useless in ["Thu, 01 Jan 1970 00:00:00 GMT", "-1", "soon", ""] {
            assert_eq!(seconds(useless), None);
        }
    }
}
