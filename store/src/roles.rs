//! Stores principal roles and catalog roles, and who holds them. A principal is a *member* of
//! principal roles, and a principal role is a *holder* of catalog roles, which have the grants.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    CatalogRole, Principal, PrincipalRole, UpdatePropertiesRequest,
};
use nunatak_catalog::{ErrorKind, Name, Result, now_ms};
use uuid::Uuid;

use crate::db::{DbResult, Row, Transaction, params, to_json};
use crate::entities::{Entity, collect, commit_unless_locked_out};
use crate::{Store, principals, revision};

pub(crate) fn principal_role(row: &Row) -> DbResult<PrincipalRole> {
    let name = row.get("name")?;
    let federated = Some(row.get("federated")?);
    Ok(PrincipalRole {
        name,
        federated,
        properties: Some(row.json("properties")?),
        revision: revision(row)?,
    })
}

fn catalog_role(row: &Row) -> DbResult<CatalogRole> {
    Ok(CatalogRole {
        name: row.get("name")?,
        properties: Some(row.json("properties")?),
        revision: revision(row)?,
    })
}

pub(crate) async fn insert_principal_role(
    tx: &mut Transaction,
    name: &Name,
    federated: bool,
    properties: &StringMap,
) -> Result<Row> {
    let sql = "INSERT INTO principal_roles
                 (id, name, federated, properties, created_ms, updated_ms, version)
               VALUES ($1, $2, $3, $4, $5, $5, 1)
               ON CONFLICT DO NOTHING
               RETURNING *";
    let row = tx
        .fetch_optional(
            sql,
            params![
                Uuid::now_v7(),
                name,
                federated,
                &to_json(properties)?,
                now_ms()
            ],
        )
        .await?;
    row.ok_or_else(|| Entity::PrincipalRole(name).taken())
}

pub(crate) async fn insert_catalog_role(
    tx: &mut Transaction,
    catalog: Uuid,
    name: &Name,
    properties: &StringMap,
) -> Result<Row> {
    let sql = "INSERT INTO catalog_roles
                 (id, catalog_id, name, properties, created_ms, updated_ms, version)
               VALUES ($1, $2, $3, $4, $5, $5, 1)
               ON CONFLICT DO NOTHING
               RETURNING *";
    let row = tx
        .fetch_optional(
            sql,
            params![
                Uuid::now_v7(),
                catalog,
                name,
                &to_json(properties)?,
                now_ms()
            ],
        )
        .await?;
    row.ok_or_else(|| Entity::CatalogRole(catalog, name).taken())
}

/// Gives a principal a principal role, unless the role is federated.
pub(crate) async fn add_member(tx: &mut Transaction, principal: &Name, role: &Name) -> Result<()> {
    let member = Entity::Principal(principal).id(tx).await?;
    let row = Entity::PrincipalRole(role).row(tx).await?;
    if row.get("federated")? {
        return Err(ErrorKind::BadRequest.with(format!(
            "Role {role} is federated: only an OIDC provider can assign it"
        )));
    }
    let sql = "INSERT INTO principal_role_members VALUES ($1, $2) ON CONFLICT DO NOTHING";
    let role: Uuid = row.get("id")?;
    tx.execute(sql, params![member, role]).await?;
    Ok(())
}

/// Gives the principal role `holder` a catalog role.
pub(crate) async fn add_holder(
    tx: &mut Transaction,
    holder: &Name,
    catalog: Uuid,
    role: &Name,
) -> Result<()> {
    let holder = Entity::PrincipalRole(holder).id(tx).await?;
    let role = Entity::CatalogRole(catalog, role).id(tx).await?;
    let sql = "INSERT INTO catalog_role_holders VALUES ($1, $2) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![holder, role]).await?;
    Ok(())
}

impl Store {
    /// Takes a role from its holder. `sql` deletes the link, given the holder's id and the role's.
    pub(crate) async fn unlink(
        &self,
        sql: &'static str,
        holder: Entity<'_>,
        role: Entity<'_>,
    ) -> Result<()> {
        let mut tx = self.begin_access_change().await?;
        let holder = holder.id(&mut tx).await?;
        let role = role.id(&mut tx).await?;
        if !tx.execute(sql, params![holder, role]).await? {
            return Err(ErrorKind::BadRequest
                .with("The role is not assigned there, so it cannot be revoked"));
        }
        commit_unless_locked_out(tx).await
    }
}

/// The part of the store that manages principal roles.
pub struct PrincipalRoles<'a> {
    store: &'a Store,
}

