//! The two cases that need no hand-over, because no commit can go to the wrong catalog.

use crate::jobs::job_catalog::JobChange;
use nunatak_api_spec::management::ImportOutcome as Outcome;
use nunatak_catalog::{Document, Error, Kind, Result};
use nunatak_storage::Location;

use super::adoption::Adoption;
use nunatak_store::Arrival;

impl Adoption<'_> {
    /// A Delta table's log is its only pointer, so two catalogs can name it without harm, and both entries stay.
    pub(super) async fn copy_generic(&self) -> Result<Outcome> {
        let target = &self.run.target;
        let missing = || Error::no_such(self.kind, &self.name);
        let source = self.run.source.reading(None).await?;
        let record = source
            .directory()
            .generic_tables()
            .ok_or_else(missing)?
            .load_generic(&self.name)
            .await?
            .record;
        let resolved = target.look_up_table(&self.name).await?;
        let backend = target.open.managed(
            target.recording(JobChange::Import, self.kind, &self.name),
            resolved.pins(&self.name),
            Arrival::ByImport(None),
        )?;
        let tables = backend.directory().generic_tables().ok_or_else(missing)?;
        if let Some(row) = &resolved.row {
            let is_same = row.entry.kind == self.kind
                && tables.load_generic(&self.name).await?.record.base_location
                    == record.base_location;
            return if is_same {
                Ok(Outcome::Unchanged)
            } else {
                Err(self.name_taken(row))
            };
        }
        if self.run.request.dry_run {
            self.check_locations(record.base_location.as_deref().into_iter().collect(), true)
                .await?;
        } else {
            resolved.namespace_id(&self.name)?;
            tables.create_generic(&self.name, &record).await?;
        }
        Ok(Outcome::Imported)
    }

    /// Both catalogs are in our database, so one transaction does it all.
    pub(super) async fn move_between_our_own(&self) -> Result<Outcome> {
        let source = &self.run.source;
        let target = &self.run.target;
        let from = source.look_up_table(&self.name).await?;
        let to = target.look_up_table(&self.name).await?;
        let Some(row) = &from.row else {
            return self.without_source().await;
        };
        if let Some(holder) = &to.row {
            return Err(self.name_taken(holder));
        }
        let file = Some(row.entry.pointer.file.as_str()).filter(|_| self.kind != Kind::Generic);
        let folders: Vec<_> = row.entry.folders.iter().map(Location::as_str).collect();
        self.check_locations(folders, false).await?;
        if let Some(file) = file {
            Document::read(&*target.open.storage()?, self.kind, file).await?;
        }
        let namespace = from
            .namespace
            .as_ref()
            .ok_or_else(|| Error::no_such_namespace(&self.name.namespace))?;
        self.run
            .store
            .check_unprotected(row, namespace, &self.name)
            .await?;
        if !self.run.request.dry_run {
            let old = (row, namespace);
            let new = (&*target.open.record, to.namespace_id(&self.name)?);
            self.note(Outcome::Releasing).await?;
            let records = [(source, JobChange::Release), (target, JobChange::Import)]
                .map(|(side, verb)| side.record_of(verb, self.kind, &self.name));
            self.run
                .store
                .recording(records.into())
                .move_tabular(old, new, &self.name)
                .await?;
        }
        Ok(Outcome::Released)
    }
}
