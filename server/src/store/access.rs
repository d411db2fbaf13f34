//! What the gate reads to decide a request.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::Result;
use uuid::Uuid;

use super::Store;
use super::db::{DbError, DbResult, Row, Transaction, params};
use super::entities::collect;

/// A principal role.
#[derive(Debug, Clone)]
pub struct Role {
    pub id: Uuid,
    pub name: String,
    pub federated: bool,
}

#[derive(Debug)]
pub struct PrincipalAccess {
    pub name: String,
    pub token_generation: i64,
    pub must_rotate: bool,
    pub roles: Vec<Role>,
}

impl Store {
    pub async fn principal_access(&self, principal: Uuid) -> Result<Option<PrincipalAccess>> {
        let sql = "SELECT p.name AS principal, p.token_generation, p.must_rotate, r.id, r.name, r.federated
                   FROM principals AS p
                   LEFT JOIN principal_role_members AS m ON m.principal_id = p.id
                   LEFT JOIN principal_roles AS r ON r.id = m.principal_role_id
                   WHERE p.id = $1 ORDER BY r.name";
        let rows = self.db().fetch(sql, params![principal]).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let has_roles = first.get::<Option<Uuid>>("id")?.is_some();
        Ok(Some(PrincipalAccess {
            name: first.get("principal")?,
            token_generation: first.get("token_generation")?,
            must_rotate: first.get("must_rotate")?,
            roles: if has_roles { collect(rows, role)? } else { Vec::new() },
        }))
    }

    pub async fn all_roles(&self) -> Result<Vec<Role>> {
        collect(self.db().fetch("SELECT id, name, federated FROM principal_roles", params![]).await?, role)
    }

    /// The privileges that a principal role has directly on one object, through any catalog role.
    pub async fn granted(&self, role: Uuid, object: Uuid) -> Result<Vec<Privilege>> {
        let sql = "SELECT DISTINCT g.privilege FROM catalog_role_holders AS h
                   JOIN grants AS g ON g.catalog_role_id = h.catalog_role_id AND g.object_id = $2
                   WHERE h.principal_role_id = $1";
        let rows = self.db().fetch(sql, params![role, object]).await?;
        collect(rows, privilege)
    }

    pub async fn has_any_grant(&self, role: Uuid, catalog: Uuid) -> Result<bool> {
        let sql = "SELECT 1 FROM catalog_role_holders AS h
                   JOIN catalog_roles AS r ON r.id = h.catalog_role_id AND r.catalog_id = $2
                   WHERE h.principal_role_id = $1
                     AND EXISTS (SELECT 1 FROM grants AS g WHERE g.catalog_role_id = r.id)
                   LIMIT 1";
        Ok(self.db().fetch_optional(sql, params![role, catalog]).await?.is_some())
    }
}

fn role(row: &Row) -> DbResult<Role> {
    Ok(Role { id: row.get("id")?, name: row.get("name")?, federated: row.get("federated")? })
}

pub(super) fn privilege(row: &Row) -> DbResult<Privilege> {
    let name = row.get("privilege")?;
    Privilege::from_name(name).ok_or_else(|| DbError::corrupt("privilege", name))
}

pub(super) async fn raise_epoch(tx: &mut Transaction) -> DbResult<()> {
    tx.execute("UPDATE server_state SET access_epoch = access_epoch + 1", params![]).await.map(drop)
}

/// For a change that takes an object's grants with it. Most objects have none, and then no cache is upset.
pub(super) async fn raise_epoch_if_granted(tx: &mut Transaction, object: Uuid) -> DbResult<()> {
    let sql = "UPDATE server_state SET access_epoch = access_epoch + 1
               WHERE EXISTS (SELECT 1 FROM grants WHERE namespace_id = $1)
                  OR EXISTS (SELECT 1 FROM grants WHERE tabular_id = $1)";
    tx.execute(sql, params![object]).await.map(drop)
}
