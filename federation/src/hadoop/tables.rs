//! Gives the commit loop a Hadoop table's latest numbered file as its pointer, and keeps each table
//! inside the folder that its name decides.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use nunatak_catalog::custody::{
    self, Custodian, Custody, Deed, Denial, Inquiry, PurgeOrder, Subject,
};
use nunatak_catalog::{
    Condemned, Document, Entry, Error, ErrorKind, FileNaming, Freshness, Kind, Operation, Pointer,
    PointerStore, Referee, Result, Swap, SwapOutcome, TableName, Ticket, is_metadata_file,
};
use nunatak_metadata::properties::METADATA_PATH;
use nunatak_storage::{Location, Storage};

use super::delta::DELTA_LOG;
use super::directory::{Content, check_not_marker, check_not_scratch};
use super::versions::{DROPPED, METADATA, Version, Versions, number_of};
use super::{Hadoop, unusable_name};
use crate::settings::invalid;
use crate::{Remains, Sweep};

const DATA: &str = "data";
/// How many files to look at when searching a new table's folder for other tables.
const FILES_INSPECTED: usize = 100_000;

impl Hadoop {
    pub(super) fn table_folder(&self, name: &TableName) -> Result<Location> {
        self.folder(name.namespace.levels().chain([name.name.as_str()]))
            .ok_or_else(|| unusable_name(name))
    }

    fn pointer(&self, version: &Version) -> Pointer {
        Pointer {
            file: self.spell(&version.file),
            fingerprint: self.context.stamp(&version.stamp),
        }
    }

    /// Checks that a new table may have its folder. A table that took over a namespace's folder
    /// would hide what is in it, and would get credentials for all of that.
    async fn check_vacant(&self, name: &TableName, folder: &Location) -> Result<()> {
        self.existing_namespace(&name.namespace).await?;
        check_not_marker(name.name.as_str())?;
        check_not_scratch(name.name.as_str())?;
        if let Some(children) = self.storage().children(folder).await? {
            let own_metadata = self.storage().resolve(&folder.join(METADATA)?)?;
            let files = self
                .storage()
                .files_below(folder, FILES_INSPECTED, &HashSet::new())
                .await?;
            let content = self.content(folder).await?;
            if content == Content::Delta {
                return Err(Error::name_taken(Kind::Table, Kind::Generic, name));
            }
            let holds_tables = files.iter().any(|file| {
                let is_others_metadata =
                    is_metadata_file(file.name()) && !own_metadata.contains(file);
                let is_in_delta_log = file
                    .parent()
                    .is_some_and(|folder| folder.name() == DELTA_LOG);
                is_others_metadata || is_in_delta_log
            });
            // On an object store, a staged table at first has only its folder `data`, and so looks
            // like a namespace.
            let is_staged = folder.local_path().is_none()
                && self.warehouse.cleared.has(name, folder)
                && children.folders == [DATA];
            if holds_tables || (!is_staged && content == Content::Namespace) {
                let message = format!(
                    "Namespace with same name already exists: {name}, in {}",
                    self.spell(folder)
                );
                return Err(ErrorKind::AlreadyExists.with(message));
            }
        }
        self.warehouse.cleared.add(name, folder);
        Ok(())
    }

    /// Asks the custodian for the right to delete, move or overwrite files in a table's folder.
    async fn custody(&self, deed: Deed, name: &TableName) -> Result<Custody> {
        let folders = [self.table_folder(name)?];
        let subject = Subject::in_request(name, &folders, custody::Content::Unread);
        self.context
            .custodian()
            .check(deed, &subject)
            .await
            .map_err(Denial::into_error)
    }

