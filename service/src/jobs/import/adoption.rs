//! Imports one table or view. Every step is safe to repeat.
//!
//! Writers may commit to the source during the import. So the source removes its entry only if the
//! entry still names the metadata file that the target has registered. Otherwise the target follows
//! the source first, and the release is tried again. Whichever catalog a commit went to, it either
//! ends up in the target or is reported as a conflict.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_api_spec::management::{ImportOutcome as Outcome, SourceEntries};
use nunatak_catalog::{Document, Error, ErrorKind, Kind, Result, Snapshots, TableName};
use nunatak_storage::Location;
use nunatak_store::{Arrival, Origin, Pins, TabularRow};

use super::{Run, is_outage};
use crate::jobs::job_catalog::{JobChange, ResolvedName};

/// How many times to follow a source whose table keeps changing during the import.
const MAX_ROUNDS: usize = 5;

/// The import of one table or view, which has the same name in both catalogs.
pub(super) struct Adoption<'a> {
    pub run: &'a Run<'a>,
    /// The item's position in the import's stored list.
    pub ordinal: i64,
    pub kind: Kind,
    pub name: TableName,
    /// Whether an earlier attempt has asked the source to remove its entry, and did not store the
    /// result.
    pub was_releasing: bool,
    pub progress: &'a Progress,
}

/// What one try at an item leaves for the next, which follows at once if memory was short.
pub(super) struct Progress {
    is_releasing: AtomicBool,
    /// How the target was first changed. A later round finds it unchanged.
    first_change: OnceLock<Outcome>,
}

impl Progress {
    /// Starts from the outcome that is stored for the item.
    pub fn after(stored: Outcome) -> Self {
        Self {
            is_releasing: AtomicBool::new(stored == Outcome::Releasing),
            first_change: OnceLock::new(),
        }
    }

    pub fn is_releasing(&self) -> bool {
        self.is_releasing.load(Ordering::Relaxed)
    }

    fn outcome(&self) -> Outcome {
        self.first_change
            .get()
            .copied()
            .unwrap_or(Outcome::Unchanged)
    }
}

fn refusal(reason: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(reason)
}

