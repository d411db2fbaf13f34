//! The `tower` layers that requests pass through, from the outside in:
//!
//! | Layer | Job |
//! |---|---|
//! | [`Observe`] | Gives the request its id, its log line and its metrics. |
//! | [`Compress`] | Compresses the reply. |
//! | [`LoadShed`] | Refuses the request if too many are in progress. |
//! | [`RunToEnd`] | Keeps a change running after a disconnect, and turns a panic into a 500. |
//! | [`Idempotent`] | On changing routes only: applies the `Idempotency-Key` header. |
//!
//! Each implements [`Middleware`], and [`layer`] makes a `tower::Layer` of it. They do not use
//! axum's `from_fn`, which for every request clones all the layers below it.

mod compress;
mod idempotent;
mod load_shed;
mod observe;
mod run_to_end;

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::extract::Request;
use axum::response::Response;
use futures_util::future::BoxFuture;
use tower::{Layer, Service};

pub use compress::Compress;
pub use idempotent::Idempotent;
pub use load_shed::LoadShed;
pub use observe::{Observe, Routine};
pub use run_to_end::RunToEnd;

type Reply = BoxFuture<'static, Result<Response, Infallible>>;

/// The service below a layer: the next layer, or the route's handler.
pub trait Inner:
    Service<Request, Response = Response, Error = Infallible, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S> Inner for S where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send + 'static>
        + Clone
        + Send
        + 'static
{
}

pub trait Middleware: Clone {
    /// Answers a request, usually by calling `inner`, which is ready for one call.
    fn around(&self, request: Request, inner: &mut impl Inner) -> Reply;
}

pub fn layer<M: Middleware>(middleware: M) -> MiddlewareLayer<M> {
    MiddlewareLayer(middleware)
}

#[derive(Clone)]
pub struct MiddlewareLayer<M>(M);

impl<M: Clone, S> Layer<S> for MiddlewareLayer<M> {
    type Service = MiddlewareService<M, S>;

    fn layer(&self, inner: S) -> Self::Service {
        MiddlewareService {
            middleware: self.0.clone(),
            inner,
        }
    }
}

#[derive(Clone)]
pub struct MiddlewareService<M, S> {
    middleware: M,
    inner: S,
}

impl<M: Middleware, S: Inner> Service<Request> for MiddlewareService<M, S> {
    type Response = Response;
    type Error = Infallible;
    type Future = Reply;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Reply {
        self.middleware.around(request, &mut self.inner)
    }
}