impl<'a> PrincipalRoles<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    pub async fn list(&self) -> Result<Vec<PrincipalRole>> {
        let sql = "SELECT * FROM principal_roles ORDER BY name";
        collect(self.store.db().fetch(sql, params![]).await?, principal_role)
    }

    pub async fn get(&self, name: &Name) -> Result<PrincipalRole> {
        let row = self.store.entity(Entity::PrincipalRole(name)).await?;
        Ok(principal_role(&row)?)
    }

    pub async fn create(
        &self,
        name: &Name,
        federated: bool,
        properties: &StringMap,
    ) -> Result<PrincipalRole> {
        // An OIDC token may already name the role, so creating it can change what a caller may do.
        let mut tx = self.store.begin_access_change().await?;
        let row = insert_principal_role(&mut tx, name, federated, properties).await?;
        tx.commit().await?;
        Ok(principal_role(&row)?)
    }

    pub async fn update(
        &self,
        name: &Name,
        request: &UpdatePropertiesRequest,
    ) -> Result<PrincipalRole> {
        let entity = Entity::PrincipalRole(name);
        let row = self.store.update_properties(entity, request).await?;
        Ok(principal_role(&row)?)
    }

    /// Returns the principals that have the role.
    pub async fn members(&self, role: &Name) -> Result<Vec<Principal>> {
        let sql = "SELECT p.*
                   FROM principals AS p
                   JOIN principal_role_members AS m ON m.principal_id = p.id
                   WHERE m.principal_role_id = $1
                   ORDER BY p.name";
        collect(
            self.store.related(Entity::PrincipalRole(role), sql).await?,
            principals::principal,
        )
    }

    pub async fn delete(&self, name: &Name) -> Result<()> {
        self.store.delete_entity(Entity::PrincipalRole(name)).await
    }
}

/// The part of the store that manages one catalog's roles, and the principal roles that hold them.
pub struct CatalogRoles<'a> {
    store: &'a Store,
    catalog: Uuid,
}

impl<'a> CatalogRoles<'a> {
    pub fn new(store: &'a Store, catalog: Uuid) -> Self {
        Self { store, catalog }
    }

    pub async fn list(&self) -> Result<Vec<CatalogRole>> {
        let sql = "SELECT * FROM catalog_roles WHERE catalog_id = $1 ORDER BY name";
        collect(
            self.store.db().fetch(sql, params![self.catalog]).await?,
            catalog_role,
        )
    }

    pub async fn get(&self, name: &Name) -> Result<CatalogRole> {
        let entity = Entity::CatalogRole(self.catalog, name);
        Ok(catalog_role(&self.store.entity(entity).await?)?)
    }

    pub async fn create(&self, name: &Name, properties: &StringMap) -> Result<CatalogRole> {
        let mut tx = self.store.begin().await?;
        let row = insert_catalog_role(&mut tx, self.catalog, name, properties).await?;
        tx.commit().await?;
        Ok(catalog_role(&row)?)
    }

    pub async fn update(
        &self,
        name: &Name,
        request: &UpdatePropertiesRequest,
    ) -> Result<CatalogRole> {
        let entity = Entity::CatalogRole(self.catalog, name);
        let row = self.store.update_properties(entity, request).await?;
        Ok(catalog_role(&row)?)
    }

    /// Returns the roles in this catalog that a principal role holds.
    pub async fn held_by(&self, holder: &Name) -> Result<Vec<CatalogRole>> {
        let holder: Uuid = self
            .store
            .entity(Entity::PrincipalRole(holder))
            .await?
            .get("id")?;
        let sql = "SELECT r.*
                   FROM catalog_roles AS r
                   JOIN catalog_role_holders AS h ON h.catalog_role_id = r.id
                   WHERE h.principal_role_id = $1 AND r.catalog_id = $2
                   ORDER BY r.name";
        let values = params![holder, self.catalog];
        collect(self.store.db().fetch(sql, values).await?, catalog_role)
    }

    /// Returns the principal roles that hold a catalog role.
    pub async fn holders(&self, role: &Name) -> Result<Vec<PrincipalRole>> {
        let sql = "SELECT p.*
                   FROM principal_roles AS p
                   JOIN catalog_role_holders AS h ON h.principal_role_id = p.id
                   WHERE h.catalog_role_id = $1
                   ORDER BY p.name";
        let entity = Entity::CatalogRole(self.catalog, role);
        collect(self.store.related(entity, sql).await?, principal_role)
    }

    pub async fn assign(&self, holder: &Name, role: &Name) -> Result<()> {
        let mut tx = self.store.begin_access_change().await?;
        add_holder(&mut tx, holder, self.catalog, role).await?;
        tx.commit().await
    }

    pub async fn revoke(&self, holder: &Name, role: &Name) -> Result<()> {
        let sql = "DELETE FROM catalog_role_holders
                   WHERE principal_role_id = $1 AND catalog_role_id = $2";
        self.store
            .unlink(
                sql,
                Entity::PrincipalRole(holder),
                Entity::CatalogRole(self.catalog, role),
            )
            .await
    }

    pub async fn delete(&self, name: &Name) -> Result<()> {
        self.store
            .delete_entity(Entity::CatalogRole(self.catalog, name))
            .await
    }
}
