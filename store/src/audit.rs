//! Writes, reads and expires the rows of the audit trail. A row's id starts with its time, so a
//! range of time is a range of ids.

use std::ops::Range;

use nunatak_api_spec::management::{AuditEntry, ChangeTarget, Outcome};
use nunatak_catalog::{Page, PageRequest, Result};
use serde::Serialize;
use uuid::Uuid;

use crate::db::{DbResult, Row, Sql, Transaction, params, to_json};
use crate::name_history::{self, Period};
use crate::records::storable;
use crate::scope::id_before;
use crate::{DELETE_BATCH, Store, events};

/// Selects audit records. A field that is `None` matches everything.
#[derive(Debug, Default)]
pub struct AuditFilter<'a> {
    pub principal: Option<&'a str>,
    pub catalog: Option<&'a str>,
    pub action: Option<&'a str>,
    pub object: Option<&'a str>,
    /// Whether `object` stands for the table or view that last had this name in `catalog`, under
    /// all the names that it has had, and for no other.
    pub follows: bool,
    pub outcome: Option<Outcome>,
    pub request_id: Option<&'a str>,
    /// The start of the period, inclusive, in milliseconds since 1970.
    pub since: Option<i64>,
    /// The end of the period, exclusive.
    pub until: Option<i64>,
}

/// Returns the lowest id that a record of this time can have. The time is an id's top 48 bits.
pub(crate) fn first_id_at(millis: i64) -> Uuid {
    Uuid::from_u128(u128::from(millis.clamp(0, (1 << 48) - 1).unsigned_abs()) << 80)
}

/// Returns a new id that sorts by the record's time. Within one millisecond, the ids that this
/// process makes keep rising.
fn id_at(millis: i64) -> Uuid {
    let low_bits = Uuid::now_v7().as_u128() & ((1 << 80) - 1);
    Uuid::from_u128(first_id_at(millis).as_u128() | low_bits)
}

/// Builds the statement that inserts a record. `$arrival` is the record's place in the queue for an
/// event number, or NULL if it is not to become an event.
macro_rules! insert_arriving {
    ($arrival:literal) => {
        concat!(
            "INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, ",
            $arrival,
            ", NULL, $10, $11)"
        )
    };
}

/// Inserts the records of a change, and queues them to be numbered as events. See [`events`].
pub(crate) async fn insert_changes(tx: &mut Transaction, records: &[AuditEntry]) -> DbResult<()> {
    let sql = Sql {
        postgres: insert_arriving!("nextval('audit_arrivals')"),
        sqlite: insert_arriving!(
            "(SELECT COALESCE(MAX(arrival), 0) + 1 FROM audit WHERE arrival IS NOT NULL)"
        ),
    };
    insert(tx, sql, records).await
}

/// A record's target as it is stored. The module `authors` reads the snapshots' ids, and
/// `name_history` the id of the drop.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StoredTarget<'a> {
    #[serde(flatten)]
    target: &'a ChangeTarget,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot_ids: Option<&'a Vec<i64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undone_drop: Option<Uuid>,
}

async fn insert(tx: &mut Transaction, sql: Sql, records: &[AuditEntry]) -> DbResult<()> {
    let added_snapshots = std::mem::take(&mut tx.added_snapshots);
    for (index, record) in records.iter().enumerate() {
        let target = record.target.as_deref().map(|target| StoredTarget {
            target,
            snapshot_ids: added_snapshots.get(index).filter(|ids| !ids.is_empty()),
            undone_drop: tx.undone_drop,
        });
        let target = target.as_ref().map(to_json).transpose()?;
        let detail = record.detail.as_deref().map(storable);
        let values = params![
            id_at(record.timestamp),
            record.timestamp,
            &record.request_id,
            record.principal.as_deref(),
            &record.action,
            record.catalog.as_deref(),
            &record.object,
            record.outcome.as_str(),
            detail.as_deref(),
            target.as_deref(),
            record.engine.as_deref()
        ];
        tx.execute(sql, values).await?;
    }
    Ok(())
}

/// Reads a record and its id.
pub(crate) fn record(row: &Row) -> DbResult<(String, AuditEntry)> {
    let allowed = row.get::<&str>("outcome")? == Outcome::Allowed.as_str();
    let record = AuditEntry {
        timestamp: row.get("time_ms")?,
        request_id: row.get("request_id")?,
        principal: row.get("principal")?,
        engine: row.get("engine")?,
        action: row.get("action")?,
        catalog: row.get("catalog")?,
        object: row.get("object")?,
        outcome: if allowed {
            Outcome::Allowed
        } else {
            Outcome::Refused
        },
        detail: row.get("detail")?,
        target: row.optional_json("target")?,
    };
    Ok((row.get::<Uuid>("id")?.to_string(), record))
}

