//! Admits operations of the management API.

use std::sync::Arc;

use nunatak_api_spec::management::{AuditRecord, CheckReport, Privilege};
use nunatak_catalog::{Error, ErrorKind, Name, Result};
use nunatak_storage::Location;
use uuid::Uuid;

use super::access::Subject;
use super::admin_action::{AdminAction, Need};
use super::{Gate, Object};
use crate::audit;
use crate::authn::{Caller, Scope, Token};
use crate::catalogs::{Backends, OpenCatalog};
use nunatak_store::{
    CatalogDefinition, CatalogRecord, Found, Lookup, Pins, Role, Securable, Store,
};

/// Proof that a caller may perform one [`AdminAction`], and the means to do it.
pub struct AdminPermit<'a> {
    gate: &'a Gate,
    subject: Subject<'a>,
    /// Records the action in whichever change is made through it.
    store: Store,
    place: Option<(Arc<OpenCatalog>, Securable)>,
}

impl AdminPermit<'_> {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn backends(&self) -> &Backends {
        &self.gate.backends
    }

    /// The catalog that the action named.
    pub fn catalog(&self) -> Result<&CatalogRecord> {
        self.place
            .as_ref()
            .map(|(open, _)| open.record.as_ref())
            .ok_or_else(undeclared)
    }

    /// Tries out the storage of the catalog that the action named.
    pub async fn check_storage(&self) -> Result<CheckReport> {
        self.check_storage_of(&self.place.as_ref().ok_or_else(undeclared)?.0)
            .await
    }

    /// Tries out a definition without storing it. A routed catalog has nothing to try.
    pub async fn try_out(
        &self,
        name: Name,
        definition: CatalogDefinition,
    ) -> Result<Vec<(&'static str, CheckReport)>> {
        let case_sensitive = !definition.ignores_case()?;
        let mut reports = Vec::new();
        let record = CatalogRecord {
            id: Uuid::now_v7(),
            name,
            case_sensitive,
            definition,
            revision: Default::default(),
        };
        let open = self.gate.backends.open(record);
        if !open.record.definition.is_routed() {
            reports.push(("Storage", self.check_storage_of(&open).await?));
            if open.record.is_external() {
                reports.push((
                    "Connection",
                    open.check_connection(self.gate.store.clone()).await?,
                ));
            }
        }
        Ok(reports)
    }

    async fn check_storage_of(&self, open: &OpenCatalog) -> Result<CheckReport> {
        open.check_not_routed()?;
        let base = Location::parse(open.record.definition.base_location()?)?;
        Ok(open.storage()?.check(&base, &self.subject.name).await?)
    }

    /// Tries out the connection of the catalog that the action named.
    pub async fn check_connection(&self) -> Result<CheckReport> {
        self.place
            .as_ref()
            .ok_or_else(undeclared)?
            .0
            .check_connection(self.gate.store.clone())
            .await
    }

    /// The catalog that the action named, provided that it holds tables itself.
    pub fn unrouted_catalog(&self) -> Result<&CatalogRecord> {
        self.place
            .as_ref()
            .ok_or_else(undeclared)?
            .0
            .check_not_routed()?;
        self.catalog()
    }

    /// The object that the action named, by the ids that were authorized.
    pub fn object(&self) -> Result<&Securable> {
        self.place
            .as_ref()
            .map(|(_, object)| object)
            .ok_or_else(undeclared)
    }

    /// The caller's name, and the roles that its token may use.
    pub fn caller(&self) -> (&str, &[Role]) {
        (&self.subject.name, &self.subject.roles)
    }

    /// The caller's token, if it is the local principal of this name.
    pub fn own_token(&self, name: &str) -> Option<&Token> {
        self.subject
            .token
            .as_ref()
            .filter(|_| self.subject.name == name)
    }

    /// For a change that would turn the server's keys, or stored ones, to a new use.
    pub fn require_service_admin(&self, purpose: &str) -> Result<()> {
        if self
            .subject
            .server_wide
            .contains(Privilege::ServiceManageAccess)
        {
            Ok(())
        } else {
            Err(self.subject.refusal(
                Privilege::ServiceManageAccess.into(),
                format!("the server, which it needs to {purpose}"),
            ))
        }
    }

    /// The catalogs in which the caller has a grant, each with whether it may read all its settings.
    pub async fn visible_catalogs(&self) -> Result<Vec<(CatalogRecord, bool)>> {
        self.gate.visible_catalogs(&self.subject).await
    }

    /// Writes out what this replica has noted for the audit trail, so that a query sees it.
    pub async fn flush_audit(&self) {
        self.gate.audit.flush().await;
    }
}

