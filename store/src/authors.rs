//! Finds out from the audit trail who has committed a table's snapshots.
//!
//! The record of a commit has the ids of the snapshots that it added.

use nunatak_api_spec::management::AuditedCommit;
use nunatak_catalog::{Name, Page, PageRequest, Result, TableName};
use serde::Deserialize;
use uuid::Uuid;

use crate::Store;
use crate::db::{Row, params};
use crate::name_history::{self, Period};
use crate::records::storable;
use crate::scope::id_before;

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
        let sql = r#"SELECT id, principal, time_ms, request_id, target FROM audit
                     WHERE object = $1 AND id >= $2 AND id < $3 AND catalog = $4
                       AND target LIKE '%"snapshotIds":[%'
                     ORDER BY id DESC LIMIT $5"#;
        let page_end = id_before(page)?;
        let object = storable(&format!("table {table}"));
        let mut periods = name_history::periods(self.store, self.catalog.as_str(), &object).await?;
        // The table may have been unregistered and registered again, with the same snapshots.
        if let Some(oldest) = periods.last_mut() {
            oldest.ids.start = Uuid::nil();
        }
        let mut commits = Vec::new();
        for Period { object, ids } in periods {
            let wanted = page.fetch_limit() - commits.len() as i64;
            if wanted == 0 {
                break;
            }
            let values = params![
                &object,
                ids.start,
                ids.end.min(page_end),
                self.catalog,
                wanted
            ];
            for row in self.store.db().fetch(sql, values).await? {
                commits.push((row.get::<Uuid>("id")?.to_string(), commit_of(&row)?));
            }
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
