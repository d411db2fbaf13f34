//! Decides whether a request's body is read and parsed at all.
//!
//! Parsing is where a small request can cost a lot: compressed, a body of a million values takes two
//! kilobytes. So three checks come first. The caller must have some right to the operation, the
//! body must be within its route's limits, and there must be memory for what it will become.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::header::CONTENT_ENCODING;
use axum::http::request::Parts;
use nunatak_catalog::memory::{JsonShape, working};
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, Result, TableName, cpu};
use nunatak_service::gate::{Envelope, Object, Right};
use nunatak_service::operations::Session;

use super::capacity::Share;
use super::extract::{catalog_in, decode, raw_segment};
use super::{AppState, body};

/// For names, properties and settings, of which clients send a few kilobytes.
const ORDINARY_BYTES: usize = 1 << 20;
/// For a body that is sent to a route which takes none.
const UNWANTED_BYTES: usize = 64 << 10;
/// For what can name every column of a table, or a thousand files.
const QUERY_BYTES: usize = 2 << 20;
/// For a trusted engine's question, which names every table of a schema in a hundred bytes each.
const QUESTION_BYTES: usize = 8 << 20;
/// For schemas and commits.
const METADATA_BYTES: usize = 32 << 20;
/// Enough for 200,000 columns, or for the expiry of 300,000 snapshots with an update for each.
const MAX_VALUES: usize = 1_000_000;
/// A body up to this size goes straight to its operation, whose own check can then name what was
/// refused. That also spares an ordinary commit a second look at the database.
const UNSCREENED_BYTES: u64 = 16 << 10;
/// How many copies of a body's values and of its text exist at once, at most: as the request, while
/// a schema is checked, in the new metadata, and in that metadata's file.
const COPIES_OF_VALUES: usize = 4;
const COPIES_OF_TEXT: usize = 5;

const BODY: &str = "The request body";

/// What a route asks of a request before it parses the body.
#[derive(Clone, Copy)]
pub struct Intake {
    pub max_bytes: usize,
    /// This is `None` on a route that has proved its caller before it takes the body.
    right: Option<Right>,
    /// What the operation reserves by itself, as a percentage of the parsed body. Planning a scan
    /// does that for its filter, so a body that left no room for it could never be served.
    headroom_percent: usize,
}

impl Intake {
    pub const fn ordinary(right: Right) -> Self {
        Self {
            max_bytes: ORDINARY_BYTES,
            right: Some(right),
            headroom_percent: 0,
        }
    }

    pub const fn query(right: Right) -> Self {
        Self {
            max_bytes: QUERY_BYTES,
            right: Some(right),
            headroom_percent: 34,
        }
    }

    pub const fn metadata(right: Right) -> Self {
        Self {
            max_bytes: METADATA_BYTES,
            right: Some(right),
            headroom_percent: 0,
        }
    }

    pub const QUESTION: Self = Self {
        max_bytes: QUESTION_BYTES,
        right: None,
        headroom_percent: 0,
    };

    pub fn max_values(self) -> usize {
        (self.max_bytes / 4).min(MAX_VALUES)
    }

    fn of(parts: &Parts) -> Result<Self> {
        let intake = parts.extensions.get().copied();
        intake.ok_or_else(|| ErrorKind::Internal.with("The route declares no body"))
    }
}

/// Reads a body within its route's limits, and gives it to `parse`. A caller with no right to the
/// operation is told that, and nothing about the body.
pub async fn take<T>(
    request: Request,
    state: &AppState,
    parse: impl FnOnce(&Bytes) -> Result<T>,
) -> Result<T> {
    let (mut parts, body) = request.into_parts();
    let screens_first = may_be_large(&parts, &body);
    let json = receive(&mut parts, body, state, screens_first).await;
    let error = match json.and_then(|json| cpu::run(json.len(), || parse(&json))) {
        Ok(parsed) => return Ok(parsed),
        Err(error) => error,
    };
    if !screens_first {
        Box::pin(screen(&mut parts, state)).await?;
    }
    Err(error)
}

fn may_be_large(parts: &Parts, body: &Body) -> bool {
    let length = body.size_hint().exact();
    length.is_none_or(|length| length > UNSCREENED_BYTES)
        || parts.headers.contains_key(CONTENT_ENCODING)
}

