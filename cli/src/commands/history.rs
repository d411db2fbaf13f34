//! `nunatak history`, which lists a table's snapshots and who has committed them.

use std::collections::HashMap;

use clap::Args;
use nunatak_api_spec::management::AuditedCommit;
use nunatak_catalog::url_segment;
use nunatak_text::display;
use reqwest::StatusCode;
use serde::Serialize;

use super::describe::{count, load_table, size};
use crate::client::Client;
use crate::error::Result;
use crate::examples;
use crate::full_name::{FullName, TABLE_NAME};
use crate::output::{optional, remark};
use crate::present::overview::Snapshot;
use crate::reply::Page;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&["history lake.shop.orders --limit 5"]))]
pub struct HistoryArgs {
    #[arg(id = TABLE_NAME)]
    table: String,
    /// How many to show
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    snapshot: Snapshot,
    /// Who has committed the snapshot, if the audit trail knows.
    principal: Option<String>,
}

pub async fn run(args: HistoryArgs) -> Result<()> {
    let Session { client, output } = args.session.log_in().await?;
    let name = FullName::parse(&args.table)?;
    let snapshots = load_table(&client, &name).await?.snapshots.into_iter();
    let row = |snapshot| Row {
        snapshot,
        principal: None,
    };
    let mut rows: Vec<_> = snapshots.take(args.limit).map(row).collect();
    match add_principals(&client, &name, &mut rows).await {
        // An older server has no such route.
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => {}
        Err(error) => remark(&format!("Who made each commit is not shown: {error}")),
        Ok(()) => {}
    }
    let headings = [
        "snapshot",
        "time (UTC)",
        "operation",
        "added",
        "removed",
        "rows",
        "size",
        "refs",
        "by",
    ];
    output.list(&rows, headings, |row| {
        let snapshot = &row.snapshot;
        [
            snapshot.id.clone(),
            display::time(snapshot.timestamp_ms),
            optional(&snapshot.operation),
            count(snapshot.added_records),
            count(snapshot.deleted_records),
            count(snapshot.total_records),
            size(snapshot.total_bytes),
            snapshot.refs.join(", "),
            optional(&row.principal),
        ]
    });
    Ok(())
}

/// Reads the table's commits from the audit trail, newest first, until it has those of all rows.
async fn add_principals(client: &Client, name: &FullName, rows: &mut [Row]) -> Result<()> {
    let mut unknown: HashMap<_, _> = rows
        .iter_mut()
        .map(|row| (row.snapshot.id.as_str(), &mut row.principal))
        .collect();
    let path = format!("{}/commits?pageSize=1000", name.management_path("tables"));
    let mut next = Some(String::new());
    while let Some(token) = next.filter(|_| !unknown.is_empty()) {
        let page_path = format!("{path}&pageToken={}", url_segment(&token));
        let page: Page<AuditedCommit> = client.get(&page_path).await?;
        for commit in &page.items {
            for id in &commit.snapshot_ids {
                if let Some(principal) = unknown.remove(id.as_str()) {
                    principal.clone_from(&commit.principal);
                }
            }
        }
        next = page.next_page_token;
    }
    Ok(())
}
