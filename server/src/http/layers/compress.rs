//! Compresses a reply with gzip, for a client that asks.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::Response;
use futures_util::stream;
use http_body_util::BodyExt;
use nunatak_catalog::{GzipStart, MetadataCache};

use super::{Inner, Middleware, Reply};

use crate::http::framed::{Framed, pieces};

/// Anything smaller fits in one packet as it is.
const MIN_COMPRESSED_BYTES: u64 = 1400;

/// The cache holds compressed metadata, so that each version of a table is compressed only once.
#[derive(Clone)]
pub struct Compress(pub Arc<MetadataCache>);

impl Middleware for Compress {
    fn around(&self, request: Request, inner: &mut impl Inner) -> Reply {
        let wants_gzip = request.method() != Method::HEAD && accepts_gzip(request.headers());
        let cache = Arc::clone(&self.0);
        let reply = inner.call(request);
        Box::pin(async move { Ok(encode(&cache, reply.await?, wants_gzip).await) })
    }
}

async fn encode(cache: &MetadataCache, mut response: Response, wants_gzip: bool) -> Response {
    let framed = response.extensions_mut().remove::<Arc<Framed>>();
    // The size of a compressed secret gives parts of it away. A framed reply is safe, because its
    // secrets are in the suffix, which is not compressed.
    let is_private = response
        .headers()
        .get(CACHE_CONTROL)
        .is_some_and(|rule| rule == "no-store");
    let would_leak = is_private && framed.is_none();
    let size = response.body().size_hint().exact();
    let is_compressible = !would_leak && size.is_some_and(|size| size >= MIN_COMPRESSED_BYTES);

    if is_compressible || response.status() == StatusCode::NOT_MODIFIED {
        response
            .headers_mut()
            .insert(VARY, HeaderValue::from_static("accept-encoding"));
    }
    if !(is_compressible && wants_gzip) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let stream = match Box::pin(gzip(cache, framed.as_deref(), body)).await {
        Ok(stream) => stream,
        Err(uncompressed) => return Response::from_parts(head, uncompressed),
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers
        .insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    Response::from_parts(head, pieces(stream))
}

/// Gives the body back if it cannot be compressed, which happens when memory is short.
async fn gzip(
    cache: &MetadataCache,
    framed: Option<&Framed>,
    body: Body,
) -> Result<[Bytes; 2], Body> {
    if let Some(framed) = framed {
        let start = cache
            .compressed(framed.prefix.clone(), &framed.loaded)
            .await;
        return Ok(start.map_err(|_| body)?.ending_in(&framed.suffix));
    }
    let whole = match body.collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) => return Err(Body::from_stream(stream::iter([Err::<Bytes, _>(error)]))),
    };
    let start = GzipStart::compress(vec![whole.clone()]).await;
    Ok(start.map_err(|_| Body::from(whole))?.ending_in(b""))
}

/// By RFC 9110, section 12.5.3, a coding's own entry counts before `*`, and `q=0` refuses it.
fn accepts_gzip(headers: &HeaderMap) -> bool {
    let weight = weight_of("gzip", headers).or_else(|| weight_of("*", headers));
    weight.is_some_and(|weight| weight > 0.0)
}

fn weight_of(wanted: &str, headers: &HeaderMap) -> Option<f32> {
    let lists = headers
        .get_all(ACCEPT_ENCODING)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    for entry in lists.flat_map(|list| list.split(',')) {
        let (coding, parameter) = entry.split_once(';').unwrap_or((entry, ""));
        if coding.trim().eq_ignore_ascii_case(wanted) {
            let weight = parameter
                .split_once('=')
                .and_then(|(_, weight)| weight.trim().parse().ok());
            return Some(weight.unwrap_or(1.0));
        }
    }
    None
}
