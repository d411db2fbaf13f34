//! The steps of the custody check that read the metadata files in storage. They find out whether
//! the table's pointer is behind, and whether some of the files belong to other tables.

use std::time::Duration;

use nunatak_storage::Location;

use super::deed::Search;
use super::{Custodian, Custody, Deed, State, Subject, Verdict, Warrant, keep};
use crate::lineage::{Archive, Branch, Depth, Lineage, MetadataFile, Standing, Stranger};

/// The pauses, five seconds in all, before a pointer that seems to be behind is looked at again. A
/// commit writes its file before it moves the pointer, so a commit in progress looks the same.
const WAITS_FOR_COMMIT_MS: [u64; 7] = [20, 80, 200, 400, 800, 1500, 2000];

impl Custodian {
    /// In a catalog such as Nessie, other branches commit into the same folder, so later files are
    /// normal and say nothing about this pointer.
    fn has_branches(&self, subject: &Subject<'_>) -> bool {
        self.neighbours.are_of_external_catalog() && subject.shares_files()
    }

    /// Lists the folder of the current metadata file, if the deed's check has a use for it. That
    /// folder may lie outside the table's own.
    pub(super) async fn list_metadata(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
    ) -> Verdict<Archive> {
        let rules = deed.rules();
        let is_traced = rules.lineage.is_some() && !self.has_branches(subject);

        match subject.metadata() {
            Some(file) if is_traced || rules.search == Search::Throughout => {
                Ok(Archive::around(self.storage(), &file.path).await?)
            }
            _ => Ok(Archive::default()),
        }
    }

    /// Refuses the deed unless the table's pointer names the latest commit in storage.
    ///
    /// Returns the pointer's lineage, or `None` if there is no metadata to trace or the catalog has
    /// branches.
    pub(super) async fn check_lineage(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        archive: &Archive,
        depth: Depth,
    ) -> Verdict<Option<Lineage>> {
        if self.has_branches(subject) {
            return Ok(None);
        }
        let Some(mut pointer) = subject.metadata().cloned() else {
            return Ok(None);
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
                let reason = format!(
                    "{reason}. Run `nunatak recover`, or register the right version with overwrite"
                );
                return keep(subject, reason);
            };
            tokio::time::sleep(Duration::from_millis(wait)).await;
            if let State::Live(table) = subject.state {
                pointer = table.latest().await?;
            }
        }
    }

    /// Looks for other Iceberg tables that have files in the table's folders, and records the first
    /// finding in `custody.sharer`.
    pub(super) async fn look_for_sharers(
        &self,
        subject: &Subject<'_>,
        table_folders: &[Location],
        archive: &Archive,
        lineage: Option<&Lineage>,
        custody: &mut Custody,
    ) -> Verdict<()> {
        let stranger = match lineage {
            Some(lineage) => lineage.strangers.first().map(describe_stranger),
            None => self.find_stranger_without_lineage(subject, archive).await?,
        };
        if custody.sharer.is_none() {
            custody.sharer = stranger;
        }

        // A dropped table whose last file is in this table's history is not another table. It is
        // this one, which was dropped and then registered under a new name.
        let is_own = |file: &String| lineage.is_some_and(|lineage| lineage.has_in_history(file));
        let held_tables = self.neighbours.held_tables_in(table_folders).await?;
        if custody.sharer.is_none() && !held_tables.iter().all(is_own) {
            custody.sharer =
                Some("a dropped table that can still be restored has files there".into());
        }
        Ok(())
    }

    /// Looks for another table's metadata when there is no pointer to trace from. That happens to a
    /// purge that has already deleted the table's last metadata file, or has no record of it.
    async fn find_stranger_without_lineage(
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
            // Without a purge order the table's UUID is unknown, so only a second table is proof.
            _ => heads.nth(1),
        };
        Ok(stranger.map(|head| belongs_to_another(&head.path)))
    }
}

/// Whether the only commit after the pointer is one that an earlier attempt at this job could have
/// left, by dying between writing its metadata file and committing it. Such a commit changes no
/// rows, so nothing is lost by ignoring it.
fn is_own_attempt(
    deed: Deed,
    subject: &Subject<'_>,
    later: &Branch,
    pointer: &MetadataFile,
) -> bool {
    let Ok(before) = pointer.document.table() else {
        return false;
    };
    let Ok(after) = later.tip.document.table() else {
        return false;
    };
    let matches_deed = match deed {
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
    matches_deed
        && later.commit_count() == 1
        && matches!(subject.state, State::Live(table) if table.is_retry())
}

fn describe_stranger(stranger: &Stranger) -> String {
    let path = &stranger.path;
    match stranger.problem() {
        Some(problem) => format!("{path} cannot be told from another table's: {problem}"),
        None => belongs_to_another(path),
    }
}

fn belongs_to_another(file: &str) -> String {
    format!("{file} seems to belong to another table in the same folder")
}
