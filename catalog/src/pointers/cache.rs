//! Metadata in memory, within a byte budget. A pointer names immutable content, so nothing here can
//! be stale and nothing needs to expire.

use std::sync::Arc;

use bytes::Bytes;
use nunatak_storage::{Location, Storage};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::document::{Document, read_json, unreadable};
use super::{ContentHash, Fingerprint, Pointer};
use crate::{Error, ErrorKind, Kind, Result, Snapshots};

/// Sizes the cache's tables. It is no limit on an entry.
const TYPICAL_ENTRY_BYTES: u64 = 64 << 10;
const BOOKKEEPING_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Json,
    ReferencedJson,
    Parsed,
}

#[derive(Clone)]
enum Value {
    Json(Bytes),
    Parsed { document: Arc<Document>, json_length: usize },
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<(Pointer, Form), Value> for ByMemory {
    fn weight(&self, _: &(Pointer, Form), value: &Value) -> u64 {
        let bytes = match value {
            Value::Json(json) => json.len(),
            // An estimate. Snapshots stay as text, and only schemas grow by more when parsed.
            Value::Parsed { json_length, .. } => json_length * 2,
        };
        (bytes + BOOKKEEPING_BYTES) as u64
    }
}

pub struct MetadataCache(Cache<(Pointer, Form), Value, ByMemory>);

impl MetadataCache {
    pub fn new(budget_bytes: u64) -> Self {
        let entries = usize::try_from(budget_bytes / TYPICAL_ENTRY_BYTES).unwrap_or(usize::MAX).max(1);
        // One shard, because no entry can be larger than its shard, and the largest gain the most.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(entries)
            .weight_capacity(budget_bytes)
            .build();
        Self(match options {
            Ok(options) => Cache::with_options(
                options,
                ByMemory,
                DefaultHashBuilder::default(),
                DefaultLifecycle::default(),
            ),
            Err(_) => Cache::with_weighter(entries, budget_bytes, ByMemory),
        })
    }

    /// The JSON to send to a client.
    pub(super) async fn json(
        &self,
        storage: &Storage,
        pointer: &Pointer,
        snapshots: Snapshots,
    ) -> Result<Bytes> {
        check_readable(storage, pointer)?;
        if snapshots == Snapshots::All {
            return self.whole_json(storage, pointer).await;
        }
        let trim = || async {
            let document = self.document(storage, Kind::Table, pointer).await?;
            let mut json = document.table()?.with_referenced_snapshots().to_json()?;
            json.shrink_to_fit();
            Ok(Value::Json(json.into()))
        };
        self.get_or_fill(pointer, Form::ReferencedJson, trim).await?.into_json()
    }

    pub(super) async fn document(
        &self,
        storage: &Storage,
        kind: Kind,
        pointer: &Pointer,
    ) -> Result<Arc<Document>> {
        let parse = || async {
            let json = self.whole_json(storage, pointer).await?;
            let document =
                Document::parse(kind, &json).map_err(|error| damaged(pointer, error)).inspect_err(|_| {
                    // Without a hash, nothing would tell the repaired file from this one.
                    self.0.remove(&(pointer.clone(), Form::Json));
                })?;
            Ok(Value::Parsed { document: Arc::new(document), json_length: json.len() })
        };
        match self.get_or_fill(pointer, Form::Parsed, parse).await? {
            Value::Parsed { document, .. } => Ok(document),
            Value::Json(_) => Err(wrong_form()),
        }
    }

    /// Keeps what a commit has just made, so that the next load or commit reads no file.
    pub(super) fn remember(&self, pointer: &Pointer, json: Bytes, document: Arc<Document>) {
        self.0.insert((pointer.clone(), Form::Parsed), Value::Parsed { document, json_length: json.len() });
        self.0.insert((pointer.clone(), Form::Json), Value::Json(json));
    }

    /// Frees the room of a version that was replaced or dropped.
    pub(super) fn forget(&self, pointer: &Pointer) {
        for form in [Form::Json, Form::ReferencedJson, Form::Parsed] {
            self.0.remove(&(pointer.clone(), form));
        }
    }

    async fn whole_json(&self, storage: &Storage, pointer: &Pointer) -> Result<Bytes> {
        let read = || async {
            let json = read_json(storage, &pointer.file).await.map_err(|error| match error.kind {
                ErrorKind::BadRequest => damaged(pointer, error),
                _ => error,
            })?;
            if matches!(pointer.fingerprint, Fingerprint::Content(hash) if hash != ContentHash::of(&json)) {
                return Err(damaged(pointer, "its content has changed since it was committed"));
            }
            Ok(Value::Json(json))
        };
        self.get_or_fill(pointer, Form::Json, read).await?.into_json()
    }

    /// Concurrent misses share one `fill`. It is boxed because fills nest: inline, they would make the future
    /// of every request, hit or miss, larger than a hundred kilobytes.
    async fn get_or_fill<F>(&self, pointer: &Pointer, form: Form, fill: impl FnOnce() -> F) -> Result<Value>
    where
        F: Future<Output = Result<Value>>,
    {
        let key = (pointer.clone(), form);
        let cached = self.0.get(&key);
        let result = if cached.is_some() { "hit" } else { "miss" };
        metrics::counter!("nunatak_metadata_cache_requests_total", "result" => result).increment(1);
        match cached {
            Some(value) => Ok(value),
            None => self.0.get_or_insert_async(&key, Box::pin(fill())).await,
        }
    }
}

impl Value {
    fn into_json(self) -> Result<Bytes> {
        match self {
            Self::Json(json) => Ok(json),
            Self::Parsed { .. } => Err(wrong_form()),
        }
    }
}

/// Makes a cached load answer as an uncached one would.
fn check_readable(storage: &Storage, pointer: &Pointer) -> Result<()> {
    storage
        .check_still_readable(&Location::parse(&pointer.file)?)
        .map_err(|error| unreadable(&pointer.file, error))
}

fn damaged(pointer: &Pointer, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.with(format!(
        "Metadata file {} is damaged: {cause}. Restore it, or register another version with overwrite",
        pointer.file
    ))
}

fn wrong_form() -> Error {
    ErrorKind::Internal.with("The metadata cache holds an entry in the wrong form")
}
