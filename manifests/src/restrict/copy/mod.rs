//! Keeps a *cleaned table*: an ordinary Iceberg table with only the rows that a policy allows, and
//! with its masks applied.
//!
//! Each data file of the source becomes one cleaned file, with its deletes applied, or none if it
//! has no row to show. A cleaned file's name begins with the [`Signature`] of what it was made from.
//! So the cleaned table's own manifests say what has been done, and a refresh is a comparison of two
//! sets: files whose signature has gone are left out, and those with a new one are rewritten.
//!
//! A refresh is made in *steps* of a bounded time and size. Each leaves a [`CopyState`] from which
//! any process can go on, and only the last gives a version for readers.

mod layout;
mod signature;
mod state;

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, future, stream};
use nunatak_api_spec::management::SOURCE_SNAPSHOT;
use nunatak_catalog::custody::CleanedFolder;
use nunatak_catalog::{ContentHash, Document, Error, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Location, TableReader};
use serde_json::value::to_raw_value;
use uuid::Uuid;

use self::layout::Layout;
use self::signature::{Signature, Signer};
pub use self::state::{CopyState, NeededFiles};
use super::Policy;
use crate::compact::{Cleaning, FileCleaner, GROUPS_AT_ONCE, Scope, warm_cache_if_small};
use crate::filter::Filter;
use crate::names::Names;
use crate::plan::{LiveFile, for_each_file};
use crate::write::{Folder, WholeSnapshot, reading_bytes};
use crate::{Manifests, Rewriter, Workspace, thread};

/// A step starts no further file after this long, so that a crash loses little.
const STEP_TIME: Duration = Duration::from_secs(60);
const MANIFESTS_AT_ONCE: usize = 4;

/// Returns the part of a cleaned table's folder that its readers' credentials reach.
pub fn vended_folder(folder: &Location) -> Result<Location> {
    Ok(folder.join("table")?)
}

/// Brings a cleaned table up to one version of its source.
pub struct Cleaner {
    id: Uuid,
    source: Arc<Document>,
    source_manifests: Manifests,
    policy: Policy,
    salt: Vec<u8>,
    folder: CleanedFolder,
    workspace: Workspace,
}

/// The result of one step.
pub struct Step {
    pub state: CopyState,
    /// This is set by the last step.
    pub version: Option<CleanedVersion>,
}

/// A metadata file that is complete in storage.
#[derive(Debug, Clone)]
pub struct CleanedVersion {
    pub file: String,
    pub hash: ContentHash,
}

/// A source file with the deletes that apply to it.
struct Pending {
    signature: Signature,
    file: LiveFile,
    deletes: Vec<LiveFile>,
}

/// How the source differs from what has been cleaned.
#[derive(Default)]
struct Difference {
    /// The signatures of all the source's files that may have a row to show.
    live: HashSet<Signature>,
    /// As many of the files that are still to be cleaned as fit in memory.
    pending: Vec<Pending>,
    postponed: usize,
}

