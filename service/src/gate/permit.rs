//! What an admitted operation on a catalog's content gets to work with.

use std::collections::HashSet;
use std::sync::Arc;

use crate::catalogs::table_key;
use crate::delta::{self, DeltaLog};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{
    Catalog, Document, ErrorKind, Kind, Loaded, LoadedGeneric, MetadataCache, Name, Namespace,
    Page, PageRequest, PlanningMode, Result,
};
use nunatak_manifests::Manifests;
use nunatak_storage::{Location, TableReader};

use super::{DataPermit, Object};
use crate::authn::Caller;
use nunatak_store::{
    CatalogRecord, DropHold, Listing, Maintenance, Plans, Policies, Protections, Reports, Role,
    Securable, Store,
};

/// Proof that a caller may perform one [`super::Action`], and the means to do it.
pub struct Permit {
    pub(super) catalog: Arc<CatalogRecord>,
    pub(super) backend: Box<dyn Catalog>,
    pub(super) custodian: Custodian,
    /// Set if it was looked for and the caller has a data privilege.
    pub(super) data: Option<DataPermit>,
    /// Set for a listing of a container that the caller may not see all of.
    pub(super) listing_filter: Option<ListingFilter>,
    /// What the action is on. For a listing, the container.
    pub(super) object: Securable,
    /// What a policy is being attached to or detached from. Other actions do not use it.
    pub(super) policy_target: Securable,
    pub(super) principal: String,
    pub(super) store: Store,
    pub(super) cache: Arc<MetadataCache>,
}

pub(super) struct ListingFilter {
    pub(super) roles: Vec<Role>,
}

impl Permit {
    pub fn catalog(&self) -> &CatalogRecord {
        &self.catalog
    }

    /// What any client needs in order to find the catalog's storage.
    pub fn client_config(&self) -> StringMap {
        self.custodian.storage().client_config()
    }

    /// What the log of a Delta table says, if it has one.
    pub async fn describe_delta(&self, table: &LoadedGeneric) -> Result<Option<DeltaLog>> {
        let Some(folder) = &table.record.base_location else {
            return Ok(None);
        };
        delta::read_log(
            self.custodian.storage(),
            &Location::parse(folder)?,
            table.own_credential.as_ref(),
        )
        .await
    }

    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// Who is to plan the table's scans, if it or the catalog says.
    pub fn planning_mode(&self, table: &Loaded) -> Option<PlanningMode> {
        let of_catalog =
            || PlanningMode::parse(self.catalog.definition.properties.get(PLANNING_MODE)?);
        self.cache.planning_mode(table).or_else(of_catalog)
    }

    /// The table's metadata, and its manifests as far as the caller could read them itself.
    pub async fn open_manifests(&self, table: &Loaded) -> Result<(Arc<Document>, Manifests)> {
        self.require_data()?;
        let document = self.parse_table(table).await?;
        let lent = table
            .upstream_access
            .iter()
            .flat_map(|upstream| upstream.credentials.clone())
            .collect();
        let catalog_version = self.catalog.revision.entity_version.to_string();
        let manifests = Manifests {
            reader: Arc::new(TableReader::new(
                Arc::clone(self.custodian.storage()),
                table.folders.clone(),
                lent,
            )),
            cache: Arc::clone(&self.cache),
            table: table_key(
                self.object.id(),
                &[&catalog_version, document.uuid().unwrap_or_default()],
            ),
        };
        Ok((document, manifests))
    }

