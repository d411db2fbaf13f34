//! Who a caller is and what it has been granted, as of one access epoch.
//!
//! Every cache key holds the epoch, or a version that was read at that epoch. A value is read after its key was
//! seen, so it is never older than that; a later request sees a later key and misses. After a change, each caller
//! costs two small indexed queries, and only the grants of those who hold the changed role are read again.

use std::collections::HashMap;
use std::sync::Arc;

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Access;
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::Privileges;
use crate::authn::{ExternalUser, Identity, Token};
use nunatak_store::{GrantSet, PrincipalAccess, Role, SERVICE_ADMIN, Securable, Store};

const CACHED_PRINCIPALS: usize = 10_000;
const CACHED_GRANTS: usize = 100_000;
const CACHED_EPOCHS: usize = 4;

pub(super) struct AccessCache {
    store: Store,
    principals: Cache<(i64, Uuid), Option<Arc<PrincipalAccess>>>,
    /// Every principal role by name, for the users of OIDC providers.
    roles: Cache<i64, Arc<HashMap<String, Role>>>,
    /// By epoch, principal role and catalog.
    grant_sets: Cache<(i64, Uuid, Uuid), Arc<GrantSet>>,
    /// By a set's version and an object.
    privileges: Cache<([u8; 32], Uuid), Privileges>,
}

/// A caller whose token still holds.
pub(super) struct Subject<'a> {
    cache: &'a AccessCache,
    epoch: i64,
    pub name: String,
    /// `None` unless it is a local principal.
    pub token: Option<Token>,
    /// It may do nothing but rotate its first secret.
    pub must_rotate: bool,
    /// The roles that it has and that its token may use.
    pub roles: Vec<Role>,
    /// What it has on everything.
    pub server_wide: Privileges,
}

impl AccessCache {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            principals: Cache::new(CACHED_PRINCIPALS),
            roles: Cache::new(CACHED_EPOCHS),
            privileges: Cache::new(CACHED_GRANTS),
            grant_sets: Cache::new(CACHED_PRINCIPALS),
        }
    }

    pub async fn subject(&self, identity: &Identity, epoch: i64) -> Result<Subject<'_>> {
        match identity {
            Identity::Anyone => Ok(Subject {
                server_wide: Privileges::ALL,
                ..self.holder_of(epoch, "anonymous", Vec::new())
            }),
            Identity::Principal(token) => self.local(token, epoch).await,
            Identity::External(user) => self.external(user, epoch).await,
        }
    }

    async fn local(&self, token: &Token, epoch: i64) -> Result<Subject<'_>> {
        let load = async {
            Ok::<_, Error>(
                self.store
                    .principal_access(token.principal)
                    .await?
                    .map(Arc::new),
            )
        };
        let principal = self
            .principals
            .get_or_insert_async(&(epoch, token.principal), load)
            .await?;
        let principal = principal
            .filter(|principal| principal.token_generation == token.generation)
            .ok_or_else(|| {
                ErrorKind::Unauthenticated
                    .with("The token was revoked: its principal was deleted or its secret reset")
            })?;
        let roles = principal
            .roles
            .iter()
            .filter(|role| token.scope.allows(&role.name))
            .cloned()
            .collect();
        let subject = self.holder_of(epoch, &principal.name, roles);
        Ok(Subject {
            token: Some(token.clone()),
            must_rotate: principal.must_rotate,
            ..subject
        })
    }

    async fn external(&self, user: &ExternalUser, epoch: i64) -> Result<Subject<'_>> {
        let load = async {
            let roles = self.store.all_roles().await?.into_iter();
            Ok::<_, Error>(Arc::new(
                roles.map(|role| (role.name.clone(), role)).collect(),
            ))
        };
        let known: Arc<HashMap<_, _>> = self.roles.get_or_insert_async(&epoch, load).await?;
        let mapped = user.mapped_roles.iter().filter_map(|name| known.get(name));
        // Otherwise anyone who can name a group at the provider could call it service_admin.
        let claimed = user
            .claimed_roles
            .iter()
            .filter_map(|name| known.get(name))
            .filter(|role| role.federated);
        let roles: HashMap<Uuid, &Role> =
            mapped.chain(claimed).map(|role| (role.id, role)).collect();
        Ok(self.holder_of(epoch, &user.name, roles.into_values().cloned().collect()))
    }

    fn holder_of(&self, epoch: i64, name: &str, roles: Vec<Role>) -> Subject<'_> {
        let administrator = roles.iter().filter(|role| role.name == SERVICE_ADMIN);
        let server_wide = administrator
            .map(|_| Privileges::conferred_by(Privilege::ServiceManageAccess))
            .collect();
        Subject {
            cache: self,
            epoch,
            name: name.to_owned(),
            token: None,
            must_rotate: false,
            roles,
            server_wide,
        }
    }
}

