//! Admits operations on a catalog's namespaces, tables and views.

use std::sync::Arc;

use futures_util::future::try_join_all;
use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{Error, ErrorKind, Name, Result};

use super::access::Subject;
use super::action::{Action, Demand};
use super::permit::ListingFilter;
use super::{DataPermit, Gate, Object, Permit, RoutedCatalog};
use crate::audit;
use crate::authn::Caller;
use crate::catalogs::OpenCatalog;
use nunatak_store::routing::{MAX_HOPS, too_many_hops};
use nunatak_store::{Found, Pins, Securable};

/// Whether to find out, besides, what the caller may do with the files of the action's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataCheck {
    Skip,
    Make,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are permits, which a box would cost an allocation"
)]
pub enum Admission {
    Permit(Permit),
    /// The catalog is routed. Nothing has been allowed yet: the catalogs behind it decide.
    RoutedCatalog(RoutedCatalog),
}

/// What the gate found in admitting an action.
struct Decision {
    pins: Pins,
    listing_filter: Option<ListingFilter>,
    /// That of the last demand.
    object: Securable,
    /// That of the one before it, or else the catalog.
    other: Securable,
}

impl Gate {
    /// Follows any routes, so the permit may be another catalog's.
    pub async fn admit(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
        data_check: DataCheck,
    ) -> Result<Permit> {
        self.follow_routes(caller, catalog, action, data_check, &mut false)
            .await
    }