    /// Records the purge of a dropped table, whose last metadata file has been moved to `latest`.
    ///
    /// The order's marker file dates the drop. It was written while the name was still taken, so
    /// every file of a later table in the same folder is newer, and is spared.
    async fn purge_later(
        &self,
        name: &TableName,
        folder: &Location,
        latest: &Location,
        order: &PurgeOrder,
    ) -> Result<()> {
        let dropped = Versions::of(self.storage(), folder)?
            .listing()
            .await?
            .folders;
        // The files of a table that was dropped here earlier, without a purge, are still wanted. So
        // the folders are swept only if this is the one table that was dropped here.
        let is_alone = dropped
            .iter()
            .filter(|folder| folder.starts_with(DROPPED))
            .count()
            == 1;
        let swept = if is_alone {
            vec![folder.join(DATA)?, folder.join(METADATA)?]
        } else {
            Vec::new()
        };
        let aside = latest.parent().unwrap_or_else(|| folder.clone());
        let earlier = self
            .storage()
            .children(&aside)
            .await?
            .unwrap_or_default()
            .files
            .into_iter();
        let earlier = earlier.filter(|file| is_metadata_file(file) && file != latest.name());
        let remains = Remains {
            metadata_file: latest.to_string(),
            earlier_metadata_files: earlier.map(|file| format!("{aside}/{file}")).collect(),
            folders: vec![folder.to_string()],
            sweep: Some(Sweep {
                marker: order.marker.clone(),
                folders: swept.iter().map(Location::to_string).collect(),
            }),
        };
        let order = PurgeOrder {
            metadata_file: latest.to_string(),
            ..order.clone()
        };
        self.context
            .ledger
            .record_purge(name, &order, remains)
            .await
    }
}

#[async_trait]
impl PointerStore for Hadoop {
    async fn unsupported(&self) -> Result<Vec<Operation>> {
        let lacking = [
            Operation::Rename(Kind::Table),
            Operation::CommitTransaction,
            Operation::Unregister,
        ];
        Ok(lacking
            .into_iter()
            .chain(Operation::on(Kind::View))
            .collect())
    }

    fn file_naming(&self) -> FileNaming {
        FileNaming::Numbered
    }

    fn check_version(
        &self,
        name: &TableName,
        previous: Option<&Document>,
        next: &Document,
    ) -> Result<()> {
        let folder = self.table_folder(name)?;
        let location = Location::parse(next.location());
        let stays = match previous {
            Some(previous) => {
                previous.location() == next.location()
                    || location.ok() == Location::parse(previous.location()).ok()
            }
            None => location? == folder,
        };
        if !stays {
            let place = previous.map_or_else(
                || self.spell(&folder),
                |previous| previous.location().to_owned(),
            );
            return Err(invalid(format!(
                "A table in a Hadoop catalog cannot choose its location; that of {name} is {place}"
            )));
        }
        if next.properties().contains_key(METADATA_PATH) {
            Err(invalid(format!(
                "A table in a Hadoop catalog cannot set {METADATA_PATH}"
            )))
        } else {
            Ok(())
        }
    }

    /// A writer can put any metadata into a table's folder, naming any location. So the entry gives
    /// access to that folder alone, whatever the metadata says.
    async fn entry(&self, name: &TableName, _: Freshness) -> Result<Option<Entry>> {
        let Ok(folder) = self.table_folder(name) else {
            return Ok(None);
        };
        let latest = self
            .in_time(Versions::of(self.storage(), &folder)?.latest())
            .await?;
        Ok(latest.map(|version| Entry {
            kind: Kind::Table,
            pointer: self.pointer(&version),
            folders: vec![folder],
        }))
    }