fn undeclared() -> Error {
    ErrorKind::Internal.with("The operation declared no catalog to the gate")
}

impl Gate {
    pub async fn admit_admin(
        &self,
        caller: &Caller,
        action: AdminAction<'_>,
    ) -> Result<AdminPermit<'_>> {
        let lookup = action
            .place()
            .map_or_else(Lookup::epoch_only, |(catalog, object)| {
                object.lookup(catalog)
            });
        let found = self.store.look_up(lookup).await?;
        let records = |principal: Option<&str>| {
            let (name, object, detail) = action.describe();
            let record = audit::record(&caller.request_id, principal, &name, &object);
            vec![AuditRecord {
                catalog: action.catalog().map(ToString::to_string),
                detail,
                ..record
            }]
        };
        let subject = self.access.subject(&caller.identity, found.epoch).await;
        let subject = subject.inspect_err(|error| self.note_refusal(error, || records(None)))?;
        let decision = self.decide_admin(&subject, action, found).await;
        let place = decision
            .inspect_err(|error| self.note_refusal(error, || records(Some(&subject.name))))?;
        Ok(AdminPermit {
            gate: self,
            store: self
                .store
                .recording(records(Some(&subject.name)))
                .once_only(caller.attempt.clone()),
            subject,
            place,
        })
    }

    /// A caller without the right to ask learns nothing of what exists.
    async fn decide_admin(
        &self,
        subject: &Subject<'_>,
        action: AdminAction<'_>,
        found: Found,
    ) -> Result<Option<(Arc<OpenCatalog>, Securable)>> {
        let need = action.need();
        if let (Need::Itself(name), Some(token)) = (need, &subject.token)
            && subject.name == name.as_str()
        {
            // The new secret could log in with every role.
            let narrowed = ErrorKind::Forbidden
                .with("A token that is limited to some roles cannot rotate its secret");
            return if token.scope == Scope::All {
                Ok(None)
            } else {
                Err(narrowed)
            };
        }
        subject.check_rotated()?;
        let is_admin = subject.server_wide.contains(Privilege::ServiceManageAccess);
        let needed = match need {
            Need::OnCatalog(privilege) | Need::OnObject(privilege) => privilege.into(),
            Need::Overseer if !is_admin => Privilege::CatalogManageAccess.into(),
            Need::Overseer | Need::GrantInCatalog => Default::default(),
            Need::GrantAnywhere | Need::ServiceAdmin | Need::Itself(_) if is_admin => {
                Default::default()
            }
            Need::GrantAnywhere if !self.visible_catalogs(subject).await?.is_empty() => {
                Default::default()
            }
            Need::GrantAnywhere | Need::ServiceAdmin | Need::Itself(_) => {
                return Err(subject.refusal(Privilege::ServiceManageAccess.into(), "the server"));
            }
        };
        let Some((name, object)) = action.place() else {
            return Ok(None);
        };

        let open = match self.open_catalog(found.catalog).await? {
            Some(open) if is_admin || subject.has_any_grant(open.record.id).await? => open,
            None if is_admin => {
                return Err(ErrorKind::NotFound.with(format!("Catalog does not exist: {name}")));
            }
            _ => return Err(subject.outsider_refusal(needed, name)),
        };
        let securable = object.pin(&open.record, found, &mut Pins::default())?;
        let (lacking, place) = match need {
            Need::OnObject(_) => (
                subject.lacking(needed, &securable).await?,
                object.to_string(),
            ),
            _ => (
                subject
                    .lacking(needed, &Securable::catalog(open.record.id))
                    .await?,
                format!("catalog {name}"),
            ),
        };
        if !lacking.is_empty() {
            return Err(subject.refusal(lacking, place));
        }
        // A grant on what has since vanished upstream must still be revocable, so only a new one is checked.
        if open.record.is_external()
            && matches!(action, AdminAction::AddGrant(_))
            && !matches!(object, Object::Catalog)
        {
            object
                .check_exists(
                    open.backend(self.store.clone(), Pins::default(), None)?
                        .as_ref(),
                )
                .await?;
        }
        Ok(Some((open, securable)))
    }

    async fn visible_catalogs(&self, subject: &Subject<'_>) -> Result<Vec<(CatalogRecord, bool)>> {
        let mut visible = Vec::new();
        for catalog in self.store.catalogs().await? {
            let readable = subject
                .has_any_of(
                    Privilege::CatalogReadProperties.into(),
                    &Securable::catalog(catalog.id),
                )
                .await?;
            if readable || subject.has_any_grant(catalog.id).await? {
                visible.push((catalog, readable));
            }
        }
        Ok(visible)
    }
}
