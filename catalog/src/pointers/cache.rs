//! Metadata in memory, within a byte budget. A pointer names immutable content, so nothing here can
//! be stale and nothing needs to expire.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_storage::{Location, Storage};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::document::{Document, read_json, unreadable};
use super::{ContentHash, Fingerprint, Pointer};
use crate::{Error, ErrorKind, GzipStart, Kind, Loaded, PlanningMode, Result, Snapshots, Version};

/// Sizes the cache's tables. It is no limit on an entry.
const TYPICAL_ENTRY_BYTES: u64 = 64 << 10;
const BOOKKEEPING_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Json,
    ReferencedJson,
    Parsed,
    /// By the tag of what was compressed.
    Gzip(u128),
    Answer,
    /// Another kind of file, parsed.
    Other,
    PlanningMode,
}

/// What is parsed from a file that never changes.
pub trait Cacheable: Any + Send + Sync {
    fn size_in_memory(&self) -> usize;
}

/// What an upstream last answered to a load, to be used again only when it says that its `ETag` still holds.
pub struct Answer {
    pub etag: String,
    pub loaded: Loaded,
    /// The size of the reply that `loaded` keeps in memory.
    pub reply_length: usize,
}

#[derive(Clone)]
enum Value {
    Json(Bytes),
    Parsed {
        document: Arc<Document>,
        size: usize,
    },
    Gzip(GzipStart),
    Answer(Arc<Answer>),
    Other(Arc<dyn Any + Send + Sync>, usize),
    PlanningMode(Option<PlanningMode>),
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<(Pointer, Form), Value> for ByMemory {
    fn weight(&self, (pointer, _): &(Pointer, Form), value: &Value) -> u64 {
        let bytes = match value {
            Value::Json(json) => json.len(),
            Value::Parsed { size, .. } => *size,
            Value::Gzip(start) => start.size(),
            Value::Answer(answer) => answer.reply_length,
            Value::Other(_, size) => *size,
            Value::PlanningMode(_) => 0,
        };
        (bytes + pointer.file.len() + BOOKKEEPING_BYTES) as u64
    }
}

pub struct MetadataCache(Cache<(Pointer, Form), Value, ByMemory>);

impl MetadataCache {
    pub fn new(budget_bytes: u64) -> Self {
        // The rest is for the allocator, which rounds sizes up and keeps freed room for a while.
        let budget_bytes = budget_bytes / 3 * 2;
        let entries = usize::try_from(budget_bytes / TYPICAL_ENTRY_BYTES)
            .unwrap_or(usize::MAX)
            .max(1);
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
        self.get_or_fill(pointer, Form::ReferencedJson, trim)
            .await?
            .into_json()
    }

    pub(super) async fn document(
        &self,
        storage: &Storage,
        kind: Kind,
        pointer: &Pointer,
    ) -> Result<Arc<Document>> {
        let parse = || async {
            let json = self.whole_json(storage, pointer).await?;
            let document = Document::parse(kind, &json)
                .map_err(|error| damaged(pointer, error))
                .inspect_err(|_| {
                    // Without a hash, nothing would tell the repaired file from this one.
                    self.0.remove(&(pointer.clone(), Form::Json));
                })?;
            Ok(Value::parsed(Arc::new(document), &json))
        };
        match self.get_or_fill(pointer, Form::Parsed, parse).await? {
            Value::Parsed { document, .. } => Ok(document),
            _ => Err(wrong_form()),
        }
    }

    /// `prefix` and the metadata, compressed once for each version. The prefix may depend on nothing but the file.
    pub async fn compressed(&self, prefix: Bytes, loaded: &Loaded) -> Result<GzipStart> {
        let compress = || GzipStart::compress(vec![prefix, loaded.json.clone()]);
        let (Some(file), Some(Version { source, tag })) = (&loaded.file, loaded.version) else {
            return compress().await;
        };
        let pointer = Pointer {
            file: file.clone(),
            fingerprint: source,
        };
        match self
            .get_or_fill(&pointer, Form::Gzip(tag), || async {
                compress().await.map(Value::Gzip)
            })
            .await?
        {
            Value::Gzip(start) => Ok(start),
            _ => Err(wrong_form()),
        }
    }

    /// A table as any backend has loaded it, with all its snapshots.
    pub async fn parsed_table(&self, loaded: &Loaded) -> Result<Arc<Document>> {
        let parse = || async {
            Ok(Value::parsed(
                Arc::new(Document::parse(Kind::Table, &loaded.json)?),
                &loaded.json,
            ))
        };
        let parsed = match key_of(loaded) {
            Some(pointer) => self.get_or_fill(&pointer, Form::Parsed, parse).await?,
            None => parse().await?,
        };
        if let Value::Parsed { document, .. } = parsed {
            Ok(document)
        } else {
            Err(wrong_form())
        }
    }

