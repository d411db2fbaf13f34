//! The permit that an operation on a catalog's content gets once it is admitted, and the handles
//! that the permit gives.

use std::collections::HashSet;
use std::sync::Arc;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::EngineTrust;
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_catalog::custody::Custodian;
use nunatak_catalog::{
    Catalog, Document, ErrorKind, Kind, Loaded, LoadedGeneric, MetadataCache, Name, Namespace,
    NamespaceInfo, Page, PageRequest, PlanningMode, Result,
};
use nunatak_manifests::Manifests;
use nunatak_storage::{Location, TableReader};
use nunatak_store::{
    Authors, CatalogRecord, ClosedTables, DropHold, Liberty, Listing, Maintenance, Plans, Policies,
    Protections, Reports, Restrictions, Role, Securable, Store, StoredRestriction, VouchedViews,
};

use super::{DataPermit, Object};
use crate::authn::Caller;
use crate::catalogs::table_key;
use crate::delta::{self, DeltaLog};

/// Proof that a caller may perform one [`super::Action`], and the means to do it.
pub struct Permit {
    pub(super) catalog: Arc<CatalogRecord>,
    pub(super) backend: Box<dyn Catalog>,
    pub(super) custodian: Custodian,
    /// Set if the operation asked for a data check and the caller may read the table's files.
    pub(super) data: Option<DataPermit>,
    /// Set for a listing in which the caller may see only some of the entries, and for a namespace
    /// of which it may see no more than a listing shows.
    pub(super) listing_filter: Option<ListingFilter>,
    /// The object that the action is on. For a listing, it is the namespace or catalog being
    /// listed.
    pub(super) object: Securable,
    /// What a policy is being attached to or detached from. Other actions do not use it.
    pub(super) policy_target: Securable,
    pub(super) principal: String,
    /// This is set if the caller is a trusted engine, for itself or for a user.
    pub(super) trust: Option<EngineTrust>,
    /// All the restrictions on the table, as the gate found them.
    pub(super) restrictions: Vec<StoredRestriction>,
    /// For a read of a table that restricts the caller, these are the restrictions that apply.
    pub(super) restricted: Option<Vec<StoredRestriction>>,
    /// This is set for an action that reaches tables which it does not name.
    pub(super) closed_tables: Option<ClosedTables>,
    pub(super) store: Store,
    pub(super) cache: Arc<MetadataCache>,
}

/// Limits a listing to the entries that the grants of these principal roles lead to.
pub(super) struct ListingFilter {
    pub(super) roles: Vec<Role>,
}

impl Permit {
    /// The catalog that admitted the action. After a route, it is not the one that the request
    /// named.
    pub fn catalog(&self) -> &CatalogRecord {
        &self.catalog
    }

    /// The settings that any client needs in order to find the catalog's storage.
    pub fn client_config(&self) -> StringMap {
        self.custodian.storage().client_config()
    }

    /// Fails unless a table of the catalog may lie at this location.
    pub fn check_location(&self, location: &str) -> Result<()> {
        let storage = self.custodian.storage();
        storage.resolve_for_table(&Location::parse(location)?)?;
        Ok(())
    }

    /// Reads the log of a Delta table. Returns `None` if the table has no location or no log.
    pub async fn describe_delta(&self, table: &LoadedGeneric) -> Result<Option<DeltaLog>> {
        let Some(folder) = &table.record.base_location else {
            return Ok(None);
        };
        delta::read_log(
            self.custodian.storage(),
            &Location::parse(folder)?,
            table.own_credential.as_ref(),
            self.cache.budget(),
        )
        .await
    }

    /// The caller's name.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// Whether the client or the server is to plan the table's scans. The table's property goes
    /// before the catalog's.
    pub fn planning_mode(&self, table: &Loaded) -> Option<PlanningMode> {
        let of_catalog =
            || PlanningMode::parse(self.catalog.definition.properties.get(PLANNING_MODE)?);
        self.cache.planning_mode(table).or_else(of_catalog)
    }

    /// Returns the table's parsed metadata and a reader of its manifests. The reader reaches only
    /// files that the caller could read itself.
    pub async fn open_manifests(&self, table: &Loaded) -> Result<(Arc<Document>, Manifests)> {
        self.require_data()?;
        let document = self.parse_table(table).await?;
        let upstream_credentials = table
            .upstream_access
            .iter()
            .flat_map(|upstream| upstream.credentials.clone())
            .collect();
        let catalog_version = self.catalog.revision.entity_version.to_string();
        let reader = TableReader::new(
            Arc::clone(self.custodian.storage()),
            table.folders.clone(),
            upstream_credentials,
        );
        let table_uuid = document.uuid().unwrap_or_default();
        let manifests = Manifests {
            reader: Arc::new(reader),
            cache: Arc::clone(&self.cache),
            table: table_key(self.object.id(), &[&catalog_version, table_uuid]),
        };
        Ok((document, manifests))
    }

