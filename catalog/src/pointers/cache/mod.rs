//! Keeps metadata in memory, within a budget of bytes.
//!
//! Entries are keyed by a [`Pointer`], which names content that never changes. So no entry can be
//! stale, and none needs to expire. One file can be cached in several forms, such as its JSON, its
//! parsed document and its compressed reply.
//!
//! Each value counts against the working memory for as long as it lives, in the cache or outside
//! it. When that memory runs short, the cache gives way.

mod entry;
mod in_use;

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use nunatak_storage::{Location, Storage};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder};
use tokio::time::timeout;

use self::entry::{ByMemory, Form, Key, Value, wrong_form};
use self::in_use::InUse;
use super::document::Document;
use super::file::{read_json, unreadable};
use super::{ContentHash, Fingerprint, Pointer};
use crate::memory::{Budget, Reclaimable, working};
use crate::{
    Error, ErrorKind, GzipStart, Kind, Loaded, PlanningMode, Result, Snapshots, Version, cpu,
};

/// Used only to estimate how many entries there will be. An entry may be larger.
const TYPICAL_ENTRY_BYTES: u64 = 64 << 10;

/// A caller waits this long for another's fill, and then makes its own. The other may be a job,
/// which waits out a store's throttling for minutes.
const LONGEST_SHARED_FILL: Duration = Duration::from_secs(15);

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

/// The cache of metadata and manifests. All catalogs of a server can share one.
pub struct MetadataCache {
    entries: Cache<Key, Value, ByMemory>,
    in_use: InUse,
    /// Held while the capacity is lowered to push entries out.
    shrinking: Mutex<()>,
    budget: Option<Budget>,
}

impl Reclaimable for MetadataCache {
    fn held_bytes(&self) -> usize {
        usize::try_from(self.entries.weight()).unwrap_or(usize::MAX)
    }

    fn release(&self, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let _alone = self
            .shrinking
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let capacity = self.entries.capacity();
        // The cache derives its settings from the capacity, and a tiny one would round them away.
        let lowered = self.entries.weight().saturating_sub(bytes as u64);
        self.entries
            .set_capacity(lowered.max(TYPICAL_ENTRY_BYTES).min(capacity));
        self.entries.set_capacity(capacity);
    }
}

impl MetadataCache {
    /// Makes a cache whose memory use should stay within `budget_bytes`.
    pub fn new(budget_bytes: u64) -> Self {
        // A third of the budget is left for the allocator, which rounds sizes up and keeps freed
        // memory for a while.
        let budget_bytes = budget_bytes / 3 * 2;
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
        let entries = match options {
            Ok(options) => Cache::with_options(
                options,
                ByMemory,
                DefaultHashBuilder::default(),
                DefaultLifecycle::default(),
            ),
            Err(_) => Cache::with_weighter(entries, budget_bytes, ByMemory),
        };
        Self {
            entries,
            in_use: InUse::default(),
            shrinking: Mutex::new(()),
            budget: None,
        }
    }

    /// Makes a cache whose users charge `budget` for the manifests that they work on, in place of the
    /// working memory.
    pub fn with_budget(cache_bytes: u64, budget: Budget) -> Self {
        Self {
            budget: Some(budget),
            ..Self::new(cache_bytes)
        }
    }

    /// What the cache's users charge for the manifests that they work on.
    pub fn budget(&self) -> &Budget {
        self.budget.as_ref().unwrap_or_else(|| working().budget())
    }

    /// Loads a table that is in no catalog, and whose files are in `folders`.
    pub async fn load_table(
        &self,
        storage: &Storage,
        pointer: Pointer,
        folders: Vec<Location>,
    ) -> Result<Loaded> {
        let json = self.json(storage, &pointer, Snapshots::All).await?;
        Ok(pointer.loaded(json, Snapshots::All, folders))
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
            let table = document.table()?;
            let copy = document.reserve_copy().await?;
            let trimmed =
                Document::from(cpu::run(copy.bytes(), || table.with_referenced_snapshots()));
            Ok(Value::Json(trimmed.to_json(Some(&document), 0).await?))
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
            match Document::parse_within_budget(kind, &json).await? {
                Ok(document) => Ok(Value::parsed(Arc::new(document))),
                Err(error) => {
                    // The damaged JSON must not stay cached. If the pointer has no content hash,
                    // a repaired file would have the same key, and would never be read.
                    let key = (pointer.clone(), Form::Json);
                    self.entries.remove(&key);
                    self.in_use.forget(&key);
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
            let document = Document::parse_within_budget(Kind::Table, &loaded.json).await??;
            Ok(Value::parsed(Arc::new(document)))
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
        if let Some(Value::PlanningMode(mode)) = self.entries.get(&key) {
            return mode;
        }
        let mode = PlanningMode::of_table(&loaded.json);
        self.entries.insert(key, Value::PlanningMode(mode));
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
            Ok(Value::Other(
                Arc::new(parsed),
                Arc::new(working().count(size)),
            ))
        };
        match self.get_or_fill(file, Form::Other, fill).await? {
            Value::Other(parsed, _) => parsed.downcast().map_err(|_| wrong_form()),
            _ => Err(wrong_form()),
        }
    }

    /// Returns an upstream's last reply to a load. `request` is a key made from the address that
    /// was asked, and names no file.
    pub fn last_answer(&self, request: &Pointer) -> Option<Arc<Answer>> {
        match self.entries.get(&(request.clone(), Form::Answer))? {
            Value::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    /// Keeps an upstream's reply for [`Self::last_answer`].
    pub fn remember_answer(&self, request: Pointer, answer: Answer) {
        self.entries
            .insert((request, Form::Answer), Value::Answer(Arc::new(answer)));
    }

    /// Keeps what a commit has just made, so that the next load or commit reads no file.
    pub(super) fn remember(&self, pointer: &Pointer, json: Bytes, document: Arc<Document>) {
        cpu::run(json.len() / 10, || document.count_memory(json.len()));
        let forms = [
            (Form::Parsed, Value::parsed(document)),
            (Form::Json, Value::Json(json)),
        ];
        for (form, value) in forms {
            let key = (pointer.clone(), form);
            let value = self.in_use.add(&key, value);
            self.entries.insert(key, value);
        }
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
            let key = (pointer.clone(), form);
            self.entries.remove(&key);
            self.in_use.forget(&key);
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
        let cached = self.entries.get(&key);
        let result = if cached.is_some() { "hit" } else { "miss" };
        metrics::counter!("nunatak_metadata_cache_requests_total", "result" => result).increment(1);
        if let Some(value) = cached {
            return Ok(value);
        }
        let turn = timeout(
            LONGEST_SHARED_FILL,
            self.entries.get_value_or_guard_async(&key),
        );
        let guard = match Box::pin(turn).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(guard)) => Some(guard),
            Err(_) => None,
        };
        let value = match self.in_use.find(&key) {
            Some(value) => value,
            None => self.in_use.add(&key, Box::pin(fill()).await?),
        };
        if let Some(guard) = guard {
            // This fails only if the entry has been removed meanwhile, and so is not wanted.
            let _ = guard.insert(value.clone());
        }
        Ok(value)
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