impl Cleaner {
    /// `salt` is a secret of this cleaned table's, which must stay the same for as long as it lives.
    pub fn new(
        (id, salt): (Uuid, &[u8]),
        (source, source_manifests): (Arc<Document>, Manifests),
        policy: Policy,
        folder: CleanedFolder,
        workspace: Workspace,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            source,
            source_manifests,
            policy,
            salt: salt.to_vec(),
            folder,
            workspace,
        })
    }

    /// Makes the next step after `state`. If it fails, it leaves no new file.
    pub async fn step(self: &Arc<Self>, state: CopyState) -> Result<Step> {
        let cleaner = Arc::clone(self);
        thread::run(async move || {
            let location = vended_folder(cleaner.folder.location())?;
            let rewriter = cleaner.rewriter(&location);
            let outcome = cleaner.advance(&rewriter, &location, state).await;
            if outcome.is_err()
                && let Err(error) = rewriter.clean_up(None).await
            {
                tracing::warn!(%error, "cannot delete the files of a failed refresh");
            }
            outcome
        })
        .await
    }

    /// Returns a rewriter that reads the source's folders and writes to `location`.
    fn rewriter(&self, location: &Location) -> Arc<Rewriter> {
        let storage = self.folder.storage();
        let mut folders = self.source_manifests.reader.folders().to_vec();
        folders.push(location.clone());
        let manifests = Manifests {
            reader: Arc::new(TableReader::new(Arc::clone(storage), folders, Vec::new())),
            cache: Arc::clone(&self.source_manifests.cache),
            table: ContentHash::of(self.id.as_bytes()),
        };
        Rewriter::with_storage(manifests, Arc::clone(storage), self.workspace.clone())
    }

    async fn advance(
        &self,
        rewriter: &Arc<Rewriter>,
        location: &Location,
        mut state: CopyState,
    ) -> Result<Step> {
        let source = self.source.table()?;
        state.note_columns(source)?;
        let signer = Signer::new(&self.salt, state.generation, &self.policy, source)?;
        let layout = Layout {
            source,
            policy: &self.policy,
            id: self.id,
            location: location.as_str(),
        };
        let before = layout.table(None, state.sequence_number, state.next_row_id)?;
        let before = Arc::new(Document::from(before));
        let table = before.table()?;
        let partition_ids = partition_ids_of(table);

        let mut snapshot = WholeSnapshot::new(rewriter, table);
        let mut done = state.empty.clone();
        if let Some(earlier) = &state.snapshot {
            let list = rewriter.manifests.list(table, earlier).await?;
            // Once a spec has lost or gained a field, its files are made anew.
            let usable = list.0.iter().filter_map(|listed| {
                let ids = partition_ids.get(&listed.spec_id)?;
                let is_same = state.partition_ids.get(&listed.spec_id) == Some(ids);
                is_same.then_some((listed, ids))
            });
            let read = |(listed, ids): (_, &Vec<i32>)| {
                let ids = ids.clone();
                async move { Ok::<_, Error>((listed, rewriter.manifests.manifest(listed, &ids).await?)) }
            };
            let mut manifests = pin!(stream::iter(usable).map(read).buffered(MANIFESTS_AT_ONCE));
            while let Some((listed, manifest)) = manifests.try_next().await? {
                let signatures = manifest.0.iter().map(|file| Signature::of_cleaned(file));
                done.extend(signatures.flatten());
                snapshot.start_from(listed);
            }
        }

        let mut list_memory = self.workspace.for_a_list().await?;
        let (difference, bytes) = self
            .compare(&signer, &done, list_memory.bytes() / 4)
            .await?;
        list_memory.shrink_to(bytes.saturating_mul(4));
        let Difference {
            live,
            pending,
            postponed,
        } = difference;
        state.empty.retain(|signature| live.contains(signature));
        let unfinished = self
            .clean(rewriter, &before, pending, &mut snapshot, &mut state.empty)
            .await?;

        let is_live = |file: &_| Signature::of_cleaned(file).is_some_and(|own| live.contains(&own));
        let summary = source.current_snapshot_id().map(|id| (SOURCE_SNAPSHOT, id));
        let written = snapshot.write(is_live, summary).await?;
        state.partition_ids = partition_ids;
        state.sequence_number += 1;
        state.next_row_id += written.added_rows.unwrap_or(0);
        state.snapshot = Some(written);
        if postponed + unfinished > 0 {
            return Ok(Step {
                state,
                version: None,
            });
        }

        let shown = state.snapshot.as_ref();
        let shown = shown.filter(|_| source.current_snapshot_id().is_some());
        let after = layout.table(shown, state.sequence_number, state.next_row_id)?;
        let version = Some(write_metadata(rewriter, &after).await?);
        Ok(Step { state, version })
    }

    /// Goes through the source's manifests. Returns the memory of the pending files too, which is
    /// at most `room`.
    async fn compare(
        &self,
        signer: &Signer,
        done: &HashSet<Signature>,
        room: usize,
    ) -> Result<(Difference, usize)> {
        let source = self.source.table()?;
        let manifests = &self.source_manifests;
        let wanted = reading_bytes(source, manifests).await?;
        let reading = self.workspace.for_manifests(wanted).await?;
        warm_cache_if_small(source, manifests, wanted, &reading).await?;

        let row_filter = self.policy.row_filter().map(|filter| filter.to_json());
        let row_filter = row_filter.as_ref().map(to_raw_value).transpose();
        let row_filter = row_filter.map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
        let names = Names::new(source.current_schema()?, true);
        let row_filter = Filter::parse(row_filter.as_deref(), &names)?;
        let scope = Scope::new(source, &row_filter)?;

        let mut difference = Difference::default();
        let mut bytes = 0;
        let visit = |file: LiveFile, deletes: Vec<LiveFile>| {
            if !scope.includes(&file) {
                return;
            }
            let mut signature = signer.sign(&file, &deletes);
            while !difference.live.insert(signature) {
                signature = signature.next();
            }
            if done.contains(&signature) {
                return;
            }
            let size: usize = deletes
                .iter()
                .chain([&file])
                .map(LiveFile::slim_bytes)
                .sum();
            if bytes + size > room && !difference.pending.is_empty() {
                difference.postponed += 1;
                return;
            }
            bytes += size;
            difference.pending.push(Pending {
                signature,
                file: file.slim(),
                deletes: deletes.iter().map(LiveFile::slim).collect(),
            });
        };
        for_each_file(source, manifests, visit).await?;
        Ok((difference, bytes))
    }

    /// Rewrites pending files until the step's time is up, and returns how many are left.
    async fn clean(
        &self,
        rewriter: &Arc<Rewriter>,
        table: &Arc<Document>,
        pending: Vec<Pending>,
        snapshot: &mut WholeSnapshot<'_>,
        empty: &mut HashSet<Signature>,
    ) -> Result<usize> {
        let cleaning = Cleaning {
            policy: self.policy.clone(),
            salt: self.salt.clone(),
            table: Arc::clone(table),
        };
        let cleaner = &FileCleaner::new(rewriter, &self.source, cleaning)?;
        let mut left = pending.len();
        let started = Instant::now();
        let rewrite = |each: Pending| async move {
            let spec_id = each.file.listed.spec_id;
            let prefix = each.signature.file_prefix();
            let cleaned = cleaner.clean(each.file, each.deletes, prefix).await?;
            Ok::<_, Error>((each.signature, spec_id, cleaned))
        };
        let rewrites = stream::iter(pending)
            .take_while(|_| future::ready(started.elapsed() < STEP_TIME))
            .map(rewrite);
        let mut rewrites = pin!(rewrites.buffer_unordered(GROUPS_AT_ONCE));
        while let Some((signature, spec_id, cleaned)) = rewrites.try_next().await? {
            left -= 1;
            match cleaned {
                Some(file) => snapshot.add(spec_id, file),
                None => {
                    empty.insert(signature);
                }
            }
        }
        Ok(left)
    }
}

fn partition_ids_of(table: &TableMetadata) -> BTreeMap<i32, Vec<i32>> {
    let specs = table.specs().iter().map(|spec| {
        let ids = spec.fields.iter().filter_map(|field| field.field_id);
        (spec.spec_id, ids.collect())
    });
    specs.collect()
}

async fn write_metadata(rewriter: &Rewriter, table: &TableMetadata) -> Result<CleanedVersion> {
    let prefix = format!("{:05}-", table.last_sequence_number());
    let file = rewriter.new_path(table, Folder::Metadata, &prefix, ".metadata.json")?;
    let json = table.to_json()?;
    let hash = ContentHash::of(&json);
    rewriter.create(&file, json)?.await?;
    Ok(CleanedVersion { file, hash })
}
