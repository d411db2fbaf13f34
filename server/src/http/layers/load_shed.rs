//! Refuses a request with 503 if the server already has as many in progress as it allows.

use axum::extract::Request;
use axum::response::IntoResponse;

use super::{Inner, Middleware, Reply};
use crate::http::error::ApiError;
use crate::http::{AppState, body};

#[derive(Clone)]
pub struct LoadShed(pub AppState);

impl Middleware for LoadShed {
    fn around(&self, mut request: Request, inner: &mut impl Inner) -> Reply {
        let share = match self.0.capacity.admit(&request) {
            Ok(share) => share,
            Err(refusal) => {
                return Box::pin(async {
                    let refusal = body::refuse(request, refusal).await;
                    Ok(ApiError(refusal).into_response())
                });
            }
        };
        // Only a change has a body to make room for, or can outlast its connection.
        if let Some(share) = &share
            && !request.method().is_safe()
        {
            request.extensions_mut().insert(share.clone());
        }
        let reply = inner.call(request);
        Box::pin(async move {
            let _held_until_answered = share;
            reply.await
        })
    }
}
