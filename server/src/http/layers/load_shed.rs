//! Refuses a request with 503 if the server already has as many in progress as it allows, and
//! counts the memory of its reply.

use axum::extract::Request;
use axum::response::IntoResponse;

use super::{Inner, Middleware, Reply};
use crate::http::capacity::count_reply;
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
                    let (parts, body) = request.into_parts();
                    let refusal = body::refuse(&parts, body, refusal).await;
                    Ok(ApiError(refusal).into_response())
                });
            }
        };
        // Only a change has a body to make room for, or can outlast its connection.
        let is_read = request.method().is_safe();
        if let Some(share) = &share
            && !is_read
        {
            request.extensions_mut().insert(share.clone());
        }
        let reply = inner.call(request);
        Box::pin(async move {
            let response = reply.await?;
            // Probes have no share, and their replies are never refused.
            let Some(_held_until_answered) = share else {
                return Ok(response);
            };
            let counted = count_reply(response, is_read).await;
            Ok(counted.unwrap_or_else(|refusal| ApiError(refusal).into_response()))
        })
    }
}