    /// The scan plans that a caller has made on the table.
    pub fn plans(&self, caller: &Caller) -> Plans<'_> {
        Plans::new(&self.store, &self.object, &caller.identity.owner())
    }

    /// The reports that engines have sent on the table.
    pub fn reports(&self) -> Reports<'_> {
        Reports::new(&self.store, &self.object)
    }

    /// The table's maintenance jobs.
    pub fn maintenance(&self) -> Maintenance<'_> {
        Maintenance::new(&self.store, &self.object)
    }

    /// The commits that the audit trail has of the catalog's tables.
    pub fn authors(&self) -> Authors<'_> {
        Authors::new(&self.store, &self.catalog.name)
    }

    /// The policies of the action's object.
    pub fn policies(&self) -> Policies<'_> {
        Policies::new(&self.store, &self.catalog, &self.object)
    }

    /// The means to change the table's restrictions.
    pub fn restrictions(&self) -> Restrictions<'_> {
        Restrictions::new(&self.store, &self.object)
    }

    /// All the restrictions on the table, whoever they apply to.
    pub fn restrictions_found(&self) -> &[StoredRestriction] {
        &self.restrictions
    }

    pub fn is_trusted_engine(&self) -> bool {
        self.trust.is_some()
    }

    /// Whether the caller is an engine that is trusted to apply restrictions itself.
    pub fn applies_restrictions(&self) -> bool {
        self.trust == Some(EngineTrust::UsersAndRestrictions)
    }

    pub fn vouched_views(&self) -> VouchedViews<'_> {
        VouchedViews::new(&self.store, self.catalog.id)
    }

    /// Why the catalog's engines need storage keys of their own, if they do.
    pub fn reason_for_own_keys(&self) -> Option<String> {
        if let Some(property) = self.catalog.definition.forbidding(Liberty::Vending) {
            return Some(format!("the catalog's property {property} is false"));
        }
        let storage = self.custodian.storage();
        let obstacle = storage
            .obstacle_to_vending()
            .filter(|_| !storage.can_sign());
        obstacle.map(|obstacle| format!("no credentials are vended ({obstacle})"))
    }

    pub fn object(&self) -> &Securable {
        &self.object
    }

    /// What a policy is attached to or detached from.
    pub fn policy_target(&self) -> &Securable {
        &self.policy_target
    }

    /// Fails if an external catalog lacks the object. In a managed catalog, the gate's lookup has
    /// already shown that the object exists.
    pub async fn check_exists(&self, object: &Object) -> Result<()> {
        if self.catalog.is_external() {
            object.check_exists(self.backend()?).await
        } else {
            Ok(())
        }
    }

    /// The dropped tables and views that can still be restored. Fails for an external catalog.
    pub fn drop_hold(&self) -> Result<DropHold<'_>> {
        self.require_managed()?;
        let closed = self.closed_tables()?;
        Ok(DropHold::new(
            &self.store,
            &self.catalog,
            &self.custodian,
            closed,
        ))
    }

    /// The object's protection against a drop. Fails for an external catalog.
    pub fn protection(&self) -> Result<Protections<'_>> {
        self.require_managed()?;
        Ok(Protections::new(&self.store, &self.object))
    }

    fn require_managed(&self) -> Result<()> {
        if self.catalog.is_external() {
            return Err(ErrorKind::Unsupported.with(format!(
                "Catalog {} is external, and only a managed one can undo or prevent a drop",
                self.catalog.name
            )));
        }
        Ok(())
    }

    /// Parses a table's metadata, or takes the parsed form from the cache.
    pub async fn parse_table(&self, table: &Loaded) -> Result<Arc<Document>> {
        self.cache.parsed_table(table).await
    }

    /// Like [`Self::data`], but fails if there is no permit for the files.
    pub fn require_data(&self) -> Result<&DataPermit> {
        self.data()
            .ok_or_else(|| ErrorKind::Forbidden.with("This needs TABLE_READ_DATA"))
    }

    /// The permit for the table's files, if the operation asked for it and the caller may read
    /// them.
    pub fn data(&self) -> Option<&DataPermit> {
        self.data.as_ref()
    }

    /// The catalog's backend. A permit for a filtered listing or a restricted table does not give it
    /// out, so that no operation can show more than the caller may see.
    pub fn backend(&self) -> Result<&dyn Catalog> {
        if self.listing_filter.is_some() || self.restricted.is_some() {
            return Err(ErrorKind::Internal.with("The operation went past its permit for a part"));
        }
        Ok(self.backend.as_ref())
    }

    /// Loads a namespace, without its properties if the caller may only see it listed.
    pub async fn load_namespace(&self, name: &Namespace) -> Result<NamespaceInfo> {
        let mut namespace = self.backend.directory().load_namespace(name).await?;
        if self.listing_filter.is_some() {
            namespace.properties.clear();
        }
        Ok(namespace)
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
                Ok(self.intersect(existing, &granted, Namespace::path, page))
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
                Ok(self.intersect(existing, &granted, Name::as_str, page))
            }
            Some(ListingFilter { roles }) => {
                store.visible_tabulars(roles, kind, container, page).await
            }
            None => self.backend.directory().list(kind, namespace, page).await,
        }
    }

    /// Returns the listings that may hold a name containing `text`, or `None` for an external
    /// catalog, whose names we do not store. The caller may not be allowed to see them all, so each
    /// listing has to pass the gate.
    pub async fn listings_with(&self, text: &str) -> Result<Option<Vec<Listing>>> {
        if self.catalog.is_external() {
            return Ok(None);
        }
        let listings = self.store.listings_with(self.catalog.id, text).await?;
        Ok(Some(listings))
    }

    /// Returns a page of the entries that both exist and are granted. In an external catalog, a
    /// grant can outlive its object, so the grants alone do not say what exists.
    fn intersect<T>(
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
