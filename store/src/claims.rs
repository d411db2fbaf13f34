//! Records which managed table owns which folder of storage, across all catalogs.
//!
//! No claimed prefix starts with another. So the only claim that can contain a location is the one
//! just before it in key order, and an overlap check is two index probes however many tables there
//! are.
//!
//! A table keeps every location it has ever had, because its old snapshots still use files there.

use nunatak_catalog::{Claims, Result};
use nunatak_storage::Location;
use uuid::Uuid;

use crate::Store;
use crate::db::{DbResult, Row, Sql, Transaction, params};

/// Finds the claim at or just before the key `$1`, and one claim inside that folder which does not
/// belong to the owner `$3`. `$2` is the end of the folder's key range.
const NEIGHBOURS: &str = "
    SELECT prefix, owner_id, purging FROM (
        SELECT prefix, owner_id, purging FROM location_claims
        WHERE prefix <= $1 ORDER BY prefix DESC LIMIT 1
    ) AS earlier
    UNION ALL
    SELECT prefix, owner_id, purging FROM (
        SELECT prefix, owner_id, purging FROM location_claims
        WHERE prefix > $1 AND prefix < $2 AND owner_id <> $3
        ORDER BY prefix LIMIT 1
    ) AS below";

/// Makes transactions claim one at a time. Nested locations are different rows, so no constraint
/// can prevent an overlap. SQLite needs no lock, because it has only one writer.
const LOCK: Sql = Sql {
    postgres: "SELECT pg_advisory_xact_lock(7959386304131130113)",
    sqlite: "SELECT 1",
};

/// Who has claimed a location, or a folder that overlaps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occupancy {
    Free,
    /// The location is inside one that the same owner already has.
    Own,
    /// The location overlaps one that another owner has.
    Taken,
    /// The location will be free once this job has deleted a dropped table's files.
    BeingPurged(Uuid),
    /// The location overlaps that of a dropped table which has restrictions and can be restored.
    HeldWithRestrictions,
}

/// Returns a location's key, and the first key after it that is outside the location. The second
/// ends in '0' because that character follows '/'.
fn key_range(location: &Location) -> (String, String) {
    (
        format!("{}/", location.as_str()),
        format!("{}0", location.as_str()),
    )
}

fn occupancy(neighbours: &[Row], key: &str, owner: Uuid) -> DbResult<Occupancy> {
    for row in neighbours {
        let prefix: &str = row.get("prefix")?;
        if key.starts_with(prefix) || prefix.starts_with(key) {
            if row.get("purging")? {
                return Ok(Occupancy::BeingPurged(row.get("owner_id")?));
            }
            let is_own = row.get::<Uuid>("owner_id")? == owner;
            return Ok(if is_own {
                Occupancy::Own
            } else {
                Occupancy::Taken
            });
        }
    }
    Ok(Occupancy::Free)
}

impl Store {
    /// Looks up who has claimed a location. `owner` is `None` for a table that does not exist yet.
    pub(crate) async fn occupancy(
        &self,
        location: &Location,
        owner: Option<Uuid>,
    ) -> Result<Occupancy> {
        let claimed = self.occupancy_by_claims(location, owner).await?;
        // This is asked second, so that a table which is dropped in between is found by one of the two.
        let may_be_held = matches!(claimed, Occupancy::Free | Occupancy::BeingPurged(_));
        if may_be_held && self.is_held_with_restrictions(location).await? {
            return Ok(Occupancy::HeldWithRestrictions);
        }
        Ok(claimed)
    }

    /// As [`Self::occupancy`], but passes over the dropped tables that have given up their claims.
    pub(crate) async fn occupancy_by_claims(
        &self,
        location: &Location,
        owner: Option<Uuid>,
    ) -> DbResult<Occupancy> {
        let (key, end) = key_range(location);
        let owner = owner.unwrap_or_default();
        let neighbours = self
            .db()
            .fetch(NEIGHBOURS, params![&key, &end, owner])
            .await?;
        occupancy(&neighbours, &key, owner)
    }

    /// Whether a location overlaps that of a table in any managed catalog.
    pub async fn is_claimed(&self, location: &Location) -> Result<bool> {
        Ok(self.occupancy(location, None).await? != Occupancy::Free)
    }

