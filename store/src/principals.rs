//! Stores principals, their credentials and the principal roles that they hold.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{Principal, PrincipalRole, UpdatePropertiesRequest};
use nunatak_catalog::{ErrorKind, Name, Result, now_ms};
use uuid::Uuid;

use crate::db::{DbResult, Row, Transaction, params, to_json};
use crate::entities::{Entity, collect};
use crate::roles::{add_member, principal_role};
use crate::{Store, revision};

/// A client id with the hash of its secret.
pub struct StoredCredential {
    pub client_id: String,
    pub secret_hash: String,
}

/// What the server needs to check a client's secret and issue a token.
pub struct Login {
    pub principal: Uuid,
    pub name: String,
    pub token_generation: i64,
    /// The hash of the current secret and, after a rotation, that of the previous one.
    pub secret_hashes: Vec<String>,
}

pub(crate) fn principal(row: &Row) -> DbResult<Principal> {
    let name = row.get("name")?;
    let client_id = row.get("client_id")?;
    Ok(Principal {
        name,
        client_id,
        properties: Some(row.json("properties")?),
        revision: revision(row)?,
    })
}

impl Store {
    /// Finds the principal that has a client id.
    pub async fn login(&self, client_id: &str) -> Result<Option<Login>> {
        let sql = "SELECT * FROM principals WHERE client_id = $1";
        let Some(row) = self.db().fetch_optional(sql, params![client_id]).await? else {
            return Ok(None);
        };
        let hashes: [Option<String>; 2] =
            [row.get("secret_hash")?, row.get("previous_secret_hash")?];
        Ok(Some(Login {
            principal: row.get("id")?,
            name: row.get("name")?,
            token_generation: row.get("token_generation")?,
            secret_hashes: hashes.into_iter().flatten().collect(),
        }))
    }
}

/// Inserts a principal and returns its row, or `None` if the name or the client id is taken.
pub(crate) async fn insert(
    tx: &mut Transaction,
    name: &Name,
    properties: &StringMap,
    credential: &StoredCredential,
    must_rotate: bool,
) -> DbResult<Option<Row>> {
    let sql = "INSERT INTO principals
                 (id, name, client_id, secret_hash, must_rotate, token_generation, properties,
                  created_ms, updated_ms, version)
               VALUES ($1, $2, $3, $4, $5, 0, $6, $7, $7, 1)
               ON CONFLICT DO NOTHING
               RETURNING *";
    let json = to_json(properties)?;
    tx.fetch_optional(
        sql,
        params![
            Uuid::now_v7(),
            name,
            &credential.client_id,
            &credential.secret_hash,
            must_rotate,
            &json,
            now_ms()
        ],
    )
    .await
}

/// Replaces a principal's credential, which ends every earlier secret and token. Returns `None` if
/// there is no such principal.
pub(crate) async fn reset(
    tx: &mut Transaction,
    name: &Name,
    credential: &StoredCredential,
) -> Result<Option<Row>> {
    let StoredCredential {
        client_id,
        secret_hash,
    } = credential;
    let sql = "UPDATE principals
               SET client_id = $2, secret_hash = $3, previous_secret_hash = NULL,
                 must_rotate = FALSE, token_generation = token_generation + 1
               WHERE name = $1
               RETURNING *";
    tx.fetch_optional(sql, params![name, client_id, secret_hash])
        .await
        .map_err(|error| {
            if error.is_duplicate() {
                ErrorKind::AlreadyExists
                    .with(format!("Another principal has the client id {client_id}"))
            } else {
                error.into()
            }
        })
}

/// The part of the store that manages principals, their secrets and the roles that they hold.
pub struct Principals<'a> {
    store: &'a Store,
}

