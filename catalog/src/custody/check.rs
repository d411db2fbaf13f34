//! The steps of the custody check in the order in which they run, with the cheapest first.

use std::sync::Arc;

use futures_util::future::try_join;
use nunatak_metadata::properties::gc_enabled;
use nunatak_storage::{DatedFile, Location};

use super::deed::Search;
use super::{Custodian, Custody, Deed, Inquiry, LiveTable, State, Subject, Verdict, keep, signs};
use crate::is_managed_folder_name;

impl Custodian {
    /// Checks the conditions that the table's properties and the server's own records can decide.
    pub(super) async fn check_records(&self, deed: Deed, subject: &Subject<'_>) -> Verdict<()> {
        let rules = deed.rules();
        let properties = subject.properties();
        if rules.obeys_gc && properties.is_some_and(|properties| !gc_enabled(properties)) {
            return keep(subject, "it has gc.enabled=false");
        }
        if rules.needs_sole_catalog && subject.shares_files() {
            return keep(
                subject,
                "another catalog, or its catalog's own history, may still need them",
            );
        }
        if rules.needs_own_metadata
            && let Some(program) = properties.and_then(signs::generator)
        {
            let reason = format!(
                "{program} generates its metadata, and another format needs the same files"
            );
            return keep(subject, reason);
        }
        if rules.needs_distance_from_managed && self.neighbours.are_of_external_catalog() {
            for folder in subject.folders {
                let real = self
                    .storage()
                    .resolve(folder)
                    .unwrap_or_else(|_| folder.clone());
                if self.neighbours.has_managed_table_in(&real).await? {
                    return keep(
                        subject,
                        "a table of a managed catalog lies in the same place",
                    );
                }
            }
        }
        Ok(())
    }

    /// Runs every step that the deed's rules ask for.
    pub(super) async fn run_check(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        visit: &mut (dyn FnMut(DatedFile) + Send),
    ) -> Verdict<Custody> {
        let rules = deed.rules();
        self.check_records(deed, subject).await?;
        if let State::Dropped(warrant) = subject.state {
            self.require_no_links(subject)?;
            if !self.is_in_force(warrant, subject.folders).await? {
                return keep(subject, "the purge has been called off");
            }
        }

        let table_folders = self.table_folders(deed, subject);
        let mut custody = Custody {
            eraser: Arc::clone(&self.eraser),
            deed,
            folders: self.deletable_folders(deed, subject, &table_folders),
            checked_file: subject.metadata().map(|file| file.path.clone()),
            sharer: None,
            stray_commits: Vec::new(),
            partition_names: subject.partition_names(),
            unreachable: None,
        };
        let search_around = async {
            if rules.search >= Search::Around {
                self.search_around(subject, &table_folders, &mut custody)
                    .await?;
            }
            Ok(())
        };
        let ((), mut archive) = try_join(search_around, self.list_metadata(deed, subject)).await?;
        if rules.search == Search::Throughout {
            self.search_throughout(subject, &table_folders, &mut custody, &mut archive, visit)
                .await?;
        }

        if let Some(depth) = rules.lineage {
            let lineage = self.check_lineage(deed, subject, &archive, depth).await?;
            if let Some(lineage) = &lineage {
                custody.stray_commits = lineage.stray_commits().map(str::to_owned).collect();
            }
            if rules.search == Search::Throughout {
                self.look_for_sharers(
                    subject,
                    &table_folders,
                    &archive,
                    lineage.as_ref(),
                    &mut custody,
                )
                .await?;
            }
        }

        // Two deeds can go ahead in a folder that another Iceberg table shares. A purge then
        // deletes only the files that the table's metadata names, and a rewrite deletes nothing.
        let tolerates_sharer = matches!(deed, Deed::Purge | Deed::Rewrite);
        if !tolerates_sharer && let Some(reason) = &custody.sharer {
            return keep(subject, reason);
        }
        if rules.needs_distance_from_external {
            self.ask_external_catalogs(deed, subject, &table_folders)
                .await?;
        }
        if deed == Deed::RemoveOrphans
            && let State::Live(table) = subject.state
        {
            check_writable(subject, table).await?;
        }
        Ok(custody)
    }

    /// Refuses the deed if an external catalog has a table in the same folders.
    ///
    /// The answer can cost a pass through a whole external catalog, and maintenance policies check
    /// every table again and again. So deeds other than a purge skip the question for a table that
    /// is itself external, and for one whose folders have names that a managed catalog generated.
    async fn ask_external_catalogs(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        table_folders: &[Location],
    ) -> Verdict<()> {
        let inquiry = if deed == Deed::Purge {
            Inquiry::Owning
        } else {
            Inquiry::Keeping
        };
        let has_generated_folders = table_folders
            .iter()
            .all(|folder| is_managed_folder_name(folder.name()));
        if inquiry == Inquiry::Keeping
            && (has_generated_folders || self.neighbours.are_of_external_catalog())
        {
            return Ok(());
        }
        if self.has_external_table_in(table_folders, inquiry).await? {
            keep(
                subject,
                "a table of an external catalog lies in the same place",
            )
        } else {
            Ok(())
        }
    }
}

/// Refuses the deed if the table's catalog takes no commits to it.
///
/// Such a catalog may only mirror another one. It may learn of commits late, and then files that
/// are in use would look like orphans.
async fn check_writable(subject: &Subject<'_>, table: &dyn LiveTable) -> Verdict<()> {
    let Err(error) = table.check_writable().await else {
        return Ok(());
    };
    let is_refusal = !error.kind.is_server_failure() && !error.kind.is_missing_name();
    if !is_refusal {
        return Err(error.into());
    }
    let reason =
        format!("its catalog takes no commits to it, so another may be in charge of it. {error}");
    keep(subject, reason)
}
