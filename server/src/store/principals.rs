use nunatak_catalog::Result;
use uuid::Uuid;

use super::Store;
use super::db::params;

impl Store {
    /// The principal with this client id, and the hash of its secret.
    pub async fn login(&self, client_id: &str) -> Result<Option<(Uuid, i64, String)>> {
        let sql = "SELECT id, token_generation, secret_hash FROM principals WHERE client_id = $1";
        let Some(row) = self.db().fetch_optional(sql, params![client_id]).await? else { return Ok(None) };
        Ok(Some((row.get("id")?, row.get("token_generation")?, row.get("secret_hash")?)))
    }
}
