//! Gives each request its id, its line in the log and its share of the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method};
use axum::response::Response;
use metrics::{counter, histogram};
use tracing::Instrument;

use super::request_id::{self, RequestId};

/// A client can make up a method, and each would be a new series.
fn method_label(method: &Method) -> &'static str {
    ["GET", "HEAD", "POST", "PUT", "DELETE"]
        .into_iter()
        .find(|known| *known == method.as_str())
        .unwrap_or("other")
}

pub async fn observe<F>(mut request: Request, rest: impl FnOnce(Request) -> F) -> Response
where
    F: Future<Output = Response>,
{
    let started = Instant::now();
    let id = RequestId::choose(request.headers());
    let method = method_label(request.method());
    let is_read = request.method().is_safe();
    // The route's pattern, since a real path holds names and a query can hold anything.
    let route: Arc<str> = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("other", MatchedPath::as_str)
        .into();
    let header = HeaderValue::from_str(&id.0).map(|value| (request_id::HEADER, value));
    // At the level of errors, so that the id is on every line that is written at all.
    let span = tracing::error_span!("request", request_id = &*id.0);
    request.extensions_mut().insert(id);
    let mut response = rest(request).instrument(span.clone()).await;
    response.headers_mut().extend(header);

    let status = response.status().as_u16();
    let seconds = started.elapsed().as_secs_f64();
    span.in_scope(|| {
        if is_read && (status < 400 || status == 404) || route.ends_with("/sign") && status < 400 {
            tracing::debug!(method, route = &*route, status, seconds, "answered")
        } else {
            tracing::info!(method, route = &*route, status, seconds, "answered")
        }
    });
    histogram!("nunatak_http_request_duration_seconds", "method" => method, "route" => Arc::clone(&route))
        .record(seconds);
    counter!("nunatak_http_requests_total", "method" => method, "route" => route, "status" => status.to_string()).increment(1);
    response
}
