//! Copies a whole SQLite database into an empty PostgreSQL one.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use serde_json::{Map, Value};
use sqlx::sqlite::SqliteRow;
use sqlx::{Column, Executor, Row, TypeInfo, ValueRef};

use crate::Store;
use crate::db::OpenTransaction;
use crate::migrate::BAR_VERSIONS_WITHOUT_RESTRICTIONS;

const ROWS_PER_INSERT: usize = 1000;

/// A database table, with the statements that read it from SQLite and write it to PostgreSQL.
struct Table {
    name: &'static str,
    select: &'static str,
    insert: &'static str,
}

macro_rules! tables {
    ($($name:literal $($order:literal)?),+) => {
        [$(Table {
            name: $name,
            select: concat!("SELECT * FROM ", $name, $(" ", $order)?),
            insert: concat!(
                "INSERT INTO ", $name,
                " SELECT * FROM jsonb_populate_recordset(NULL::", $name, ", $1::jsonb)"
            ),
        }),+]
    };
}

/// Every table to copy. Each comes after the tables that it refers to, and each namespace after its
/// parent.
const TABLES: &[Table] = &tables![
    "server_state", "catalogs", "namespaces" "ORDER BY length(ancestors)", "tabulars", "policies",
    "location_claims", "jobs", "imports", "import_items", "principals", "principal_roles",
    "principal_role_members", "catalog_roles", "catalog_role_holders", "grants", "audit",
    "request_keys", "scan_plans", "metrics_reports", "maintenance", "policy_attachments",
    "policy_runs", "dropped", "dropped_grants", "dropped_attachments", "event_state", "webhooks",
    "announced_changes", "console_sessions", "recoveries", "recovery_items", "table_health",
    "inspected_catalogs", "hindrances", "job_outcomes", "cleaned_tables", "vouched_views"
];

/// Why a database was not copied.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the copy goes from SQLite to PostgreSQL")]
    Direction,
    #[error("a server has already been started on the PostgreSQL database; give an empty one")]
    TargetInUse,
    #[error("the database has a table {0}, which this version cannot copy")]
    UnknownTable(String),
    #[error("nothing was copied: {0}")]
    Database(#[from] sqlx::Error),
}

impl Store {
    /// Copies every row to `target` in one transaction, and returns the number of rows.
    pub async fn copy_to(&self, target: &Self) -> Result<u64, CopyError> {
        let reading = self.db().begin().await.map_err(sqlx::Error::from)?;
        let writing = target.db().begin().await.map_err(sqlx::Error::from)?;
        let OpenTransaction::Sqlite(mut from) = reading.open else {
            return Err(CopyError::Direction);
        };
        let OpenTransaction::Postgres(mut lease) = writing.open else {
            return Err(CopyError::Direction);
        };
        let to = lease.connection()?;
        // A large copy can take longer than the session's usual limits allow.
        to.execute(
            "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0",
        )
        .await?;
        let names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '*sql*'";
        let names: Vec<String> = sqlx::query_scalar(names).fetch_all(&mut *from).await?;
        if let Some(unknown) = names
            .into_iter()
            .find(|name| TABLES.iter().all(|table| table.name != name))
        {
            return Err(CopyError::UnknownTable(unknown));
        }
        let deleted = sqlx::query("DELETE FROM server_state WHERE NOT bootstrapped")
            .execute(&mut *to)
            .await?;
        if deleted.rows_affected() == 0 {
            return Err(CopyError::TargetInUse);
        }

        let mut copied = 0;
        for Table {
            name,
            select,
            insert,
        } in TABLES
        {
            let ids = "SELECT attname::text
                       FROM pg_attribute
                       WHERE attrelid = $1::regclass AND atttypid = 'uuid'::regtype";
            let ids: BTreeSet<String> = sqlx::query_scalar(ids)
                .bind(name)
                .fetch_all(&mut *to)
                .await?
                .into_iter()
                .collect();
            let mut batches = sqlx::query(*select)
                .fetch(&mut *from)
                .try_chunks(ROWS_PER_INSERT);
            while let Some(rows) = batches.try_next().await.map_err(|error| error.1)? {
                let rows: Value = rows
                    .iter()
                    .map(|row| as_json(row, &ids))
                    .collect::<sqlx::Result<_>>()?;
                copied += sqlx::query(*insert)
                    .bind(rows.to_string())
                    .execute(&mut *to)
                    .await?
                    .rows_affected();
            }
        }
        to.execute(BAR_VERSIONS_WITHOUT_RESTRICTIONS).await?;
        to.execute("COMMIT").await?;
        lease.release();
        Ok(copied)
    }
}

/// Converts each value to the text that PostgreSQL reads for its column. SQLite holds both ids and
/// bytes as blobs, so `id_columns` tells them apart.
fn as_json(row: &SqliteRow, id_columns: &BTreeSet<String>) -> sqlx::Result<Map<String, Value>> {
    let field = |column: &sqlx::sqlite::SqliteColumn| {
        let name = column.name();
        let value = row.try_get_raw(column.ordinal())?;
        let json = match value.type_info().name() {
            _ if value.is_null() => Value::Null,
            "BLOB" => {
                let hex: String = row
                    .try_get::<&[u8], _>(name)?
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect();
                let prefix = if id_columns.contains(name) { "" } else { "\\x" };
                format!("{prefix}{hex}").into()
            }
            _ => row.try_get_unchecked::<String, _>(name)?.into(),
        };
        Ok((name.to_owned(), json))
    };
    row.columns().iter().map(field).collect()
}