/// Builds the query for a page of records, around the condition on their principal and object.
macro_rules! audit_query {
    ($principal_and_object:literal) => {
        concat!(
            "SELECT * FROM audit WHERE id >= $1 AND id < $2 AND ",
            $principal_and_object,
            " AND ($4 IS NULL OR catalog = $4) AND ($5 IS NULL OR action = $5)
               AND ($7 IS NULL OR outcome = $7) AND ($8 IS NULL OR request_id = $8)
             ORDER BY id DESC LIMIT $9"
        )
    };
}

/// Selects the records before the id `$1` that may be deleted. An event stays until it has its
/// number and has been delivered to every webhook.
macro_rules! expired {
    () => {
        "FROM audit
         WHERE id < $1 AND arrival IS NULL
           AND COALESCE(event_number <= (SELECT MIN(delivered) FROM webhooks), TRUE)"
    };
}

impl Store {
    /// Stores records that belong to no change, such as refusals. They do not become events.
    pub async fn append_audit(&self, records: &[AuditEntry]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        insert(&mut tx, insert_arriving!("NULL").into(), records).await?;
        tx.commit().await
    }

    /// Deletes the records from before a time, except events that are still to be delivered.
    pub async fn delete_audit_before(&self, millis: i64) -> Result<()> {
        let end = first_id_at(millis);
        let find_any = concat!("SELECT 1 ", expired!(), " LIMIT 1");
        let delete_batch = concat!(
            "DELETE FROM audit WHERE id IN (SELECT id ",
            expired!(),
            " ORDER BY id LIMIT $2) RETURNING event_number"
        );
        while self
            .db()
            .fetch_optional(find_any, params![end])
            .await?
            .is_some()
        {
            let mut tx = self.db().begin().await?;
            let mut last_event = None;
            for row in tx.fetch(delete_batch, params![end, DELETE_BATCH]).await? {
                last_event = last_event.max(row.get("event_number")?);
            }
            events::note_expired(&mut tx, last_event.unwrap_or(0)).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}

/// The part of the store that reads the audit trail.
pub struct AuditTrail<'a> {
    store: &'a Store,
}

impl<'a> AuditTrail<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    /// Returns a page of the records that match, newest first.
    pub async fn records(
        &self,
        filter: &AuditFilter<'_>,
        page: &PageRequest,
    ) -> Result<Page<AuditEntry>> {
        let end = filter.until.map_or(Uuid::max(), first_id_at);
        let end = end.min(id_before(page)?);
        let start = first_id_at(filter.since.unwrap_or(0));
        let (true, Some(catalog), Some(object)) = (filter.follows, filter.catalog, filter.object)
        else {
            let records = self.between(filter, start..end, page.fetch_limit()).await?;
            return Ok(page.page_of(records));
        };
        let mut records = Vec::new();
        for Period { object, ids } in name_history::periods(self.store, catalog, object).await? {
            let wanted = page.fetch_limit() - records.len() as i64;
            let ids = ids.start.max(start)..ids.end.min(end);
            if wanted > 0 && !ids.is_empty() {
                let filter = AuditFilter {
                    object: Some(&object),
                    ..*filter
                };
                records.extend(self.between(&filter, ids, wanted).await?);
            }
        }
        Ok(page.page_of(records))
    }

    /// Returns the newest records within a range of ids that match, each with its id.
    async fn between(
        &self,
        filter: &AuditFilter<'_>,
        ids: Range<Uuid>,
        limit: i64,
    ) -> Result<Vec<(String, AuditEntry)>> {
        // Each case has its own statement, so that the database can use the matching index.
        let sql = match (filter.principal, filter.object) {
            (_, Some(_)) => audit_query!("($3 IS NULL OR principal = $3) AND object = $6"),
            (Some(_), None) => audit_query!("principal = $3 AND $6 IS NULL"),
            (None, None) => audit_query!("$3 IS NULL AND $6 IS NULL"),
        };
        let values = params![
            ids.start,
            ids.end,
            filter.principal,
            filter.catalog,
            filter.action,
            filter.object,
            filter.outcome.map(Outcome::as_str),
            filter.request_id,
            limit
        ];
        let rows = self.store.db().fetch(sql, values).await?;
        Ok(rows.iter().map(record).collect::<DbResult<_>>()?)
    }
}
