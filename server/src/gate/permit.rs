//! What an admitted operation on a catalog's content gets to work with.

use std::collections::HashSet;
use std::sync::Arc;

use nunatak_api_spec::StringMap;
use nunatak_catalog::{Catalog, ErrorKind, Kind, LoadedGeneric, Name, Namespace, Page, PageRequest, Result};
use nunatak_delta::Description;
use nunatak_storage::{Location, Storage};

use super::DataPermit;
use crate::store::{CatalogRecord, Role, Securable, Store};

/// Proof that a caller may perform one [`super::Action`], and the means to do it.
pub struct Permit {
    pub(super) catalog: Arc<CatalogRecord>,
    pub(super) backend: Box<dyn Catalog>,
    pub(super) storage: Arc<Storage>,
    /// Set if it was looked for and the caller has a data privilege.
    pub(super) data: Option<DataPermit>,
    /// Set for a listing of a container that the caller may not see all of.
    pub(super) keyhole: Option<Keyhole>,
}

pub(super) struct Keyhole {
    pub(super) store: Store,
    pub(super) roles: Vec<Role>,
    pub(super) container: Securable,
}

impl Permit {
    pub fn catalog(&self) -> &CatalogRecord {
        &self.catalog
    }

    /// What any client needs in order to find the catalog's storage.
    pub fn client_config(&self) -> StringMap {
        self.storage.client_config()
    }

    /// What the log of a Delta table says, if it has one.
    pub async fn describe_delta(&self, table: &LoadedGeneric) -> Result<Option<Description>> {
        let Some(folder) = &table.record.base_location else { return Ok(None) };
        nunatak_delta::describe(&self.storage, &Location::parse(folder)?, table.own_credential.as_ref()).await
    }

    pub fn data(&self) -> Option<&DataPermit> {
        self.data.as_ref()
    }

    /// Refused for a partial listing, so that no operation can show more than the caller may see.
    pub fn backend(&self) -> Result<&dyn Catalog> {
        match self.keyhole {
            None => Ok(self.backend.as_ref()),
            Some(_) => {
                Err(ErrorKind::Internal.with("The operation went past its permit for a partial listing"))
            }
        }
    }

    /// The namespaces that the caller may see.
    pub async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        match &self.keyhole {
            Some(Keyhole { store, roles, container }) if self.catalog.is_external() => {
                let existing =
                    self.backend.directory().list_namespaces(parent, &PageRequest::default()).await?;
                let granted = store.visible_namespaces(roles, container, &PageRequest::default()).await?;
                Ok(self.both(existing, &granted, Namespace::path, page))
            }
            Some(Keyhole { store, roles, container }) => {
                store.visible_namespaces(roles, container, page).await
            }
            None => self.backend.directory().list_namespaces(parent, page).await,
        }
    }

    /// The tables or views that the caller may see.
    pub async fn list(&self, kind: Kind, namespace: &Namespace, page: &PageRequest) -> Result<Page<Name>> {
        match &self.keyhole {
            Some(Keyhole { store, roles, container }) if self.catalog.is_external() => {
                let existing =
                    self.backend.directory().list(kind, namespace, &PageRequest::default()).await?;
                let granted = store
                    .visible_tabulars(roles, kind.as_granted(), container, &PageRequest::default())
                    .await?;
                Ok(self.both(existing, &granted, Name::as_str, page))
            }
            Some(Keyhole { store, roles, container }) => {
                store.visible_tabulars(roles, kind, container, page).await
            }
            None => self.backend.directory().list(kind, namespace, page).await,
        }
    }

    /// In an external catalog, a grant can outlive its object.
    fn both<T>(
        &self,
        existing: Page<T>,
        granted: &Page<T>,
        text: fn(&T) -> &str,
        page: &PageRequest,
    ) -> Page<T> {
        let granted: HashSet<_> = granted.items.iter().map(|item| self.catalog.key(text(item))).collect();
        let keyed = existing.items.into_iter().map(|item| (self.catalog.key(text(&item)), item));
        page.cut(keyed.filter(|(key, _)| granted.contains(key)))
    }
}
