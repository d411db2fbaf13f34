//! Admits operations on a catalog's namespaces, tables and views.

use std::sync::Arc;

use futures_util::future::try_join_all;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{Catalog, ErrorKind, Kind, Name, Namespace, Page, PageRequest, Result};
use nunatak_storage::Storage;

use super::access::Subject;
use super::action::{Action, Demand};
use super::{DataPermit, Gate};
use crate::audit;
use crate::authn::Caller;
use crate::store::{CatalogRecord, Found, Pins, Role, Securable, Store};

/// Proof that a caller may perform one [`Action`], and the means to do it.
pub struct Permit {
    catalog: Arc<CatalogRecord>,
    backend: Box<dyn Catalog>,
    storage: Arc<Storage>,
    /// Set if it was looked for and the caller has a data privilege.
    data: Option<DataPermit>,
    /// Set for a listing of a container that the caller may not see all of.
    keyhole: Option<Keyhole>,
}

/// Whether to find out, besides, what the caller may do with the files of the action's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataCheck {
    Skip,
    Make,
}

struct Keyhole {
    store: Store,
    roles: Vec<Role>,
    container: Securable,
}

impl Permit {
    pub fn catalog(&self) -> &CatalogRecord {
        &self.catalog
    }

    /// What any client needs in order to find the catalog's storage.
    pub fn client_config(&self) -> StringMap {
        self.storage.client_config()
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
            Some(Keyhole { store, roles, container }) => {
                store.visible_namespaces(roles, container, page).await
            }
            None => self.backend.directory().list_namespaces(parent, page).await,
        }
    }

    /// The tables or views that the caller may see.
    pub async fn list(&self, kind: Kind, namespace: &Namespace, page: &PageRequest) -> Result<Page<Name>> {
        match &self.keyhole {
            Some(Keyhole { store, roles, container }) => {
                store.visible_tabulars(roles, kind, container, page).await
            }
            None => self.backend.directory().list(kind, namespace, page).await,
        }
    }
}

impl Gate {
    pub async fn admit(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
        data_check: DataCheck,
    ) -> Result<Permit> {
        let demands = action.demands();
        let found =
            try_join_all(demands.iter().map(|demand| self.store.look_up(demand.object.lookup(catalog))))
                .await?;
        let epoch =
            found.first().ok_or_else(|| ErrorKind::BadRequest.with("The request names no table"))?.epoch;
        let records = |principal: Option<&str>| {
            let record = |(object, detail): (String, _)| AuditRecord {
                catalog: Some(catalog.to_string()),
                detail,
                ..audit::record(&caller.request_id, principal, &action.name(), &object)
            };
            action.objects().into_iter().map(record).collect::<Vec<_>>()
        };
        let subject = self.access.subject(&caller.identity, epoch).await;
        let subject = subject.inspect_err(|error| self.note_refusal(error, || records(None)))?;
        let store = match action.changes() {
            true => self.store.recording(records(Some(&subject.name))),
            false => self.store.clone(),
        };
        let decision = self.decide(&subject, catalog, &demands, found, store).await;
        let (mut permit, object) =
            decision.inspect_err(|error| self.note_refusal(error, || records(Some(&subject.name))))?;
        if data_check == DataCheck::Make
            && let Some(access) = subject.data_access(&object).await?
            && let Some(record) = records(Some(&subject.name)).pop()
        {
            permit.data = Some(DataPermit {
                access,
                storage: Arc::clone(&permit.storage),
                audit: self.audit.clone(),
                record,
            });
        }
        Ok(permit)
    }

    /// Returns the object of the last demand too.
    async fn decide(
        &self,
        subject: &Subject<'_>,
        catalog: &Name,
        demands: &[Demand],
        found: Vec<Found>,
        store: Store,
    ) -> Result<(Permit, Securable)> {
        subject.check_rotated()?;
        let version = found.first().and_then(|first| first.catalog);
        let same_catalog = |other: &Found| other.catalog.map(|(id, _)| id) == version.map(|(id, _)| id);
        let open = self.open_catalog(version).await?.filter(|_| found.iter().all(same_catalog));
        let open =
            open.ok_or_else(|| ErrorKind::NoSuchCatalog.with(format!("Catalog does not exist: {catalog}")))?;
        // Checked before any name, so that an outsider cannot learn what exists.
        if !subject.has_any_grant(open.record.id).await? {
            return Err(
                subject.outsider_refusal(demands.iter().map(|demand| demand.privileges).collect(), catalog)
            );
        }

        let (mut pins, mut keyhole, mut object) = (Pins::default(), None, Securable::catalog(open.record.id));
        for (demand, found) in demands.iter().zip(found) {
            object = demand.object.pin(open.record.id, found, &mut pins)?;
            let lacking = subject.lacking(demand.privileges, &object).await?;
            match demand.listed_whole_by {
                _ if lacking.is_empty() => {}
                None => return Err(subject.refusal(lacking, &demand.object)),
                Some(others) if subject.has_any_of(others, &object).await? => {}
                Some(_) => {
                    keyhole = Some(Keyhole {
                        store: store.clone(),
                        roles: subject.roles.clone(),
                        container: object.clone(),
                    })
                }
            }
        }
        let (catalog, storage) = (Arc::clone(&open.record), open.storage()?);
        Ok((Permit { catalog, backend: open.backend(store, pins)?, storage, data: None, keyhole }, object))
    }
}
