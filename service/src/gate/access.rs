//! Finds out who a caller is and what it has been granted, as of one access epoch.
//!
//! The key of every cache here holds the epoch, or a version that was read at that epoch. A value
//! is read from the database only after its key was seen, so the value is never older than the key.
//! After a change to roles or grants, requests see a new epoch and miss the caches. Each caller
//! then costs two small indexed queries, and the grants are read again only for those who hold the
//! changed role.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use nunatak_api_spec::management::{ANONYMOUS, AuditEntry, EngineTrust, Privilege};
use nunatak_catalog::{Error, ErrorKind, Result, TableName, fold};
use nunatak_storage::Access;
use nunatak_store::{
    CatalogRecord, GrantSet, PrincipalAccess, RestrictedTable, Role, SERVICE_ADMIN, Securable,
    Store, StoredRestriction,
};
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::Privileges;
use crate::authn::{ExternalUser, Identity, Token};

const CACHED_PRINCIPALS: usize = 10_000;
const CACHED_GRANTS: usize = 100_000;
const CACHED_EPOCHS: usize = 4;

/// The cached principals, roles and grants.
pub(super) struct AccessCache {
    store: Store,
    /// Local principals, by epoch and id. `None` means that the principal has been deleted.
    principals: Cache<(i64, Uuid), Option<Arc<PrincipalAccess>>>,
    /// For each epoch, every principal role by name. The users of OIDC providers are looked up
    /// here.
    roles: Cache<i64, Arc<HashMap<String, Role>>>,
    /// Which catalog roles a principal role holds in a catalog, by epoch, principal role and
    /// catalog.
    grant_sets: Cache<(i64, Uuid, Uuid), Arc<GrantSet>>,
    /// The privileges that a grant set gives directly on an object, by the set's version and the
    /// object's id. The nil id stands for all objects together.
    privileges: Cache<([u8; 32], Uuid), Privileges>,
    /// The names of the catalog roles that a principal role holds, with the key of `grant_sets`. A
    /// role needs no grant to be excepted from a restriction.
    catalog_roles: Cache<(i64, Uuid, Uuid), Arc<[String]>>,
    /// The loose names of a catalog's restricted tables, by epoch and catalog. Some may have had
    /// their restrictions lifted since.
    restricted_names: Cache<(i64, Uuid), Arc<HashSet<String>>>,
}

/// A caller whose token is still valid, with its roles as of one epoch.
pub(super) struct Subject<'a> {
    cache: &'a AccessCache,
    epoch: i64,
    pub name: String,
    /// The caller's token, if the caller is a local principal.
    pub token: Option<Token>,
    /// Whether the caller may do nothing until it has rotated its first secret.
    pub must_rotate: bool,
    /// The principal roles that the caller holds and that its token may use.
    pub roles: Vec<Role>,
    /// The privileges that the caller has on every object in every catalog.
    pub server_wide: Privileges,
    /// The name of the trusted engine that acts for the caller, if one does.
    pub engine: Option<String>,
    /// How far that engine is trusted or, if there is none, the caller itself.
    pub trust: Option<EngineTrust>,
}