    /// Who is to plan a table's scans, if the table has a say. Every load asks, so it is found once for each version.
    pub fn planning_mode(&self, loaded: &Loaded) -> Option<PlanningMode> {
        let Some(key) = key_of(loaded).map(|pointer| (pointer, Form::PlanningMode)) else {
            return PlanningMode::of_table(&loaded.json);
        };
        if let Some(Value::PlanningMode(mode)) = self.0.get(&key) {
            return mode;
        }
        let mode = PlanningMode::of_table(&loaded.json);
        self.0.insert(key, Value::PlanningMode(mode));
        mode
    }

    /// A file that metadata leads to, such as a manifest.
    pub async fn parsed_file<T: Cacheable, F>(
        &self,
        file: &Pointer,
        parse: impl FnOnce() -> F,
    ) -> Result<Arc<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let fill = || async {
            let parsed = parse().await?;
            let size = parsed.size_in_memory();
            Ok(Value::Other(Arc::new(parsed), size))
        };
        match self.get_or_fill(file, Form::Other, fill).await? {
            Value::Other(parsed, _) => parsed.downcast().map_err(|_| wrong_form()),
            _ => Err(wrong_form()),
        }
    }

    /// `request` stands for the address that was asked.
    pub fn last_answer(&self, request: &Pointer) -> Option<Arc<Answer>> {
        match self.0.get(&(request.clone(), Form::Answer))? {
            Value::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn remember_answer(&self, request: Pointer, answer: Answer) {
        self.0
            .insert((request, Form::Answer), Value::Answer(Arc::new(answer)));
    }

    /// Keeps what a commit has just made, so that the next load or commit reads no file.
    pub(super) fn remember(&self, pointer: &Pointer, json: Bytes, document: Arc<Document>) {
        self.0.insert(
            (pointer.clone(), Form::Parsed),
            Value::parsed(document, &json),
        );
        self.0
            .insert((pointer.clone(), Form::Json), Value::Json(json));
    }

    /// Frees the room of a version that was replaced or dropped.
    pub(super) fn forget(&self, pointer: &Pointer) {
        let compressed = [Snapshots::All, Snapshots::Referenced]
            .map(|snapshots| Form::Gzip(pointer.tag(snapshots)));
        for form in [
            Form::Json,
            Form::ReferencedJson,
            Form::Parsed,
            Form::PlanningMode,
        ]
        .into_iter()
        .chain(compressed)
        {
            self.0.remove(&(pointer.clone(), form));
        }
    }

    async fn whole_json(&self, storage: &Storage, pointer: &Pointer) -> Result<Bytes> {
        let read = || async {
            let json =
                read_json(storage, &pointer.file)
                    .await
                    .map_err(|error| match error.kind {
                        ErrorKind::BadRequest => damaged(pointer, error),
                        _ => error,
                    })?;
            if matches!(pointer.fingerprint, Fingerprint::Content(hash) if hash != ContentHash::of(&json))
            {
                return Err(damaged(
                    pointer,
                    "its content has changed since it was committed",
                ));
            }
            Ok(Value::Json(json))
        };
        self.get_or_fill(pointer, Form::Json, read)
            .await?
            .into_json()
    }

    /// Concurrent misses share one `fill`. It is boxed because fills nest: inline, they would make the future
    /// of every request, hit or miss, larger than a hundred kilobytes.
    async fn get_or_fill<F>(
        &self,
        pointer: &Pointer,
        form: Form,
        fill: impl FnOnce() -> F,
    ) -> Result<Value>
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
    fn parsed(document: Arc<Document>, json: &Bytes) -> Self {
        Self::Parsed {
            size: document.size_in_memory(json.len()),
            document,
        }
    }

    fn into_json(self) -> Result<Bytes> {
        match self {
            Self::Json(json) => Ok(json),
            _ => Err(wrong_form()),
        }
    }
}

/// The table's own pointer where the JSON is the whole file's, so that it shares what commits have cached.
fn key_of(loaded: &Loaded) -> Option<Pointer> {
    let (file, Version { source, tag }) = loaded.file.clone().zip(loaded.version)?;
    let mut pointer = Pointer {
        file,
        fingerprint: source,
    };
    if pointer.tag(Snapshots::All) != tag {
        pointer.fingerprint = Fingerprint::Stamp(ContentHash(tag.to_be_bytes()));
    }
    Some(pointer)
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
