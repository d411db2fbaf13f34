//! Admits actions on a catalog's namespaces, tables and views.

use std::sync::Arc;

use futures_util::future::try_join_all;
use nunatak_api_spec::management::{AuditEntry, EngineTrust};
use nunatak_catalog::{Error, ErrorKind, Name, Result};
use nunatak_storage::Access;
use nunatak_store::routing::{MAX_HOPS, too_many_hops};
use nunatak_store::{Arrival, Found, Liberty, Origin, Pins, Securable, Store, StoredRestriction};

use super::access::Subject;
use super::permit::ListingFilter;
use super::restricted::restrictions_on;
use super::spec::{Demand, Effect, IfLacking, Spec, TO_LIST_NAMESPACES, Topic};
use super::{Action, DataPermit, Gate, Object, Permit, RoutedCatalog};
use crate::audit;
use crate::authn::Caller;
use crate::catalogs::OpenCatalog;

/// Whether the gate also finds out what the caller may do with the table's files. That can cost
/// another look at the grants, so only operations that hand out access to files ask for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataCheck {
    Skip,
    Make,
}

/// The result of an admission that does not follow routes.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are permits, which a box would cost an allocation"
)]
pub enum Admission {
    Permit(Permit),
    /// The catalog is routed. Nothing has been allowed yet: the catalogs behind it decide.
    RoutedCatalog(RoutedCatalog),
}

/// One caller's action at one catalog.
#[derive(Clone, Copy)]
struct Request<'a> {
    caller: &'a Caller,
    catalog: &'a Name,
    spec: &'a Spec<'a>,
    data_check: DataCheck,
}

/// What the gate resolved while it allowed an action.
struct Allowed {
    /// The ids that the names stood for. The backend can reach no others.
    pins: Pins,
    listing_filter: Option<ListingFilter>,
    /// The object of the last demand.
    object: Securable,
    /// The object of the demand before the last, or the catalog if there is only one.
    previous_object: Securable,
    /// All the restrictions on the object of the last demand.
    restrictions: Vec<StoredRestriction>,
    restricted: Option<Vec<StoredRestriction>>,
}

/// Why an action was not allowed.
struct Denied {
    error: Error,
    /// The index of the demand that was not met, or zero if the error concerns them all.
    demand: usize,
}

impl From<Error> for Denied {
    fn from(error: Error) -> Self {
        Self { error, demand: 0 }
    }
}

impl Request<'_> {
    fn record(&self, subject: Option<&Subject<'_>>, topic: &Topic<'_>) -> AuditEntry {
        let action = self.spec.name.as_str();
        let object = topic.name.to_string();
        let record = AuditEntry {
            catalog: Some(self.catalog.to_string()),
            detail: topic.detail.clone(),
            ..audit::record(&self.caller.request_id, None, action, &object)
        };
        match subject {
            Some(subject) => subject.signs(record),
            None => record,
        }
    }
}

impl Gate {
    /// Follows any routes, so the permit may be for another catalog than the one named.
    pub(crate) async fn admit(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
        data_check: DataCheck,
    ) -> Result<Permit> {
        let request = Request {
            caller,
            catalog,
            spec: &action.spec(),
            data_check,
        };
        self.follow_routes(request, &mut false).await
    }

    /// Does not follow routes. It is for an operation, such as a listing, that has to ask several
    /// of the catalogs behind a routed one.
    pub(crate) async fn admit_or_stop(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
    ) -> Result<Admission> {
        let request = Request {
            caller,
            catalog,
            spec: &action.spec(),
            data_check: DataCheck::Skip,
        };
        let found = self.look_up(request).await?;
        self.admit_found(request, found).await
    }