impl AccessCache {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            principals: Cache::new(CACHED_PRINCIPALS),
            roles: Cache::new(CACHED_EPOCHS),
            privileges: Cache::new(CACHED_GRANTS),
            grant_sets: Cache::new(CACHED_PRINCIPALS),
            catalog_roles: Cache::new(CACHED_PRINCIPALS),
            restricted_names: Cache::new(CACHED_PRINCIPALS),
        }
    }

    /// Resolves an identity to its roles. Fails if its token has been revoked.
    pub async fn subject(&self, identity: &Identity, epoch: i64) -> Result<Subject<'_>> {
        match identity {
            Identity::Anyone => Ok(Subject {
                server_wide: Privileges::ALL,
                ..self.subject_with_roles(epoch, ANONYMOUS, Vec::new())
            }),
            Identity::Principal(token) => self.local(token, epoch).await,
            Identity::External(user) => self.external(user, epoch).await,
        }
    }

    /// Fails unless the principal exists, and its generation of tokens is still good.
    async fn principal(
        &self,
        id: Uuid,
        is_good: impl FnOnce(i64) -> bool,
        epoch: i64,
    ) -> Result<Arc<PrincipalAccess>> {
        let load = async {
            let principal = self.store.principal_access(id).await?;
            Ok::<_, Error>(principal.map(Arc::new))
        };
        let principal = self
            .principals
            .get_or_insert_async(&(epoch, id), load)
            .await?;
        principal
            .filter(|principal| is_good(principal.token_generation))
            .ok_or_else(|| {
                ErrorKind::Unauthenticated
                    .with("The token was revoked: its principal was deleted or its secret reset")
            })
    }

    /// Resolves a principal that is stored in our own database.
    async fn local(&self, token: &Token, epoch: i64) -> Result<Subject<'_>> {
        let principal = self
            .principal(token.principal, |now| token.survives(now), epoch)
            .await?;
        let mut roles = principal.roles.clone();
        roles.retain(|role| token.scope.allows(&role.name));
        let trust_in = |principal: &PrincipalAccess| Some(principal.engine.as_ref()?.trust);
        let Some(actor) = token.engine else {
            return Ok(Subject {
                token: Some(token.clone()),
                must_rotate: principal.must_rotate,
                trust: trust_in(&principal),
                ..self.subject_with_roles(epoch, &principal.name, roles)
            });
        };
        let engine = self
            .principal(actor.principal, |now| now == actor.generation, epoch)
            .await?;
        let trust = trust_in(&engine).ok_or_else(|| {
            ErrorKind::Unauthenticated
                .with("The token was revoked: its engine is no longer trusted")
        })?;
        roles.retain(|role| role.name != SERVICE_ADMIN);
        // The user's own secret plays no part, so it does not matter whether that has been rotated.
        Ok(Subject {
            engine: Some(engine.name.clone()),
            trust: Some(trust),
            ..self.subject_with_roles(epoch, &principal.name, roles)
        })
    }

    /// Resolves a user of an OIDC provider.
    async fn external(&self, user: &ExternalUser, epoch: i64) -> Result<Subject<'_>> {
        let load = async {
            let roles = self.store.all_roles().await?.into_iter();
            Ok::<_, Error>(Arc::new(
                roles.map(|role| (role.name.clone(), role)).collect(),
            ))
        };
        let known: Arc<HashMap<_, _>> = self.roles.get_or_insert_async(&epoch, load).await?;
        let mapped = user.mapped_roles.iter().filter_map(|name| known.get(name));
        // A role that the provider merely claims counts only if it is marked as federated.
        // Otherwise anyone who can name a group at the provider could call it `service_admin`.
        let claimed = user
            .claimed_roles
            .iter()
            .filter_map(|name| known.get(name))
            .filter(|role| role.federated);
        let roles: HashMap<Uuid, &Role> =
            mapped.chain(claimed).map(|role| (role.id, role)).collect();
        Ok(self.subject_with_roles(epoch, &user.name, roles.into_values().cloned().collect()))
    }

    pub fn subject_with_roles(&self, epoch: i64, name: &str, roles: Vec<Role>) -> Subject<'_> {
        let server_wide = if roles.iter().any(|role| role.name == SERVICE_ADMIN) {
            Privileges::conferred_by(Privilege::ServiceManageAccess)
        } else {
            Privileges::default()
        };
        Subject {
            cache: self,
            epoch,
            name: name.to_owned(),
            token: None,
            must_rotate: false,
            roles,
            server_wide,
            engine: None,
            trust: None,
        }
    }
}

