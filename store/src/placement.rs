//! How a managed table, view or generic table comes by a folder. With the folder it gets credentials for all that is
//! in there, and its purge empties it.

use std::time::{Duration, Instant};

use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{Error, ErrorKind, Name, Result, TableName, managed_folder_name};
use nunatak_storage::Location;
use uuid::Uuid;

use super::claims::Occupancy;
use super::db::params;
use super::namespaces::Folder;
use super::{Arrival, ManagedPointers};
use crate::records;

/// Lets `DROP TABLE … PURGE` be followed at once by a `CREATE` at the same location.
const WAIT_FOR_PURGE: Duration = Duration::from_secs(10);
const PURGE_POLL: Duration = Duration::from_millis(20);

impl ManagedPointers {
    fn base(&self) -> Result<Location> {
        Ok(self
            .storage()
            .resolve(&Location::parse(self.catalog.definition.base_location()?)?)?)
    }

    pub(super) async fn make_up_folder(&self, name: &TableName) -> Result<String> {
        let Folder { base, path } = self
            .folder_of(self.pins.namespace(&name.namespace)?)
            .await?;
        let real = |folder: &str| self.storage().resolve(&Location::parse(folder)?);
        let own_folder = managed_folder_name(name.name.as_str());
        let nested = format!("{path}/{own_folder}");
        // Some table may have asked for the namespace's folder as its own location.
        let is_blocked = self.store.occupancy(&real(&nested)?, None).await? == Occupancy::Taken;
        let folder = if is_blocked {
            format!("{base}/{own_folder}")
        } else {
            nested
        };
        // A namespace's location is a user's choice, and can be any table's folder.
        if real(&base)? == self.base()? {
            *self.made_up.lock().await = Some(real(&folder)?);
        }
        Ok(folder)
    }

    /// Requires locations to be clear of every other table, and waits for a purge that is clearing one.
    pub(super) async fn make_room(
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
        if !matches!(occupancy, Occupancy::Own | Occupancy::Taken)
            && self.has_external_table_in(location, inquiry).await?
        {
            return Err(Error::location_taken(location));
        }
        let patience = Instant::now() + WAIT_FOR_PURGE;
        loop {
            match occupancy {
                Occupancy::Free | Occupancy::Own => return Ok(()),
                Occupancy::Taken => return Err(Error::location_taken(location)),
                Occupancy::BeingPurged(job)
                    if self.take_over_from_held(job, name, location).await? => {}
                Occupancy::BeingPurged(_) if Instant::now() < patience => {
                    tokio::time::sleep(PURGE_POLL).await
                }
                Occupancy::BeingPurged(_) => {
                    let message =
                        format!("Location {location} is still being purged; try again later");
                    return Err(ErrorKind::CommitFailed.with(message));
                }
            }
            occupancy = self.store.occupancy(location, owner).await?;
        }
    }

    pub(super) async fn is_vacant(&self, name: &TableName, folder: &Location) -> Result<bool> {
        let owner = self.pins.tabular(name)?.map(|row| row.id);
        Ok(match self.store.occupancy(folder, owner).await? {
            Occupancy::Own => true,
            Occupancy::Free => {
                !folder.contains(&self.base()?)
                    && !self.has_external_table_in(folder, Inquiry::Taking).await?
            }
            Occupancy::Taken | Occupancy::BeingPurged(_) => false,
        })
    }

    /// An import is the one way to take over an external table's folder, and it takes rights in both catalogs.
    async fn has_external_table_in(&self, location: &Location, inquiry: Inquiry) -> Result<bool> {
        if matches!(self.arrival, Arrival::ByImport(_))
            || self.made_up.lock().await.as_ref() == Some(location)
        {
            return Ok(false);
        }
        self.custodian
            .has_external_table_in(std::slice::from_ref(location), inquiry)
            .await
    }

    /// Engines drop a table and create the next in the same folder. Within one namespace that calls off a purge which
    /// is still waiting, and both tables' files stay. It cannot wait for the new table's commit, since a staged table's
    /// files are written before that. Returns false if the purge is no longer waiting.
    async fn take_over_from_held(
        &self,
        job: Uuid,
        name: &TableName,
        location: &Location,
    ) -> Result<bool> {
        let sql = "SELECT catalog_id, path_key, name FROM dropped WHERE id = $1 AND expires_ms > (SELECT now_ms FROM clock)";
        let Some(held) = self.store.db().fetch_optional(sql, params![job]).await? else {
            return Ok(false);
        };
        let is_successor = self.pins.tabular(name)?.is_none()
            && held.get::<Uuid>("catalog_id")? == self.catalog.id
            && held.get::<&str>("path_key")? == self.catalog.key(name.namespace.path());
        if !is_successor {
            return Err(ErrorKind::Forbidden.with(format!(
                "Location {location} overlaps that of a dropped table which can still be restored; restore it, or end its hold"
            )));
        }
        let dropped = name.namespace.table(Name::new(held.get::<&str>("name")?)?);
        let request = self.store.records.as_deref().and_then(<[_]>::first);
        let record = request.map(|request| AuditRecord {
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
