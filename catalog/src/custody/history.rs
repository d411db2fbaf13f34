//! What the metadata files in storage say: whether the table is behind, and whether others are among them.

use std::time::Duration;

use nunatak_storage::Location;

use super::{Custodian, Custody, Deed, State, Subject, Verdict, Warrant, keep};
use crate::lineage::{Archive, Branch, Depth, Lineage, MetadataFile, Standing};

/// A commit's file is written before its pointer moves. These are the waits for that, five seconds in all.
const WAITS_FOR_COMMIT_MS: [u64; 7] = [20, 80, 200, 400, 800, 1500, 2000];

impl Custodian {
    /// Requires the pointer to be the head. Returns its lineage, unless there is no metadata to trace.
    pub(super) async fn examine_lineage(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        archive: Option<&Archive>,
        depth: Depth,
    ) -> Verdict<Option<Lineage>> {
        // Where other branches of the catalog commit into the same folder, later files are the rule.
        let has_branches = self.neighbours.are_of_external_catalog() && subject.shares_files();
        let Some(mut pointer) = subject.metadata().filter(|_| !has_branches).cloned() else {
            return Ok(None);
        };
        let listed;
        let archive = match archive {
            Some(archive) => archive,
            None => {
                listed = Archive::around(self.storage(), &pointer.path).await?;
                &listed
            }
        };
        let mut waits = WAITS_FOR_COMMIT_MS.into_iter();
        loop {
            let lineage = Lineage::trace(self.storage(), archive, &pointer, depth).await?;
            let reason = match lineage.standing() {
                Standing::Current => return Ok(Some(lineage)),
                Standing::Behind(branch) if is_own_attempt(deed, subject, branch, &pointer) => {
                    return Ok(Some(lineage));
                }
                Standing::Behind(branch) => {
                    format!(
                        "its pointer is behind storage, which has later commits up to {}",
                        branch.tip.path
                    )
                }
                Standing::Undecided(heads) => {
                    format!("its history has forked, into {}", heads.join(" and "))
                }
            };
            let Some(wait) = waits.next() else {
                return keep(
                    subject,
                    format!(
                        "{reason}. Run `nunatak recover`, or register the right version with overwrite"
                    ),
                );
            };
            tokio::time::sleep(Duration::from_millis(wait)).await;
            if let State::Live(table) = subject.state {
                pointer = table.latest().await?;
            }
        }
    }

    /// Looks for other Iceberg tables in the folders.
    pub(super) async fn look_for_sharers(
        &self,
        subject: &Subject<'_>,
        homes: &[Location],
        archive: &Archive,
        lineage: Option<&Lineage>,
        custody: &mut Custody,
    ) -> Verdict<()> {
        let stranger = match lineage {
            Some(lineage) => lineage
                .strangers
                .first()
                .map(|stranger| match stranger.problem() {
                    Some(problem) => format!(
                        "{} cannot be told from another table's: {problem}",
                        stranger.path
                    ),
                    None => belongs_to_another(&stranger.path),
                }),
            None => self.stranger_to_unread(subject, archive).await?,
        };
        custody.sharer = custody.sharer.take().or(stranger);

        // A table that was dropped and then registered under another name is still the same one.
        let is_own = |file: &String| lineage.is_some_and(|lineage| lineage.has_in_history(file));
        if !self
            .neighbours
            .held_tables_in(homes)
            .await?
            .iter()
            .all(is_own)
        {
            custody.sharer.get_or_insert_with(|| {
                "a dropped table that can still be restored has files there".into()
            });
        }

        Ok(())
    }

    /// For a purge that has already deleted the table's last metadata file, or has no record of it.
    async fn stranger_to_unread(
        &self,
        subject: &Subject<'_>,
        archive: &Archive,
    ) -> Verdict<Option<String>> {
        let tables = Lineage::of_each(self.storage(), archive).await?;
        let mut heads = tables.iter().map(Lineage::pointer);
        let stranger = match subject.state {
            State::Dropped(Warrant::Marked(order)) => {
                heads.find(|head| head.document.uuid() != order.table_uuid.as_deref())
            }
            _ => heads.nth(1),
        };
        Ok(stranger.map(|head| belongs_to_another(&head.path)))
    }
}

/// Whether all that follows the pointer is a commit such as this job's earlier attempt would have left, had it died
/// between writing the file and committing it. Such a commit changes no rows.
fn is_own_attempt(
    deed: Deed,
    subject: &Subject<'_>,
    later: &Branch,
    pointer: &MetadataFile,
) -> bool {
    let (Ok(before), Ok(after)) = (pointer.document.table(), later.tip.document.table()) else {
        return false;
    };
    let is_alike = match deed {
        Deed::ExpireSnapshots => {
            after.current_snapshot_id() == before.current_snapshot_id()
                && after.snapshot_count() < before.snapshot_count()
        }
        Deed::Rewrite => after.current_snapshot().is_some_and(|snapshot| {
            let operation = snapshot
                .summary
                .as_ref()
                .and_then(|summary| summary.get("operation"));
            snapshot.parent_snapshot_id == before.current_snapshot_id()
                && operation.is_some_and(|name| name == "replace")
        }),
        _ => false,
    };
    is_alike
        && later.commit_count() == 1
        && matches!(subject.state, State::Live(table) if table.is_retry())
}

fn belongs_to_another(file: &str) -> String {
    format!("{file} seems to belong to another table in the same folder")
}
