//! Takes one table or view. Every step is safe to repeat.
//!
//! The source gives up its entry only if that still names the version which the target has taken. So whichever
//! catalog a commit went to, it is either in the target or reported.

use crate::jobs::job_catalog::JobChange;
use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_api_spec::management::{ImportOutcome as Outcome, SourceEntries};
use nunatak_catalog::{Document, Error, ErrorKind, Kind, Result, Snapshots, TableName};
use nunatak_storage::Location;

use super::{Run, is_outage};
use crate::jobs::job_catalog::ResolvedName;
use nunatak_store::{Arrival, Origin, Pins, TabularRow};

/// How often to follow a source that changes while the table is being taken.
const ROUNDS: usize = 5;

pub(super) struct Adoption<'a> {
    pub run: &'a Run<'a>,
    pub ordinal: i64,
    pub kind: Kind,
    pub name: TableName,
    /// An earlier attempt has asked the source to remove its entry.
    pub was_releasing: bool,
}

fn refusal(reason: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(reason)
}

impl Adoption<'_> {
    pub async fn run(&self) -> Result<Outcome> {
        if !self.run.source.open.record.is_external() {
            return self.move_between_our_own().await;
        }
        if self.kind == Kind::Generic {
            return self.copy_generic().await;
        }
        let outcome = self.adopt().await;
        if outcome
            .as_ref()
            .is_err_and(|error| !(is_outage(error) && self.run.is_patient))
        {
            self.stay_with_source().await?;
        }
        outcome
    }

    async fn stay_with_source(&self) -> Result<()> {
        let Some(row) = self.run.target.look_up_table(&self.name).await?.row else {
            return Ok(());
        };
        match self
            .origin_of(&row)
            .filter(|origin| origin.is_leaving && !self.run.request.dry_run)
        {
            Some(origin) => {
                self.run
                    .store
                    .set_origin(
                        row.id,
                        Some(&Origin {
                            is_leaving: false,
                            ..origin.clone()
                        }),
                    )
                    .await
            }
            None => Ok(()),
        }
    }

    async fn adopt(&self) -> Result<Outcome> {
        let request = &self.run.request;
        let mut outcome = Outcome::Unchanged;
        if self.was_releasing {
            self.run
                .source
                .reading(None)
                .await?
                .undo_unfinished_release(self.kind, &self.name)
                .await?;
        }
        for _ in 0..ROUNDS {
            let Some(file) = self.source_file().await? else {
                return self.without_source().await;
            };
            let step = self.follow(&file).await?;
            outcome = if outcome == Outcome::Unchanged {
                step
            } else {
                outcome
            };
            match request.source_entries {
                SourceEntries::Keep if request.dry_run || step == Outcome::Unchanged => {
                    return Ok(outcome);
                }
                // The next round sees whether it has changed meanwhile.
                SourceEntries::Keep => {}
                SourceEntries::Remove if !request.dry_run && !self.release(&file).await? => {}
                // Routes have only just stopped leading to the source.
                SourceEntries::Retired if self.source_file().await?.as_ref() != Some(&file) => {}
                SourceEntries::Remove | SourceEntries::Retired => {
                    return self.end_protection().await;
                }
            }
        }
        match request.source_entries {
            SourceEntries::Keep => Ok(outcome),
            _ => Err(refusal(
                "It is imported, but keeps changing in the source; stop or reroute its writers, and import again",
            )),
        }
    }

    async fn source_file(&self) -> Result<Option<String>> {
        let snapshots = if self.kind == Kind::Table {
            Snapshots::Referenced
        } else {
            Snapshots::All
        };
        match self
            .run
            .source
            .reading(None)
            .await?
            .load(self.kind, &self.name, snapshots)
            .await
        {
            Err(error) if error.kind.is_missing_name() => Ok(None),
            // An entry whose file is gone holds nothing back.
            Err(error)
                if error.kind == ErrorKind::NotFound
                    && self.run.request.source_entries == SourceEntries::Retired =>
            {
                Ok(None)
            }
            outcome => {
                let file = outcome?.file.filter(|file| !file.is_empty());
                file.map(Some)
                    .ok_or_else(|| refusal("The source does not say where its metadata file is"))
            }
        }
    }

    fn origin_of<'b>(&self, row: &'b TabularRow) -> Option<&'b Origin> {
        row.origin
            .as_ref()
            .filter(|origin| origin.catalog == self.run.source.name())
    }

    pub(super) fn name_taken(&self, holder: &TabularRow) -> Error {
        refusal(format!(
            "Catalog {} has another {} of this name",
            self.run.target.name(),
            holder.entry.kind.as_str()
        ))
    }

    pub(super) async fn without_source(&self) -> Result<Outcome> {
        let row = self.run.target.look_up_table(&self.name).await?.row;
        let is_shared = row.as_ref().and_then(|row| self.origin_of(row)).is_some();
        if self.was_releasing
            || (is_shared && self.run.request.source_entries == SourceEntries::Retired)
        {
            return self.end_protection().await;
        }
        Err(refusal(if is_shared {
            "The source has no entry of this name, but may have one of another. If not, import with --source-retired"
        } else {
            "The source no longer has it"
        }))
    }

    /// Makes the target hold the source's version, unless it has commits of its own.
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
            return self
                .register(&resolved, origin)
                .await
                .map(|()| Outcome::Imported);
        };
        if row.entry.kind != self.kind {
            return Err(self.name_taken(row));
        }
        let own_file = &row.entry.pointer.file;
        let Some(earlier) = self.origin_of(row) else {
            let own = Document::read(&*target.open.storage()?, self.kind, own_file).await?;
            let is_ahead = row.origin.is_none()
                && (own_file == file || own.previous_files().any(|old| old == file));
            return if is_ahead {
                Ok(Outcome::Unchanged)
            } else {
                Err(self.name_taken(row))
            };
        };
        // Two names can differ only in case, or the table may have been renamed here.
        if earlier.name != origin.name {
            return Err(self.name_taken(row));
        }
        origin.read_only |= earlier.read_only;
        if earlier.file == file {
            if *earlier != origin && !self.run.request.dry_run {
                target
                    .recording(JobChange::Import, self.kind, &self.name)
                    .set_origin(row.id, Some(&origin))
                    .await?;
            }
            Ok(Outcome::Unchanged)
        } else if earlier.file == *own_file {
            self.register(&resolved, origin)
                .await
                .map(|()| Outcome::Updated)
        } else {
            Err(refusal(format!(
                "Both catalogs have changed it since the import. The source is at {file}, and the target at {own_file}"
            )))
        }
    }

    async fn register(&self, resolved: &ResolvedName, origin: Origin) -> Result<()> {
        let target = &self.run.target;
        let file = origin.file.clone();
        if self.run.request.dry_run {
            let document = Document::read(&*target.open.storage()?, self.kind, &file).await?;
            return self
                .check_locations(
                    document.locations().chain([file.as_str()]).collect(),
                    resolved.row.is_none(),
                )
                .await;
        }
        resolved.namespace_id(&self.name)?;
        let store = target.recording(JobChange::Import, self.kind, &self.name);
        let request = RegisterRequest {
            name: self.name.name.to_string(),
            metadata_location: file,
            overwrite: Some(resolved.row.is_some()),
        };
        target
            .open
            .managed(
                store,
                resolved.pins(&self.name),
                Arrival::ByImport(Some(origin)),
            )?
            .register(self.kind, &self.name, &request)
            .await
            .map(drop)
    }

    /// Requires locations to be in the target's area, as its backend would.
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

    pub(super) async fn note(&self, outcome: Outcome) -> Result<()> {
        self.run
            .store
            .set_import_outcome(self.run.id, self.ordinal, outcome, None)
            .await
    }

    /// Returns false if the source's entry has changed.
    async fn release(&self, file: &str) -> Result<bool> {
        self.note(Outcome::Releasing).await?;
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
            self.note(Outcome::Pending).await?;
        }
        Ok(released)
    }

    async fn end_protection(&self) -> Result<Outcome> {
        let target = &self.run.target;
        let row = self.run.target.look_up_table(&self.name).await?.row;
        if let Some(row) =
            row.filter(|row| !self.run.request.dry_run && self.origin_of(row).is_some())
        {
            target
                .recording(JobChange::Release, self.kind, &self.name)
                .set_origin(row.id, None)
                .await?;
        }
        Ok(Outcome::Released)
    }
}