    /// Admits an action on an existing table or view, and runs `operation` with the permit.
    ///
    /// A route goes on to the source of a read-only import, and the import's release can remove the source's
    /// entry while the request is on its way there. The table has then only moved. So the request is admitted and
    /// run once more, and this time the route ends at the import's target. A commit that the source may have made
    /// all the same is not repeated: it ends as unknown, so that the client keeps its files.
    pub async fn admit_and_run<T, F>(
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
        let mut is_first_try = true;
        loop {
            let mut took_detour = false;
            let admitted = self
                .follow_routes(caller, catalog, action, data_check, &mut took_detour)
                .await;
            let may_have_changed = action.changes()
                && admitted
                    .as_ref()
                    .is_ok_and(|permit| !permit.backend.finds_missing_before_commit());
            let outcome = match admitted {
                Ok(permit) => operation(permit).await,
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

    /// Sets `took_detour` if a route went on to the source of an import, even if the source then refuses.
    async fn follow_routes(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
        data_check: DataCheck,
        took_detour: &mut bool,
    ) -> Result<Permit> {
        let mut target = None;
        for _ in 0..=MAX_HOPS {
            let here = target.as_ref().unwrap_or(catalog);
            let (demands, found) = self.look_up(here, action).await?;
            let has_come_by_route = target.is_some();
            let held = found
                .first()
                .filter(|_| has_come_by_route)
                .and_then(|first| first.tabular.as_ref()?.origin.clone());
            if let Some(source) = detour(action, &demands, &found)
                .filter(|source| has_come_by_route && source != here)
            {
                target = Some(source);
                *took_detour = true;
                continue;
            }
            match (
                self.admit_found(caller, here, action, data_check, (demands, found))
                    .await?,
                action.removes(),
                held,
            ) {
                (Admission::RoutedCatalog(routed_catalog), ..) => {
                    target = Some(routed_catalog.target_of(action)?.clone())
                }
                (Admission::Permit(permit), Some(name), Some(origin)) => {
                    return origin.check_name_is_free_to_go(name).map(|()| permit);
                }
                (Admission::Permit(permit), ..) => return Ok(permit),
            }
        }
        Err(too_many_hops(catalog))
    }

    /// Stops at a routed catalog, for an operation that has to ask several of those behind it.
    pub async fn admit_or_stop(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
    ) -> Result<Admission> {
        self.admit_found(
            caller,
            catalog,
            action,
            DataCheck::Skip,
            self.look_up(catalog, action).await?,
        )
        .await
    }

    async fn look_up(
        &self,
        catalog: &Name,
        action: Action<'_>,
    ) -> Result<(Vec<Demand>, Vec<Found>)> {
        let demands = action.demands();
        let found = try_join_all(
            demands
                .iter()
                .map(|demand| self.store.look_up(demand.object.lookup(catalog))),
        )
        .await?;
        Ok((demands, found))
    }

    async fn admit_found(
        &self,
        caller: &Caller,
        catalog: &Name,
        action: Action<'_>,
        data_check: DataCheck,
        (demands, found): (Vec<Demand>, Vec<Found>),
    ) -> Result<Admission> {
        let epoch = found
            .first()
            .ok_or_else(|| ErrorKind::BadRequest.with("The request names no table"))?
            .epoch;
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
        let refuse = |error: &Error| self.note_refusal(error, || records(Some(&subject.name)));
        subject.check_rotated().inspect_err(refuse)?;
        let open = self.catalog_in(&found, catalog).await?;
        if let Some(routes) = open.routes()? {
            let routed_catalog = self
                .routed_catalog(&subject, &open.record, routes)
                .await
                .inspect_err(refuse)?;
            return Ok(Admission::RoutedCatalog(routed_catalog));
        }
        let store = if action.changes() {
            let mut records = records(Some(&subject.name));
            records
                .iter_mut()
                .zip(action.targets())
                .for_each(|(record, target)| record.target = Some(target));
            self.store
                .recording(records)
                .once_only(caller.attempt.clone())
        } else {
            self.store.clone()
        };
        let Decision {
            pins,
            listing_filter,
            object,
            other,
        } = self
            .decide(&subject, &open, &demands, found)
            .await
            .inspect_err(refuse)?;
        let access = if data_check == DataCheck::Make {
            subject.data_access(&object).await?
        } else {
            None
        };
        let custodian = open.custodian()?;
        let data = access.and_then(|access| {
            let record = records(Some(&subject.name)).pop()?;
            Some(DataPermit {
                access,
                storage: Arc::clone(custodian.storage()),
                audit: self.audit.clone(),
                record,
            })
        });
        Ok(Admission::Permit(Permit {
            catalog: Arc::clone(&open.record),
            backend: open.backend(store.clone(), pins, access)?,
            custodian,
            data,
            listing_filter,
            object,
            other,
            principal: subject.name.clone(),
            store,
            cache: Arc::clone(&open.cache),
        }))
    }

    /// Engines try names that do not exist, such as `ns.table.snapshots`, and go on only after a 404. In our own
    /// catalogs the lookup has settled that before any privilege is checked.
    async fn unless_missing(&self, open: &OpenCatalog, object: &Object, refusal: Error) -> Error {
        let Some(Ok(backend)) = open
            .record
            .is_external()
            .then(|| open.backend(self.store.clone(), Pins::default(), None))
        else {
            return refusal;
        };
        object
            .check_exists(backend.as_ref())
            .await
            .err()
            .filter(|error| error.kind.is_missing_name())
            .unwrap_or(refusal)
    }

    async fn catalog_in(&self, found: &[Found], catalog: &Name) -> Result<Arc<OpenCatalog>> {
        let version = found.first().and_then(|first| first.catalog);
        let same_catalog =
            |other: &Found| other.catalog.map(|(id, _)| id) == version.map(|(id, _)| id);
        let open = self
            .open_catalog(version)
            .await?
            .filter(|_| found.iter().all(same_catalog));
        open.ok_or_else(|| {
            ErrorKind::NoSuchCatalog.with(format!("Catalog does not exist: {catalog}"))
        })
    }

    async fn decide(
        &self,
        subject: &Subject<'_>,
        open: &OpenCatalog,
        demands: &[Demand],
        found: Vec<Found>,
    ) -> Result<Decision> {
        // Checked before any name, so that an outsider cannot learn what exists.
        if !subject.has_any_grant(open.record.id).await? {
            return Err(subject.outsider_refusal(
                demands.iter().map(|demand| demand.privileges).collect(),
                &open.record.name,
            ));
        }

        let mut pins = Pins::default();
        let mut listing_filter = None;
        let mut object = Securable::catalog(open.record.id);
        let mut other = object.clone();
        for (demand, found) in demands.iter().zip(found) {
            other = std::mem::replace(
                &mut object,
                demand.object.pin(&open.record, found, &mut pins)?,
            );
            let lacking = subject.lacking(demand.privileges, &object).await?;
            match demand.listed_whole_by {
                _ if lacking.is_empty() => {}
                None => {
                    return Err(self
                        .unless_missing(
                            open,
                            &demand.object,
                            subject.refusal(lacking, &demand.object),
                        )
                        .await);
                }
                Some(others) if subject.has_any_of(others, &object).await? => {}
                Some(_) => {
                    listing_filter = Some(ListingFilter {
                        roles: subject.roles.clone(),
                    })
                }
            }
        }
        Ok(Decision {
            pins,
            listing_filter,
            object,
            other,
        })
    }
}

/// The source of a read-only import, if it still has the say on every table that an action concerns.
fn detour(action: Action<'_>, demands: &[Demand], found: &[Found]) -> Option<Name> {
    let source = |(demand, found): (&Demand, &Found)| match demand.object {
        Object::Existing(..) if action.removes().is_none() => {
            found.tabular.as_ref()?.origin.as_ref()?.detour()
        }
        _ => None,
    };
    demands
        .iter()
        .zip(found)
        .map(source)
        .reduce(|one, other| one.filter(|one| other.as_ref() == Some(one)))?
}
