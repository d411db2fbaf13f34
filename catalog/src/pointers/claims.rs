//! Checks the locations that a change would give to a table. A table's credentials reach its
//! locations and its purge empties them, so they must not overlap another table's. The swap then
//! records them as the table's *claims*.

use nunatak_storage::Location;

use super::{Document, PointerCatalog};
use crate::{Result, TableName};

impl PointerCatalog {
    /// Returns the real paths of `locations`. Fails unless they are all inside the catalog's
    /// allowed locations and clear of every other table.
    pub(super) async fn claim(
        &self,
        name: &TableName,
        locations: &[&str],
    ) -> Result<Vec<Location>> {
        let claims = locations
            .iter()
            .map(|location| self.resolve(location))
            .collect::<Result<Vec<_>>>()?;
        if !claims.is_empty() {
            self.pointers.check_unclaimed(name, &claims).await?;
        }
        Ok(claims)
    }

    /// Returns the folders that a registered file's history names, outside those in `owned`.
    ///
    /// Folders that another table has are left out. The file's author can name any folder at all,
    /// and a table's credentials reach every folder that it holds.
    pub(super) async fn folders_to_guard(
        &self,
        name: &TableName,
        document: &Document,
        owned: &[Location],
    ) -> Result<Vec<Location>> {
        let mut guarded = Vec::new();
        for former in document.former_locations() {
            let Ok(folder) = self.resolve(&former) else {
                continue;
            };
            let is_owned = owned.iter().any(|own| own.overlaps(&folder));
            if !is_owned && self.pointers.can_guard(name, &folder).await? {
                guarded.push(folder);
            }
        }
        Ok(guarded)
    }

    /// Returns the real path of a location, provided that a table of this catalog may own it.
    pub(super) fn resolve(&self, location: &str) -> Result<Location> {
        let location = Location::parse(location)?;
        Ok(self.storage.resolve_for_table(&location)?)
    }
}
