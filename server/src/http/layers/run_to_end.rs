//! Runs each change in a task of its own, and turns any handler's panic into a 500.
//!
//! hyper drops a handler when its client disconnects. That must not stop a commit between writing
//! its metadata file and swapping its pointer. But a commit that is still waiting for its turn is
//! told of the disconnect, and then gives up its place.

use std::panic::AssertUnwindSafe;

use axum::extract::Request;
use futures_util::FutureExt;
use nunatak_catalog::client;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Inner, Middleware, Reply};
use crate::http::AppState;
use crate::http::capacity::Share;
use crate::http::error::crashed;

#[derive(Clone)]
pub struct RunToEnd(pub AppState);

impl Middleware for RunToEnd {
    fn around(&self, mut request: Request, inner: &mut impl Inner) -> Reply {
        if request.method().is_safe() {
            let read = AssertUnwindSafe(inner.call(request)).catch_unwind();
            return Box::pin(read.map(|outcome| outcome.unwrap_or_else(|_| Ok(crashed()))));
        }
        // A change keeps its share of the capacity until it ends, even if its client has gone.
        let share = request.extensions().get::<Share>().cloned();
        // Routes are declared before there is a state, so their `Idempotent` layer gets it from
        // here.
        request.extensions_mut().insert(self.0.clone());
        let reply = inner.call(request);
        let change = async move {
            let _held_until_done = share;
            reply.await
        };
        let departure = CancellationToken::new();
        let client_is_there = departure.clone().drop_guard();
        let change = client::serve(departure, change);
        let task = self.0.changes.spawn(change.in_current_span());
        Box::pin(async move {
            let _until_dropped = client_is_there;
            task.await.unwrap_or_else(|_| Ok(crashed()))
        })
    }
}
