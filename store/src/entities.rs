//! Reads, updates and deletes principals, principal roles and catalog roles, whose tables have the
//! same shape.

use std::fmt;

use nunatak_api_spec::management::UpdatePropertiesRequest;
use nunatak_catalog::{Error, ErrorKind, Name, Result, now_ms};
use uuid::Uuid;

use crate::db::{DbResult, Param, Row, Transaction, params, to_json};
use crate::{CATALOG_ADMIN, Changes, SERVICE_ADMIN, Store, policies, restrictions};

/// A principal or a role, by name.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Entity<'a> {
    Principal(&'a Name),
    PrincipalRole(&'a Name),
    /// A role in the catalog with this id.
    CatalogRole(Uuid, &'a Name),
}

/// Builds a statement on the entity's table, whose name goes between `$before` and `$after`.
macro_rules! on_table_of {
    ($entity:expr, $before:literal, $after:literal) => {
        match $entity {
            Entity::Principal(_) => concat!($before, " principals ", $after),
            Entity::PrincipalRole(_) => concat!($before, " principal_roles ", $after),
            Entity::CatalogRole(..) => concat!($before, " catalog_roles ", $after),
        }
    };
}

impl<'a> Entity<'a> {
    /// Returns the statement that reads the entity's row, and its parameters.
    fn query(self) -> (&'static str, Vec<Param<'a>>) {
        match self {
            Self::Principal(name) => (
                "SELECT * FROM principals WHERE name = $1",
                vec![name.into()],
            ),
            Self::PrincipalRole(name) => (
                "SELECT * FROM principal_roles WHERE name = $1",
                vec![name.into()],
            ),
            Self::CatalogRole(catalog, name) => (
                "SELECT * FROM catalog_roles WHERE catalog_id = $1 AND name = $2",
                vec![catalog.into(), name.into()],
            ),
        }
    }

    /// Reads the entity's row in a transaction, and fails if there is none.
    pub(crate) async fn row(self, tx: &mut Transaction) -> Result<Row> {
        let (sql, values) = self.query();
        tx.fetch_optional(sql, &values)
            .await?
            .ok_or_else(|| self.missing())
    }

    pub(crate) async fn id(self, tx: &mut Transaction) -> Result<Uuid> {
        Ok(self.row(tx).await?.get("id")?)
    }

    pub(crate) fn missing(self) -> Error {
        ErrorKind::NotFound.with(format!("{self} does not exist"))
    }

    pub(crate) fn taken(self) -> Error {
        ErrorKind::AlreadyExists.with(format!("{self} already exists"))
    }

    fn is_built_in(self) -> bool {
        match self {
            Self::Principal(_) => false,
            Self::PrincipalRole(name) => name.as_str() == SERVICE_ADMIN,
            Self::CatalogRole(_, name) => name.as_str() == CATALOG_ADMIN,
        }
    }
}

impl fmt::Display for Entity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Principal(name) => write!(f, "Principal {name}"),
            Self::PrincipalRole(name) => write!(f, "Principal role {name}"),
            Self::CatalogRole(_, name) => write!(f, "Catalog role {name}"),
        }
    }
}

/// Converts each row with `read`.
pub(crate) fn collect<T>(rows: Vec<Row>, read: fn(&Row) -> DbResult<T>) -> Result<Vec<T>> {
    Ok(rows.iter().map(read).collect::<DbResult<_>>()?)
}

impl Store {
    /// Reads the entity's row, and fails if there is none.
    pub(crate) async fn entity(&self, entity: Entity<'_>) -> Result<Row> {
        let (sql, values) = entity.query();
        self.db()
            .fetch_optional(sql, &values)
            .await?
            .ok_or_else(|| entity.missing())
    }

    /// Runs a query whose one parameter is the entity's id.
    pub(crate) async fn related(&self, entity: Entity<'_>, sql: &'static str) -> Result<Vec<Row>> {
        let id: Uuid = self.entity(entity).await?.get("id")?;
        Ok(self.db().fetch(sql, params![id]).await?)
    }