    /// The plans that a caller has made on the table.
    pub fn plans(&self, caller: &Caller) -> Plans<'_> {
        Plans::new(&self.store, &self.object, &caller.identity.owner())
    }

    pub fn reports(&self) -> Reports<'_> {
        Reports {
            store: &self.store,
            table: &self.object,
        }
    }

    pub fn maintenance(&self) -> Maintenance<'_> {
        Maintenance {
            store: &self.store,
            table: &self.object,
        }
    }

    pub fn policies(&self) -> Policies<'_> {
        Policies {
            store: &self.store,
            catalog: &self.catalog,
            object: &self.object,
        }
    }

    pub fn object(&self) -> &Securable {
        &self.object
    }

    /// What a policy is attached to or detached from.
    pub fn policy_target(&self) -> &Securable {
        &self.policy_target
    }

    /// In our own catalogs, the gate has seen to this.
    pub async fn check_exists(&self, object: &Object) -> Result<()> {
        if self.catalog.is_external() {
            object.check_exists(self.backend()?).await
        } else {
            Ok(())
        }
    }

    pub fn drop_hold(&self) -> Result<DropHold<'_>> {
        self.require_managed().map(|()| DropHold {
            store: &self.store,
            catalog: &self.catalog,
            custodian: &self.custodian,
        })
    }

    pub fn protection(&self) -> Result<Protections<'_>> {
        self.require_managed().map(|()| Protections {
            store: &self.store,
            object: &self.object,
        })
    }

    fn require_managed(&self) -> Result<()> {
        let message = || {
            format!(
                "Catalog {} is external, and only a managed one can undo or prevent a drop",
                self.catalog.name
            )
        };
        if self.catalog.is_external() {
            Err(ErrorKind::Unsupported.with(message()))
        } else {
            Ok(())
        }
    }

    pub async fn parse_table(&self, table: &Loaded) -> Result<Arc<Document>> {
        self.cache.parsed_table(table).await
    }

    pub fn require_data(&self) -> Result<&DataPermit> {
        self.data()
            .ok_or_else(|| ErrorKind::Forbidden.with("This needs TABLE_READ_DATA"))
    }

    pub fn data(&self) -> Option<&DataPermit> {
        self.data.as_ref()
    }

    /// Refused for a partial listing, so that no operation can show more than the caller may see.
    pub fn backend(&self) -> Result<&dyn Catalog> {
        match self.listing_filter {
            None => Ok(self.backend.as_ref()),
            Some(_) => Err(ErrorKind::Internal
                .with("The operation went past its permit for a partial listing")),
        }
    }

    /// The namespaces that the caller may see.
    pub async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let store = &self.store;
        let container = &self.object;
        match &self.listing_filter {
            Some(ListingFilter { roles }) if self.catalog.is_external() => {
                let existing = self
                    .backend
                    .directory()
                    .list_namespaces(parent, &PageRequest::default())
                    .await?;
                let granted = store
                    .visible_namespaces(roles, container, &PageRequest::default())
                    .await?;
                Ok(self.both(existing, &granted, Namespace::path, page))
            }
            Some(ListingFilter { roles }) => store.visible_namespaces(roles, container, page).await,
            None => self.backend.directory().list_namespaces(parent, page).await,
        }
    }

    /// The tables or views that the caller may see.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let store = &self.store;
        let container = &self.object;
        match &self.listing_filter {
            Some(ListingFilter { roles }) if self.catalog.is_external() => {
                let existing = self
                    .backend
                    .directory()
                    .list(kind, namespace, &PageRequest::default())
                    .await?;
                let granted = store
                    .visible_tabulars(roles, kind.as_granted(), container, &PageRequest::default())
                    .await?;
                Ok(self.both(existing, &granted, Name::as_str, page))
            }
            Some(ListingFilter { roles }) => {
                store.visible_tabulars(roles, kind, container, page).await
            }
            None => self.backend.directory().list(kind, namespace, page).await,
        }
    }

    /// The listings that a search for `text` can keep to, if the catalog knows. They may name what the caller must
    /// not see, so each has to pass the gate.
    pub async fn listings_with(&self, text: &str) -> Result<Option<Vec<Listing>>> {
        if self.catalog.is_external() {
            Ok(None)
        } else {
            self.store
                .listings_with(self.catalog.id, text)
                .await
                .map(Some)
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
        let granted: HashSet<_> = granted
            .items
            .iter()
            .map(|item| self.catalog.key(text(item)))
            .collect();
        let keyed = existing
            .items
            .into_iter()
            .map(|item| (self.catalog.key(text(&item)), item));
        page.cut(keyed.filter(|(key, _)| granted.contains(key)))
    }
}
