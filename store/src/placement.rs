//! Chooses and checks the folder of a managed table, view or generic table. The checks matter
//! because a table's credentials reach everything in its folder, and its purge empties the folder.

use std::time::{Duration, Instant};

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{
    Error, ErrorKind, Name, Namespace, Result, TableName, is_metadata_file, is_plain_folder_name,
    managed_folder_name,
};
use nunatak_storage::Location;
use uuid::Uuid;

use crate::claims::Occupancy;
use crate::db::params;
use crate::namespaces::Folder;
use crate::{Arrival, Lookup, ManagedPointers, records};

/// How long to wait for a running purge, so that `DROP TABLE … PURGE` can be followed at once by a
/// `CREATE` at the same location.
const WAIT_FOR_PURGE: Duration = Duration::from_secs(10);
const PURGE_POLL: Duration = Duration::from_millis(20);

impl ManagedPointers {
    /// Returns the catalog's base location, resolved.
    fn base(&self) -> Result<Location> {
        Ok(self
            .storage()
            .resolve(&Location::parse(self.catalog.definition.base_location()?)?)?)
    }

    /// Generates a location for a table that was created without one.
    pub(crate) async fn generate_folder(&self, name: &TableName) -> Result<String> {
        let Folder { base, path } = self
            .folder_of(self.pins.namespace(&name.namespace)?)
            .await?;
        if !self.catalog.definition.has_folder_suffixes()
            && is_plain_folder_name(name.name.as_str())
        {
            let plain = format!("{path}/{}", name.name);
            if self
                .may_have_plain_folder(name, &self.real(&plain)?)
                .await?
            {
                return Ok(plain);
            }
        }
        let own_folder = managed_folder_name(name.name.as_str());
        let nested = format!("{path}/{own_folder}");
        // Some table may have asked for the namespace's folder as its own location.
        let is_blocked = self
            .store
            .occupancy_by_claims(&self.real(&nested)?, None)
            .await?
            == Occupancy::Taken;
        let folder = if is_blocked {
            format!("{base}/{own_folder}")
        } else {
            nested
        };
        // The folder is known to be unused only if it was built from the catalog's base location. A
        // namespace's own location is a user's choice, and can be any table's folder.
        if self.real(&base)? == self.base()? {
            *self.generated_folder.lock().await = Some(self.real(&folder)?);
        }
        Ok(folder)
    }

    /// Whether a new table can have the folder of its bare name. If not, it gets a suffix after all.
    ///
    /// The client has not asked for this folder, so the table must not come to own files that are
    /// there already. Those of a dropped Iceberg table are safe, because the custody check knows them
    /// by their metadata.
    async fn may_have_plain_folder(&self, name: &TableName, folder: &Location) -> Result<bool> {
        if let Ok(namesake) = Namespace::child_of(Some(&name.namespace), name.name.as_str()) {
            let lookup = Lookup::namespace(&self.catalog.name, &namesake);
            if self.store.look_up(lookup).await?.namespace.is_some() {
                return Ok(false);
            }
        }
        match self.store.occupancy(folder, None).await? {
            // A table that has been renamed keeps the folder of its old name.
            Occupancy::Own | Occupancy::Taken | Occupancy::HeldWithRestrictions => Ok(false),
            Occupancy::BeingPurged(_) => self.store.is_inside_claim(folder).await,
            Occupancy::Free if !self.storage().has_files(folder).await? => Ok(true),
            Occupancy::Free => {
                let metadata = self.storage().children(&folder.join("metadata")?).await?;
                let mut files = metadata.iter().flat_map(|children| &children.files);
                Ok(files.any(|file| is_metadata_file(file)))
            }
        }
    }

    /// Fails unless the locations are clear of every other table. If a purge is clearing one of
    /// them, this waits for it.
    pub(crate) async fn make_room(
        &self,
        name: &TableName,
        locations: &[Location],
        inquiry: Inquiry,
    ) -> Result<()> {
        for location in locations {
            self.make_room_at(name, location, inquiry).await?;
        }
        Ok(())
    }

