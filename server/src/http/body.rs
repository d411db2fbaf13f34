//! Reads a request's body. `Content-Type` is ignored: each route takes one format, and clients and
//! proxies send that header doubled, joined or wrong.

use std::io::Read;

use axum::extract::Request;
use axum::http::header::CONTENT_ENCODING;
use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;
use nunatak_catalog::{Error, ErrorKind, Result};

/// A client that is still sending cannot see our refusal, so this much of an excess is read and dropped.
const MAX_DRAINED_BYTES: usize = 128 << 20;

/// The limit applies before and after decompression.
pub async fn read(request: Request, limit: usize) -> Result<Vec<u8>> {
    let gzipped = is_gzipped(&request)?;
    let (mut body, mut received, mut length) = (request.into_body(), Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|error| ErrorKind::BadRequest.with(format!("Cannot read the body: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        length += data.len();
        if length <= limit {
            received.extend_from_slice(data);
        } else if length - limit > MAX_DRAINED_BYTES {
            break;
        }
    }
    if length > limit {
        return Err(too_large(limit));
    }
    if !gzipped {
        return Ok(received);
    }
    let mut expanded = Vec::new();
    match MultiGzDecoder::new(&received[..]).take(limit as u64 + 1).read_to_end(&mut expanded) {
        Ok(length) if length <= limit => Ok(expanded),
        Ok(_) => Err(too_large(limit)),
        Err(error) => Err(ErrorKind::BadRequest.with(format!("The body is not valid gzip: {error}"))),
    }
}

fn is_gzipped(request: &Request) -> Result<bool> {
    let Some(encoding) = request.headers().get(CONTENT_ENCODING) else { return Ok(false) };
    match String::from_utf8_lossy(encoding.as_bytes()).trim().to_ascii_lowercase().as_str() {
        "gzip" | "x-gzip" => Ok(true),
        "identity" | "" => Ok(false),
        other => Err(ErrorKind::UnsupportedEncoding
            .with(format!("Content-Encoding {other} is not supported; use gzip"))),
    }
}

fn too_large(limit: usize) -> Error {
    ErrorKind::TooLarge
        .with(format!("The body is larger than the limit of {limit} bytes, counted after decompression"))
}