    /// Admits an action on an existing table or view, and runs `operation` with the permit.
    ///
    /// A table that was imported read-only is still served by the import's source, so a route to it
    /// takes a detour there. The import can be released, and the source's entry removed, while the
    /// request is on its way. The table has then only moved, so the request is admitted and run
    /// once more, and this time the route ends at the import's target.
    ///
    /// A commit that the source may have made all the same is not repeated. It ends as unknown, so
    /// that the client keeps its files.
    pub(crate) async fn admit_and_run<T, F>(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
        data_check: DataCheck,
        operation: impl Fn(Permit) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let request = Request {
            caller,
            catalog,
            spec: &action.spec(),
            data_check,
        };
        let mut is_first_try = true;
        loop {
            let mut took_detour = false;
            let mut may_have_changed = false;
            let outcome = match self.follow_routes(request, &mut took_detour).await {
                Ok(permit) => {
                    may_have_changed = request.spec.name.is_change()
                        && !permit.backend.finds_missing_before_commit();
                    operation(permit).await
                }
                Err(refusal) => Err(refusal),
            };
            let missing = match outcome {
                Err(error) if took_detour && error.kind.is_missing_name() => error,
                outcome => return outcome,
            };
            if may_have_changed {
                return Err(Error::unknown_outcome(format_args!(
                    "the import's source answered: {missing}"
                )));
            }
            if !is_first_try {
                return Err(missing);
            }
            is_first_try = false;
        }
    }

    /// Goes from catalog to catalog until one holds the action's names, and admits the action
    /// there. It sets `took_detour` if it went on to the source of an import, even if the source
    /// refuses.
    async fn follow_routes(&self, request: Request<'_>, took_detour: &mut bool) -> Result<Permit> {
        let mut routed_to: Option<Name> = None;
        for _ in 0..=MAX_HOPS {
            let here = Request {
                catalog: routed_to.as_ref().unwrap_or(request.catalog),
                ..request
            };
            let found = self.look_up(here).await?;

            // Imports matter only to requests that came by a route. Someone who names the import's
            // target directly means that very catalog.
            let mut origin = None;
            if routed_to.is_some() {
                if let Some(source) = import_source(request.spec, &found)
                    && source != *here.catalog
                {
                    routed_to = Some(source);
                    *took_detour = true;
                    continue;
                }
                origin = found.first().and_then(origin_of).cloned();
            }

            match self.admit_found(here, found).await? {
                Admission::RoutedCatalog(routed) => {
                    routed_to = Some(routed.target_of(request.spec)?.clone())
                }
                Admission::Permit(permit) => {
                    if let Some(name) = request.spec.removes
                        && let Some(origin) = origin
                    {
                        origin.check_name_is_free_to_go(name)?;
                    }
                    return Ok(permit);
                }
            }
        }
        Err(too_many_hops(request.catalog))
    }

    /// Looks up the object of each demand. Concurrent lookups share one SQL statement.
    async fn look_up(&self, request: Request<'_>) -> Result<Vec<Found>> {
        let look_up = |demand: &Demand| self.store.look_up(demand.object.lookup(request.catalog));
        try_join_all(request.spec.demands.iter().map(look_up)).await
    }

    async fn admit_found(&self, request: Request<'_>, found: Vec<Found>) -> Result<Admission> {
        let Some(first) = found.first() else {
            return Err(ErrorKind::BadRequest.with("The request names no table"));
        };
        let subject = self
            .access
            .subject(&request.caller.identity, first.epoch)
            .await;
        let subject = subject.map_err(|error| self.deny(request, None, error.into()))?;
        let deny = |denied: Denied| self.deny(request, Some(&subject), denied);
        subject
            .check_rotated()
            .map_err(|error| deny(error.into()))?;

        let open = self.catalog_in(&found, request.catalog).await?;
        if let Some(routes) = open.routes()? {
            let routed = self.enter_routed(&subject, &open.record, routes).await;
            return Ok(Admission::RoutedCatalog(
                routed.map_err(|error| deny(error.into()))?,
            ));
        }
        let allowed = self
            .check_demands(&subject, &open, request.spec, found)
            .await
            .map_err(deny)?;
        let effect = request.spec.effect.check_allowed_in(&open.record);
        effect.map_err(|error| deny(error.into()))?;
        let permit = self.issue_permit(request, &subject, &open, allowed).await?;
        if request.spec.is_counted && self.audit.records_reads() {
            self.count_read(request, &subject, &permit);
        }
        Ok(Admission::Permit(permit))
    }

    fn count_read(&self, request: Request<'_>, subject: &Subject<'_>, permit: &Permit) {
        let Some(topic) = request.spec.topics.first() else {
            return;
        };
        let read = audit::Read {
            action: request.spec.name.as_str(),
            principal: subject.name.clone(),
            engine: subject.engine.clone(),
            object: permit.object.id(),
            name: topic.name.to_string(),
        };
        let record = || request.record(Some(subject), topic);
        self.audit.count_read(read, record);
    }

