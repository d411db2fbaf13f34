//! The rows of the audit trail.

use nunatak_api_spec::management::{AuditRecord, Outcome};
use nunatak_catalog::{ErrorKind, Page, PageRequest, Result};
use uuid::Uuid;

use super::Store;
use super::db::{DbResult, Row, Transaction, params};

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

pub(super) async fn insert(tx: &mut Transaction, records: &[AuditRecord]) -> DbResult<()> {
    for AuditRecord { timestamp, request_id, principal, action, catalog, object, outcome, detail } in records
    {
        let (principal, catalog, detail) = (principal.as_deref(), catalog.as_deref(), detail.as_deref());
        let values = params![
            id_at(*timestamp),
            *timestamp,
            request_id,
            principal,
            action,
            catalog,
            object,
            outcome.as_str(),
            detail
        ];
        tx.execute("INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)", values).await?;
    }
    Ok(())
}

fn record(row: &Row) -> DbResult<(String, AuditRecord)> {
    let allowed = row.get::<&str>("outcome")? == Outcome::Allowed.as_str();
    let record = AuditRecord {
        timestamp: row.get("time_ms")?,
        request_id: row.get("request_id")?,
        principal: row.get("principal")?,
        action: row.get("action")?,
        catalog: row.get("catalog")?,
        object: row.get("object")?,
        outcome: if allowed { Outcome::Allowed } else { Outcome::Refused },
        detail: row.get("detail")?,
    };
    Ok((row.get::<Uuid>("id")?.to_string(), record))
}

macro_rules! audit_query {
    ($principal:literal) => {
        concat!(
            "SELECT * FROM audit WHERE id >= $1 AND id < $2 AND ",
            $principal,
            " AND ($4 IS NULL OR catalog = $4) AND ($5 IS NULL OR action = $5) AND ($6 IS NULL OR object = $6)
              AND ($7 IS NULL OR outcome = $7) AND ($8 IS NULL OR request_id = $8)
             ORDER BY id DESC LIMIT $9"
        )
    };
}

impl Store {
    pub async fn append_audit(&self, records: &[AuditRecord]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        insert(&mut tx, records).await?;
        tx.commit().await
    }

    /// Newest first.
    pub async fn audit_records(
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
        // Two statements, so that the first can use the index on principals.
        let sql = if filter.principal.is_some() {
            audit_query!("principal = $3")
        } else {
            audit_query!("$3 IS NULL")
        };
        let AuditFilter { principal, catalog, action, object, outcome, request_id, since, .. } = *filter;
        let (start, outcome) = (first_id_at(since.unwrap_or(0)), outcome.map(Outcome::as_str));
        let values =
            params![start, end, principal, catalog, action, object, outcome, request_id, page.fetch_limit()];
        Ok(page.page_of(self.db().fetch(sql, values).await?.iter().map(record).collect::<DbResult<_>>()?))
    }

    pub async fn delete_audit_before(&self, millis: i64) -> Result<()> {
        let any = "SELECT 1 FROM audit WHERE id < $1 LIMIT 1";
        let some = "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id < $1 ORDER BY id LIMIT $2)";
        self.delete_before(first_id_at(millis).into(), [any, some]).await
    }
}
