//! The gate: the only way from a request to a catalog, to the database or to a storage credential.
//!
//! # Who may do what
//!
//! The model is Apache Polaris's. A *principal* holds *principal roles*. A principal role holds
//! *catalog roles*, each of which belongs to one catalog. A catalog role has *grants*: a privilege
//! on the catalog, or on a namespace, table, view or policy in it. A grant reaches everything
//! inside its object, and some privileges confer others (see `privileges`).
//!
//! # How a request is admitted
//!
//! An operation states what it wants as an *action*: an `Action` on a catalog's content, or one of
//! the `admin` actions of the management API. Each action has one declaration, its *spec*, which
//! gives the privileges that it needs and its name in the audit trail and in events. The gate then:
//!
//! 1. looks up the action's names. That one SQL statement also returns the *access epoch*, a number
//!    that every change to roles or grants raises;
//! 2. finds the caller's roles and grants, from caches that are keyed by that epoch, so that a
//!    revocation holds for the very next request on every replica;
//! 3. checks the privileges and the table's restrictions (see `restricted`), and notes a refusal in
//!    the audit trail;
//! 4. returns a *permit*.
//!
//! # What a permit guarantees
//!
//! - Nothing outside this module can make a permit, and nothing else hands out a backend or a part
//!   of the store. An operation that skips the gate has nothing to work with.
//! - A permit *pins* the ids that its names stood for. If a table is dropped and another is created
//!   under its name, the request cannot reach the new one.
//! - The permit of a change writes the audit record and the idempotency key in the change's own
//!   transaction. The permit of a read refuses to make a change.

mod access;
mod action;
mod admin;
mod content;
mod data;
mod object;
mod permit;
mod policy_action;
mod privileges;
mod restricted;
mod restriction_action;
mod routed_catalog;
mod screen;
mod spec;
mod undo_action;

use std::sync::Arc;

use nunatak_api_spec::management::{AuditEntry, Privilege};
use nunatak_catalog::{Error, ErrorKind, Name, Result, TableName};
use nunatak_store::{Grants, Lookup, Store, StoredRestriction};

use self::access::AccessCache;
use crate::audit::{self, AuditLog, AuditName};
use crate::authn::Caller;
use crate::catalogs::Backends;
use crate::jobs::{Adviser, Inspector};

pub(crate) use action::Action;
pub use action::TO_COMMIT;
pub(crate) use admin::{
    AdminAction, AdminPermit, CatalogAction, CatalogRoleAction, Container, GrantAction, Granting,
    ImportAction, Inspect, ListJobs, ListPolicies, ListRestricted, PrincipalAction,
    PrincipalRoleAction, ReadAudit, ReadEvents, RecoveryAction, WebhookAction,
};
pub(crate) use content::Admission;
pub use content::DataCheck;
pub(crate) use data::DataPermit;
pub use object::Object;
pub(crate) use permit::Permit;
pub(crate) use policy_action::PolicyAction;
pub use privileges::Privileges;
pub(crate) use restricted::{Visible, bind};
pub(crate) use restriction_action::RestrictionAction;
pub(crate) use routed_catalog::RoutedCatalog;
pub use screen::{Envelope, Right};
pub(crate) use undo_action::UndoAction;

/// Decides each action of each caller, and issues the permits. All requests share one gate.
pub struct Gate {
    store: Store,
    backends: Arc<Backends>,
    audit: AuditLog,
    access: AccessCache,
    inspector: Arc<Inspector>,
}

/// What a caller is told about itself. Unlike a permit, it allows nothing.
#[derive(serde::Serialize)]
pub struct CallerInfo {
    pub name: String,
    pub principal_roles: Vec<String>,
    pub is_service_admin: bool,
}

/// Whose access is to be explained.
#[derive(Debug)]
pub enum Holder {
    Caller,
    Principal(Name),
    /// Anyone who has this principal role. Users of OIDC providers are known only by their roles.
    Role(Name),
}

impl Gate {
    pub(crate) fn new(
        store: Store,
        backends: Arc<Backends>,
        audit: AuditLog,
        inspector: Arc<Inspector>,
    ) -> Self {
        Self {
            access: AccessCache::new(store.clone()),
            store,
            backends,
            audit,
            inspector,
        }
    }

    /// Returns the adviser for the table whose files a permit may read. `name` is that table's.
    pub(crate) fn adviser(&self, permit: &Permit, name: &TableName) -> Result<Adviser<'_>> {
        permit.require_data()?;
        self.inspector
            .adviser(permit.catalog(), name, permit.object())
    }

    /// Succeeds if the database answers, without which no request can be decided.
    pub async fn check_ready(&self) -> Result<()> {
        self.store.look_up(Lookup::epoch_only()).await?;
        Ok(())
    }

    /// Returns who the caller is now. Fails if the caller's token has been revoked.
    pub async fn check_caller(&self, caller: &Caller) -> Result<CallerInfo> {
        let epoch = self.store.look_up(Lookup::epoch_only()).await?.epoch;
        let subject = self.access.subject(&caller.identity, epoch).await?;
        let roles = subject.roles.iter().map(|role| role.name.clone());
        let mut principal_roles: Vec<_> = roles.collect();
        principal_roles.sort();
        Ok(CallerInfo {
            principal_roles,
            is_service_admin: subject.is_service_admin(),
            name: subject.name,
        })
    }

    /// Returns whether someone has a privilege on the table of a permit for its restrictions, and
    /// which of them apply to that person.
    pub(crate) async fn standing_of(
        &self,
        holder: &Holder,
        caller: &Caller,
        permit: &Permit,
        privilege: Privilege,
    ) -> Result<(bool, Vec<StoredRestriction>)> {
        let table = permit.object();
        let epoch = self.store.look_up(Lookup::epoch_only()).await?.epoch;
        let grants = Grants::new(&self.store, table);
        let with_roles = |roles| self.access.subject_with_roles(epoch, "", roles);
        let subject = match holder {
            Holder::Caller => self.access.subject(&caller.identity, epoch).await?,
            Holder::Principal(name) => with_roles(grants.roles_of_principal(name).await?),
            Holder::Role(name) => with_roles(vec![grants.principal_role(name).await?]),
        };
        let applying = subject.applying(permit.restrictions_found(), table.catalog);
        let applying = applying.await?.into_iter().cloned().collect();
        Ok((subject.has_any_of(privilege.into(), table).await?, applying))
    }

    /// Notes an error in the audit trail if it is a refusal, and not some other failure.
    fn note_refusal(&self, error: &Error, record: impl FnOnce() -> AuditEntry) {
        if matches!(
            error.kind,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated
        ) {
            self.audit.note(audit::refused(record(), error));
        }
    }

    /// The store as a permit gets it. For a change, it carries the audit records and the
    /// idempotency key into the change's transaction. For a read, it refuses changes.
    fn store_for(
        &self,
        caller: &Caller,
        action: AuditName,
        records: impl FnOnce() -> Vec<AuditEntry>,
    ) -> Store {
        match action {
            AuditName::Change(_) => self
                .store
                .recording(records())
                .once_only(caller.attempt.clone()),
            AuditName::Read(_) => self.store.read_only(),
        }
    }
}