    /// Notes a refusal in the audit trail, and returns its error. One record stands for the whole
    /// request. For a transaction, it names the table that was refused.
    fn deny(&self, request: Request<'_>, subject: Option<&Subject<'_>>, denied: Denied) -> Error {
        let topics = &request.spec.topics;
        if !request.spec.is_quiet
            && let Some(topic) = topics.get(denied.demand).or(topics.first())
        {
            self.note_refusal(&denied.error, || request.record(subject, topic));
        }
        denied.error
    }

    /// Opens the catalog that the lookups found. If the catalog was replaced between two of them,
    /// it counts as missing.
    async fn catalog_in(&self, found: &[Found], name: &Name) -> Result<Arc<OpenCatalog>> {
        let missing = || ErrorKind::NoSuchCatalog.with(format!("Catalog does not exist: {name}"));
        let id_in = |found: &Found| found.catalog.map(|(id, _)| id);
        let first = found.first().ok_or_else(missing)?;
        if found.iter().any(|other| id_in(other) != id_in(first)) {
            return Err(missing());
        }
        self.backends
            .open_found(first.catalog)
            .await?
            .ok_or_else(missing)
    }

    /// The authorization itself. `found` holds the lookup of each demand, in the same order.
    async fn check_demands(
        &self,
        subject: &Subject<'_>,
        open: &OpenCatalog,
        spec: &Spec<'_>,
        found: Vec<Found>,
    ) -> Result<Allowed, Denied> {
        let demands = &spec.demands;
        // This comes before any name is resolved, so that an outsider cannot learn what exists.
        if !subject.has_any_grant(open.record.id).await? {
            let needed = demands.iter().map(|demand| demand.privileges).collect();
            return Err(subject.outsider_refusal(needed, &open.record.name).into());
        }
        let mut allowed = Allowed {
            pins: Pins::default(),
            listing_filter: None,
            object: Securable::catalog(open.record.id),
            previous_object: Securable::catalog(open.record.id),
            restrictions: Vec::new(),
            restricted: None,
        };
        for (index, (demand, found)) in demands.iter().zip(found).enumerate() {
            allowed.restrictions =
                restrictions_on(&demand.object, &found, open.record.is_external());
            let object = demand.object.pin(&open.record, found, &mut allowed.pins)?;
            let lacking = subject.lacking(demand.privileges, &object).await?;
            if !lacking.is_empty() {
                let is_filtered = match demand.if_lacking {
                    IfLacking::FilterListing(others) => {
                        !subject.has_any_of(others, &object).await?
                    }
                    IfLacking::ShowNameIfListed if self.is_listed(subject, &object).await? => true,
                    IfLacking::ShowNameIfListed | IfLacking::Refuse => {
                        let refusal = subject.refusal(lacking, &demand.object);
                        let missing = self.missing_upstream(open, &demand.object).await;
                        return Err(Denied {
                            error: missing.unwrap_or(refusal),
                            demand: index,
                        });
                    }
                };
                if is_filtered {
                    allowed.listing_filter = Some(ListingFilter {
                        roles: subject.roles.clone(),
                    });
                }
            }
            if !allowed.restrictions.is_empty() {
                let table = (&demand.object, &object);
                let check =
                    subject.check_restrictions(&allowed.restrictions, spec.if_restricted, table);
                let restricted = Box::pin(check).await;
                allowed.restricted = restricted.map_err(|error| Denied {
                    error,
                    demand: index,
                })?;
            }
            if open.record.is_external() && allowed.restrictions.is_empty() {
                let check =
                    subject.check_spelling(&open.record, &demand.object, spec.if_restricted);
                Box::pin(check).await.map_err(|error| Denied {
                    error,
                    demand: index,
                })?;
            }
            allowed.previous_object = std::mem::replace(&mut allowed.object, object);
        }
        Ok(allowed)
    }

    /// Whether the caller would find a namespace in the listing of its parent.
    async fn is_listed(&self, subject: &Subject<'_>, namespace: &Securable) -> Result<bool> {
        let to_list = TO_LIST_NAMESPACES.into_iter().collect();
        Ok(subject.has_any_of(to_list, namespace).await?
            || self.store.has_grant_in(&subject.roles, namespace).await?)
    }

