//! Gives each request its id, its line in the log, its span and its share of the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use metrics::{counter, histogram};
use tracing::Instrument;

use super::{Inner, Middleware, Reply};
use crate::http::request_id::{self, RequestId};
use crate::telemetry::traces;

#[derive(Clone)]
pub struct Observe;

/// A handler adds this marker to its reply to have it logged at the `debug` level, like a read. It
/// is for routes that are not reads but are too frequent for the `info` level.
#[derive(Clone)]
pub struct Routine;

/// What is kept of a request until it is answered.
struct Observation {
    started: Instant,
    method: &'static str,
    is_read: bool,
    /// The route's pattern. The real path and query are never logged, because they hold users'
    /// names and can hold anything.
    route: Arc<str>,
}

impl Middleware for Observe {
    fn around(&self, mut request: Request, inner: &mut impl Inner) -> Reply {
        let route = request.extensions().get::<MatchedPath>();
        let observation = Observation {
            started: Instant::now(),
            method: method_label(request.method()),
            is_read: request.method().is_safe(),
            route: route.map_or("other", MatchedPath::as_str).into(),
        };
        let id = RequestId::choose(request.headers());
        let id_header = HeaderValue::from_str(&id.0);
        // The span has the level of errors, so that the id is on every line that is written at all.
        let span = tracing::error_span!("request", request_id = &*id.0);
        traces::describe_request(
            &span,
            request.headers(),
            observation.method,
            &observation.route,
        );
        request.extensions_mut().insert(id);

        let reply = span.in_scope(|| inner.call(request));
        let observed = async move {
            let mut response = reply.await?;
            if let Ok(id) = id_header {
                response.headers_mut().insert(request_id::HEADER, id);
            }
            observation.finish(&response);
            Ok(response)
        };
        Box::pin(observed.instrument(span))
    }
}

impl Observation {
    fn finish(self, response: &Response) {
        let Self {
            started,
            method,
            is_read,
            route,
        } = self;
        let seconds = started.elapsed().as_secs_f64();
        let status = response.status().as_u16();
        traces::describe_reply(response.status());

        // Engines probe for names all the time, so a read that finds nothing is routine too.
        let is_routine_read = is_read && (status < 400 || status == StatusCode::NOT_FOUND);
        if is_routine_read || response.extensions().get::<Routine>().is_some() {
            tracing::debug!(method, route = &*route, status, seconds, "answered");
        } else {
            tracing::info!(method, route = &*route, status, seconds, "answered");
        }
        histogram!(
            "nunatak_http_request_duration_seconds",
            "method" => method,
            "route" => Arc::clone(&route),
        )
        .record(seconds);
        counter!(
            "nunatak_http_requests_total",
            "method" => method,
            "route" => route,
            "status" => status.to_string(),
        )
        .increment(1);
    }
}

/// A client can make up a method, and each new label would be a new series of metrics.
fn method_label(method: &Method) -> &'static str {
    let known = ["GET", "HEAD", "POST", "PUT", "DELETE"];
    known
        .into_iter()
        .find(|known| *known == method.as_str())
        .unwrap_or("other")
}
