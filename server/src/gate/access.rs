//! Who a caller is and what it has been granted, as of one access epoch.
//!
//! Every cache key holds the epoch. A value is read after its epoch was seen, so it is never older than
//! that; a later request sees a later epoch and misses. Each entry is one small indexed query, so a
//! grant change makes no request wait for a large reload.

use std::sync::Arc;

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Error, ErrorKind, Result};
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::Privileges;
use crate::authn::Identity;
use crate::store::{PrincipalAccess, Role, SERVICE_ADMIN, Store};

const CACHED_PRINCIPALS: usize = 10_000;
const CACHED_GRANTS: usize = 100_000;

pub(super) struct AccessCache {
    store: Store,
    principals: Cache<(i64, Uuid), Option<Arc<PrincipalAccess>>>,
    /// By epoch, principal role and object.
    privileges: Cache<(i64, Uuid, Uuid), Privileges>,
    /// By epoch, principal role and catalog.
    any_grant: Cache<(i64, Uuid, Uuid), bool>,
}

/// A caller whose token still holds.
pub(super) struct Subject<'a> {
    cache: &'a AccessCache,
    epoch: i64,
    pub name: String,
    /// The roles that it has and that its token may use.
    roles: Vec<Role>,
    /// What it has on everything.
    pub server_wide: Privileges,
}

impl AccessCache {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            principals: Cache::new(CACHED_PRINCIPALS),
            privileges: Cache::new(CACHED_GRANTS),
            any_grant: Cache::new(CACHED_PRINCIPALS),
        }
    }

    pub async fn subject(&self, identity: &Identity, epoch: i64) -> Result<Subject<'_>> {
        let token = match identity {
            Identity::Anyone => {
                let name = "anonymous".to_owned();
                return Ok(Subject {
                    cache: self,
                    epoch,
                    name,
                    roles: Vec::new(),
                    server_wide: Privileges::ALL,
                });
            }
            Identity::Principal(token) => token,
        };
        let load =
            async { Ok::<_, Error>(self.store.principal_access(token.principal).await?.map(Arc::new)) };
        let principal = self.principals.get_or_insert_async(&(epoch, token.principal), load).await?;
        let principal = principal
            .filter(|principal| principal.token_generation == token.generation)
            .ok_or_else(|| {
                ErrorKind::Unauthenticated
                    .with("The token was revoked: its principal was deleted or its secret reset")
            })?;
        let roles: Vec<Role> =
            principal.roles.iter().filter(|role| token.scope.allows(&role.name)).cloned().collect();
        let administrator = roles.iter().filter(|role| role.name == SERVICE_ADMIN);
        let server_wide =
            administrator.map(|_| Privileges::conferred_by(Privilege::ServiceManageAccess)).collect();
        Ok(Subject { cache: self, epoch, name: principal.name.clone(), roles, server_wide })
    }
}

impl Subject<'_> {
    /// Which of `needed` it lacks on an object. `lineage` runs from the catalog to the object, and is
    /// read only as far as necessary, so a grant high up spares a look at each table.
    pub async fn lacking(&self, needed: Privileges, lineage: &[Uuid]) -> Result<Privileges> {
        let mut lacking = needed.without(self.server_wide);
        for object in lineage {
            for role in &self.roles {
                if lacking.is_empty() {
                    return Ok(lacking);
                }
                let load = async {
                    let granted = self.cache.store.granted(role.id, *object).await?;
                    Ok::<_, Error>(granted.into_iter().map(Privileges::conferred_by).collect())
                };
                let held =
                    self.cache.privileges.get_or_insert_async(&(self.epoch, role.id, *object), load).await?;
                lacking = lacking.without(held);
            }
        }
        Ok(lacking)
    }

    pub async fn has_any_grant(&self, catalog: Uuid) -> Result<bool> {
        for role in &self.roles {
            let load = self.cache.store.has_any_grant(role.id, catalog);
            if self.cache.any_grant.get_or_insert_async(&(self.epoch, role.id, catalog), load).await? {
                return Ok(true);
            }
        }
        Ok(self.server_wide == Privileges::ALL)
    }

    pub fn refusal(&self, lacking: Privileges, object: impl std::fmt::Display) -> Error {
        let names: Vec<String> = lacking.iter().map(|privilege| privilege.to_string()).collect();
        ErrorKind::Forbidden.with(format!(
            "Principal {} lacks {} on {object}",
            self.name,
            names.join(" and ")
        ))
    }
}
