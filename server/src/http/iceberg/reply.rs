//! Sends stored metadata between a short prefix and suffix, without parsing or copying it.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use http_body::{Frame, SizeHint};
use nunatak_catalog::Loaded;

use crate::http::json::JSON_TYPE;

/// A `LoadTableResult` or a `LoadViewResult`.
pub struct MetadataReply(pub Loaded);

impl MetadataReply {
    fn etag(&self) -> Option<String> {
        self.0.version_tag.map(|tag| format!("\"{tag:032x}\""))
    }

    /// Answers 304 if the client already has this version.
    pub fn unless_known(self, request: &HeaderMap) -> Response {
        let lists = request.get_all(IF_NONE_MATCH).into_iter().filter_map(|value| value.to_str().ok());
        let mut known = lists.flat_map(|list| list.split(',')).map(|tag| tag.trim().trim_start_matches("W/"));
        match self.etag() {
            Some(etag) if known.any(|tag| tag == "*" || tag.trim_matches('"') == etag.trim_matches('"')) => {
                (StatusCode::NOT_MODIFIED, [(ETAG, etag)]).into_response()
            }
            _ => self.into_response(),
        }
    }
}

impl IntoResponse for MetadataReply {
    fn into_response(self) -> Response {
        let etag = AppendHeaders(self.etag().map(|etag| (ETAG, etag)));
        let prefix = match self.0.file {
            Some(file) => format!(r#"{{"metadata-location":{},"metadata":"#, serde_json::Value::from(file)),
            None => r#"{"metadata":"#.to_owned(),
        };
        let parts = [prefix.into(), self.0.json, Bytes::from_static(br#","config":{}}"#)];
        ([(CONTENT_TYPE, JSON_TYPE)], etag, Body::new(Parts(parts.into_iter()))).into_response()
    }
}

/// A body of known length, sent in pieces.
struct Parts(std::array::IntoIter<Bytes, 3>);

impl HttpBody for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|part| part.len() as u64).sum())
    }
}
