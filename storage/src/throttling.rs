//! Waits out a store that asks its clients to slow down, and notices one that has gone silent.
//!
//! `object_store` repeats a failed request a few times within seconds, which suits a client that is
//! waiting. Background work can afford more *patience*. Its requests are repeated here, below
//! `object_store`, so that one loop serves reads, writes, listings and the parts of uploads alike.
//!
//! A throttled write may still have taken effect. Repeating it is no different from the retries
//! that `object_store` makes, for which [`crate::Storage::create_exclusively`] is already prepared.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use object_store::client::{HttpError, HttpRequest, HttpResponse};
use reqwest::{Method, StatusCode};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The growing pauses between the repeats of one throttled request.
pub(crate) struct Backoff {
    started: Instant,
    patience: Duration,
    pause: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self {
            started: Instant::now(),
            patience,
            pause: FIRST_PAUSE,
        }
    }

    /// Pauses before the next repeat, or returns false if the patience has run out. The pause is
    /// random, so that requests which were throttled together do not return together.
    pub async fn pause(&mut self) -> bool {
        if self.started.elapsed() >= self.patience {
            return false;
        }
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        true
    }
}

/// Whether a store's reply, or an error message that quotes it, has an error code for throttling.
/// MinIO's codes add a word to S3's, as in `SlowDownWrite`.
pub(crate) fn has_throttling_code(text: &str) -> bool {
    text.contains("<Code>SlowDown") || text.contains("<Code>ServerBusy")
}

/// Whether the reply to a bulk delete has refused this one key for the moment. `object_store` gives
/// the reason only at the end of its message: S3's error code, or Azure's status.
pub(crate) fn is_key_deferred(error: &object_store::Error) -> bool {
    let text = error.to_string();
    text.rsplit_once("(code: ").is_some_and(|(_, code)| {
        ["SlowDown", "InternalError", "503"]
            .iter()
            .any(|known| code.starts_with(known))
    })
}

/// A store's reply to one request.
pub(crate) struct Reply {
    pub response: HttpResponse,
    pub is_throttled: bool,
}

impl Reply {
    /// Looks into the reply, and reads its body only if that can hold an error code.
    pub async fn examine(request: &HttpRequest, response: HttpResponse) -> Result<Self, HttpError> {
        let status = response.status();
        let is_unavailable = status == StatusCode::SERVICE_UNAVAILABLE;
        // S3 sends the status of a copy, a bulk delete or the end of an upload before it knows the
        // outcome.
        let is_provisional = status == StatusCode::OK
            && (request.method() == Method::POST
                || request.headers().contains_key("x-amz-copy-source"));
        if !is_unavailable && !is_provisional {
            return Ok(Self {
                response,
                is_throttled: status == StatusCode::TOO_MANY_REQUESTS,
            });
        }
        let (head, body) = response.into_parts();
        let mut body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        let is_bulk_delete = text.contains("<DeleteResult");
        // The reply to a HEAD has no body that could tell throttling from an outage.
        let is_throttled =
            request.method() == Method::HEAD || (has_throttling_code(&text) && !is_bulk_delete);
        if is_bulk_delete {
            // `object_store` fails the whole batch if it sees one of these words anywhere, even in
            // a key. Spelled as XML character references, they reach it as each key's own outcome.
            body = text
                .replace("SlowDown", "Slow&#68;own")
                .replace("InternalError", "Internal&#69;rror")
                .into();
        }
        Ok(Self {
            response: HttpResponse::from_parts(head, body.into()),
            is_throttled,
        })
    }
}

/// Measures for how long a store has left its requests without a useful answer.
#[derive(Debug, Default)]
pub(crate) struct Silence(Mutex<Waiting>);

#[derive(Debug, Default)]
struct Waiting {
    requests: usize,
    /// When the present silence began. It outlasts a request that fails, so that it spans retries.
    since: Option<Instant>,
}

/// A request that is waiting for its answer.
pub(crate) struct Unanswered<'a>(&'a Silence);

impl Silence {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_request(&self) -> Unanswered<'_> {
        let mut waiting = self.waiting();
        waiting.requests += 1;
        waiting.since.get_or_insert_with(Instant::now);
        Unanswered(self)
    }

    pub fn length(&self) -> Duration {
        let waiting = self.waiting();
        match waiting.since {
            Some(since) if waiting.requests > 0 => since.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

impl Unanswered<'_> {
    pub fn answered(self) {
        let mut waiting = self.0.waiting();
        let are_others_waiting = waiting.requests > 1;
        waiting.since = are_others_waiting.then(Instant::now);
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.waiting().requests -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_wait_takes_few_repeats_and_ends() {
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_mins(2));
        let mut repeats = 0;
        while backoff.pause().await {
            repeats += 1;
        }
        assert!((24..60).contains(&repeats), "{repeats} repeats");
        assert!((120..=125).contains(&started.elapsed().as_secs()));
        assert!(!Backoff::new(Duration::ZERO).pause().await);
    }

    #[tokio::test]
    async fn an_outage_is_not_taken_for_throttling() {
        for (method, status, body, is_throttled) in [
            (
                Method::GET,
                503,
                "<Error><Code>ServerBusy</Code></Error>",
                true,
            ),
            (
                Method::PUT,
                503,
                "<Error><Code>SlowDownWrite</Code></Error>",
                true,
            ),
            (
                Method::POST,
                200,
                "<Error><Code>SlowDown</Code></Error>",
                true,
            ),
            (Method::GET, 429, "", true),
            (Method::HEAD, 503, "", true),
            (Method::GET, 503, "<html>No healthy upstream</html>", false),
            (Method::GET, 200, "<Code>SlowDown</Code>", false),
        ] {
            let mut request = HttpRequest::new(Vec::new().into());
            *request.method_mut() = method;
            let mut response = HttpResponse::new(body.to_owned().into());
            *response.status_mut() = StatusCode::from_u16(status).unwrap();
            let reply = Reply::examine(&request, response).await.unwrap();
            assert_eq!(reply.is_throttled, is_throttled, "{status} {body}");
            assert_eq!(reply.response.into_body().bytes().await.unwrap(), body);
        }
    }
}