    /// The "does not exist" error of an external catalog, if the object is not there.
    ///
    /// Engines try names that do not exist, such as `ns.table.snapshots`, and go on only after a
    /// 404. So that answer goes before a refusal. In a managed catalog, the lookup has already
    /// given it.
    async fn missing_upstream(&self, open: &OpenCatalog, object: &Object) -> Option<Error> {
        if !open.record.is_external() {
            return None;
        }
        let backend = open
            .backend(self.store.read_only(), Pins::default(), None)
            .ok()?;
        let error = object.check_exists(backend.as_ref()).await.err()?;
        error.kind.is_missing_name().then_some(error)
    }

    async fn issue_permit(
        &self,
        request: Request<'_>,
        subject: &Subject<'_>,
        open: &OpenCatalog,
        allowed: Allowed,
    ) -> Result<Permit> {
        let mut access = match request.data_check {
            DataCheck::Make => subject.data_access(&allowed.object).await?,
            DataCheck::Skip => None,
        };
        if open.record.is_mirror() || allowed.restricted.is_some() {
            access = access.and(Some(Access::Read));
        }
        if let (Some(_), Some(attempt)) = (&allowed.restricted, &request.caller.attempt) {
            attempt.note_restrictions();
        }
        let reads_a_copy = allowed.restricted.is_some()
            && subject.trust != Some(EngineTrust::UsersAndRestrictions);
        let upstream_access = access.filter(|_| !reads_a_copy);
        let mut closed_tables = None;
        if request.spec.reaches_unnamed {
            closed_tables = Some(Box::pin(subject.closed_tables(open.record.id)).await?);
        }
        let custodian = open.custodian()?;
        let mut data = None;
        if let Some(access) = access
            && let Some(topic) = request.spec.topics.last()
        {
            data = Some(DataPermit {
                access,
                withheld_by: open.record.definition.forbidding(Liberty::Vending),
                storage: Arc::clone(custodian.storage()),
                audit: self.audit.clone(),
                record: request.record(Some(subject), topic),
            });
        }
        let store = self.store_for_content(request, subject);
        let backend = match request.spec.effect {
            Effect::Notifies(Some(timestamp)) => open.managed(
                store.clone(),
                allowed.pins,
                Arrival::ByNotification(timestamp),
            )?,
            _ => open.backend(store.clone(), allowed.pins, upstream_access)?,
        };
        Ok(Permit {
            catalog: Arc::clone(&open.record),
            backend,
            custodian,
            data,
            listing_filter: allowed.listing_filter,
            object: allowed.object,
            policy_target: allowed.previous_object,
            principal: subject.name.clone(),
            trust: subject.trust,
            restrictions: allowed.restrictions,
            restricted: allowed.restricted,
            closed_tables,
            store,
            cache: Arc::clone(&open.cache),
        })
    }

    fn store_for_content(&self, request: Request<'_>, subject: &Subject<'_>) -> Store {
        let record = |topic: &Topic<'_>| AuditEntry {
            target: topic.change_target(),
            ..request.record(Some(subject), topic)
        };
        let topics = &request.spec.topics;
        let store = self.store_for(request.caller, request.spec.name, || {
            topics.iter().map(record).collect()
        });
        let added = || topics.iter().map(|topic| &topic.added_snapshots);
        if added().all(Vec::is_empty) {
            return store;
        }
        store.adding_snapshots(added().cloned().collect())
    }
}

/// Where an imported table came from.
fn origin_of(found: &Found) -> Option<&Origin> {
    found.tabular.as_ref()?.origin.as_ref()
}

/// The source of a read-only import, if that one catalog still serves every table in the action.
/// A drop never goes there, since it is about the entry in this catalog.
fn import_source(spec: &Spec<'_>, found: &[Found]) -> Option<Name> {
    let all_must_exist = spec
        .demands
        .iter()
        .all(|demand| matches!(demand.object, Object::Existing(..)));
    if spec.removes.is_some() || !all_must_exist {
        return None;
    }
    let mut sources = found.iter().map(|found| origin_of(found)?.detour());
    let first = sources.next()??;
    let is_shared = sources.all(|other| other.as_ref() == Some(&first));
    is_shared.then_some(first)
}
