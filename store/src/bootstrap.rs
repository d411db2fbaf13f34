//! What a new database starts with, and the way back in when its credential is lost.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{ErrorKind, Name, Result};

use super::db::{Transaction, params};
use super::{CatalogDefinition, Store, StoredCredential, catalogs, principals, roles};

/// The principal role that administers the server.
pub const SERVICE_ADMIN: &str = "service_admin";
const ROOT: &str = "root";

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
        root: &StoredCredential,
        catalog: Option<(&Name, &CatalogDefinition)>,
    ) -> Result<bool> {
        let mut tx = self.begin_access_change().await?;
        if !tx
            .execute(
                "UPDATE server_state SET bootstrapped = TRUE WHERE NOT bootstrapped",
                params![],
            )
            .await?
        {
            return Ok(false);
        }
        roles::insert_principal_role(
            &mut tx,
            &Name::new(SERVICE_ADMIN)?,
            false,
            &StringMap::new(),
        )
        .await?;
        install_root(&mut tx, root).await?;
        if let Some((name, definition)) = catalog {
            catalogs::insert(
                &mut tx,
                name,
                definition,
                &[Privilege::CatalogManageContent],
                self.time_of_change(),
            )
            .await?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// Makes root an administrator with this credential, whatever has become of it.
    pub async fn reset_root(&self, credential: &StoredCredential) -> Result<()> {
        let mut tx = self.begin_access_change().await?;
        install_root(&mut tx, credential).await?;
        tx.commit().await
    }
}

async fn install_root(tx: &mut Transaction, credential: &StoredCredential) -> Result<()> {
    let root = Name::new(ROOT)?;
    if principals::reset(tx, &root, credential).await?.is_none()
        && principals::insert(tx, &root, &StringMap::new(), credential, false)
            .await?
            .is_none()
    {
        return Err(ErrorKind::AlreadyExists.with(format!(
            "Another principal has the client id {}",
            credential.client_id
        )));
    }
    roles::add_member(tx, &root, &Name::new(SERVICE_ADMIN)?).await
}
