//! The rows of the audit trail.

use nunatak_api_spec::management::{AuditRecord, Outcome};
use nunatak_catalog::{ErrorKind, Page, PageRequest, Result};
use uuid::Uuid;

use super::db::{DbResult, Row, Sql, Transaction, params, to_json};
use super::{DELETE_BATCH, Store, events};

/// A field that is `None` matches everything.
#[derive(Debug, Default)]
pub struct AuditFilter<'a> {
    pub principal: Option<&'a str>,
    pub catalog: Option<&'a str>,
    pub action: Option<&'a str>,
    pub object: Option<&'a str>,
    pub outcome: Option<Outcome>,
    pub request_id: Option<&'a str>,
    /// Inclusive, in milliseconds.
    pub since: Option<i64>,
    /// Exclusive.
    pub until: Option<i64>,
}

/// The lowest id that a record of this time can have.
fn first_id_at(millis: i64) -> Uuid {
    Uuid::from_u128(u128::from(millis.clamp(0, (1 << 48) - 1).unsigned_abs()) << 80)
}

/// An id in the order of the record's time. Within a millisecond, this process's ids keep rising.
fn id_at(millis: i64) -> Uuid {
    Uuid::from_u128(first_id_at(millis).as_u128() | (Uuid::now_v7().as_u128() & ((1 << 80) - 1)))
}

macro_rules! insert_arriving {
    ($arrival:literal) => {
        concat!(
            "INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, ",
            $arrival,
            ", NULL, $10)"
        )
    };
}

/// The records of changes are events too. See `events`.
pub(super) async fn insert_changes(tx: &mut Transaction, records: &[AuditRecord]) -> DbResult<()> {
    let sql = Sql {
        postgres: insert_arriving!("nextval('audit_arrivals')"),
        sqlite: insert_arriving!(
            "(SELECT COALESCE(MAX(arrival), 0) + 1 FROM audit WHERE arrival IS NOT NULL)"
        ),
    };
    insert(tx, sql, records).await
}

async fn insert(tx: &mut Transaction, sql: Sql, records: &[AuditRecord]) -> DbResult<()> {
    for AuditRecord {
        timestamp,
        request_id,
        principal,
        action,
        catalog,
        object,
        outcome,
        detail,
        target,
    } in records
    {
        let principal = principal.as_deref();
        let catalog = catalog.as_deref();
        let detail = detail.as_deref();
        let target = target.as_ref().map(to_json).transpose()?;
        let values = params![
            id_at(*timestamp),
            *timestamp,
            request_id,
            principal,
            action,
            catalog,
            object,
            outcome.as_str(),
            detail,
            target.as_deref()
        ];
        tx.execute(sql, values).await?;
    }
    Ok(())
}

/// With its id.
pub(super) fn record(row: &Row) -> DbResult<(String, AuditRecord)> {
    let allowed = row.get::<&str>("outcome")? == Outcome::Allowed.as_str();
    let record = AuditRecord {
        timestamp: row.get("time_ms")?,
        request_id: row.get("request_id")?,
        principal: row.get("principal")?,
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

/// An event stays until it has its number, and every webhook has got it.
macro_rules! expired {
    () => {
        "FROM audit WHERE id < $1 AND arrival IS NULL AND COALESCE(event_number <= (SELECT MIN(delivered) FROM webhooks), TRUE)"
    };
}

impl Store {
    pub async fn append_audit(&self, records: &[AuditRecord]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        insert(&mut tx, insert_arriving!("NULL").into(), records).await?;
        tx.commit().await
    }

    pub async fn delete_audit_before(&self, millis: i64) -> Result<()> {
        let end = first_id_at(millis);
        let any = concat!("SELECT 1 ", expired!(), " LIMIT 1");
        let some = concat!(
            "DELETE FROM audit WHERE id IN (SELECT id ",
            expired!(),
            " ORDER BY id LIMIT $2) RETURNING event_number"
        );
        while self.db().fetch_optional(any, params![end]).await?.is_some() {
            let mut tx = self.db().begin().await?;
            let mut last_event = None;
            for row in tx.fetch(some, params![end, DELETE_BATCH]).await? {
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

    /// Newest first.
    pub async fn records(
        &self,
        filter: &AuditFilter<'_>,
        page: &PageRequest,
    ) -> Result<Page<AuditRecord>> {
        let mut end = filter.until.map_or(Uuid::max(), first_id_at);
        if !page.after.is_empty() {
            let last = page
                .after
                .parse()
                .map_err(|_| ErrorKind::BadRequest.with("The pageToken is for another listing"))?;
            end = Ord::min(end, last);
        }
        // A statement for each index.
        let sql = match (filter.principal, filter.object) {
            (_, Some(_)) => audit_query!("($3 IS NULL OR principal = $3) AND object = $6"),
            (Some(_), None) => audit_query!("principal = $3 AND $6 IS NULL"),
            (None, None) => audit_query!("$3 IS NULL AND $6 IS NULL"),
        };
        let AuditFilter {
            principal,
            catalog,
            action,
            object,
            outcome,
            request_id,
            since,
            ..
        } = *filter;
        let start = first_id_at(since.unwrap_or(0));
        let outcome = outcome.map(Outcome::as_str);
        let values = params![
            start,
            end,
            principal,
            catalog,
            action,
            object,
            outcome,
            request_id,
            page.fetch_limit()
        ];
        Ok(page.page_of(
            self.store
                .db()
                .fetch(sql, values)
                .await?
                .iter()
                .map(record)
                .collect::<DbResult<_>>()?,
        ))
    }
}
