//! Where tables go, and what becomes of their files, in a catalog that records only pointers.

use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Condemned, Error, LOCATION, Namespace, Result, Swap, TableName, folder_name, fresh_folder_name,
    is_fresh_folder_name,
};
use nunatak_storage::Location;

use crate::occupants::Occupants;
use crate::overlap::{Cleared, check_clear_of_ours, looks_occupied, search_within};
use crate::{Context, Remains, Settings};

pub(crate) struct Placement {
    pub warehouse: String,
    timeout: Duration,
    cleared: Cleared,
}

impl Placement {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let warehouse = settings
            .config
            .target
            .warehouse
            .as_deref()
            .unwrap_or(settings.base_location);
        Ok(Self {
            warehouse: warehouse.trim().trim_end_matches('/').to_owned(),
            timeout: settings.timeout()?,
            cleared: Cleared::default(),
        })
    }

    /// Trino cannot create a table in a namespace that does not say where it is.
    pub fn with_location(&self, namespace: &Namespace, mut properties: StringMap) -> StringMap {
        properties
            .entry(LOCATION.into())
            .or_insert_with(|| self.usual_folder(namespace));
        properties
    }

    pub fn usual_folder(&self, namespace: &Namespace) -> String {
        namespace
            .levels()
            .fold(self.warehouse.clone(), |path, level| {
                format!("{path}/{}", folder_name(level))
            })
    }

    /// Requires locations to be clear of all others. `occupants` leaves out `name`, and is run only in doubt.
    pub async fn check_unclaimed(
        &self,
        context: &Context,
        name: &TableName,
        locations: &[Location],
        occupants: impl Future<Output = Result<Occupants>>,
    ) -> Result<()> {
        let mut doubtful = Vec::new();
        for location in locations {
            check_clear_of_ours(context, &self.warehouse, location).await?;
            let was_cleared = self.cleared.has(name, location);
            // An empty folder can still be a namespace's or a table's, unless its name was made up just now.
            let is_new = was_cleared || is_fresh_folder_name(location.name());
            if !is_new || looks_occupied(&context.storage, location, was_cleared).await {
                doubtful.push(location.clone());
            }
        }
        let search = async {
            let clash = occupants.await?.clash(context, &doubtful).await?;
            clash.map_or(Ok(()), |location| Err(Error::location_taken(&location)))
        };
        if !doubtful.is_empty() {
            search_within(self.timeout, search).await?;
        }
        locations
            .iter()
            .for_each(|location| self.cleared.add(name, location));
        Ok(())
    }

    /// The swaps' locations are about to be taken, so the finding that they were free no longer holds.
    pub fn note_taken(&self, swaps: &[Swap<'_>]) {
        for swap in swaps {
            for location in &swap.claims.owned {
                self.cleared.take(swap.name, location);
            }
        }
    }
}

/// A new folder in the namespace's own, or in `usual` if the catalog may not use that. Hive, for one, gives a
/// database a folder on its own disk unless it is told otherwise.
pub(crate) fn new_table_folder(
    context: &Context,
    namespace: &StringMap,
    usual: &str,
    table: &str,
) -> String {
    let is_usable = |folder: &&String| {
        Location::parse(folder).is_ok_and(|folder| context.storage.resolve(&folder).is_ok())
    };
    let folder = namespace
        .get(LOCATION)
        .filter(is_usable)
        .map_or(usual, String::as_str);
    format!(
        "{}/{}",
        folder.trim_end_matches('/'),
        fresh_folder_name(table)
    )
}

/// The table is dropped by now, so a failure does not change the answer.
pub(crate) async fn purge_later(
    context: &Context,
    name: &TableName,
    Condemned { order, document }: Condemned<'_>,
) {
    let remains = Remains::of(&order.metadata_file, document);
    if let Err(error) = context.ledger.record_purge(name, order, remains).await {
        tracing::warn!(table = %name, %error, "dropped a table, but its files will stay");
    }
}
