//! Imports a generic table, or an entry of another managed catalog. These two cases need no
//! hand-over, because no commit can go to the wrong catalog.

use nunatak_api_spec::management::ImportOutcome as Outcome;
use nunatak_catalog::{Document, Error, Kind, Result};
use nunatak_storage::Location;
use nunatak_store::Arrival;

use super::adoption::Adoption;
use crate::jobs::job_catalog::JobChange;

impl Adoption<'_> {
    /// Copies a generic table's record into the target, and leaves the source's entry. A Delta
    /// table's log is its only pointer, so two catalogs can name the table without harm.
    pub(super) async fn copy_generic(&self) -> Result<Outcome> {
        let target = &self.run.target;
        let missing = || Error::no_such(self.kind, &self.name);
        let source = self.run.source.backend_to_read(None).await?;
        let source_tables = source.directory().generic_tables().ok_or_else(missing)?;
        let record = source_tables.load_generic(&self.name).await?.record;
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
            let locations = record.base_location.as_deref().into_iter().collect();
            self.check_locations(locations, true).await?;
        } else {
            resolved.namespace_id(&self.name)?;
            tables.create_generic(&self.name, &record).await?;
        }
        Ok(Outcome::Imported)
    }

    /// Moves an entry from one managed catalog to another. Both are in our database, so one
    /// transaction does it all.
    pub(super) async fn move_between_managed(&self) -> Result<Outcome> {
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

        let folders: Vec<_> = row.entry.folders.iter().map(Location::as_str).collect();
        self.check_locations(folders, false).await?;
        if self.kind != Kind::Generic {
            // The target must be able to read the metadata with its own storage settings.
            let file = &row.entry.pointer.file;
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
            self.save_outcome(Outcome::Releasing).await?;
            let records = vec![
                source.record_of(JobChange::Release, self.kind, &self.name),
                target.record_of(JobChange::Import, self.kind, &self.name),
            ];
            self.run
                .store
                .recording(records)
                .move_tabular(old, new, &self.name)
                .await?;
        }
        Ok(Outcome::Released)
    }
}
