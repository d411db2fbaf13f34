//! The [`Form`] that a handler reads, and the [`Reply`] that it returns. `frame` makes the form
//! from the request's body, and turns the reply into HTTP.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use nunatak_catalog::{Error, ErrorKind, Name, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::http::error::{ApiError, ApiResult};
use crate::http::extract::{Query, decode};

#[derive(Clone)]
pub enum Reply {
    /// Renders the template of this name with these values.
    Page(&'static str, Value),
    /// Redirects to this path within the console.
    GoTo(String),
}

pub type Answer = ApiResult<Reply>;

impl Reply {
    /// Redirects to `path` after a change. That page then shows a confirmation, whose text
    /// `layout.html` looks up by the key `what`.
    pub fn done(path: &str, what: &str) -> Self {
        Self::GoTo(format!("{path}?done={what}"))
    }
}

/// The response is empty, and carries the reply in its extensions for `frame` to render.
impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::default();
        response.extensions_mut().insert(self);
        response
    }
}

/// The fields of a form whose token `frame` has checked. A handler has no other way to read a
/// request's body.
#[derive(Clone)]
pub struct Form(pub Query);

impl<S: Sync> FromRequestParts<S> for Form {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let form = parts.extensions.remove::<Self>();
        form.ok_or_else(|| ErrorKind::Internal.with("The page has no form").into())
    }
}

impl Form {
    /// A field's text, trimmed of the spaces that come with pasting. An absent field is empty.
    pub fn text(&self, field: &str) -> &str {
        self.0.get(field).unwrap_or_default().trim()
    }

    /// A field's text, or `None` if the field is empty or absent.
    pub fn optional(&self, field: &str) -> Option<String> {
        match self.text(field) {
            "" => None,
            text => Some(text.to_owned()),
        }
    }

    /// The name of an existing object that the visitor chose on the page. The page has encoded the
    /// name, so it comes back exactly, even if it begins or ends with a space.
    pub fn chosen(&self, field: &str) -> Result<Name> {
        Name::new(self.decoded::<String>(field)?)
    }

    /// Reads a field that a template has filled with the `encoded` filter.
    pub fn decoded<T: DeserializeOwned>(&self, field: &str) -> Result<T> {
        serde_json::from_str(&decode(self.text(field))?)
            .map_err(|error| ErrorKind::BadRequest.with(format!("{field}: {error}")))
    }

    pub fn is_set(&self, field: &str) -> bool {
        self.optional(field).is_some()
    }

    /// Which of the page's buttons was pressed.
    pub fn intent(&self) -> &str {
        self.text("intent")
    }

    pub fn unknown_intent() -> Error {
        ErrorKind::BadRequest.with("The form does not say what to do")
    }
}
