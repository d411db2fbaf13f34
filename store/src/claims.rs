//! Which table owns which part of storage, across all catalogs.
//!
//! No claimed prefix starts with another. So the only claim that can contain a location is the one just
//! before it in key order, and an overlap check is two index probes however many tables there are.
//!
//! A table keeps every location it has ever had, because its old snapshots still use files there.

use nunatak_catalog::Claims;
use nunatak_storage::Location;
use uuid::Uuid;

use super::Store;
use super::db::{DbResult, Row, Sql, Transaction, params};

/// The claim at or before `$1`, and one of another owner below `$1`.
const NEIGHBOURS: &str = "
    SELECT * FROM (SELECT * FROM location_claims WHERE prefix <= $1 ORDER BY prefix DESC LIMIT 1) AS earlier
    UNION ALL
    SELECT * FROM (
        SELECT * FROM location_claims WHERE prefix > $1 AND prefix < $2 AND owner_id <> $3 ORDER BY prefix LIMIT 1
    ) AS below";

/// Nested locations are different rows, so no constraint can keep them apart; claimants take turns.
/// SQLite has only one writer anyway.
const TAKE_TURN: Sql = Sql {
    postgres: "SELECT pg_advisory_xact_lock(7959386304131130113)",
    sqlite: "SELECT 1",
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Occupancy {
    Free,
    /// Inside a location that this owner already has.
    Own,
    Taken,
    /// It will be free once this job has deleted a dropped table's files.
    BeingPurged(Uuid),
}

/// The keys from a location's own up to the first that does not start with it: '0' follows '/'.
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
            return Ok(match row.get("purging")? {
                true => Occupancy::BeingPurged(row.get("owner_id")?),
                false if row.get::<Uuid>("owner_id")? == owner => Occupancy::Own,
                false => Occupancy::Taken,
            });
        }
    }
    Ok(Occupancy::Free)
}

impl Store {
    /// `owner` is `None` for a table that does not exist yet.
    pub(super) async fn occupancy(
        &self,
        location: &Location,
        owner: Option<Uuid>,
    ) -> DbResult<Occupancy> {
        let (key, end) = key_range(location);
        let owner = owner.unwrap_or_default();
        occupancy(
            &self
                .db()
                .fetch(NEIGHBOURS, params![&key, &end, owner])
                .await?,
            &key,
            owner,
        )
    }
}

/// Call this before [`apply`], and before locking any table's row.
pub(super) async fn take_turn(tx: &mut Transaction) -> DbResult<()> {
    tx.execute(TAKE_TURN, params![]).await.map(drop)
}

/// Returns false if an owned location overlaps another owner's.
pub(super) async fn apply(tx: &mut Transaction, claims: &Claims, owner: Uuid) -> DbResult<bool> {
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

async fn claim(
    tx: &mut Transaction,
    location: &Location,
    owner: Uuid,
    purgeable: bool,
) -> DbResult<bool> {
    let (key, end) = key_range(location);
    match occupancy(
        &tx.fetch(NEIGHBOURS, params![&key, &end, owner]).await?,
        &key,
        owner,
    )? {
        Occupancy::Own => Ok(true),
        Occupancy::Taken | Occupancy::BeingPurged(_) => Ok(false),
        Occupancy::Free => {
            // Any claims below are this owner's, and the new one covers them.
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

/// Each prefix, with whether it is purgeable.
pub(super) async fn held_by(tx: &mut Transaction, owner: Uuid) -> DbResult<Vec<(String, bool)>> {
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

pub(super) async fn release(tx: &mut Transaction, owner: Uuid) -> DbResult<()> {
    tx.execute(
        "DELETE FROM location_claims WHERE owner_id = $1",
        params![owner],
    )
    .await
    .map(drop)
}

/// Passes a dropped table's locations to the job that will empty them, so that no table can move in
/// before it is done. Returns the locations.
pub(super) async fn hand_to_purge(
    tx: &mut Transaction,
    table: Uuid,
    job: Uuid,
) -> DbResult<Vec<String>> {
    let sql = "UPDATE location_claims SET owner_id = $2, purging = TRUE
               WHERE owner_id = $1 AND purgeable RETURNING prefix";
    tx.fetch(sql, params![table, job])
        .await?
        .iter()
        .map(|row| row.get("prefix"))
        .collect()
}
