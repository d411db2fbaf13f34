//! What expiry and orphan removal share: finding the files that a table needs, while the job's
//! progress moves and its memory stays within the budget.

use std::time::Duration;

use nunatak_catalog::custody::Custody;
use nunatak_catalog::memory::Share;
use nunatak_catalog::{Error, Result};
use nunatak_manifests::Reachable;

use super::Journal;
use super::table::{Table, Version};

/// How often the progress is brought up to date while files are being read.
pub(super) const REPORT_EVERY: Duration = Duration::from_millis(500);

/// Runs `work`, which adds snapshots to `reachable`, and reports how far it has got. Fails if a
/// snapshot cannot be read, because any file might then be in use.
pub(super) async fn read_snapshots(
    reachable: &Reachable<'_>,
    journal: &mut Journal<'_>,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let unread = |error: Error| {
        error.kind.with(format!(
            "No more is deleted, since a snapshot cannot be read. {error}"
        ))
    };
    let progress = || {
        let read = reachable.files_read();
        format!("Reading the snapshots that stay: {read} file(s) read")
    };
    with_progress(journal, progress, work)
        .await?
        .map_err(unread)
}

/// Runs `work`, and keeps storing what `progress` says of it. If the job is cancelled, `work` is
/// dropped wherever it is.
pub(super) async fn with_progress<T>(
    journal: &mut Journal<'_>,
    progress: impl Fn() -> String,
    work: impl Future<Output = T>,
) -> Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(REPORT_EVERY, &mut work).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) => journal.report_progress(progress()).await?,
        }
    }
}

/// Adds every file that a version of the table needs to `reachable`.
pub(super) async fn add_version(
    version: &Version,
    reachable: &Reachable<'_>,
    journal: &mut Journal<'_>,
) -> Result<()> {
    let work = reachable.add_table(version.document(), &version.metadata.path);
    read_snapshots(reachable, journal, work).await
}

/// Reloads the table, and adds every file that its latest version needs to `reachable`.
pub(super) async fn add_latest(
    table: &Table<'_>,
    custody: &mut Custody,
    reachable: &Reachable<'_>,
    journal: &mut Journal<'_>,
) -> Result<Version> {
    let latest = table.reload(custody).await?;
    add_version(&latest, reachable, journal).await?;
    Ok(latest)
}

/// Waits for more memory after the job has run out, and readies its record for a new start.
pub(super) async fn start_over(share: &mut Share, journal: &mut Journal<'_>) -> Result<()> {
    journal.forget_findings();
    journal
        .run_cancellable("Waiting for memory".into(), share.wait_for_more())
        .await
}
