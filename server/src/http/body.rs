//! Reads a request's body. `Content-Type` is ignored: each route takes one format, and clients and
//! proxies send that header doubled, joined or wrong.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use axum::http::request::Parts;
use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;
use nunatak_catalog::{Error, ErrorKind, Result, cpu};

use super::capacity::Share;
use super::connections::Activity;

pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
/// A client that is still sending cannot see our refusal, so a refused body is still read and
/// discarded, up to this length.
const MAX_DRAINED_BYTES: usize = 128 << 20;
/// The longest pause that is allowed between two parts of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The limits are checked after each step, so that a small body cannot expand without bound.
const DECOMPRESSION_STEP_BYTES: u64 = 256 << 10;

/// A request's body, which has been through [`read`] and is passed on without being copied.
#[derive(Clone)]
pub struct AlreadyRead(pub Bytes);

/// Reads a whole body, and decompresses it if it is gzipped. `limit` applies both before and after
/// decompression.
pub async fn read(parts: &Parts, body: Body, limit: usize) -> Result<Bytes> {
    if let Some(AlreadyRead(bytes)) = parts.extensions.get() {
        return Ok(bytes.clone());
    }
    let gzipped = is_gzipped(&parts.headers)?;
    let share = parts.extensions.get::<Share>();
    let activity = parts.extensions.get::<Activity>();
    let make_room = |length| {
        if length > limit {
            return Err(too_large(limit));
        }
        if let Some(share) = share {
            share.fit_body(length)?;
        }
        Ok(())
    };
    // A request with an idempotency key may have been made before, and a 4xx would tell its client
    // that it has failed for good.
    let if_cut_off = if parts.headers.contains_key(IDEMPOTENCY_KEY) {
        ErrorKind::Unavailable
    } else {
        ErrorKind::BadRequest
    };

    // While the client is sending, the request holds no slot and its connection counts as idle, so
    // that slow clients cannot fill the server.
    if let Some(share) = share {
        share.release_slot();
    }
    if let Some(activity) = activity {
        activity.wait_for_client();
    }
    let received = receive(body, if_cut_off, make_room).await;
    if let Some(activity) = activity {
        activity.work();
    }
    let received = received?;
    if let Some(share) = share {
        share.acquire_slot()?;
    }
    if !gzipped {
        return Ok(received.into());
    }
    Ok(cpu::run_on_gzip(received.len(), || decompress(&received, make_room))?.into())
}

/// Discards the body and returns `refusal`. The client can then finish sending, and so gets to see
/// the refusal.
pub async fn refuse(parts: &Parts, body: Body, refusal: Error) -> Error {
    if let Some(activity) = parts.extensions.get::<Activity>() {
        activity.wait_for_client();
    }
    if let Some(share) = parts.extensions.get::<Share>() {
        share.release_slot();
    }
    // The request is refused however the reading ends.
    let _ = receive(body, refusal.kind, |_| Err(refusal.clone())).await;
    refusal
}

/// Collects a body, and calls `make_room` with its length so far before keeping each part. Once
/// that fails, the rest is discarded. A body that breaks off or stalls gives an error of the kind
/// `if_cut_off`.
async fn receive(
    mut body: Body,
    if_cut_off: ErrorKind,
    make_room: impl Fn(usize) -> Result<()>,
) -> Result<Vec<u8>> {
    let unreadable = |cause: String| if_cut_off.with(format!("Cannot read the body: {cause}"));
    let paused = |_| unreadable(format!("nothing came for {} s", READ_TIMEOUT.as_secs()));
    let mut received = Ok(Vec::new());
    let mut length = 0;
    while let Some(frame) = tokio::time::timeout(READ_TIMEOUT, body.frame())
        .await
        .map_err(paused)?
    {
        let frame = frame.map_err(|error| unreadable(error.to_string()))?;
        let Some(data) = frame.data_ref() else {
            continue;
        };
        length += data.len();
        received = received.and_then(|mut bytes: Vec<u8>| {
            make_room(length)?;
            bytes.extend_from_slice(data);
            Ok(bytes)
        });
        if length > MAX_DRAINED_BYTES {
            break;
        }
    }
    received
}

fn decompress(gzip: &[u8], make_room: impl Fn(usize) -> Result<()>) -> Result<Vec<u8>> {
    let mut decoder = MultiGzDecoder::new(gzip);
    let mut decompressed = Vec::new();
    loop {
        match decoder
            .by_ref()
            .take(DECOMPRESSION_STEP_BYTES)
            .read_to_end(&mut decompressed)
        {
            Ok(0) => return Ok(decompressed),
            Ok(_) => make_room(decompressed.len())?,
            Err(error) => {
                return Err(
                    ErrorKind::BadRequest.with(format!("The body is not valid gzip: {error}"))
                );
            }
        }
    }
}

fn is_gzipped(headers: &HeaderMap) -> Result<bool> {
    let Some(encoding) = headers.get(CONTENT_ENCODING) else {
        return Ok(false);
    };
    match String::from_utf8_lossy(encoding.as_bytes())
        .trim()
        .to_ascii_lowercase()
        .as_str()
    {
        "gzip" | "x-gzip" => Ok(true),
        "identity" | "" => Ok(false),
        other => Err(ErrorKind::UnsupportedEncoding.with(format!(
            "Content-Encoding {other} is not supported; use gzip"
        ))),
    }
}

fn too_large(limit: usize) -> Error {
    ErrorKind::TooLarge.with(format!(
        "The body is larger than the limit of {limit} bytes, counted after decompression"
    ))
}
