//! Tells a catalog's custodian whether another table lies in some folders.
//!
//! The custodian asks before a table takes folders, and before files in them are deleted. Our own
//! database knows the folders of managed tables. External catalogs have to be asked, which is slow,
//! so most of this file decides which of them need not be.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::join_all;
use nunatak_catalog::custody::{Inquiry, Neighbours, lies_in_a_table};
use nunatak_catalog::{ErrorKind, Result, is_fresh_folder_name, is_managed_folder_name};
use nunatak_storage::{Location, Storage};
use nunatak_store::{CatalogRecord, Pins, Store};
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::{Backends, OpenCatalog};

/// How long a staged table's folders count as clear without asking again. This is shorter than the
/// life of any credential that the first answer could have led to.
const STAGING_ANSWER_LIFETIME: Duration = Duration::from_mins(5);
const STAGED_FOLDERS_REMEMBERED: usize = 1000;

/// The other catalogs, as seen from one catalog.
pub(super) struct Neighbourhood {
    /// This is weak to avoid a cycle: `Backends` holds the open catalog, which holds this value.
    backends: Weak<Backends>,
    store: Store,
    catalog: Uuid,
    is_external: bool,
    /// For the folders of each staged table, when they were last found to hold no external table.
    cleared: Cache<Vec<Location>, Instant>,
}

#[async_trait]
impl Neighbours for Neighbourhood {
    fn are_of_external_catalog(&self) -> bool {
        self.is_external
    }

    async fn has_managed_table_in(&self, folder: &Location) -> Result<bool> {
        self.store.is_claimed(folder).await
    }

    async fn held_tables_in(&self, folders: &[Location]) -> Result<Vec<String>> {
        self.store.held_files_in(folders).await
    }

    async fn has_external_table_in(
        &self,
        storage: &Storage,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool> {
        if inquiry != Inquiry::Staging {
            return self.inquire(storage, folders, inquiry).await;
        }
        if self
            .cleared
            .get(folders)
            .is_some_and(|since| since.elapsed() < STAGING_ANSWER_LIFETIME)
        {
            return Ok(false);
        }
        let is_taken = self.inquire(storage, folders, Inquiry::Taking).await?;
        if !is_taken {
            self.cleared.insert(folders.to_vec(), Instant::now());
        }
        Ok(is_taken)
    }
}

impl Neighbourhood {
    pub fn new(backends: &Arc<Backends>, catalog: Uuid, is_external: bool) -> Self {
        Self {
            backends: Arc::downgrade(backends),
            store: backends.store.clone(),
            catalog,
            is_external,
            cleared: Cache::new(STAGED_FOLDERS_REMEMBERED),
        }
    }

