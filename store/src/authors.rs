//! Finds out from the audit trail who has committed a table's snapshots.
//!
//! The record of a commit has the ids of the snapshots that it added. The trail knows a table only
//! by its name, so the search follows the records of renames back to the table's earlier names.

use nunatak_api_spec::management::AuditedCommit;
use nunatak_catalog::{Name, Page, PageRequest, Result, TableName};
use serde::Deserialize;
use uuid::Uuid;

use crate::Store;
use crate::db::{Row, params};
use crate::records::storable;
use crate::scope::id_before;

/// The search goes back through this many names at most.
const MAX_NAMES: usize = 20;

/// The part of a record's stored target that is not in the API's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AddedSnapshots {
    #[serde(default)]
    snapshot_ids: Vec<i64>,
}

/// The part of the store that reads the commits to one table.
pub struct Authors<'a> {
    store: &'a Store,
    catalog: &'a Name,
}

impl<'a> Authors<'a> {
    pub fn new(store: &'a Store, catalog: &'a Name) -> Self {
        Self { store, catalog }
    }

    /// Returns a page of the commits that added snapshots, newest first. They may include those to
    /// an earlier table of the same name.
    pub async fn commits(
        &self,
        table: &TableName,
        page: &PageRequest,
    ) -> Result<Page<AuditedCommit>> {
        let last_rename = "SELECT id, object FROM audit
                           WHERE action = 'rename-table' AND catalog = $1 AND detail = $2
                             AND id < $3 AND outcome = 'allowed'
                           ORDER BY id DESC LIMIT 1";
        let in_period = r#"SELECT id, principal, time_ms, request_id, target FROM audit
                           WHERE object = $1 AND id > $2 AND id < $3 AND catalog = $4
                             AND target LIKE '%"snapshotIds":[%'
                           ORDER BY id DESC LIMIT $5"#;
        let db = self.store.db();
        let page_end = id_before(page)?;
        let mut object = storable(&format!("table {table}"));
        let mut end = Uuid::max();
        let mut commits = Vec::new();
        for _ in 0..MAX_NAMES {
            let arrival = format!("to {}", object.strip_prefix("table ").unwrap_or(&object));
            let values = params![self.catalog, &arrival, end];
            let rename = db.fetch_optional(last_rename, values).await?;
            let start = match &rename {
                Some(row) => row.get("id")?,
                None => Uuid::nil(),
            };
            let wanted = page.fetch_limit() - commits.len() as i64;
            let values = params![&object, start, end.min(page_end), self.catalog, wanted];
            for row in db.fetch(in_period, values).await? {
                commits.push((row.get::<Uuid>("id")?.to_string(), commit_of(&row)?));
            }
            let is_full = commits.len() as i64 >= page.fetch_limit();
            let Some(rename) = rename.filter(|_| !is_full) else {
                break;
            };
            object = rename.get("object")?;
            end = start;
        }
        Ok(page.page_of(commits))
    }
}

fn commit_of(row: &Row) -> Result<AuditedCommit> {
    let added: AddedSnapshots = row.json("target")?;
    let mut commit = AuditedCommit::default();
    commit.snapshot_ids = added.snapshot_ids.iter().map(i64::to_string).collect();
    commit.principal = row.get("principal")?;
    commit.timestamp = row.get("time_ms")?;
    commit.request_id = row.get("request_id")?;
    Ok(commit)
}
