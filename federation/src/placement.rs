//! Where new tables go, and what becomes of a dropped table's files, in a catalog that records only
//! pointers. Glue, Hive, JDBC and Nessie share this.

use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Condemned, Error, LOCATION, Namespace, Result, Swap, TableName, folder_name, fresh_folder_name,
    is_fresh_folder_name,
};
use nunatak_storage::Location;

use crate::occupants::Occupants;
use crate::overlap::{ClearedLocations, check_clear_of_managed, looks_occupied, search_within};
use crate::{Context, Remains, Settings};

/// Chooses and checks the locations of one catalog's tables.
pub(crate) struct Placement {
    /// The folder in which namespaces lie by default, without a trailing slash.
    pub warehouse: String,
    timeout: Duration,
    cleared: ClearedLocations,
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
            cleared: ClearedLocations::default(),
        })
    }

    /// Adds the usual folder to a namespace's properties if they name no location. Trino cannot
    /// create a table in a namespace that does not say where it is.
    pub fn with_location(&self, namespace: &Namespace, mut properties: StringMap) -> StringMap {
        properties
            .entry(LOCATION.into())
            .or_insert_with(|| self.usual_folder(namespace));
        properties
    }

    /// The folder of a namespace that has not chosen one.
    pub fn usual_folder(&self, namespace: &Namespace) -> String {
        namespace
            .levels()
            .fold(self.warehouse.clone(), |path, level| {
                format!("{path}/{}", folder_name(level))
            })
    }

    /// Fails if one of the locations overlaps that of anything but the table `name`. `occupants`
    /// must leave out that table. It goes through the whole catalog, so it is awaited only if a
    /// look at the storage leaves doubt.
    pub async fn check_unclaimed(
        &self,
        context: &Context,
        name: &TableName,
        locations: &[Location],
        occupants: impl Future<Output = Result<Occupants>>,
    ) -> Result<()> {
        let mut doubtful = Vec::new();
        for location in locations {
            check_clear_of_managed(context, &self.warehouse, location).await?;
            let was_cleared = self.cleared.has(name, location);
            // An empty folder can still belong to a namespace or a table, unless its name was made
            // up just now.
            let is_new = was_cleared || is_fresh_folder_name(location.name());
            if !is_new || looks_occupied(&context.storage, location, was_cleared).await {
                doubtful.push(location.clone());
            }
        }
        let search = async {
            match occupants.await?.clash(context, &doubtful).await? {
                Some(location) => Err(Error::location_taken(&location)),
                None => Ok(()),
            }
        };
        if !doubtful.is_empty() {
            search_within(self.timeout, search).await?;
        }
        for location in locations {
            self.cleared.add(name, location);
        }
        Ok(())
    }

    /// Forgets that the swaps' locations were found free, because they are about to be taken.
    pub fn note_taken(&self, swaps: &[Swap<'_>]) {
        for swap in swaps {
            for location in &swap.claims.owned {
                self.cleared.take(swap.name, location);
            }
        }
    }
}

/// Makes up a folder for a new table, inside the location in its namespace's properties. If the
/// catalog may not use that location, the folder is inside `usual` instead. Hive, for one, gives a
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

/// Records the purge of a table that has just been dropped. A failure is only logged, because the
/// drop has happened and the client must be told so.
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
