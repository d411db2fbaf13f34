//! Admits operations of the management API.

use std::sync::Arc;

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{ErrorKind, Name, Result};

use super::Gate;
use crate::authn::Caller;
use crate::backends::Backends;
use crate::store::{CatalogRecord, Lookup, Store};

#[derive(Debug, Clone, Copy)]
pub enum AdminAction<'a> {
    ListCatalogs,
    CreateCatalog,
    GetCatalog(&'a Name),
    UpdateCatalog(&'a Name),
    DeleteCatalog(&'a Name),
}

impl<'a> AdminAction<'a> {
    /// The privilege, and the catalog that it is needed on if not the whole server.
    fn demand(self) -> (Privilege, Option<&'a Name>) {
        match self {
            Self::ListCatalogs | Self::CreateCatalog => (Privilege::ServiceManageAccess, None),
            Self::GetCatalog(name) => (Privilege::CatalogReadProperties, Some(name)),
            Self::UpdateCatalog(name) => (Privilege::CatalogWriteProperties, Some(name)),
            Self::DeleteCatalog(name) => (Privilege::ServiceManageAccess, Some(name)),
        }
    }
}

/// Proof that a caller may perform one [`AdminAction`], and the means to do it.
pub struct AdminPermit<'a> {
    store: Store,
    backends: &'a Backends,
    catalog: Option<Arc<CatalogRecord>>,
}

impl AdminPermit<'_> {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn backends(&self) -> &Backends {
        self.backends
    }

    /// The catalog that the action named.
    pub fn catalog(&self) -> Result<&CatalogRecord> {
        self.catalog
            .as_deref()
            .ok_or_else(|| ErrorKind::Internal.with("The operation declared no catalog to the gate"))
    }
}

impl Gate {
    pub async fn admit_admin(&self, caller: &Caller, action: AdminAction<'_>) -> Result<AdminPermit<'_>> {
        let (privilege, name) = action.demand();
        let found = self.store.look_up(name.map_or_else(Lookup::epoch_only, Lookup::catalog)).await?;
        let subject = self.access.subject(&caller.identity, found.epoch).await?;
        let catalog = self.open_catalog(found.catalog).await?.map(|open| Arc::clone(&open.record));
        if let (Some(name), None) = (name, &catalog) {
            return Err(ErrorKind::NotFound.with(format!("Catalog does not exist: {name}")));
        }
        let lineage = catalog.as_ref().map(|catalog| catalog.id);
        let lacking = subject.lacking(privilege.into(), lineage.as_slice()).await?;
        if !lacking.is_empty() {
            return Err(
                subject.refusal(lacking, name.map_or("the server".into(), |name| format!("catalog {name}")))
            );
        }
        Ok(AdminPermit { store: self.store.clone(), backends: &self.backends, catalog })
    }
}
