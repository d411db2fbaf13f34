//! Sends stored metadata between a short prefix and suffix, without parsing or copying it.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use nunatak_api_spec::delegation::TableAccess;
use nunatak_api_spec::management::ReadRestrictions;
use nunatak_catalog::Loaded;
use nunatak_service::operations::delegation::Delegated;
use serde::Serialize;

use crate::http::error::crashed;
use crate::http::framed::Framed;
use crate::http::json::JSON_TYPE;

/// A `LoadTableResult` or a `LoadViewResult`.
pub struct MetadataReply(pub Delegated);

/// The part of a reply that depends on the caller.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Particulars<'a> {
    #[serde(flatten)]
    access: &'a TableAccess,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_restrictions: Option<&'a ReadRestrictions>,
}

/// A reply that gives no access to files, as for a view or for the result of a commit.
impl From<Loaded> for MetadataReply {
    fn from(loaded: Loaded) -> Self {
        Self(Delegated {
            loaded,
            access: TableAccess::default(),
            read_restrictions: None,
        })
    }
}

impl MetadataReply {
    /// A reply that delegates access has a different tag. Otherwise a caller who has lost its data
    /// privilege would be told that its copy, with the credentials in it, is still current.
    fn etag(&self) -> Option<String> {
        let mark = if self.0.access.is_delegated() {
            "-delegated"
        } else {
            ""
        };
        self.0
            .loaded
            .version
            .map(|version| format!("\"{:032x}{mark}\"", version.tag))
    }

    /// Answers 304 if the client already has this version. A reply that delegates access is always
    /// sent in full, because credentials expire.
    pub fn into_conditional_response(self, request: &HeaderMap) -> Response {
        let lists = request
            .get_all(IF_NONE_MATCH)
            .into_iter()
            .filter_map(|value| value.to_str().ok());
        let mut known = lists
            .flat_map(|list| list.split(','))
            .map(|tag| tag.trim().trim_start_matches("W/"));
        if !self.0.access.is_delegated()
            && let Some(etag) = self.etag()
            && known.any(|tag| tag == "*" || tag.trim_matches('"') == etag.trim_matches('"'))
        {
            return (StatusCode::NOT_MODIFIED, [(ETAG, etag)]).into_response();
        }
        self.into_response()
    }
}

impl IntoResponse for MetadataReply {
    fn into_response(self) -> Response {
        let etag = AppendHeaders(self.etag().map(|etag| (ETAG, etag)));
        let prefix = match &self.0.loaded.file {
            Some(file) => {
                format!(
                    r#"{{"metadata-location":{},"metadata":"#,
                    serde_json::Value::from(file.as_str())
                )
            }
            None => r#"{"metadata":"#.to_owned(),
        };
        let particulars = Particulars {
            access: &self.0.access,
            read_restrictions: self.0.read_restrictions.as_ref(),
        };
        let Ok(mut suffix) = serde_json::to_vec(&particulars) else {
            return crashed();
        };
        // The suffix was serialized as an object of its own. Replacing its `{` with a comma makes
        // it continue the object that the prefix has opened.
        suffix.splice(..1, *b",");
        let cache_control = if self.0.access.is_delegated() {
            Some((CACHE_CONTROL, "no-store"))
        } else {
            None
        };
        let private = AppendHeaders(cache_control);
        let body = Framed {
            prefix: prefix.into(),
            loaded: self.0.loaded,
            suffix: suffix.into(),
        };
        ([(CONTENT_TYPE, JSON_TYPE)], etag, private, body).into_response()
    }
}
