//! Puts a reply's body into its last form: gzip for a client that asks, and otherwise as it is.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use nunatak_catalog::{GzipStart, Loaded, MetadataCache};

use super::error::crashed;

/// Anything smaller fits in one packet as it is.
const MIN_COMPRESSED_BYTES: u64 = 1400;

/// Stored metadata between a prefix that depends only on its file, and a suffix that is the caller's own.
pub struct Framed {
    pub prefix: Bytes,
    pub loaded: Loaded,
    pub suffix: Bytes,
}

/// The reply also carries its parts, so that [`compress`] can use what it has compressed before.
impl IntoResponse for Framed {
    fn into_response(self) -> Response {
        let mut response = Response::new(pieces([
            self.prefix.clone(),
            self.loaded.json.clone(),
            self.suffix.clone(),
        ]));
        response.extensions_mut().insert(Arc::new(self));
        response
    }
}

pub async fn compress<F>(
    cache: &MetadataCache,
    request: Request,
    rest: impl FnOnce(Request) -> F,
) -> Response
where
    F: Future<Output = Response>,
{
    let wants_gzip = request.method() != Method::HEAD && accepts_gzip(request.headers());
    let mut response = rest(request).await;
    let framed = response.extensions_mut().remove::<Arc<Framed>>();
    // The size of a compressed secret gives parts of it away. In a framed reply, secrets are in the suffix.
    let holds_secrets = framed.is_none()
        && response
            .headers()
            .get(CACHE_CONTROL)
            .is_some_and(|rule| rule == "no-store");
    let is_compressible = !holds_secrets
        && response
            .body()
            .size_hint()
            .exact()
            .is_some_and(|size| size >= MIN_COMPRESSED_BYTES);
    if is_compressible || response.status() == StatusCode::NOT_MODIFIED {
        response
            .headers_mut()
            .insert(VARY, HeaderValue::from_static("accept-encoding"));
    }
    if !(is_compressible && wants_gzip) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let Some(stream) = Box::pin(gzip(cache, framed.as_deref(), body)).await else {
        return crashed();
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers
        .insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    Response::from_parts(head, pieces(stream))
}

async fn gzip(cache: &MetadataCache, framed: Option<&Framed>, body: Body) -> Option<[Bytes; 2]> {
    Some(match framed {
        Some(Framed {
            prefix,
            loaded,
            suffix,
        }) => cache
            .compressed(prefix.clone(), loaded)
            .await
            .ok()?
            .ending_in(suffix),
        None => GzipStart::compress(vec![body.collect().await.ok()?.to_bytes()])
            .await
            .ok()?
            .ending_in(b""),
    })
}

/// RFC 9110, 12.5.3: a coding's own entry counts before `*`, and `q=0` refuses it.
fn accepts_gzip(headers: &HeaderMap) -> bool {
    let weight_of = |wanted: &str| {
        let lists = headers
            .get_all(ACCEPT_ENCODING)
            .into_iter()
            .filter_map(|value| value.to_str().ok());
        lists.flat_map(|list| list.split(',')).find_map(|entry| {
            let (coding, weight) = entry.split_once(';').unwrap_or((entry, ""));
            let weight = weight
                .split_once('=')
                .and_then(|(_, weight)| weight.trim().parse().ok());
            coding
                .trim()
                .eq_ignore_ascii_case(wanted)
                .then(|| weight.unwrap_or(1.0f32))
        })
    };
    weight_of("gzip")
        .or_else(|| weight_of("*"))
        .is_some_and(|weight| weight > 0.0)
}

fn pieces<const N: usize>(pieces: [Bytes; N]) -> Body {
    Body::new(Pieces(pieces.into_iter()))
}

/// A body of known length, sent without being joined.
struct Pieces<const N: usize>(std::array::IntoIter<Bytes, N>);

impl<const N: usize> HttpBody for Pieces<N> {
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
