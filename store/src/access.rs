//! Reads the roles and grants by which the gate decides a request, and raises the access epoch.

use aws_lc_rs::digest::{Context, SHA256};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{EngineTrust, Privilege, TRUSTED_ENGINE};
use nunatak_catalog::{Name, Result};
use uuid::Uuid;
use uuid::fmt::Simple;

use crate::Store;
use crate::db::{DbError, DbResult, Row, Sql, Transaction, params, to_json};
use crate::entities::collect;

/// A principal role.
#[derive(Debug, Clone)]
pub struct Role {
    pub id: Uuid,
    pub name: String,
    /// Whether only an OIDC provider can assign the role.
    pub federated: bool,
}

/// The grants that a principal role has in one catalog.
#[derive(Debug)]
pub struct GrantSet {
    /// The catalog roles that the principal role holds, except those that have no grant.
    catalog_roles: Vec<Simple>,
    /// A secure hash of those catalog roles and the versions of their grants. It changes whenever
    /// the grants do, so it can be the key of a cache.
    pub version: [u8; 32],
}

impl GrantSet {
    pub fn is_empty(&self) -> bool {
        self.catalog_roles.is_empty()
    }
}

/// Finds the privileges on the object `$2`. `$1` lists the catalog roles of a [`GrantSet`]. They
/// are passed in and not joined, because the roles that are held by now may differ from those that
/// the set's version covers.
const GRANTED: Sql = Sql {
    postgres: "SELECT DISTINCT privilege
               FROM grants
               WHERE object_id = $2
                 AND catalog_role_id =
                   ANY (ARRAY(SELECT json_array_elements_text($1::json)::uuid))",
    sqlite: "SELECT DISTINCT privilege
             FROM grants
             WHERE object_id = $2 AND catalog_role_id IN (SELECT unhex(value) FROM json_each($1))",
};

/// Works like [`GRANTED`], for all objects together.
const GRANTED_ANYWHERE: Sql = Sql {
    postgres:
        "SELECT DISTINCT privilege
               FROM grants
               WHERE catalog_role_id = ANY (ARRAY(SELECT json_array_elements_text($1::json)::uuid))",
    sqlite: "SELECT DISTINCT privilege
             FROM grants
             WHERE catalog_role_id IN (SELECT unhex(value) FROM json_each($1))",
};

/// Works like [`GRANTED_ANYWHERE`], and also finds each grant's object.
const GRANTS: Sql = Sql {
    postgres: "SELECT object_id, privilege
               FROM grants
               WHERE catalog_role_id =
                 ANY (ARRAY(SELECT json_array_elements_text($1::json)::uuid))",
    sqlite: "SELECT object_id, privilege
             FROM grants
             WHERE catalog_role_id IN (SELECT unhex(value) FROM json_each($1))",
};

/// What the server needs to know of a principal to accept its token.
#[derive(Debug)]
pub struct PrincipalAccess {
    pub name: String,
    /// A token is valid only if it was issued in this generation.
    pub token_generation: i64,
    /// Whether the principal has to rotate its first secret.
    pub must_rotate: bool,
    pub roles: Vec<Role>,
    /// This is set for a trusted engine.
    pub engine: Option<EngineSettings>,
}

/// What a principal's properties say of it as a trusted engine.
#[derive(Debug)]
pub struct EngineSettings {
    pub trust: EngineTrust,
    pub properties: StringMap,
}

impl Store {
    /// Returns `None` if the principal does not exist.
    pub async fn principal_access(&self, principal: Uuid) -> Result<Option<PrincipalAccess>> {
        let sql = "SELECT p.name AS principal, p.token_generation, p.must_rotate,
                     p.properties, r.id, r.name, r.federated
                   FROM principals AS p
                   LEFT JOIN principal_role_members AS m ON m.principal_id = p.id
                   LEFT JOIN principal_roles AS r ON r.id = m.principal_role_id
                   WHERE p.id = $1
                   ORDER BY r.name";
        let rows = self.db().fetch(sql, params![principal]).await?;
        let Some(first) = rows.first() else {
            return Ok(None);
        };
        // The outer join gives a principal without roles one row, whose role columns are NULL.
        let has_roles = first.get::<Option<Uuid>>("id")?.is_some();
        let properties: StringMap = first.json("properties")?;
        let trust = properties.get(TRUSTED_ENGINE);
        let trust = trust.and_then(|name| EngineTrust::from_name(name));
        Ok(Some(PrincipalAccess {
            engine: trust.map(|trust| EngineSettings { trust, properties }),
            name: first.get("principal")?,
            token_generation: first.get("token_generation")?,
            must_rotate: first.get("must_rotate")?,
            roles: if has_roles {
                collect(rows, role)?
            } else {
                Vec::new()
            },
        }))
    }

    /// Returns the id and the token generation of the principal with this name, if there is one.
    pub async fn principal_named(&self, name: &Name) -> Result<Option<(Uuid, i64)>> {
        let sql = "SELECT id, token_generation FROM principals WHERE name = $1";
        let Some(row) = self.db().fetch_optional(sql, params![name]).await? else {
            return Ok(None);
        };
        Ok(Some((row.get("id")?, row.get("token_generation")?)))
    }

