//! What all routes share: the listener, the middleware, the extractors and the forms of a reply.
//!
//! `listener` accepts connections and hands each request to the router. The request passes the
//! `layers`, and reaches a handler. The handler's arguments are extractors, which authenticate the
//! caller (`extract`), read the names in the path (`address`) and parse the body (`intake`, `json`).
//! A handler returns `Json`, stored metadata in pieces (`framed`), or an `ApiError`.

pub mod address;
mod aliases;
pub mod body;
mod capacity;
mod connections;
pub mod error;
pub mod extract;
pub mod framed;
pub mod intake;
pub mod json;
pub mod layers;
mod listener;
mod metered;
pub mod replay;
pub mod request_id;
mod tls;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use nunatak_catalog::Name;
use nunatak_service::authn::Authenticator;
use nunatak_service::gate::Gate;
use nunatak_service::idempotency::Idempotency;
use tokio_util::task::TaskTracker;

use crate::telemetry::Metrics;

pub use capacity::Capacity;
pub use listener::Socket;
pub use nunatak_api_spec::CATALOG_PATH;

pub const CONSOLE_PATH: &str = "/console";

/// What handlers and layers work with.
pub struct Services {
    pub authenticator: Authenticator,
    pub gate: Arc<Gate>,
    /// The catalog for a client that names no warehouse.
    pub default_catalog: Name,
    /// The address at which clients reach the server, if the settings give one.
    pub public_url: Option<String>,
    pub has_tls: bool,
    /// How long the plan of a scan is kept.
    pub plan_lifetime: Duration,
    /// `None` if the metrics have a port of their own.
    pub metrics: Option<Metrics>,
    /// The changes in progress, which a shutdown waits for.
    pub changes: TaskTracker,
    pub capacity: Capacity,
    pub idempotency: Idempotency,
    /// The router itself, so that a repeated change can be answered with a read.
    pub router: OnceLock<Router>,
}

/// The state of every route. It is a type of our own so that the service's types can be extractors.
#[derive(Clone)]
pub struct AppState(pub Arc<Services>);

impl std::ops::Deref for AppState {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0
    }
}