impl Adoption<'_> {
    /// Imports the table or view, and returns the outcome for its item.
    pub async fn run(&self) -> Result<Outcome> {
        if !self.run.source.open.record.is_external() {
            return self.move_between_managed().await;
        }
        if self.kind == Kind::Generic {
            return self.copy_generic().await;
        }
        let outcome = self.adopt().await;
        if let Err(error) = &outcome {
            let will_retry = is_outage(error) && self.run.retries_outages;
            if !will_retry {
                self.clear_leaving_flag().await?;
            }
        }
        outcome
    }

    /// Records that the source is no longer being asked to release the table, after the item has
    /// failed for good. Routes to a read-only table then lead on to the source again.
    async fn clear_leaving_flag(&self) -> Result<()> {
        let Some(row) = self.run.target.look_up_table(&self.name).await?.row else {
            return Ok(());
        };
        if let Some(origin) = self.origin_of(&row)
            && origin.is_leaving
            && !self.run.request.dry_run
        {
            let origin = Origin {
                is_leaving: false,
                ..origin.clone()
            };
            self.run.store.set_origin(row.id, Some(&origin)).await?;
        }
        Ok(())
    }

    /// Brings the target up to the source's version, and then deals with the source's entry as the
    /// request says. It starts another round whenever the source may have changed meanwhile.
    async fn adopt(&self) -> Result<Outcome> {
        let request = &self.run.request;
        if self.was_releasing {
            let source = self.run.source.backend_to_read(None).await?;
            source
                .undo_unfinished_release(self.kind, &self.name)
                .await?;
        }
        for _ in 0..MAX_ROUNDS {
            let Some(file) = self.source_file().await? else {
                return self.without_source().await;
            };
            let step = self.follow(&file).await?;
            if step != Outcome::Unchanged {
                self.progress.first_change.get_or_init(|| step);
            }
            match request.source_entries {
                SourceEntries::Keep => {
                    // After a change, the next round sees whether the source has moved on again.
                    if request.dry_run || step == Outcome::Unchanged {
                        return Ok(self.progress.outcome());
                    }
                }
                SourceEntries::Remove => {
                    if request.dry_run || self.release(&file).await? {
                        return self.end_protection().await;
                    }
                }
                SourceEntries::Retired => {
                    // Routes have only just stopped leading to the source, so a commit may have
                    // arrived there since it was read.
                    if self.source_file().await?.as_ref() == Some(&file) {
                        return self.end_protection().await;
                    }
                }
            }
        }
        match request.source_entries {
            SourceEntries::Keep => Ok(self.progress.outcome()),
            _ => Err(refusal(
                "It is imported, but keeps changing in the source; stop or reroute its writers, \
                 and import again",
            )),
        }
    }

    /// Returns the metadata file that the source names now, or `None` if the source has no such
    /// entry.
    async fn source_file(&self) -> Result<Option<String>> {
        let snapshots = if self.kind == Kind::Table {
            Snapshots::Referenced
        } else {
            Snapshots::All
        };
        let source = self.run.source.backend_to_read(None).await?;
        match source.load(self.kind, &self.name, snapshots).await {
            Err(error) if error.kind.is_missing_name() => Ok(None),
            // In a retired source, an entry whose metadata file is gone counts as no entry.
            Err(error)
                if error.kind == ErrorKind::NotFound
                    && self.run.request.source_entries == SourceEntries::Retired =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
            Ok(loaded) => match loaded.file {
                Some(file) if !file.is_empty() => Ok(Some(file)),
                _ => Err(refusal(
                    "The source does not say where its metadata file is",
                )),
            },
        }
    }

    /// Returns the origin of a row in the target, if the row came from this import's source.
    fn origin_of<'b>(&self, row: &'b TabularRow) -> Option<&'b Origin> {
        row.origin
            .as_ref()
            .filter(|origin| origin.catalog == self.run.source.name())
    }

    /// The error for a name that `holder`, an unrelated entry of the target, already has.
    pub(super) fn name_taken(&self, holder: &TabularRow) -> Error {
        refusal(format!(
            "Catalog {} has another {} of this name",
            self.run.target.name(),
            holder.entry.kind.as_str()
        ))
    }

    /// Handles a name that the source does not have. If an earlier attempt was releasing the entry,
    /// or the source is retired, the table's protection ends. Otherwise the item fails, since the
    /// source may only have renamed the table.
    pub(super) async fn without_source(&self) -> Result<Outcome> {
        let row = self.run.target.look_up_table(&self.name).await?.row;
        let is_shared = row.as_ref().and_then(|row| self.origin_of(row)).is_some();
        if self.was_releasing
            || (is_shared && self.run.request.source_entries == SourceEntries::Retired)
        {
            return self.end_protection().await;
        }
        Err(refusal(if is_shared {
            "The source has no entry of this name, but may have one of another. If not, \
             import with --source-retired"
        } else {
            "The source no longer has it"
        }))
    }

    /// Makes the target name `file`, the source's current metadata file. A target with commits of
    /// its own is left as it is, and it is an error if both catalogs have changed the table.
    async fn follow(&self, file: &str) -> Result<Outcome> {
        let target = &self.run.target;
        let resolved = self.run.target.look_up_table(&self.name).await?;
        let mut origin = Origin {
            catalog: self.run.source.name().into(),
            name: self.name.to_string(),
            file: file.into(),
            read_only: self.run.request.read_only,
            is_leaving: self.run.request.source_entries != SourceEntries::Keep,
        };
        let Some(row) = &resolved.row else {
            self.register(&resolved, origin).await?;
            return Ok(Outcome::Imported);
        };
        if row.entry.kind != self.kind {
            return Err(self.name_taken(row));
        }
        let own_file = &row.entry.pointer.file;
        let Some(earlier) = self.origin_of(row) else {
            // The target's entry is not shared with this source. It is the same table only if it
            // has no other origin, and is at the source's file or has that file in its log.
            let own = Document::read(&*target.open.storage()?, self.kind, own_file).await?;
            let is_ahead = row.origin.is_none()
                && (own_file == file || own.previous_files().any(|old| old == file));
            return if is_ahead {
                Ok(Outcome::Unchanged)
            } else {
                Err(self.name_taken(row))
            };
        };
        // The row may come from another table of the source: one whose name differs only in case,
        // or one that was renamed in the target.
        if earlier.name != origin.name {
            return Err(self.name_taken(row));
        }
        origin.read_only |= earlier.read_only;
        if !self.run.request.dry_run {
            let table = (target.open.record.id, row.id);
            self.run
                .store
                .inherit_restrictions(table, &self.name, &origin)
                .await?;
        }
        if earlier.file == file {
            // The source has not changed since the last import.
            if *earlier != origin && !self.run.request.dry_run {
                target
                    .recording(JobChange::Import, self.kind, &self.name)
                    .set_origin(row.id, Some(&origin))
                    .await?;
            }
            Ok(Outcome::Unchanged)
        } else if earlier.file == *own_file {
            // Only the source has changed.
            self.register(&resolved, origin).await?;
            Ok(Outcome::Updated)
        } else {
            Err(refusal(format!(
                "Both catalogs have changed it since the import. The source is at {file}, and \
                 the target at {own_file}"
            )))
        }
    }

    /// Registers the origin's metadata file in the target, over the existing entry if there is one.
    /// A dry run only reads the file and checks its locations.
    async fn register(&self, resolved: &ResolvedName, origin: Origin) -> Result<()> {
        let target = &self.run.target;
        let file = origin.file.clone();
        if self.run.request.dry_run {
            let document = Document::read(&*target.open.storage()?, self.kind, &file).await?;
            let locations = document.locations().chain([file.as_str()]).collect();
            let is_new = resolved.row.is_none();
            return self.check_locations(locations, is_new).await;
        }
        // This fails if the target does not have the namespace.
        resolved.namespace_id(&self.name)?;
        let store = target.recording(JobChange::Import, self.kind, &self.name);
        let request = RegisterRequest {
            name: self.name.name.to_string(),
            metadata_location: file,
            overwrite: Some(resolved.row.is_some()),
        };
        let pins = resolved.pins(&self.name);
        let backend = target
            .open
            .managed(store, pins, Arrival::ByImport(Some(origin)))?;
        backend.register(self.kind, &self.name, &request).await?;
        Ok(())
    }

    /// Checks, as the target's backend would, that the target may use these locations. With
    /// `must_be_free`, no other table may have claimed them either.
    pub(super) async fn check_locations(
        &self,
        locations: Vec<&str>,
        must_be_free: bool,
    ) -> Result<()> {
        let storage = self.run.target.open.storage()?;
        let real = locations
            .into_iter()
            .map(|text| storage.resolve_for_table(&Location::parse(text)?));
        for location in real.collect::<Result<Vec<_>, _>>()? {
            if must_be_free && self.run.store.is_claimed(&location).await? {
                return Err(Error::location_taken(&location));
            }
        }
        Ok(())
    }

    /// Stores how far the item has got, for the attempt that follows a crash.
    pub(super) async fn save_outcome(&self, outcome: Outcome) -> Result<()> {
        self.run.save_outcome(self.ordinal, outcome, None).await?;
        let is_releasing = outcome == Outcome::Releasing;
        self.progress
            .is_releasing
            .store(is_releasing, Ordering::Relaxed);
        Ok(())
    }

    /// Asks the source to remove its entry. Returns false, and leaves the entry, if it no longer
    /// names `file`.
    async fn release(&self, file: &str) -> Result<bool> {
        self.save_outcome(Outcome::Releasing).await?;
        let source = &self.run.source;
        let backend = source.open.backend(
            source.recording(JobChange::Release, self.kind, &self.name),
            Pins::default(),
            None,
        )?;
        let released = backend
            .release(self.kind, &self.name, file)
            .await
            .map_err(|error| {
                let advice = if is_outage(&error) {
                    ""
                } else {
                    ". Once nothing uses it there, import with --source-retired"
                };
                error.kind.with(format!(
                    "It is imported, but the source has not let go: {error}{advice}"
                ))
            })?;
        if !released {
            self.save_outcome(Outcome::Pending).await?;
        }
        Ok(released)
    }

    /// Clears the table's origin, so that the target alone owns its files and may delete them.
    async fn end_protection(&self) -> Result<Outcome> {
        let target = &self.run.target;
        let row = self.run.target.look_up_table(&self.name).await?.row;
        if let Some(row) = row
            && !self.run.request.dry_run
            && self.origin_of(&row).is_some()
        {
            target
                .recording(JobChange::Release, self.kind, &self.name)
                .set_origin(row.id, None)
                .await?;
        }
        Ok(Outcome::Released)
    }
}