impl<'a> Principals<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    pub async fn list(&self) -> Result<Vec<Principal>> {
        let sql = "SELECT * FROM principals ORDER BY name";
        collect(self.store.db().fetch(sql, params![]).await?, principal)
    }

    /// Returns a principal and its id.
    pub async fn get(&self, name: &Name) -> Result<(Uuid, Principal)> {
        let row = self.store.entity(Entity::Principal(name)).await?;
        Ok((row.get("id")?, principal(&row)?))
    }

    /// Returns a principal's id, and the generation in which its tokens are issued now.
    pub async fn token_generation(&self, name: &Name) -> Result<(Uuid, i64)> {
        let found = self.store.principal_named(name).await?;
        found.ok_or_else(|| Entity::Principal(name).missing())
    }

    pub async fn create(
        &self,
        name: &Name,
        properties: &StringMap,
        credential: &StoredCredential,
        must_rotate: bool,
    ) -> Result<Principal> {
        let mut tx = self.store.begin().await?;
        let row = insert(&mut tx, name, properties, credential, must_rotate).await?;
        let row = row.ok_or_else(|| Entity::Principal(name).taken())?;
        tx.commit().await?;
        Ok(principal(&row)?)
    }

    pub async fn update(
        &self,
        name: &Name,
        request: &UpdatePropertiesRequest,
    ) -> Result<Principal> {
        let entity = Entity::Principal(name);
        let row = self.store.update_properties(entity, request).await?;
        Ok(principal(&row)?)
    }

    /// Gives a principal a new secret. As in Polaris, the replaced secret works until the next
    /// rotation, so that running jobs can move over. The exception is a first secret that had to be
    /// rotated: it ends at once, and so do its tokens.
    ///
    /// A principal that rotates its own secret passes its token's `generation`, so that the
    /// rotation cannot undo a reset that was committed just before it.
    pub async fn rotate_secret(
        &self,
        id: Uuid,
        generation: Option<i64>,
        name: &Name,
        secret_hash: &str,
    ) -> Result<Principal> {
        let mut tx = self.store.begin_access_change().await?;
        let sql = "UPDATE principals SET
                     previous_secret_hash = CASE WHEN must_rotate THEN NULL ELSE secret_hash END,
                     token_generation = token_generation + CASE WHEN must_rotate THEN 1 ELSE 0 END,
                     secret_hash = $2, must_rotate = FALSE
                   WHERE id = $1 AND ($3 OR token_generation = $4)
                   RETURNING *";
        let row = tx
            .fetch_optional(
                sql,
                params![
                    id,
                    secret_hash,
                    generation.is_none(),
                    generation.unwrap_or(0)
                ],
            )
            .await?;
        let row = row.ok_or_else(|| match generation {
            Some(_) => ErrorKind::Unauthenticated.with("The token has just been revoked"),
            None => Entity::Principal(name).missing(),
        })?;
        tx.commit().await?;
        Ok(principal(&row)?)
    }

    /// Whether the secret from before the last rotation still works.
    pub async fn has_previous_secret(&self, name: &Name) -> Result<bool> {
        let row = self.store.entity(Entity::Principal(name)).await?;
        Ok(row.get::<Option<&str>>("previous_secret_hash")?.is_some())
    }

    /// Sets both of a principal's secrets. Its tokens stay valid, unless they come from a first
    /// secret that had to be rotated.
    pub async fn set_secrets(&self, name: &Name, hash: &str, previous: Option<&str>) -> Result<()> {
        let mut tx = self.store.begin_access_change().await?;
        let sql = "UPDATE principals SET
                     token_generation = token_generation + CASE WHEN must_rotate THEN 1 ELSE 0 END,
                     secret_hash = $2, previous_secret_hash = $3, must_rotate = FALSE
                   WHERE name = $1";
        if !tx.execute(sql, params![name, hash, previous]).await? {
            return Err(Entity::Principal(name).missing());
        }
        tx.commit().await
    }

    /// Ends the secret from before the last rotation.
    pub async fn end_previous_secret(&self, name: &Name) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let id = Entity::Principal(name).id(&mut tx).await?;
        let sql = "UPDATE principals SET previous_secret_hash = NULL
                   WHERE id = $1 AND previous_secret_hash IS NOT NULL";
        if !tx.execute(sql, params![id]).await? {
            return Err(ErrorKind::NotFound.with(format!("Principal {name} has only one secret")));
        }
        tx.commit().await
    }

    /// Replaces a principal's credential, which ends every earlier secret and token.
    pub async fn reset_credential(
        &self,
        name: &Name,
        credential: &StoredCredential,
    ) -> Result<Principal> {
        let mut tx = self.store.begin_access_change().await?;
        let row = reset(&mut tx, name, credential)
            .await?
            .ok_or_else(|| Entity::Principal(name).missing())?;
        tx.commit().await?;
        Ok(principal(&row)?)
    }

    pub async fn roles(&self, principal: &Name) -> Result<Vec<PrincipalRole>> {
        let sql = "SELECT r.*
                   FROM principal_roles AS r
                   JOIN principal_role_members AS m ON m.principal_role_id = r.id
                   WHERE m.principal_id = $1
                   ORDER BY r.name";
        let entity = Entity::Principal(principal);
        collect(self.store.related(entity, sql).await?, principal_role)
    }

    pub async fn assign_role(&self, principal: &Name, role: &Name) -> Result<()> {
        let mut tx = self.store.begin_access_change().await?;
        add_member(&mut tx, principal, role).await?;
        tx.commit().await
    }

    pub async fn revoke_role(&self, principal: &Name, role: &Name) -> Result<()> {
        let sql =
            "DELETE FROM principal_role_members WHERE principal_id = $1 AND principal_role_id = $2";
        self.store
            .unlink(
                sql,
                Entity::Principal(principal),
                Entity::PrincipalRole(role),
            )
            .await
    }

    pub async fn delete(&self, name: &Name) -> Result<()> {
        self.store.delete_entity(Entity::Principal(name)).await
    }
}