/// Reads the body of a request that has an idempotency key, without parsing it.
///
/// The body is needed even if its caller has no right. That right may have been lost since a first
/// attempt succeeded, and only the body tells a repeat from another request. But such callers take
/// turns, so that they cannot fill the memory for bodies.
pub async fn take_keyed(parts: &mut Parts, body: Body, state: &AppState) -> Result<Bytes> {
    let Some(intake) = parts.extensions.get::<Intake>().copied() else {
        return body::read(parts, body, UNWANTED_BYTES).await;
    };
    let mut _turn = None;
    if may_be_large(parts, &body) && Box::pin(screen(parts, state)).await.is_err() {
        match state.capacity.turn_without_right() {
            Ok(turn) => _turn = Some(turn),
            Err(refusal) => return Err(body::refuse(parts, body, refusal).await),
        }
    }
    body::read(parts, body, intake.max_bytes).await
}

/// Reads a form, and keeps memory for its fields until the request ends.
pub async fn take_form(parts: &Parts, body: Body, limit: usize) -> Result<Bytes> {
    let form = body::read(parts, body, limit).await?;
    keep_memory(parts, COPIES_OF_TEXT * form.len()).await?;
    Ok(form)
}

/// Does all that comes before the parsing. It is not generic, so it is compiled only once.
async fn receive(
    parts: &mut Parts,
    body: Body,
    state: &AppState,
    screens_first: bool,
) -> Result<Bytes> {
    if screens_first && let Err(refusal) = Box::pin(screen(parts, state)).await {
        return Err(body::refuse(parts, body, refusal).await);
    }
    let json = body::read(parts, body, Intake::of(parts)?.max_bytes).await?;
    make_room_to_parse(parts, &json).await?;
    Ok(json)
}

/// Waits for the memory that `json` will take. The request keeps that memory until it ends.
pub async fn make_room_to_parse(parts: &Parts, json: &[u8]) -> Result<()> {
    let intake = Intake::of(parts)?;
    let max_values = intake.max_values();
    let shape = cpu::run(json.len(), || JsonShape::of(json));
    if shape.values > max_values {
        return Err(ErrorKind::TooLarge.with(format!(
            "The body has {} JSON values, and the limit is {max_values}",
            shape.values
        )));
    }
    let needed = COPIES_OF_VALUES * shape.tree_bytes + COPIES_OF_TEXT * json.len();
    let headroom = needed / 100 * intake.headroom_percent;
    let fits = working().check_fits(needed + headroom, BODY);
    fits.map_err(|error| ErrorKind::TooLarge.with(error.message))?;
    keep_memory(parts, needed).await
}

async fn keep_memory(parts: &Parts, needed: usize) -> Result<()> {
    if let Some(share) = parts.extensions.get::<Share>() {
        // A repeated request is parsed a second time, after the first result has been dropped.
        share.keep_parsed(None);
        share.keep_parsed(Some(working().admit(needed, BODY).await?));
    }
    Ok(())
}

/// Asks the gate only once for each request, so that a refusal has one audit record.
async fn screen(parts: &mut Parts, state: &AppState) -> Result<()> {
    #[derive(Clone)]
    struct Verdict(Result<()>);
    if let Some(Verdict(verdict)) = parts.extensions.get() {
        return verdict.clone();
    }
    let verdict = ask_gate(parts, state).await;
    parts.extensions.insert(Verdict(verdict.clone()));
    verdict
}

async fn ask_gate(parts: &mut Parts, state: &AppState) -> Result<()> {
    let Some(right) = Intake::of(parts)?.right else {
        return Ok(());
    };
    // The handler's first argument has taken the session, so the token is verified again.
    let session = Session::from_request_parts(parts, state).await;
    let session = session.map_err(|refusal| refusal.0)?;
    let catalog = catalog_in(parts)?;
    let route = parts.extensions.get().map_or("", MatchedPath::as_str);
    let envelope = Envelope {
        route: &format!("{} {route}", parts.method),
        catalog: catalog.as_ref(),
        objects: &objects_in(parts).unwrap_or_default(),
    };
    state.gate.screen(&session.caller, right, envelope).await
}

/// What the path names, from the inside out. Returns `None` if it names no namespace, or if a `+`
/// gives it two readings.
fn objects_in(parts: &Parts) -> Option<Vec<Object>> {
    if parts.uri.path().contains('+') {
        return None;
    }
    let text = |placeholder| decode(raw_segment(parts, placeholder).ok()?).ok();
    let namespace = Namespace::from_path(&text("{namespace}")?).ok()?;
    let named = |placeholder| -> Option<TableName> {
        Some(namespace.table(Name::new(text(placeholder)?).ok()?))
    };
    let objects = [
        named("{table}").map(Object::AnyTable),
        named("{view}").map(|name| Object::Existing(Kind::View, name)),
        named("{generic-table}").map(|name| Object::Existing(Kind::Generic, name)),
        named("{policy-name}").map(Object::Policy),
        Some(Object::Namespace(namespace.clone())),
    ];
    Some(objects.into_iter().flatten().collect())
}
