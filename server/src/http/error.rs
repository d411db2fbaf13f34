//! Turns errors into replies. Every error is sent in Iceberg's JSON envelope, including those that
//! the router itself raises.

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::error::{ErrorModel, ErrorResponse};
use nunatak_catalog::{Error, ErrorKind};

use super::json::Json;

/// Messages are cut to this length, because they quote what the client sent, which may be huge.
const MAX_MESSAGE_BYTES: usize = 4096;

/// An error as a handler returns it.
pub struct ApiError(pub Error);

pub type ApiResult<T> = Result<T, ApiError>;

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Error { kind, mut message } = self.0;
        let (code, error_type) = kind.wire_form();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        if code >= 500 {
            tracing::error!(code, error = ?message, "a request failed");
        }
        let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = ErrorResponse {
            error: ErrorModel {
                message: message.clone(),
                error_type: error_type.into(),
                code,
            },
        };
        let mut response = (status, Json(body)).into_response();
        // The console reads this extension to show the error as a page.
        response.extensions_mut().insert(Error { kind, message });
        let header = match kind {
            ErrorKind::Unauthenticated => Some((WWW_AUTHENTICATE, "Bearer")),
            ErrorKind::Unavailable | ErrorKind::TooManyRequests => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        if let Some((name, value)) = header {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

pub async fn no_such_route(method: Method, uri: Uri) -> ApiError {
    let message = format!(
        "No route for {method} {}; /openapi.json lists the routes",
        uri.path()
    );
    ErrorKind::NotFound.with(message).into()
}

pub async fn method_not_allowed(method: Method) -> ApiError {
    ErrorKind::MethodNotAllowed
        .with(format!("This route does not take {method}"))
        .into()
}

/// The answer when a handler panics. No known input makes one do so.
pub fn crashed() -> Response {
    ApiError(ErrorKind::Internal.with("The request failed unexpectedly; see the server's log"))
        .into_response()
}
