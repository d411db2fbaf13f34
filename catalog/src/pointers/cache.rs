//! Keeps metadata in memory, within a budget of bytes.
//!
//! Entries are keyed by a [`Pointer`], which names content that never changes. So no entry can be
//! stale, and none needs to expire. One file can be cached in several forms, such as its JSON, its
//! parsed document and its compressed reply.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_storage::{Location, Storage};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::document::{Document, read_json, unreadable};
use super::{ContentHash, Fingerprint, Pointer};
use crate::memory::Budget;
use crate::{Error, ErrorKind, GzipStart, Kind, Loaded, PlanningMode, Result, Snapshots, Version};

/// Used only to estimate how many entries there will be. An entry may be larger.
const TYPICAL_ENTRY_BYTES: u64 = 64 << 10;
/// What each entry is charged on top of its value and its path.
const BOOKKEEPING_BYTES: usize = 512;

/// Which form of a file an entry holds. It is the second half of the key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    /// The file's whole JSON, uncompressed.
    Json,
    /// The JSON with only the snapshots that a branch or tag names.
    ReferencedJson,
    Parsed,
    /// The compressed start of a reply. The number is the [`Version::tag`] of what was compressed.
    Gzip(u128),
    /// An upstream catalog's last [`Answer`].
    Answer,
    /// A parsed file that is not a metadata file, such as a manifest.
    Other,
    PlanningMode,
}

/// The parsed form of a file that never changes, which [`MetadataCache::parsed_file`] can keep.
pub trait Cacheable: Any + Send + Sync {
    /// An estimate in bytes, which counts against the cache's budget.
    fn size_in_memory(&self) -> usize;
}

/// An upstream catalog's last reply to a load. It may be used again only after the upstream has
/// confirmed that its `ETag` still holds.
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

/// Weighs an entry by the bytes that it takes.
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

/// The cache of metadata and manifests. All catalogs of a server can share one.
pub struct MetadataCache(Cache<(Pointer, Form), Value, ByMemory>, Budget);

impl MetadataCache {
    /// Makes a cache whose memory use should stay within `budget_bytes`.
    pub fn new(budget_bytes: u64) -> Self {
        Self::with_budget(budget_bytes, Budget::new(usize::MAX))
    }

    /// Makes a cache of `cache_bytes`, whose users reserve what they have in use from `budget`.
    pub fn with_budget(cache_bytes: u64, budget: Budget) -> Self {
        // A third of the budget is left for the allocator, which rounds sizes up and keeps freed
        // memory for a while.
        let budget_bytes = cache_bytes / 3 * 2;
        let entries = usize::try_from(budget_bytes / TYPICAL_ENTRY_BYTES)
            .unwrap_or(usize::MAX)
            .max(1);
        // There is only one shard, because no entry can be larger than its shard, and the largest
        // files gain the most from being cached.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(entries)
            .weight_capacity(budget_bytes)
            .build();
        let cache = match options {
            Ok(options) => Cache::with_options(
                options,
                ByMemory,
                DefaultHashBuilder::default(),
                DefaultLifecycle::default(),
            ),
            Err(_) => Cache::with_weighter(entries, budget_bytes, ByMemory),
        };
        Self(cache, budget)
    }

    /// The memory that all requests share.
    pub fn budget(&self) -> &Budget {
        &self.1
    }

    /// Returns the JSON to send to a client.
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

    /// Returns the parsed metadata. It reads and parses the file only on a miss.
    pub(super) async fn document(
        &self,
        storage: &Storage,
        kind: Kind,
        pointer: &Pointer,
    ) -> Result<Arc<Document>> {
        let parse = || async {
            let json = self.whole_json(storage, pointer).await?;
            match Document::parse(kind, &json) {
                Ok(document) => Ok(Value::parsed(Arc::new(document), &json)),
                Err(error) => {
                    // The damaged JSON must not stay cached. If the pointer has no content hash,
                    // a repaired file would have the same key, and would never be read.
                    self.0.remove(&(pointer.clone(), Form::Json));
                    Err(damaged(pointer, error))
                }
            }
        };
        match self.get_or_fill(pointer, Form::Parsed, parse).await? {
            Value::Parsed { document, .. } => Ok(document),
            _ => Err(wrong_form()),
        }
    }

