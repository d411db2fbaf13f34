//! Creates the first administrator of a new database, and resets that administrator when its
//! credential is lost.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{Privilege, ROOT, SERVICE_ADMIN};
use nunatak_catalog::{ErrorKind, Name, Result};

use crate::db::{Transaction, params};
use crate::{CatalogDefinition, Store, StoredCredential, catalogs, principals, roles};

impl Store {
    /// Whether the first administrator has been created.
    pub async fn is_bootstrapped(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM server_state WHERE bootstrapped";
        Ok(self.db().fetch_optional(sql, params![]).await?.is_some())
    }

    /// Creates the first administrator and, if one is given, a catalog to which it has full access.
    /// Returns false, having done nothing, if another replica was first.
    pub async fn bootstrap(
        &self,
        root: &StoredCredential,
        catalog: Option<(&Name, &CatalogDefinition)>,
    ) -> Result<bool> {
        let mut tx = self.begin_access_change().await?;
        let sql = "UPDATE server_state SET bootstrapped = TRUE WHERE NOT bootstrapped";
        let is_first = tx.execute(sql, params![]).await?;
        if !is_first {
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

    /// Makes `root` an administrator with this credential, even if it has been deleted or has lost
    /// its role.
    pub async fn reset_root(&self, credential: &StoredCredential) -> Result<()> {
        let mut tx = self.begin_access_change().await?;
        install_root(&mut tx, credential).await?;
        tx.commit().await
    }
}

/// Creates `root` or replaces its credential, and gives it the administrators' role.
async fn install_root(tx: &mut Transaction, credential: &StoredCredential) -> Result<()> {
    let root = Name::new(ROOT)?;
    let mut row = principals::reset(tx, &root, credential).await?;
    if row.is_none() {
        row = principals::insert(tx, &root, &StringMap::new(), credential, false).await?;
    }
    if row.is_none() {
        return Err(ErrorKind::AlreadyExists.with(format!(
            "Another principal has the client id {}",
            credential.client_id
        )));
    }
    roles::add_member(tx, &root, &Name::new(SERVICE_ADMIN)?).await
}
