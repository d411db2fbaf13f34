//! The gate: the only way from a request to a backend or the store.
//!
//! An operation states its [`Action`]. The gate resolves the names in it, checks the caller's grants, and
//! returns a permit. Nothing outside this module can make a permit, and nothing else hands out a backend
//! or the store, so an operation that skips the gate has nothing to work with.

mod access;
mod action;
mod action_audit;
mod admin;
mod admin_action;
mod content;
mod data;
mod object;
mod permit;
mod policy_action;
mod privileges;
mod routed_catalog;
mod undo_action;

use std::sync::Arc;

use access::AccessCache;
pub use action::Action;
pub use admin::AdminPermit;
pub use admin_action::{AdminAction, Granting, Verb};
pub use content::{Admission, DataCheck};
pub use data::DataPermit;
use nunatak_api_spec::management::{AuditRecord, Privilege};
use nunatak_catalog::{Error, ErrorKind, Result};
pub use object::Object;
pub use permit::Permit;
pub use policy_action::PolicyAction;
pub use privileges::Privileges;
use quick_cache::sync::Cache;
pub use routed_catalog::RoutedCatalog;
pub use undo_action::UndoAction;
use uuid::Uuid;

use crate::audit::{self, AuditLog};
use crate::authn::Caller;
use crate::catalogs::{Backends, CACHED_CATALOGS, OpenCatalog};
use nunatak_store::{Lookup, Store};

pub struct Gate {
    store: Store,
    backends: Arc<Backends>,
    audit: AuditLog,
    access: AccessCache,
    /// By id and version, so a change of settings is seen by the next request on every replica.
    catalogs: Cache<(Uuid, i64), Option<Arc<OpenCatalog>>>,
}

/// What a caller is, for showing. It allows nothing.
#[derive(serde::Serialize)]
pub struct CallerInfo {
    pub name: String,
    pub is_service_admin: bool,
}

impl Gate {
    pub fn new(store: Store, backends: Arc<Backends>, audit: AuditLog) -> Self {
        Self {
            access: AccessCache::new(store.clone()),
            store,
            backends,
            audit,
            catalogs: Cache::new(CACHED_CATALOGS),
        }
    }

    /// Succeeds if requests can be decided, which takes a database that answers.
    pub async fn check_ready(&self) -> Result<()> {
        self.store.look_up(Lookup::epoch_only()).await.map(drop)
    }

    /// Fails if the caller's token has been revoked.
    pub async fn check_caller(&self, caller: &Caller) -> Result<CallerInfo> {
        let epoch = self.store.look_up(Lookup::epoch_only()).await?.epoch;
        let subject = self.access.subject(&caller.identity, epoch).await?;
        Ok(CallerInfo {
            is_service_admin: subject.server_wide.contains(Privilege::ServiceManageAccess),
            name: subject.name,
        })
    }

    /// Notes an error in the audit trail if it is a refusal. One record stands for the request: that of the
    /// object which the refusal ends by naming, or else the first.
    fn note_refusal(&self, error: &Error, records: impl FnOnce() -> Vec<AuditRecord>) {
        if matches!(
            error.kind,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated
        ) && let Some(record) = records()
            .into_iter()
            .min_by_key(|record| !error.message.ends_with(&record.object))
        {
            self.audit.note(audit::refused(record, error));
        }
    }

    /// Opens the catalog that a lookup found, unless it has been deleted since.
    async fn open_catalog(&self, found: Option<(Uuid, i64)>) -> Result<Option<Arc<OpenCatalog>>> {
        let Some(key @ (id, _)) = found else {
            return Ok(None);
        };
        let open = async {
            let Some(record) = self.store.catalog(id).await? else {
                return Ok(None);
            };
            Ok::<_, Error>(Some(self.backends.open(record)))
        };
        self.catalogs.get_or_insert_async(&key, open).await
    }
}