impl Subject<'_> {
    /// Which of `needed` it lacks on an object. Grants are read from the catalog downward and only as far
    /// as necessary, so one high up spares a look at each table.
    pub async fn lacking(&self, needed: Privileges, object: &Securable) -> Result<Privileges> {
        let mut lacking = needed.without(self.server_wide);
        if lacking.is_empty() {
            return Ok(lacking);
        }
        let sets = self.grant_sets(object.catalog).await?;
        for id in object.lineage() {
            for set in &sets {
                let load = async {
                    let granted = self.cache.store.granted(set, id).await?;
                    Ok::<_, Error>(granted.into_iter().map(Privileges::conferred_by).collect())
                };
                lacking = lacking.without(
                    self.cache
                        .privileges
                        .get_or_insert_async(&(set.version, id), load)
                        .await?,
                );
                if lacking.is_empty() {
                    return Ok(lacking);
                }
            }
        }
        Ok(lacking)
    }

    /// Those that are not empty.
    async fn grant_sets(&self, catalog: Uuid) -> Result<Vec<Arc<GrantSet>>> {
        let mut sets = Vec::new();
        for role in &self.roles {
            let load = async {
                self.cache
                    .store
                    .grant_set(role.id, catalog)
                    .await
                    .map(Arc::new)
            };
            let set = self
                .cache
                .grant_sets
                .get_or_insert_async(&(self.epoch, role.id, catalog), load)
                .await?;
            sets.extend(Some(set).filter(|set| !set.is_empty()));
        }
        Ok(sets)
    }

    pub async fn has_any_of(&self, wanted: Privileges, object: &Securable) -> Result<bool> {
        let mut held = false;
        for privilege in wanted.iter() {
            held = held || self.lacking(privilege.into(), object).await?.is_empty();
        }
        Ok(held)
    }

    pub async fn data_access(&self, table: &Securable) -> Result<Option<Access>> {
        let lacking = self
            .lacking(
                Privileges::from(Privilege::TableWriteData) | Privilege::TableReadData,
                table,
            )
            .await?;
        let levels = [
            (Privilege::TableWriteData, Access::ReadWrite),
            (Privilege::TableReadData, Access::Read),
        ];
        Ok(levels
            .into_iter()
            .find(|(privilege, _)| !lacking.contains(*privilege))
            .map(|(_, access)| access))
    }

    pub async fn has_any_grant(&self, catalog: Uuid) -> Result<bool> {
        Ok(self.server_wide == Privileges::ALL || !self.grant_sets(catalog).await?.is_empty())
    }

    pub fn is_service_admin(&self) -> bool {
        self.server_wide.contains(Privilege::ServiceManageAccess)
    }

    /// Fails unless the caller has all of `needed` on an object. The refusal calls it `described`.
    pub async fn require(
        &self,
        needed: Privileges,
        object: &Securable,
        described: impl std::fmt::Display,
    ) -> Result<()> {
        let lacking = self.lacking(needed, object).await?;
        if lacking.is_empty() {
            Ok(())
        } else {
            Err(self.refusal(lacking, described))
        }
    }

    pub fn check_rotated(&self) -> Result<()> {
        if self.must_rotate {
            Err(ErrorKind::Forbidden.with(format!(
                "Principal {} must rotate its secret first",
                self.name
            )))
        } else {
            Ok(())
        }
    }

    pub fn refusal(&self, lacking: Privileges, object: impl std::fmt::Display) -> Error {
        ErrorKind::Forbidden.with(format!(
            "Principal {} lacks {lacking} on {object}",
            self.name
        ))
    }

    /// For a caller who may not even learn which names exist in the catalog.
    pub fn outsider_refusal(&self, needed: Privileges, catalog: impl std::fmt::Display) -> Error {
        let need = if needed.is_empty() {
            String::new()
        } else {
            format!(", and this needs {needed}")
        };
        ErrorKind::Forbidden.with(format!(
            "Principal {} has no grant in catalog {catalog}{need}",
            self.name
        ))
    }
}
