//! HTTP calls to an upstream. A call that fails always says whether it may have arrived.

use std::time::Duration;

use bytes::Bytes;
use nunatak_catalog::memory::Buffer;
use nunatak_catalog::{ErrorKind, Result, cpu};
use nunatak_storage::GuardedHttp;
use reqwest::header::ETAG;
use reqwest::{Method, Request, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;

use crate::Settings;
use crate::fault::{Attempt, Fault};

const UPSTREAM: &str = "the upstream";
pub(crate) const MAX_REPLY_BYTES: usize = 256 << 20;
/// How often a throttled call is made again. That is safe, since the upstream did not act on it.
pub(crate) const THROTTLED_RETRIES: u32 = 5;
const FIRST_PAUSE_MS: u64 = 100;

/// Sends requests through the outbound guard, each within the connection's time limit.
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
    /// Parses the body. The error quotes none of it, because it may hold credentials.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Attempt<T> {
        cpu::run(self.body.len(), || serde_json::from_slice(&self.body)).map_err(|error| {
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

    /// Puts the time limit on a step that comes before the call, such as getting a token. `what`
    /// completes the error's words "when …".
    pub async fn in_time<T>(&self, what: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
        let timed_out = |_| {
            ErrorKind::Unavailable.with(format!(
                "No answer within {} s when {what}",
                self.timeout.as_secs()
            ))
        };
        tokio::time::timeout(self.timeout, step)
            .await
            .map_err(timed_out)?
    }

    /// Sends a request once, and returns the reply whatever its status.
    pub async fn send(&self, request: Request) -> Attempt<Reply> {
        // This has the guard check the address, and gets the guarded client. The method is unused.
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
        let body = read_body(&mut reply).await.map_err(Fault::unanswered)?;
        let etag = reply
            .headers()
            .get(ETAG)
            .and_then(|etag| etag.to_str().ok())
            .map(str::to_owned);
        Ok(Reply {
            status: reply.status(),
            etag,
            body,
        })
    }
}

/// Reads a reply into the working memory.
async fn read_body(reply: &mut Response) -> Result<Bytes> {
    let too_large = || {
        ErrorKind::Unavailable.with(format!(
            "The upstream's reply is larger than {MAX_REPLY_BYTES} bytes"
        ))
    };
    let announced = usize::try_from(reply.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
    if announced > MAX_REPLY_BYTES {
        return Err(too_large());
    }
    let broken = |error: reqwest::Error| {
        nunatak_storage::Error::from_transport(UPSTREAM, &error.without_url())
    };
    let mut body = Buffer::new(announced, "The upstream's reply").await?;
    while let Some(chunk) = reply.chunk().await.map_err(broken)? {
        if body.length() + chunk.len() > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        body.append(&chunk).await?;
    }
    Ok(body.finish())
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

/// Sleeps for a random time that doubles with each retry.
pub(crate) async fn back_off(retry: u32) {
    let longest = FIRST_PAUSE_MS << retry.min(THROTTLED_RETRIES);
    tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
}

/// Follows a listing's page tokens to its end. `page` takes a token, and returns that page's items
/// and the next token.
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
            Some(_) => {
                return Err(
                    Fault::garbled("its page tokens go round in a circle").into_read_error()
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists a service that gives one item for each page, and the token `last` with its second
    /// page.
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
