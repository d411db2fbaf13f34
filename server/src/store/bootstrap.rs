//! What a new database starts with.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Name, Result, now_ms};
use uuid::Uuid;

use super::db::params;
use super::{CatalogDefinition, Store, catalogs};

/// The principal role that administers the server.
pub const SERVICE_ADMIN: &str = "service_admin";
const ROOT: &str = "root";

pub struct RootPrincipal {
    pub client_id: String,
    pub secret_hash: String,
}

impl Store {
    pub async fn is_bootstrapped(&self) -> Result<bool> {
        Ok(self
            .db()
            .fetch_optional("SELECT 1 FROM server_state WHERE bootstrapped", params![])
            .await?
            .is_some())
    }

    /// Creates the first administrator, and a catalog that is fully open to it. Returns false, having
    /// done nothing, if another replica was first.
    pub async fn bootstrap(
        &self,
        root: &RootPrincipal,
        catalog: Option<(&Name, &CatalogDefinition)>,
    ) -> Result<bool> {
        let mut tx = self.begin_access_change().await?;
        if !tx
            .execute("UPDATE server_state SET bootstrapped = TRUE WHERE NOT bootstrapped", params![])
            .await?
        {
            return Ok(false);
        }
        let (principal, role, now) = (Uuid::now_v7(), Uuid::now_v7(), now_ms());
        tx.execute(
            "INSERT INTO principals
                 (id, name, client_id, secret_hash, token_generation, properties, created_ms, updated_ms, version)
             VALUES ($1, $2, $3, $4, 0, '{}', $5, $5, 1)",
            params![principal, ROOT, &root.client_id, &root.secret_hash, now],
        )
        .await?;
        tx.execute(
            "INSERT INTO principal_roles (id, name, properties, created_ms, updated_ms, version)
             VALUES ($1, $2, '{}', $3, $3, 1)",
            params![role, SERVICE_ADMIN, now],
        )
        .await?;
        tx.execute("INSERT INTO principal_role_members VALUES ($1, $2)", params![principal, role]).await?;
        if let Some((name, definition)) = catalog {
            catalogs::insert(&mut tx, name, definition, &[Privilege::CatalogManageContent]).await?;
        }
        tx.commit().await?;
        Ok(true)
    }
}