    /// Returns whether an external catalog has a table in the folders.
    ///
    /// The *near* catalogs, whose storage area overlaps the folders, are asked first. An upstream
    /// can also have tables outside its area. So a managed catalog asks the *distant* ones too, if
    /// the folders hold files that may not have been put there for this catalog.
    async fn inquire(
        &self,
        storage: &Storage,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool> {
        let catalogs = self.store.catalogs().await?;
        let external = self.catalogs_to_ask(&catalogs, inquiry).await?;
        let shares_area = |open: &Arc<OpenCatalog>| {
            open.storage()
                .is_ok_and(|theirs| folders.iter().any(|folder| theirs.overlaps_area(folder)))
        };
        let (near, mut distant): (Vec<_>, Vec<_>) = external.into_iter().partition(shares_area);

        if !near.is_empty()
            && (inquiry != Inquiry::Taking || !are_brand_new(storage, folders).await?)
        {
            for open in &near {
                if self.ask(open, folders, inquiry).await? {
                    return Ok(true);
                }
            }
        }

        if self.is_external || inquiry == Inquiry::Keeping {
            return Ok(false);
        }
        let Some(own) = catalogs.iter().find(|catalog| catalog.id == self.catalog) else {
            return Ok(false);
        };
        let store_type = |catalog: &CatalogRecord| {
            std::mem::discriminant(&catalog.definition.storage.config.kind)
        };
        distant.retain(|open| store_type(&open.record) == store_type(own));
        if distant.is_empty() || !has_foreign_files(own, storage, folders).await? {
            return Ok(false);
        }
        let answers = join_all(distant.iter().map(|open| self.ask(open, folders, inquiry))).await;
        if answers.iter().any(|answer| matches!(answer, Ok(true))) {
            return Ok(true);
        }
        // A catalog that cannot be asked stops a table from taking the folders. It does not hold up
        // a purge, because every catalog answered no when the table took them.
        match answers.into_iter().find_map(Result::err) {
            Some(error) if inquiry == Inquiry::Taking => Err(error),
            _ => Ok(false),
        }
    }

    /// Opens the other external catalogs that have a say in the inquiry.
    ///
    /// The source of an import may go on listing the tables that were imported from it, and has no
    /// say over those. So [`Inquiry::Keeping`] does not ask a source. A purge cannot be undone, so
    /// it skips a source only if someone has declared that source retired.
    async fn catalogs_to_ask(
        &self,
        catalogs: &[CatalogRecord],
        inquiry: Inquiry,
    ) -> Result<Vec<Arc<OpenCatalog>>> {
        let mut external: Vec<_> = catalogs
            .iter()
            .filter(|catalog| catalog.is_external() && !catalog.definition.is_routed())
            .collect();
        external.retain(|catalog| catalog.id != self.catalog);
        if !external.is_empty() && inquiry != Inquiry::Taking {
            let sources = self.store.import_sources(self.catalog).await?;
            let is_skipped = |name: &str| {
                sources
                    .get(name)
                    .is_some_and(|is_retired| *is_retired || inquiry == Inquiry::Keeping)
            };
            external.retain(|catalog| !is_skipped(catalog.name.as_str()));
        }
        let backends = self
            .backends
            .upgrade()
            .ok_or_else(|| ErrorKind::Unavailable.with("The server is shutting down"))?;
        Ok(external
            .into_iter()
            .map(|catalog| backends.open(catalog.clone()))
            .collect())
    }

    /// Asks one catalog. The error does not name that catalog, because the caller may have no right
    /// to know of it.
    async fn ask(
        &self,
        open: &OpenCatalog,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool> {
        let answer = async {
            open.backend(self.store.clone(), Pins::default(), None)?
                .has_table_in(folders, inquiry)
                .await
        };
        answer.await.map_err(|error| {
            tracing::warn!(
                catalog = %open.record.name,
                %error,
                "cannot ask a catalog whether it has a table in a folder"
            );
            ErrorKind::Unavailable.with(
                "An external catalog may have a table in the same place, and cannot be asked; see \
                 the server's log",
            )
        })
    }
}

/// Returns whether the folders' names were generated for the table that is taking them, and no
/// table encloses them. Trino and external catalogs generate such names too, so a name that a
/// managed catalog has not made counts only while its folder is empty.
async fn are_brand_new(storage: &Storage, folders: &[Location]) -> Result<bool> {
    for folder in folders {
        if is_managed_folder_name(folder.name()) {
            continue;
        }
        if !is_fresh_folder_name(folder.name()) || storage.has_files(folder).await? {
            return Ok(false);
        }
    }
    Ok(!lies_in_a_table(storage, folders).await?)
}

/// Returns whether any of the folders holds files that may not be this catalog's. Files count as
/// its own if they are under its base location, in a folder with a generated name.
async fn has_foreign_files(
    catalog: &CatalogRecord,
    storage: &Storage,
    folders: &[Location],
) -> Result<bool> {
    let base = storage
        .resolve(&Location::parse(catalog.definition.base_location()?)?)
        .ok();
    let is_own = |folder: &Location| {
        base.as_ref().is_some_and(|base| base.contains(folder))
            && folder.key().split('/').any(is_fresh_folder_name)
    };
    for folder in folders {
        if !is_own(folder) && storage.has_files(folder).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
