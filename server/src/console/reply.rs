//! What a handler takes from a form, and what it answers. `frame` turns the answer into HTTP.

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
    /// A template's name, and what it shows.
    Page(&'static str, Value),
    /// A path within the console.
    GoTo(String),
}

pub type Answer = ApiResult<Reply>;

impl Reply {
    /// The page that it leads to confirms the change, in words that `layout.html` has for `what`.
    pub fn done(path: &str, what: &str) -> Self {
        Self::GoTo(format!("{path}?done={what}"))
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::default();
        response.extensions_mut().insert(self);
        response
    }
}

/// The fields of a form whose token `frame` has checked. There is no other way to a request's body.
#[derive(Clone)]
pub struct Form(pub Query);

impl<S: Sync> FromRequestParts<S> for Form {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(parts
            .extensions
            .remove()
            .ok_or_else(|| ErrorKind::Internal.with("The page has no form"))?)
    }
}

impl Form {
    /// Without the spaces that come with pasting. Empty if it is absent.
    pub fn text(&self, field: &str) -> &str {
        self.0.get(field).unwrap_or_default().trim()
    }

    pub fn optional(&self, field: &str) -> Option<String> {
        Some(self.text(field).to_owned()).filter(|text| !text.is_empty())
    }

    /// Of something that exists, and that the page has offered.
    pub fn chosen(&self, field: &str) -> Result<Name> {
        Name::new(self.decoded::<String>(field)?)
    }

    /// A field that a template has filled with the `encoded` filter.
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
