//! HTTP calls to an upstream, which always say whether a failed one may have arrived.

use std::time::Duration;

use bytes::Bytes;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_storage::GuardedHttp;
use reqwest::header::ETAG;
use reqwest::{Method, Request, RequestBuilder, StatusCode, Url};
use serde::Deserialize;

use crate::Settings;
use crate::fault::{Attempt, Fault};

const UPSTREAM: &str = "the upstream";
pub(crate) const MAX_REPLY_BYTES: usize = 256 << 20;
/// How often a call that was throttled, and so not carried out, is made again.
pub(crate) const THROTTLED_RETRIES: u32 = 5;
const FIRST_PAUSE_MS: u64 = 100;

#[derive(Clone)]
pub(crate) struct Transport {
    http: GuardedHttp,
    pub timeout: Duration,
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub etag: Option<String>,
    pub body: Bytes,
}

impl Reply {
    /// The error quotes nothing of the reply, which may hold credentials.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Attempt<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Fault::garbled(format_args!(
                "it is not the expected JSON, at line {} column {}",
                error.line(),
                error.column()
            ))
        })
    }
}

impl Transport {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        Ok(Self {
            http: settings.environment.http.clone(),
            timeout: settings.timeout()?,
        })
    }

    /// Gives up on a step that comes before the call, such as getting a token.
    pub async fn in_time<T>(&self, what: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| {
            ErrorKind::Unavailable.with(format!(
                "No answer within {} s when {what}",
                self.timeout.as_secs()
            ))
        };
        tokio::time::timeout(self.timeout, step)
            .await
            .map_err(late)?
    }

    pub async fn send(&self, request: Request) -> Attempt<Reply> {
        let (client, _) = self
            .http
            .request(Method::GET, request.url().clone())?
            .build_split();
        let sent = RequestBuilder::from_parts(client, request)
            .timeout(self.timeout)
            .send()
            .await;
        let mut reply = sent.map_err(|error| {
            let was_sent = !error.is_connect() && !error.is_builder();
            let error = nunatak_storage::Error::from_transport(UPSTREAM, &error.without_url());
            if was_sent {
                Fault::unanswered(error)
            } else {
                error.into()
            }
        })?;
        let body = GuardedHttp::read_body(UPSTREAM, &mut reply, MAX_REPLY_BYTES)
            .await
            .map_err(Fault::unanswered)?;
        let etag = reply
            .headers()
            .get(ETAG)
            .and_then(|etag| etag.to_str().ok())
            .map(str::to_owned);
        Ok(Reply {
            status: reply.status(),
            etag,
            body: body.into(),
        })
    }
}

pub(crate) fn json_request(
    method: Method,
    url: Url,
    content_type: &'static str,
    body: Option<Bytes>,
) -> Request {
    let mut request = Request::new(method, url);
    if let Some(body) = body {
        request.headers_mut().insert(
            reqwest::header::CONTENT_TYPE,
            reqwest::header::HeaderValue::from_static(content_type),
        );
        *request.body_mut() = Some(body.into());
    }
    request
}

/// A random pause that doubles with each retry.
pub(crate) async fn back_off(retry: u32) {
    let longest = FIRST_PAUSE_MS << retry.min(THROTTLED_RETRIES);
    tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
}

/// Follows a listing's page tokens to its end. `page` gives the items after a token, and the next token.
pub(crate) async fn all_pages<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<(Vec<T>, Option<String>)>>,
{
    let mut items = Vec::new();
    let mut token = None;
    let mut seen = std::collections::HashSet::new();
    loop {
        let (more, next) = page(token).await?;
        items.extend(more);
        match next.filter(|next| !next.is_empty()) {
            None => return Ok(items),
            Some(next) if seen.insert(next.clone()) => token = Some(next),
            Some(_) => return Err(Fault::garbled("its page tokens go round in a circle").of_read()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists a service that gives one item for each page, and the token `last` with its second page.
    async fn listing(last: Option<&str>) -> Result<Vec<u8>> {
        all_pages(|token| async move {
            Ok(match token {
                None => (vec![1], Some("second".to_owned())),
                Some(_) => (vec![2], last.map(str::to_owned)),
            })
        })
        .await
    }

    #[tokio::test]
    async fn a_listing_ends_at_a_missing_or_empty_token_and_fails_at_a_repeated_one() {
        assert_eq!(listing(None).await.unwrap(), [1, 2]);
        assert_eq!(listing(Some("")).await.unwrap(), [1, 2]);
        let error = listing(Some("second")).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadGateway);
    }
}