    /// Whether a location is that of a managed table or lies inside it. Unlike for
    /// [`Self::is_claimed`], it is not enough that the location contains such a table.
    pub async fn is_inside_claim(&self, location: &Location) -> Result<bool> {
        let key = format!("{}/", location.as_str());
        let sql =
            "SELECT prefix FROM location_claims WHERE prefix <= $1 ORDER BY prefix DESC LIMIT 1";
        let Some(row) = self.db().fetch_optional(sql, params![&key]).await? else {
            return Ok(false);
        };
        Ok(key.starts_with(row.get::<&str>("prefix")?))
    }
}

/// Takes the lock that serializes claims. Call this before [`apply`], and before locking any
/// table's row.
pub(crate) async fn lock(tx: &mut Transaction) -> DbResult<()> {
    tx.execute(LOCK, params![]).await?;
    Ok(())
}

/// Makes the claims for `owner`. Returns false if an owned location overlaps another owner's. A
/// guarded location that is taken is skipped.
pub(crate) async fn apply(tx: &mut Transaction, claims: &Claims, owner: Uuid) -> DbResult<bool> {
    if claims.release_earlier {
        release(tx, owner).await?;
    }
    for location in &claims.owned {
        if !claim(tx, location, owner, true).await? {
            return Ok(false);
        }
    }
    for location in &claims.guarded {
        claim(tx, location, owner, false).await?;
    }
    if !claims.owned.is_empty() {
        // The table's row keeps a copy of its folders, so that the lookup can return them.
        let folders = held_by(tx, owner)
            .await?
            .into_iter()
            .map(|(prefix, _)| prefix)
            .collect::<Vec<_>>()
            .join("\n");
        tx.execute(
            "UPDATE tabulars SET folders = $2 WHERE id = $1",
            params![owner, &folders],
        )
        .await?;
    }
    Ok(true)
}

/// Claims one location. Returns false if it overlaps another owner's.
async fn claim(
    tx: &mut Transaction,
    location: &Location,
    owner: Uuid,
    purgeable: bool,
) -> DbResult<bool> {
    let (key, end) = key_range(location);
    let neighbours = tx.fetch(NEIGHBOURS, params![&key, &end, owner]).await?;
    match occupancy(&neighbours, &key, owner)? {
        Occupancy::Own => Ok(true),
        Occupancy::Taken | Occupancy::BeingPurged(_) | Occupancy::HeldWithRestrictions => Ok(false),
        Occupancy::Free => {
            // Any claims inside the location belong to this owner, and the new claim covers them.
            tx.execute(
                "DELETE FROM location_claims WHERE prefix > $1 AND prefix < $2",
                params![&key, &end],
            )
            .await?;
            tx.execute(
                "INSERT INTO location_claims VALUES ($1, $2, $3, FALSE)",
                params![&key, owner, purgeable],
            )
            .await
        }
    }
}

/// Returns each prefix that the owner has claimed, with whether a purge may empty it.
pub(crate) async fn held_by(tx: &mut Transaction, owner: Uuid) -> DbResult<Vec<(String, bool)>> {
    let rows = tx
        .fetch(
            "SELECT prefix, purgeable FROM location_claims WHERE owner_id = $1",
            params![owner],
        )
        .await?;
    rows.iter()
        .map(|row| Ok((row.get("prefix")?, row.get("purgeable")?)))
        .collect()
}

/// Frees all of an owner's claims.
pub(crate) async fn release(tx: &mut Transaction, owner: Uuid) -> DbResult<()> {
    tx.execute(
        "DELETE FROM location_claims WHERE owner_id = $1",
        params![owner],
    )
    .await?;
    Ok(())
}

/// Passes a dropped table's purgeable locations to the job that will empty them, so that no table
/// can move in before the job is done. Returns those locations.
pub(crate) async fn hand_to_purge(
    tx: &mut Transaction,
    table: Uuid,
    job: Uuid,
) -> DbResult<Vec<String>> {
    let sql = "UPDATE location_claims
               SET owner_id = $2, purging = TRUE
               WHERE owner_id = $1 AND purgeable
               RETURNING prefix";
    tx.fetch(sql, params![table, job])
        .await?
        .iter()
        .map(|row| row.get("prefix"))
        .collect()
}
