//! Goes through a whole metastore for the locations that its records name.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::{ErrorKind, LOCATION, Result};
use nunatak_storage::Location;

use super::{Backend, Key, METADATA_LOCATION};
use crate::occupants::Occupants;

const DATABASES_AT_ONCE: usize = 8;

impl Backend {
    /// Collects the locations of every database, and of every table of any format apart from `own`.
    /// `own` is `None` when the question comes from another catalog.
    pub(super) async fn occupants(&self, own: Option<Key>) -> Result<Occupants> {
        let databases = self.metastore().databases().await?;
        let mut found = stream::iter(databases)
            .map(|database| self.occupants_of(database, own.as_ref()))
            .buffer_unordered(DATABASES_AT_ONCE);
        let mut all = Occupants::default();
        while let Some(occupants) = found.try_next().await? {
            all.namespaces.extend(occupants.namespaces);
            all.tables.extend(occupants.tables);
        }
        Ok(all)
    }

    async fn occupants_of(&self, database: String, own: Option<&Key>) -> Result<Occupants> {
        let mut occupants = Occupants::default();
        let properties = self.metastore().database(&database).await;
        let Some(mut properties) = self.unless_skipped(properties, own)?.flatten() else {
            return Ok(occupants);
        };
        let folder = properties.remove(LOCATION);
        let records = self.metastore().records(&database).await;
        let Some(records) = self.unless_skipped(records, own)? else {
            // Its tables could be anywhere in its folder, so no table of this catalog may go there.
            // That must not shut out the whole warehouse, or another catalog on the same storage.
            if own.is_some() {
                occupants
                    .tables
                    .extend(folder.filter(|folder| !self.holds_warehouse(folder)));
            }
            return Ok(occupants);
        };
        occupants.namespaces.extend(folder);
        for mut record in records {
            let is_own =
                own.is_some_and(|own| own.database == database && own.table == record.name);
            if !is_own || record.iceberg().is_none() {
                let named = [
                    record.location,
                    record.spark_path,
                    record.parameters.remove(METADATA_LOCATION),
                ];
                occupants.tables.extend(named.into_iter().flatten());
            }
        }
        Ok(occupants)
    }

    /// One database that our login cannot read must not stop the work in all the others. Its tables
    /// are as unknown to us as those that the metastore leaves out of a listing.
    ///
    /// Another catalog may delete files on our word. For it, we skip only a database that we are
    /// not meant to see, and not one that is out of order.
    fn unless_skipped<T>(&self, read: Result<T>, own: Option<&Key>) -> Result<Option<T>> {
        match read {
            Err(error) if error.kind == ErrorKind::Forbidden => Ok(None),
            Err(error) if own.is_some() && self.metastore().is_out_of_order(&error) => Ok(None),
            read => read.map(Some),
        }
    }

    fn holds_warehouse(&self, folder: &str) -> bool {
        let warehouse = Location::parse(&self.shared.placement.warehouse);
        Location::parse(folder)
            .is_ok_and(|folder| warehouse.is_ok_and(|warehouse| folder.contains(&warehouse)))
    }
}
