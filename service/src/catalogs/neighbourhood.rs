//! Tells the custody check which tables of other catalogs lie in a folder.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::join_all;
use nunatak_catalog::custody::{Inquiry, Neighbours, lies_in_a_table};
use nunatak_catalog::{ErrorKind, Result, is_fresh_folder_name, is_managed_folder_name};
use nunatak_storage::{Location, Storage};
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::{Backends, OpenCatalog};
use nunatak_store::{CatalogRecord, Pins, Store};

/// Shorter than any credential that the first answer could have led to.
const STAGING_ANSWER_HOLDS: Duration = Duration::from_mins(5);
const STAGED_FOLDERS_REMEMBERED: usize = 1000;

pub(super) struct Neighbourhood {
    /// Weak, since it holds the open catalog that holds this.
    backends: Weak<Backends>,
    store: Store,
    catalog: Uuid,
    is_external: bool,
    /// When the folders of staged tables were found clear.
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
            .is_some_and(|since| since.elapsed() < STAGING_ANSWER_HOLDS)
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

    /// The catalogs whose area overlaps the folders are asked first. An upstream can also have tables outside its area,
    /// so the others are asked too, if the folders hold files that may not have been put there for this catalog.
    async fn inquire(
        &self,
        storage: &Storage,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool> {
        let catalogs = self.store.catalogs().await?;
        let external = self.external_among(&catalogs, inquiry).await?;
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

        let own = catalogs.iter().find(|catalog| catalog.id == self.catalog);
        let Some(own) = own.filter(|_| !self.is_external && inquiry != Inquiry::Keeping) else {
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
        // They all said no when the table took the folders, so one that is down now holds up no purge.
        match answers.into_iter().find_map(Result::err) {
            Some(error) if inquiry == Inquiry::Taking => Err(error),
            _ => Ok(false),
        }
    }

    /// A source may go on listing the tables that were imported from it, and has no say over those. A purge cannot be
    /// undone, so it spares itself the question only if the source is retired.
    async fn external_among(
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
            let is_spared = |name: &str| {
                sources
                    .get(name)
                    .is_some_and(|is_retired| *is_retired || inquiry == Inquiry::Keeping)
            };
            external.retain(|catalog| !is_spared(catalog.name.as_str()));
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

    /// The error does not name the catalog, of which the caller may have no right to know.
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
            tracing::warn!(catalog = %open.record.name, %error, "cannot ask a catalog whether it has a table in a folder");
            ErrorKind::Unavailable.with(
                "An external catalog may have a table in the same place, and cannot be asked; see the server's log",
            )
        })
    }
}

/// Whether the folders' names were made up for the table that is taking them. Trino and external catalogs make up such
/// names too, so one that a managed catalog has not made counts only while the folder is empty.
async fn are_brand_new(storage: &Storage, folders: &[Location]) -> Result<bool> {
    for folder in folders
        .iter()
        .filter(|folder| !is_managed_folder_name(folder.name()))
    {
        if !is_fresh_folder_name(folder.name()) || storage.has_files(folder).await? {
            return Ok(false);
        }
    }
    Ok(!lies_in_a_table(storage, folders).await?)
}

/// Whether a folder holds files, and is not in one that the catalog has named for a table of its own.
async fn has_foreign_files(
    catalog: &CatalogRecord,
    storage: &Storage,
    folders: &[Location],
) -> Result<bool> {
    let base = storage
        .resolve(&Location::parse(catalog.definition.base_location()?)?)
        .ok();
    let is_home_made = |folder: &Location| {
        base.as_ref().is_some_and(|base| base.contains(folder))
            && folder.key().split('/').any(is_fresh_folder_name)
    };
    for folder in folders {
        if !is_home_made(folder) && storage.has_files(folder).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