    async fn default_location(&self, name: &TableName) -> Result<String> {
        Ok(self.spell(&self.table_folder(name)?))
    }

    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        let folder = self.storage().resolve(&self.table_folder(name)?)?;
        if let Some(outside) = locations.iter().find(|location| !folder.contains(location)) {
            let message = format!(
                "Location {outside} is outside the table's folder, {}",
                self.spell(&folder)
            );
            return Err(ErrorKind::Forbidden.with(message));
        }
        let latest = Versions::of(self.storage(), &folder)?.latest().await?;
        if latest.is_none() {
            self.check_vacant(name, &folder).await?;
        }
        if self.context.ledger.is_managed(&folder).await? {
            Err(Error::location_taken(&folder))
        } else {
            Ok(())
        }
    }

    /// Looks in, above and below each folder for numbered versions or a Delta log. Tables of other
    /// Iceberg catalogs may lie in the warehouse too, but they have no numbered versions.
    async fn has_table_in(&self, folders: &[Location], _: Inquiry) -> Result<bool> {
        let root = self.storage().resolve(&self.warehouse.root)?;
        let is_in_a_log = |file: &Location| {
            let log = file.parent();
            let log = log.as_ref().map_or("", Location::name);
            log == DELTA_LOG || (log == METADATA && number_of(file.name()).is_some())
        };
        for folder in folders.iter().filter(|folder| folder.overlaps(&root)) {
            if folder.contains(&root) {
                return Ok(true);
            }
            let enclosing = std::iter::successors(Some(folder.clone()), Location::parent);
            let enclosing: Vec<_> = enclosing
                .filter(|level| !is_metadata_file(level.name()))
                .take_while(|level| *level != root)
                .collect();
            for level in enclosing {
                let versions = Versions::of(self.storage(), &level)?.listing().await?.files;
                let has_versions = versions.iter().any(|name| number_of(name).is_some());
                if has_versions || self.has_delta_log(&level).await? {
                    return Ok(true);
                }
            }
            let mut files = self.storage().dated_files(folder)?;
            while let Some(found) = files.try_next().await? {
                if is_in_a_log(&found.file) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn referee(&self) -> Option<&dyn Referee> {
        self.context.ledger.referee()
    }

    fn ticket(&self, _: &TableName) -> Option<Ticket> {
        Some(Ticket::default())
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        let [swap] = swaps else {
            return Err(ErrorKind::Unsupported.with("It commits one table at a time"));
        };
        let versions = Versions::of(self.storage(), &self.table_folder(swap.name)?)?;
        let base = self.in_time(versions.latest()).await?;
        let current = base.as_ref().map(|base| self.pointer(base));
        if current.as_ref() != swap.expected {
            return Ok(SwapOutcome::Conflict);
        }
        let custody = self.custody(Deed::HadoopCommit, swap.name).await?;
        let file = Location::parse(&swap.new.file)?;
        versions
            .add(&custody, base.as_ref(), &file, swap.content()?)
            .await
    }

    fn custodian(&self, _: &Arc<Storage>) -> Custodian {
        self.context.custodian()
    }

    async fn remove_entry(
        &self,
        name: &TableName,
        _: &Pointer,
        purge: Option<Condemned<'_>>,
    ) -> Result<SwapOutcome> {
        let folder = self.table_folder(name)?;
        let versions = Versions::of(self.storage(), &folder)?;
        let custody = self.custody(Deed::HadoopDrop, name).await?;
        let aside = versions.new_dropped_folder()?;
        let latest = match versions.set_aside(&custody, &aside).await {
            Ok(Some(latest)) => latest,
            Ok(None) => return Ok(SwapOutcome::Conflict),
            Err(error) if error.kind == ErrorKind::Forbidden => return Err(error),
            Err(error) => return Ok(SwapOutcome::Unknown(error.message)),
        };
        if let Some(Condemned { order, .. }) = purge
            && let Err(error) = self.purge_later(name, &folder, &latest, order).await
        {
            tracing::warn!(table = %name, %error, "dropped a table, but its files will stay");
        }
        Ok(SwapOutcome::Committed)
    }

    async fn release(&self, _: &TableName, _: &Pointer) -> Result<SwapOutcome> {
        Err(ErrorKind::Unsupported.with("A Hadoop table has no entry but its own metadata files"))
    }
}
