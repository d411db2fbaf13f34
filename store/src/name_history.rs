//! Finds the names that a table or a view has had, from the audit trail.
//!
//! The trail knows a table only by its name. A name is vacated by a *departure*: a drop, or a rename
//! to another name. A table takes a name by being created, or by a *move*: a rename or a restore. So
//! the search goes back to the last departure of another table, and if a move lies on the way, goes
//! on at the name that the table has come from.

use std::ops::Range;

use nunatak_catalog::Result;
use serde::Deserialize;
use uuid::Uuid;

use crate::Store;
use crate::audit::first_id_at;
use crate::db::{Row, params};

/// The search goes back through this many moves at most.
const MAX_MOVES: usize = 100;

/// The records that are about one table under one name.
pub(crate) struct Period {
    /// The name as records have it, such as `table shop.orders`.
    pub object: String,
    pub ids: Range<Uuid>,
}

/// The part of a restore's stored target that says which drop it has undone. Records from before
/// schema 13 lack it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Restore {
    undone_drop: Option<Uuid>,
}

/// The trail of one catalog. Each list of actions in its queries is spelled as in the index that it
/// needs.
struct Trail<'a> {
    store: &'a Store,
    catalog: &'a str,
}

/// Returns the periods of the table that has the name `object` or had it last, newest first.
pub(crate) async fn periods(store: &Store, catalog: &str, object: &str) -> Result<Vec<Period>> {
    let trail = Trail { store, catalog };
    let mut periods = Vec::new();
    let mut object = object.to_owned();
    let mut end = Uuid::max();
    // The table had the name just before this record.
    let mut held_until = trail.vacant_since(&object).await?.unwrap_or(end);
    for _ in 0..MAX_MOVES {
        let vacated = trail.last_departure(&object, held_until).await?;
        let start = vacated.map_or(Uuid::nil(), after);
        let Some(last_move) = trail.last_move_to(&object, start..held_until).await? else {
            periods.push(Period {
                object,
                ids: start..end,
            });
            break;
        };
        let moved: Uuid = last_move.get("id")?;
        periods.push(Period {
            object,
            ids: after(moved)..end,
        });
        // The record of a move has the name that the table has come from.
        object = last_move.get("object")?;
        end = after(moved);
        held_until = moved;
        if let Some(dropped) = trail.drop_undone_by(&last_move).await? {
            // Another table may have had the name between the drop and the restore.
            periods.push(Period {
                object: object.clone(),
                ids: moved..end,
            });
            end = after(dropped);
            held_until = dropped;
        }
    }
    Ok(periods)
}

fn after(id: Uuid) -> Uuid {
    Uuid::from_u128(id.as_u128().saturating_add(1))
}

impl Trail<'_> {
    async fn last_departure(&self, object: &str, before: Uuid) -> Result<Option<Uuid>> {
        let sql = "SELECT id FROM audit
                   WHERE action IN ('drop-table', 'drop-view', 'drop-generic-table',
                                    'unregister-table', 'rename-table', 'rename-view')
                     AND object = $1 AND id < $2 AND catalog = $3 AND outcome = 'allowed'
                   ORDER BY id DESC LIMIT 1";
        let values = params![object, before, self.catalog];
        let row = self.store.db().fetch_optional(sql, values).await?;
        Ok(row.map(|row| row.get("id")).transpose()?)
    }

    /// The detail of a move is its new name, unless it is a restore under the same name.
    async fn last_move_to(&self, object: &str, ids: Range<Uuid>) -> Result<Option<Row>> {
        let sql = "SELECT id, action, object, target FROM audit
                   WHERE action IN ('rename-table', 'rename-view', 'undrop-table', 'undrop-view')
                     AND COALESCE(detail, object) IN ($1, $2) AND id >= $3 AND id < $4
                     AND catalog = $5 AND outcome = 'allowed' AND object LIKE $6 || ' %'
                   ORDER BY id DESC LIMIT 1";
        let Some((kind @ ("table" | "view"), name)) = object.split_once(' ') else {
            return Ok(None);
        };
        let detail = format!("to {name}");
        let values = params![object, &detail, ids.start, ids.end, self.catalog, kind];
        Ok(self.store.db().fetch_optional(sql, values).await?)
    }

    /// Returns the last departure from a name, unless a table has taken the name since.
    async fn vacant_since(&self, object: &str) -> Result<Option<Uuid>> {
        let Some(departure) = self.last_departure(object, Uuid::max()).await? else {
            return Ok(None);
        };
        let sql = "SELECT id FROM audit
                   WHERE object = $1 AND id > $2 AND catalog = $3 AND outcome = 'allowed'
                     AND (action LIKE 'create-%' OR action LIKE 'register-%'
                          OR action LIKE 'import-%' OR action LIKE 'recover-%')
                   ORDER BY id LIMIT 1";
        let values = params![object, departure, self.catalog];
        let since = after(departure)..Uuid::max();
        let is_taken = self.store.db().fetch_optional(sql, values).await?.is_some()
            || self.last_move_to(object, since).await?.is_some();
        Ok((!is_taken).then_some(departure))
    }

    /// Returns the record of the drop that a move has undone, if the move is a restore.
    async fn drop_undone_by(&self, a_move: &Row) -> Result<Option<Uuid>> {
        if !a_move.get::<&str>("action")?.starts_with("undrop-") {
            return Ok(None);
        }
        let restore: Option<Restore> = a_move.optional_json("target")?;
        // A drop's id starts with its time, which is no earlier than that of its record.
        let before = match restore.and_then(|restore| restore.undone_drop) {
            Some(drop) => first_id_at((drop.as_u128() >> 80) as i64 + 1),
            None => a_move.get("id")?,
        };
        self.last_departure(a_move.get("object")?, before).await
    }
}
