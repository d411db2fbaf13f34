//! Keeps dropped tables and views during their *hold*, the time in which they can be restored.
//!
//! A table that is dropped without a purge frees its folders, so that it can be registered
//! anywhere. A table that is dropped with a purge has a job that is due when the hold ends. That
//! job has the id of the table's row in `dropped`, and owns the claims on its folders.

use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{Claims, ContentHash, Result};
use nunatak_storage::{Location, Storage};
use uuid::Uuid;

use crate::db::{DbResult, Row, Transaction, params, to_json};
use crate::{NamespaceRow, Securable, Store, claims, lookup};

/// Finds the restorable tables that have restrictions.
pub(crate) const HELD_WITH_RESTRICTIONS: &str = "
    SELECT id, claims
    FROM dropped
    WHERE restrictions IS NOT NULL AND expires_ms > (SELECT now_ms FROM clock)";

/// One drop of a table or view, and the time for which it can be undone.
pub(crate) struct Hold {
    /// The id of the row in `dropped`, and of the purge's job if there is one.
    pub id: Uuid,
    pub purge: bool,
    pub dropped_ms: i64,
    pub expires_ms: i64,
}

/// Saves all that a restore needs. Call it before the table's row is deleted.
pub(crate) async fn insert(
    tx: &mut Transaction,
    hold: &Hold,
    tabular: Uuid,
    namespace: &NamespaceRow,
) -> DbResult<()> {
    let ancestors: Vec<u8> = namespace.lineage().flat_map(Uuid::into_bytes).collect();
    let claims = to_json(&claims::held_by(tx, tabular).await?)?;
    let sql = "INSERT INTO dropped
               SELECT $1, n.catalog_id, $3, n.path, n.path_key, t.kind, t.name, t.name_key,
                 t.metadata_file, t.metadata_hash, t.generic, t.origin, $4, $5, $6, $7,
                 t.restrictions
               FROM tabulars AS t
               JOIN namespaces AS n ON n.id = t.namespace_id
               WHERE t.id = $2";
    tx.execute(
        sql,
        params![
            hold.id,
            tabular,
            &ancestors[..],
            &claims,
            hold.purge,
            hold.dropped_ms,
            hold.expires_ms
        ],
    )
    .await?;
    for sql in [
        "INSERT INTO dropped_grants
         SELECT $1, catalog_role_id, privilege
         FROM grants
         WHERE tabular_id = $2",
        "INSERT INTO dropped_attachments
         SELECT $1, policy_id, policy_type, principal, parameters
         FROM policy_attachments
         WHERE tabular_id = $2",
    ] {
        tx.execute(sql, params![hold.id, tabular]).await?;
    }
    Ok(())
}

/// Revokes a privilege on the dropped tables and views inside `object`, so that a restore does not
/// bring back what a cascading revoke has taken away. Returns whether there was such a grant.
pub(crate) async fn revoke_within(
    tx: &mut Transaction,
    object: &Securable,
    role: Uuid,
    privilege: &str,
) -> DbResult<bool> {
    let sql = "SELECT d.id, d.ancestors
               FROM dropped_grants AS g
               JOIN dropped AS d ON d.id = g.dropped_id
               WHERE g.catalog_role_id = $1 AND g.privilege = $2";
    let mut revoked = false;
    for row in tx.fetch(sql, params![role, privilege]).await? {
        if lookup::ancestors(&row)?.contains(&object.id()) {
            let sql = "DELETE FROM dropped_grants
                       WHERE dropped_id = $1 AND catalog_role_id = $2 AND privilege = $3";
            revoked |= tx
                .execute(sql, params![row.get::<Uuid>("id")?, role, privilege])
                .await?;
        }
    }
    Ok(revoked)
}

/// Makes a catalog's waiting purges due now. The catalog is being deleted, so nothing in it can be
/// restored any more.
pub(crate) async fn hasten_purges(tx: &mut Transaction, catalog: Uuid) -> DbResult<()> {
    let sql = "UPDATE jobs
               SET due_ms = (SELECT now_ms FROM clock)
               WHERE attempt = 0 AND id IN (SELECT id FROM dropped WHERE catalog_id = $1)";
    tx.execute(sql, params![catalog]).await?;
    Ok(())
}

impl Store {
    /// Forgets the dropped tables and views whose hold has ended.
    pub async fn delete_expired_holds(&self) -> Result<()> {
        let find_any = "SELECT 1 FROM dropped WHERE expires_ms < $1 LIMIT 1";
        let delete_batch = "DELETE FROM dropped
                            WHERE id IN (SELECT id FROM dropped WHERE expires_ms < $1 LIMIT $2)";
        let now_ms = self.now_ms().await?;
        self.delete_before(now_ms, find_any, delete_batch).await
    }

    /// Points a dropped table at the later metadata file `head`, so that a restore brings back that
    /// version. Does nothing if the version uses folders that the table did not own, or if the
    /// table is to be purged.
    pub async fn advance_held(
        &self,
        id: Uuid,
        storage: &Storage,
        head: &MetadataFile,
    ) -> Result<()> {
        let sql = "SELECT claims FROM dropped WHERE id = $1";
        let Some(row) = self.db().fetch_optional(sql, params![id]).await? else {
            return Ok(());
        };
        let owned = claims_of(&row)?.owned;
        let is_owned = |text: &str| {
            let real = Location::parse(text).and_then(|folder| storage.resolve(&folder));
            real.is_ok_and(|real| owned.iter().any(|folder| folder.contains(&real)))
        };
        let is_all_owned = head.document.locations().all(is_owned) && is_owned(head.path.as_str());
        if !is_all_owned {
            return Ok(());
        }
        let hash = ContentHash::of_file(storage, &head.path).await?;
        let mut tx = self.db().begin().await?;
        let sql =
            "UPDATE dropped SET metadata_file = $2, metadata_hash = $3 WHERE id = $1 AND NOT purge";
        tx.execute(sql, params![id, &head.path, &hash.0[..]])
            .await?;
        tx.commit().await
    }

    /// Whether a location overlaps a restorable table that has restrictions. Whoever had a table
    /// there could read all its files.
    pub(crate) async fn is_held_with_restrictions(&self, location: &Location) -> Result<bool> {
        for row in self.db().fetch(HELD_WITH_RESTRICTIONS, params![]).await? {
            if claims_of(&row)?.overlap_any([location]) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the metadata files of the restorable tables that overlap the folders. Tables that
    /// are to be purged are left out, because their folders are still claimed.
    pub async fn held_files_in(&self, folders: &[Location]) -> Result<Vec<String>> {
        let sql = "SELECT metadata_file, claims
                   FROM dropped
                   WHERE NOT purge AND expires_ms > (SELECT now_ms FROM clock)";
        let mut files = Vec::new();
        for row in self.db().fetch(sql, params![]).await? {
            if claims_of(&row)?.overlap_any(folders) {
                files.push(row.get("metadata_file")?);
            }
        }
        Ok(files)
    }
}

/// Reads the claims that a dropped table had.
pub(crate) fn claims_of(row: &Row) -> Result<Claims> {
    let mut claims = Claims::default();
    for (prefix, is_purgeable) in row.json::<Vec<(String, bool)>>("claims")? {
        let list = if is_purgeable {
            &mut claims.owned
        } else {
            &mut claims.guarded
        };
        list.push(Location::parse(&prefix)?);
    }
    Ok(claims)
}