    /// Replaces the entity's properties, provided that it is still at the request's version.
    pub(crate) async fn update_properties(
        &self,
        entity: Entity<'_>,
        request: &UpdatePropertiesRequest,
    ) -> Result<Row> {
        // A principal's properties say whether it is a trusted engine.
        let mut tx = match entity {
            Entity::Principal(_) => self.begin_access_change().await?,
            Entity::PrincipalRole(_) | Entity::CatalogRole(..) => self.begin().await?,
        };
        let before = entity.row(&mut tx).await?;
        let id: Uuid = before.get("id")?;
        let mut changes = Changes::default();
        changes.properties(&before.json("properties")?, &request.properties);
        tx.describe(&changes);
        let version = request.current_entity_version;
        let sql = on_table_of!(
            entity,
            "UPDATE",
            "SET properties = $3, updated_ms = $4, version = version + 1
             WHERE id = $1 AND version = $2
             RETURNING *"
        );
        let row = tx
            .fetch_optional(
                sql,
                params![id, version, &to_json(&request.properties)?, now_ms()],
            )
            .await?;
        let row = row.ok_or_else(|| {
            ErrorKind::CommitFailed.with(format!("{entity} is not at entityVersion {version}"))
        })?;
        tx.commit().await?;
        Ok(row)
    }

    /// Deletes the entity with its memberships and grants.
    pub(crate) async fn delete_entity(&self, entity: Entity<'_>) -> Result<()> {
        if entity.is_built_in() {
            return Err(
                ErrorKind::BadRequest.with(format!("{entity} is built in and cannot be dropped"))
            );
        }
        let mut tx = self.begin_access_change().await?;
        let id = entity.id(&mut tx).await?;
        tx.execute(
            on_table_of!(entity, "DELETE FROM", "WHERE id = $1"),
            params![id],
        )
        .await?;
        match entity {
            Entity::Principal(name) => policies::disown_attachments(&mut tx, name).await?,
            Entity::CatalogRole(catalog, _) => {
                restrictions::forget_deleted_roles(&mut tx, catalog).await?;
            }
            Entity::PrincipalRole(_) => {}
        }
        commit_unless_locked_out(tx).await
    }
}

/// Commits a change that takes access away, unless nobody could then administer the server or some
/// catalog. Changes to access run one at a time, so two of them cannot each count on the
/// administrator that the other removes.
pub(crate) async fn commit_unless_locked_out(mut tx: Transaction) -> Result<()> {
    let refuse = |lost: String| {
        Err(ErrorKind::BadRequest.with(format!(
            "This would lock out the last administrator: {lost}"
        )))
    };
    let sql = "SELECT 1
               FROM principal_role_members AS m
               JOIN principal_roles AS r ON r.id = m.principal_role_id
               WHERE r.name = $1 LIMIT 1";
    let administrator = tx.fetch_optional(sql, params![SERVICE_ADMIN]).await?;
    if administrator.is_none() {
        return refuse(format!("no principal would have the role {SERVICE_ADMIN}"));
    }
    // A role without members is enough, because a service administrator can join it. A federated
    // role is not, because only an OIDC provider can assign it.
    let sql = "SELECT c.name FROM catalogs AS c WHERE NOT EXISTS (
                   SELECT 1 FROM catalog_roles AS r
                   JOIN grants AS g ON g.catalog_role_id = r.id AND g.object_id = c.id
                   JOIN catalog_role_holders AS h ON h.catalog_role_id = r.id
                   JOIN principal_roles AS p ON p.id = h.principal_role_id
                   WHERE r.catalog_id = c.id AND g.privilege = 'CATALOG_MANAGE_ACCESS'
                     AND NOT p.federated
               ) LIMIT 1";
    match tx.fetch_optional(sql, params![]).await? {
        Some(row) => refuse(format!(
            "no role would have CATALOG_MANAGE_ACCESS on catalog {}",
            row.get::<&str>("name")?
        )),
        None => tx.commit().await,
    }
}