impl Subject<'_> {
    /// Returns those of `needed` that the caller lacks on an object. Grants are read from the
    /// catalog downward and only as far as necessary, so a grant high up saves a query for each
    /// table.
    pub async fn lacking(&self, needed: Privileges, object: &Securable) -> Result<Privileges> {
        // An engine never has the right to change who may do what, whoever its user is.
        if self.engine.is_some() && needed.contains(Privilege::CatalogManageAccess) {
            return Ok(Privilege::CatalogManageAccess.into());
        }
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
                let key = (set.version, id);
                let held = self
                    .cache
                    .privileges
                    .get_or_insert_async(&key, load)
                    .await?;
                lacking = lacking.without(held);
                if lacking.is_empty() {
                    return Ok(lacking);
                }
            }
        }
        Ok(lacking)
    }

    /// The grant set in this catalog of each of the caller's roles, leaving out the empty ones.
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
            if !set.is_empty() {
                sets.push(set);
            }
        }
        Ok(sets)
    }

    pub async fn has_any_of(&self, wanted: Privileges, object: &Securable) -> Result<bool> {
        for privilege in wanted.iter() {
            if self.lacking(privilege.into(), object).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the caller has one of `wanted` on anything in the catalog.
    pub async fn has_anywhere(&self, wanted: Privileges, catalog: Uuid) -> Result<bool> {
        let mut held = self.server_wide;
        for set in self.grant_sets(catalog).await? {
            let load = async {
                let granted = self.cache.store.granted_anywhere(&set).await?;
                Ok::<_, Error>(granted.into_iter().map(Privileges::conferred_by).collect())
            };
            let key = (set.version, Uuid::nil());
            held = held
                | self
                    .cache
                    .privileges
                    .get_or_insert_async(&key, load)
                    .await?;
        }
        Ok(wanted.without(held) != wanted)
    }

    /// Returns the ids of the objects in a catalog on which a grant gives the caller `wanted`.
    pub async fn objects_with(&self, wanted: Privilege, catalog: Uuid) -> Result<Vec<Uuid>> {
        let mut objects = Vec::new();
        for set in self.grant_sets(catalog).await? {
            for (object, granted) in self.cache.store.grants_in(&set).await? {
                if Privileges::conferred_by(granted).contains(wanted) {
                    objects.push(object);
                }
            }
        }
        Ok(objects)
    }

    /// Returns what the caller may do with a table's files, or `None` if it may not even read them.
    pub async fn data_access(&self, table: &Securable) -> Result<Option<Access>> {
        let both = Privileges::from(Privilege::TableWriteData) | Privilege::TableReadData;
        let lacking = self.lacking(both, table).await?;
        if !lacking.contains(Privilege::TableWriteData) {
            Ok(Some(Access::ReadWrite))
        } else if !lacking.contains(Privilege::TableReadData) {
            Ok(Some(Access::Read))
        } else {
            Ok(None)
        }
    }

    /// Returns those of a table's restrictions that apply to the caller. On a server without
    /// authentication, the caller counts as holding every role.
    pub async fn applying<'r>(
        &self,
        restrictions: &'r [StoredRestriction],
        catalog: Uuid,
    ) -> Result<Vec<&'r StoredRestriction>> {
        let mut applying: Vec<_> = restrictions.iter().collect();
        if self.server_wide == Privileges::ALL {
            applying.retain(|restriction| restriction.except.is_empty());
        }
        for role in &self.roles {
            if applying.is_empty() {
                break;
            }
            let load = async {
                let names = self.cache.store.held_catalog_roles(role.id, catalog).await;
                names.map(Arc::from)
            };
            let key = (self.epoch, role.id, catalog);
            let held = self
                .cache
                .catalog_roles
                .get_or_insert_async(&key, load)
                .await?;
            applying
                .retain(|restriction| !restriction.except.iter().any(|name| held.contains(name)));
        }
        Ok(applying)
    }

    /// Returns the live and the dropped tables that restrict the caller, in one catalog or in all.
    pub async fn restricting_tables(&self, catalog: Option<Uuid>) -> Result<Vec<RestrictedTable>> {
        let mut restricting = Vec::new();
        for table in self.cache.store.restricted_tables(catalog).await? {
            if !self
                .applying(&table.restrictions, table.catalog)
                .await?
                .is_empty()
            {
                restricting.push(table);
            }
        }
        Ok(restricting)
    }

    /// Returns the restricted tables whose names differ from `name` at most in case and in spaces at
    /// their ends. If there are none, this costs no statement.
    pub async fn restricted_namesakes(
        &self,
        catalog: &CatalogRecord,
        name: &TableName,
    ) -> Result<Vec<RestrictedTable>> {
        let loose = |name: &TableName| {
            let parts = name.namespace.levels().chain([name.name.as_str()]);
            fold(&Vec::from_iter(parts.map(str::trim)).join("."))
        };
        let tables = || self.cache.store.restricted_tables(Some(catalog.id));
        let load = async {
            let names = tables().await?.into_iter().map(|table| loose(&table.name));
            Ok::<_, Error>(Arc::new(names.collect()))
        };
        let key = (self.epoch, catalog.id);
        let known = self.cache.restricted_names.get_or_insert_async(&key, load);
        let wanted = loose(name);
        if !known.await?.contains(&wanted) {
            return Ok(Vec::new());
        }
        let mut namesakes = tables().await?;
        namesakes.retain(|table| loose(&table.name) == wanted);
        Ok(namesakes)
    }

    /// Puts the caller's name in a record, and that of its engine.
    pub fn signs(&self, record: AuditEntry) -> AuditEntry {
        AuditEntry {
            principal: Some(self.name.clone()),
            engine: self.engine.clone(),
            ..record
        }
    }

    /// Returns whether the caller has a grant on anything in the catalog.
    pub async fn has_any_grant(&self, catalog: Uuid) -> Result<bool> {
        Ok(self.server_wide == Privileges::ALL || !self.grant_sets(catalog).await?.is_empty())
    }

    pub fn is_service_admin(&self) -> bool {
        self.server_wide.contains(Privilege::ServiceManageAccess)
    }

    /// Fails unless the caller has all of `needed` on an object. `described` is the object's name
    /// in the error.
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

    /// Fails if the caller has yet to rotate its first secret.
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

    /// The error for a caller without any grant in the catalog, who may not even learn which names
    /// exist there.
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
