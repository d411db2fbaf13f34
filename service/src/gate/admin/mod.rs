//! Admits the actions of the management API.
//!
//! Each subject, such as principals or webhooks, has a file here with its enum of actions, their
//! declarations, and the handle that its permit gives. A permit is typed by its action, so a permit
//! for webhooks has no method that reaches principals. The permit of a read gives a handle that
//! refuses to change anything.

mod catalogs;
mod grants;
mod jobs;
mod lake;
mod principals;
mod restricted;
mod roles;
mod spec;
mod trail;

use std::marker::PhantomData;
use std::sync::Arc;

use nunatak_api_spec::management::{AuditEntry, Privilege};
use nunatak_catalog::{ErrorKind, Namespace, Result};
use nunatak_store::{CatalogRecord, Found, Lookup, Pins, Securable, Store};

use self::spec::{AdminSpec, Need};
use super::access::Subject;
use super::{Gate, Object, Privileges};
use crate::audit;
use crate::authn::{Caller, Scope};
use crate::catalogs::OpenCatalog;

pub use catalogs::CatalogAction;
pub use grants::{GrantAction, Granting};
pub use jobs::{ImportAction, ListJobs, RecoveryAction};
pub use lake::{Container, Inspect, ListPolicies};
pub use principals::PrincipalAction;
pub use restricted::ListRestricted;
pub use roles::{CatalogRoleAction, PrincipalRoleAction};
pub use spec::AdminAction;
pub use trail::{ReadAudit, ReadEvents, WebhookAction};

/// Proof that a caller may perform one action of type `A`, and the means to do it.
pub struct AdminPermit<'a, A> {
    gate: &'a Gate,
    subject: Subject<'a>,
    store: Store,
    place: Option<Place>,
    action: PhantomData<fn() -> A>,
}

/// The catalog that an action named, and the object in it, as they were authorized.
struct Place {
    catalog: Arc<OpenCatalog>,
    object: Securable,
    /// The name of the object, if that is a namespace.
    namespace: Option<Namespace>,
}

/// The parts of a permit that do not depend on the type of its action.
struct Admitted<'a> {
    subject: Subject<'a>,
    store: Store,
    place: Option<Place>,
}

impl<A> AdminPermit<'_, A> {
    fn place(&self) -> Result<&Place> {
        self.place.as_ref().ok_or_else(|| {
            ErrorKind::Internal.with("The operation declared no catalog to the gate")
        })
    }

    /// The catalog that the action named.
    pub fn catalog(&self) -> Result<&CatalogRecord> {
        Ok(&self.place()?.catalog.record)
    }

    /// The catalog that the action named. Fails if it is routed, and so holds no tables itself.
    pub fn unrouted_catalog(&self) -> Result<&CatalogRecord> {
        self.place()?.catalog.check_not_routed()?;
        self.catalog()
    }

    pub fn caller_name(&self) -> &str {
        &self.subject.name
    }

    /// A further check, for the part of an operation that only a service administrator may do.
    /// `purpose` ends the error message, after the words "which it needs to".
    pub fn require_service_admin(&self, purpose: &str) -> Result<()> {
        if self.subject.is_service_admin() {
            return Ok(());
        }
        let object = format!("the server, which it needs to {purpose}");
        Err(self
            .subject
            .refusal(Privilege::ServiceManageAccess.into(), object))
    }
}

