//! The other paths at which Polaris serves a route, and which scripts and health checks therefore use.
//!
//! A path has to be put right before the router chooses a route, which is earlier than any layer runs.

use axum::http::Uri;

/// Returns the usual form of a request's address, or `None` if it has that form already.
pub fn usual_form(uri: &Uri) -> Option<Uri> {
    let given = uri.path();
    let trimmed = given.strip_suffix('/').filter(|path| !path.is_empty());
    let path = match trimmed.unwrap_or(given) {
        "/q/health" | "/q/health/ready" | "/q/health/started" => "/health/ready",
        "/q/health/live" => "/health/live",
        "/q/metrics" => "/metrics",
        _ => trimmed?,
    };
    match uri.query() {
        Some(query) => format!("{path}?{query}").parse().ok(),
        None => path.parse().ok(),
    }
}