    /// Returns the names of the catalog roles that a principal role holds in a catalog, whether or
    /// not they have grants.
    pub async fn held_catalog_roles(&self, role: Uuid, catalog: Uuid) -> Result<Vec<String>> {
        let sql = "SELECT r.name
                   FROM catalog_role_holders AS h
                   JOIN catalog_roles AS r ON r.id = h.catalog_role_id AND r.catalog_id = $2
                   WHERE h.principal_role_id = $1";
        let rows = self.db().fetch(sql, params![role, catalog]).await?;
        collect(rows, |row| row.get("name"))
    }

    /// Returns every principal role.
    pub async fn all_roles(&self) -> Result<Vec<Role>> {
        let sql = "SELECT id, name, federated FROM principal_roles";
        let rows = self.db().fetch(sql, params![]).await?;
        collect(rows, role)
    }

    /// Returns the grant set of a principal role in a catalog.
    pub async fn grant_set(&self, role: Uuid, catalog: Uuid) -> Result<GrantSet> {
        // The test for a grant is a subquery with a limit, so that PostgreSQL does not join the
        // whole table of grants.
        let sql = "SELECT r.id,
                     r.grants_version + (SELECT started_us FROM instance) AS grants_version
                   FROM catalog_role_holders AS h
                   JOIN catalog_roles AS r ON r.id = h.catalog_role_id AND r.catalog_id = $2
                   WHERE h.principal_role_id = $1
                     AND (SELECT g.object_id FROM grants AS g WHERE g.catalog_role_id = r.id
                          ORDER BY g.object_id LIMIT 1) IS NOT NULL
                   ORDER BY r.id";
        let mut catalog_roles = Vec::new();
        let mut hash = Context::new(&SHA256);
        for row in self.db().fetch(sql, params![role, catalog]).await? {
            let id: Uuid = row.get("id")?;
            hash.update(id.as_bytes());
            hash.update(&row.get::<i64>("grants_version")?.to_be_bytes());
            catalog_roles.push(id.simple());
        }
        let version = hash.finish().as_ref().first_chunk().copied();
        Ok(GrantSet {
            catalog_roles,
            version: version.unwrap_or_default(),
        })
    }

    /// Returns the privileges that a set has directly on one object, without inherited ones.
    pub async fn granted(&self, set: &GrantSet, object: Uuid) -> Result<Vec<Privilege>> {
        let catalog_roles = to_json(&set.catalog_roles)?;
        let rows = self
            .db()
            .fetch(GRANTED, params![&catalog_roles, object])
            .await?;
        collect(rows, privilege)
    }

    /// Returns each of a set's grants, as the object's id and the privilege.
    pub async fn grants_in(&self, set: &GrantSet) -> Result<Vec<(Uuid, Privilege)>> {
        let catalog_roles = to_json(&set.catalog_roles)?;
        let rows = self.db().fetch(GRANTS, params![&catalog_roles]).await?;
        collect(rows, |row| Ok((row.get("object_id")?, privilege(row)?)))
    }

    /// Returns the privileges that a set has on any object.
    pub async fn granted_anywhere(&self, set: &GrantSet) -> Result<Vec<Privilege>> {
        let catalog_roles = to_json(&set.catalog_roles)?;
        let rows = self
            .db()
            .fetch(GRANTED_ANYWHERE, params![&catalog_roles])
            .await?;
        collect(rows, privilege)
    }
}

fn role(row: &Row) -> DbResult<Role> {
    Ok(Role {
        id: row.get("id")?,
        name: row.get("name")?,
        federated: row.get("federated")?,
    })
}

pub(crate) fn privilege(row: &Row) -> DbResult<Privilege> {
    let name = row.get("privilege")?;
    Privilege::from_name(name).ok_or_else(|| DbError::corrupt("privilege", name))
}

/// Raises the access epoch, whose row then stays locked until the transaction ends.
pub(crate) async fn raise_epoch(tx: &mut Transaction) -> DbResult<()> {
    let sql = "UPDATE server_state SET access_epoch = access_epoch + 1";
    tx.execute(sql, params![]).await?;
    Ok(())
}

/// Raises the access epoch if the object has grants, for a change that removes them along with it.
/// Most objects have none, and then the caches stay valid.
pub(crate) async fn raise_epoch_if_granted(tx: &mut Transaction, object: Uuid) -> DbResult<()> {
    let sql = "UPDATE server_state
               SET access_epoch = access_epoch + 1
               WHERE EXISTS (SELECT 1 FROM grants WHERE namespace_id = $1)
                  OR EXISTS (SELECT 1 FROM grants WHERE tabular_id = $1)
                  OR EXISTS (SELECT 1 FROM grants WHERE policy_id = $1)";
    tx.execute(sql, params![object]).await?;
    Ok(())
}