impl Gate {
    /// Checks a management action against the caller's roles and grants, and returns its permit.
    pub(crate) async fn admit_admin<'a, A: AdminAction<'a>>(
        &self,
        caller: &Caller,
        action: A,
    ) -> Result<AdminPermit<'_, A>> {
        let Admitted {
            subject,
            store,
            place,
        } = self.admit_admin_spec(caller, action.spec()).await?;
        Ok(AdminPermit {
            gate: self,
            subject,
            store,
            place,
            action: PhantomData,
        })
    }

    /// Does all the work of [`Self::admit_admin`]. It is not generic, so it is compiled only once.
    async fn admit_admin_spec(&self, caller: &Caller, spec: AdminSpec<'_>) -> Result<Admitted<'_>> {
        let lookup = match spec.place {
            Some((catalog, object)) => object.lookup(catalog),
            None => Lookup::epoch_only(),
        };
        let found = self.store.look_up(lookup).await?;
        let record = || AuditEntry {
            catalog: spec.audited_catalog.map(ToString::to_string),
            detail: spec.detail.clone(),
            ..audit::record(&caller.request_id, None, spec.name.as_str(), &spec.about)
        };

        let subject = self.access.subject(&caller.identity, found.epoch).await;
        let subject = subject.inspect_err(|error| self.note_refusal(error, record))?;
        let place = self.check_need(&subject, &spec, found).await;
        let place =
            place.inspect_err(|error| self.note_refusal(error, || subject.signs(record())))?;
        let store = self.store_for(caller, spec.name, || vec![subject.signs(record())]);
        Ok(Admitted {
            subject,
            store,
            place,
        })
    }

    /// The authorization itself. A caller who has no right to ask learns nothing of what exists.
    async fn check_need(
        &self,
        subject: &Subject<'_>,
        spec: &AdminSpec<'_>,
        found: Found,
    ) -> Result<Option<Place>> {
        if let Some(engine) = &subject.engine {
            return Err(ErrorKind::Forbidden.with(format!(
                "The token is held by the engine {engine}, which may administer nothing"
            )));
        }
        if let Need::Itself(name) = spec.need
            && let Some(token) = &subject.token
            && subject.name == name.as_str()
        {
            // A new secret could log in with every role, and so would widen a narrowed token.
            if token.scope != Scope::All {
                return Err(ErrorKind::Forbidden
                    .with("A token that is limited to some roles cannot rotate its secret"));
            }
            return Ok(None);
        }
        subject.check_rotated()?;
        let needed = self.check_server_need(subject, spec.need).await?;
        let Some((name, object)) = spec.place else {
            return Ok(None);
        };

        let is_admin = subject.is_service_admin();
        let open = match self.backends.open_found(found.catalog).await? {
            Some(open) if is_admin || subject.has_any_grant(open.record.id).await? => open,
            None if is_admin => {
                return Err(ErrorKind::NotFound.with(format!("Catalog does not exist: {name}")));
            }
            _ => return Err(subject.outsider_refusal(needed, name)),
        };
        let securable = object.pin(&open.record, found, &mut Pins::default())?;
        match spec.need {
            Need::OnObject(_) => subject.require(needed, &securable, object).await?,
            Need::OnAnything(_) => {
                open.check_not_routed()?;
                if !subject.has_anywhere(needed, open.record.id).await? {
                    return Err(subject.refusal(needed, format!("anything in catalog {name}")));
                }
            }
            _ => {
                let catalog = Securable::catalog(open.record.id);
                subject
                    .require(needed, &catalog, &format!("catalog {name}"))
                    .await?;
            }
        }
        if spec.reaches_all_tables {
            subject.check_no_table_is_closed(&open.record).await?;
        }
        // A managed catalog's lookup has shown that the object exists. An external one must be
        // asked.
        let must_exist = matches!(spec.need, Need::OnObject(_) | Need::OnAnything(_));
        if must_exist && open.record.is_external() && !matches!(object, Object::Catalog) {
            let backend = open.backend(self.store.read_only(), Pins::default(), None)?;
            object.check_exists(backend.as_ref()).await?;
        }
        let namespace = match object {
            Object::Namespace(namespace) => Some(namespace.clone()),
            _ => None,
        };
        Ok(Some(Place {
            catalog: open,
            object: securable,
            namespace,
        }))
    }

    /// Checks the part of a need that concerns the whole server. Returns the privileges that are
    /// still needed within the catalog.
    async fn check_server_need(&self, subject: &Subject<'_>, need: Need<'_>) -> Result<Privileges> {
        let nothing = Privileges::default();
        match need {
            Need::OnCatalog(privilege)
            | Need::OnObject(privilege)
            | Need::OnAnything(privilege) => Ok(privilege.into()),
            Need::GrantInCatalog => Ok(nothing),
            _ if subject.is_service_admin() => Ok(nothing),
            Need::AccessAdmin => Ok(Privilege::CatalogManageAccess.into()),
            Need::GrantAnywhere if !self.visible_catalogs(subject).await?.is_empty() => Ok(nothing),
            Need::GrantAnywhere | Need::ServiceAdmin | Need::Itself(_) => {
                Err(subject.refusal(Privilege::ServiceManageAccess.into(), "the server"))
            }
        }
    }
}