    async fn make_room_at(
        &self,
        name: &TableName,
        location: &Location,
        inquiry: Inquiry,
    ) -> Result<()> {
        if location.contains(&self.base()?) {
            let message = format!(
                "Location {location} would take in the whole catalog; use a folder inside it"
            );
            return Err(ErrorKind::Forbidden.with(message));
        }
        let owner = self.pins.tabular(name)?.map(|row| row.id);
        let mut occupancy = self.store.occupancy(location, owner).await?;
        if occupancy != Occupancy::Own {
            self.check_structured(name, location).await?;
        }
        if !matches!(occupancy, Occupancy::Own | Occupancy::Taken)
            && self.has_external_table_in(location, inquiry).await?
        {
            return Err(Error::location_taken(location));
        }
        let deadline = Instant::now() + WAIT_FOR_PURGE;
        loop {
            match occupancy {
                Occupancy::Free | Occupancy::Own => return Ok(()),
                Occupancy::Taken => return Err(Error::location_taken(location)),
                Occupancy::HeldWithRestrictions => {
                    return Err(ErrorKind::Forbidden.with(format!(
                        "Location {location} overlaps that of a dropped table which has \
                         restrictions; restore it, or end its hold, which ends them too"
                    )));
                }
                Occupancy::BeingPurged(job) => {
                    let is_called_off = self.take_over_from_held(job, name, location).await?;
                    if !is_called_off {
                        if Instant::now() >= deadline {
                            let message = format!(
                                "Location {location} is still being purged; try again later"
                            );
                            return Err(ErrorKind::CommitFailed.with(message));
                        }
                        tokio::time::sleep(PURGE_POLL).await;
                    }
                }
            }
            occupancy = self.store.occupancy(location, owner).await?;
        }
    }

    /// Whether the table already has the folder, or could take it without waiting.
    pub(crate) async fn is_vacant(&self, name: &TableName, folder: &Location) -> Result<bool> {
        let owner = self.pins.tabular(name)?.map(|row| row.id);
        Ok(match self.store.occupancy(folder, owner).await? {
            Occupancy::Own => true,
            Occupancy::Free => {
                !folder.contains(&self.base()?)
                    && !self.has_external_table_in(folder, Inquiry::Taking).await?
            }
            Occupancy::Taken | Occupancy::BeingPurged(_) | Occupancy::HeldWithRestrictions => false,
        })
    }

    /// Whether a table of an external catalog is in the way. It never is for an import, which needs
    /// privileges in both catalogs and is the one way to take over such a table's folder. Nor can
    /// one be in a folder whose name this request has generated.
    async fn has_external_table_in(&self, location: &Location, inquiry: Inquiry) -> Result<bool> {
        if matches!(self.arrival, Arrival::ByImport(_))
            || self.generated_folder.lock().await.as_ref() == Some(location)
        {
            return Ok(false);
        }
        self.custodian
            .has_external_table_in(std::slice::from_ref(location), inquiry)
            .await
    }

    /// Calls off the waiting purge `job`, so that a new table can have its folder. Returns false if
    /// the purge is no longer waiting.
    ///
    /// Engines drop a table and create the next one in the same folder. That is allowed within one
    /// namespace, and the files of both tables stay. It cannot wait for the new table's commit,
    /// because a staged table's files are written before that.
    async fn take_over_from_held(
        &self,
        job: Uuid,
        name: &TableName,
        location: &Location,
    ) -> Result<bool> {
        let sql = "SELECT catalog_id, path_key, name
                   FROM dropped
                   WHERE id = $1 AND expires_ms > (SELECT now_ms FROM clock)";
        let Some(held) = self.store.db().fetch_optional(sql, params![job]).await? else {
            return Ok(false);
        };
        let is_successor = self.pins.tabular(name)?.is_none()
            && held.get::<Uuid>("catalog_id")? == self.catalog.id
            && held.get::<&str>("path_key")? == self.catalog.key(name.namespace.path());
        if !is_successor {
            return Err(ErrorKind::Forbidden.with(format!(
                "Location {location} overlaps that of a dropped table which can still be \
                 restored; restore it, or end its hold"
            )));
        }
        let dropped = name.namespace.table(Name::new(held.get::<&str>("name")?)?);
        let request = self.store.records.as_deref().and_then(<[_]>::first);
        let record = request.map(|request| AuditEntry {
            action: "call-off-purge".into(),
            object: format!("table {dropped}"),
            detail: Some(format!("{name} is taking its folder")),
            target: Some(records::tabular_target(&dropped, None)),
            ..request.clone()
        });
        self.store
            .call_off_purge(&self.custodian, job, record)
            .await
    }
}
