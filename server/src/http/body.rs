//! Reads a request's body. `Content-Type` is ignored: each route takes one format, and clients and
//! proxies send that header doubled, joined or wrong.

use std::io::Read;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_ENCODING;
use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;
use nunatak_catalog::{Error, ErrorKind, Result};

use super::capacity::Share;
use super::connections::Activity;

pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
/// A client that is still sending cannot see our refusal, so this much of an excess is read and dropped.
const MAX_DRAINED_BYTES: usize = 128 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const EXPANDED_AT_ONCE: u64 = 256 << 10;

/// Marks a request whose body has been through [`read`].
#[derive(Clone)]
pub struct AlreadyRead;

/// The limit applies before and after decompression.
pub async fn read(request: Request, limit: usize) -> Result<Vec<u8>> {
    let gzipped = is_gzipped(&request)?;
    let (parts, body) = request.into_parts();
    let is_from_client = parts.extensions.get::<AlreadyRead>().is_none();
    let share = parts.extensions.get::<Share>().filter(|_| is_from_client);
    let activity = parts
        .extensions
        .get::<Activity>()
        .filter(|_| is_from_client);
    let make_room = |length| {
        if length > limit {
            Err(too_large(limit))
        } else {
            share.map_or(Ok(()), |share| share.fit_body(length))
        }
    };

    share.inspect(|share| share.leave_place());
    activity.inspect(|activity| activity.wait_for_client());
    // To a request that may have been made before, a 4xx would say that it has failed for good.
    let if_cut_off = if parts.headers.contains_key(IDEMPOTENCY_KEY) {
        ErrorKind::Unavailable
    } else {
        ErrorKind::BadRequest
    };
    let received = receive(body, if_cut_off, make_room).await;
    activity.inspect(|activity| activity.work());
    let received = received?;
    share.map_or(Ok(()), Share::take_place)?;
    if gzipped {
        expand(&received, make_room)
    } else {
        Ok(received)
    }
}

/// Lets the client finish sending, so that it gets to see the refusal.
pub async fn refuse(request: Request, refusal: Error) -> Error {
    request
        .extensions()
        .get::<Activity>()
        .inspect(|activity| activity.wait_for_client());
    drop(receive(request.into_body(), refusal.kind, |_| Err(refusal.clone())).await);
    refusal
}

async fn receive(
    mut body: Body,
    if_cut_off: ErrorKind,
    make_room: impl Fn(usize) -> Result<()>,
) -> Result<Vec<u8>> {
    let unreadable = |cause: String| if_cut_off.with(format!("Cannot read the body: {cause}"));
    let paused = |_| unreadable(format!("nothing came for {} s", LONGEST_PAUSE.as_secs()));
    let mut received = Ok(Vec::new());
    let mut length = 0;
    while let Some(frame) = tokio::time::timeout(LONGEST_PAUSE, body.frame())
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

fn expand(gzip: &[u8], make_room: impl Fn(usize) -> Result<()>) -> Result<Vec<u8>> {
    let mut decoder = MultiGzDecoder::new(gzip);
    let mut expanded = Vec::new();
    loop {
        match decoder
            .by_ref()
            .take(EXPANDED_AT_ONCE)
            .read_to_end(&mut expanded)
        {
            Ok(0) => return Ok(expanded),
            Ok(_) => make_room(expanded.len())?,
            Err(error) => {
                return Err(
                    ErrorKind::BadRequest.with(format!("The body is not valid gzip: {error}"))
                );
            }
        }
    }
}

fn is_gzipped(request: &Request) -> Result<bool> {
    let Some(encoding) = request.headers().get(CONTENT_ENCODING) else {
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