    /// Returns `prefix` and the metadata as the start of a gzip stream, which is compressed once
    /// for each version. The prefix is not part of the key, so it must depend only on the file.
    pub async fn compressed(&self, prefix: Bytes, loaded: &Loaded) -> Result<GzipStart> {
        let compress = || GzipStart::compress(vec![prefix, loaded.json.clone()]);
        let Some((pointer, tag)) = pointer_and_tag(loaded) else {
            return compress().await;
        };
        let fill = || async { compress().await.map(Value::Gzip) };
        match self.get_or_fill(&pointer, Form::Gzip(tag), fill).await? {
            Value::Gzip(start) => Ok(start),
            _ => Err(wrong_form()),
        }
    }

    /// Parses a table that any backend has loaded with all its snapshots. The result is cached if
    /// `loaded` has a version.
    pub async fn parsed_table(&self, loaded: &Loaded) -> Result<Arc<Document>> {
        let parse = || async {
            let document = Document::parse(Kind::Table, &loaded.json)?;
            Ok(Value::parsed(Arc::new(document), &loaded.json))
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

    /// Returns who is to plan a table's scans, if the table's properties say. Every load needs
    /// this, so it is worked out once for each version.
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

    /// Returns the parsed form of a file that metadata refers to, such as a manifest. `parse` runs
    /// only on a miss.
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

    /// Returns an upstream's last reply to a load. `request` is a key made from the address that
    /// was asked, and names no file.
    pub fn last_answer(&self, request: &Pointer) -> Option<Arc<Answer>> {
        match self.0.get(&(request.clone(), Form::Answer))? {
            Value::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    /// Keeps an upstream's reply for [`Self::last_answer`].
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

    /// Frees the memory of a version that has been replaced or dropped.
    pub(super) fn forget(&self, pointer: &Pointer) {
        let forms = [
            Form::Json,
            Form::ReferencedJson,
            Form::Parsed,
            Form::PlanningMode,
            Form::Gzip(pointer.tag(Snapshots::All)),
            Form::Gzip(pointer.tag(Snapshots::Referenced)),
        ];
        for form in forms {
            self.0.remove(&(pointer.clone(), form));
        }
    }

    /// Returns the file's JSON. A file that is read from storage is verified against the pointer's
    /// content hash, if it has one.
    async fn whole_json(&self, storage: &Storage, pointer: &Pointer) -> Result<Bytes> {
        let read = || async {
            let json = match read_json(storage, &pointer.file).await {
                Ok(json) => json,
                // A stored file that is too large or is not valid gzip is not the client's fault.
                Err(error) if error.kind == ErrorKind::BadRequest => {
                    return Err(damaged(pointer, error));
                }
                Err(error) => return Err(error),
            };
            if let Fingerprint::Content(hash) = pointer.fingerprint
                && hash != ContentHash::of(&json)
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

    /// Returns the cached value, or runs `fill` and caches its result. Concurrent misses share one
    /// `fill`.
    ///
    /// The future of `fill` is boxed because fills nest. Inline, they would make the future of
    /// every request, hit or miss, larger than a hundred kilobytes.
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

/// Returns the pointer that `loaded` came from and its [`Version::tag`], if it has both a file and
/// a version.
fn pointer_and_tag(loaded: &Loaded) -> Option<(Pointer, u128)> {
    let Version { source, tag } = loaded.version?;
    let file = loaded.file.clone()?;
    let pointer = Pointer {
        file,
        fingerprint: source,
    };
    Some((pointer, tag))
}

/// Returns the cache key for what is derived from `loaded.json`.
///
/// If that JSON is the whole file, the key is the table's own pointer, so it finds what commits
/// have cached. Any other JSON gets a key of its own, made from its tag.
fn key_of(loaded: &Loaded) -> Option<Pointer> {
    let (mut pointer, tag) = pointer_and_tag(loaded)?;
    if pointer.tag(Snapshots::All) != tag {
        pointer.fingerprint = Fingerprint::Stamp(ContentHash(tag.to_be_bytes()));
    }
    Some(pointer)
}

/// Makes a load from the cache fail where a load from storage would, as far as that can be checked
/// for free.
fn check_readable(storage: &Storage, pointer: &Pointer) -> Result<()> {
    storage
        .check_still_readable(&Location::parse(&pointer.file)?)
        .map_err(|error| unreadable(&pointer.file, error))
}

fn damaged(pointer: &Pointer, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.with(format!(
        "Metadata file {} is damaged: {cause}. Restore it, or register another version with \
         overwrite",
        pointer.file
    ))
}

fn wrong_form() -> Error {
    ErrorKind::Internal.with("The metadata cache holds an entry in the wrong form")
}
