//! The questions of the check, in their order: the cheap ones first.

use std::sync::Arc;

use nunatak_metadata::properties::gc_enabled;
use nunatak_storage::{DatedFile, Location};

use super::deed::Search;
use super::{Custodian, Custody, Deed, Inquiry, LiveTable, State, Subject, Verdict, keep, signs};
use crate::is_managed_folder_name;
use crate::lineage::Lineage;

impl Custodian {
    pub(super) async fn examine_records(&self, deed: Deed, subject: &Subject<'_>) -> Verdict<()> {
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
        if let Some(program) = properties
            .and_then(signs::generator)
            .filter(|_| rules.needs_own_metadata)
        {
            return keep(
                subject,
                format!(
                    "{program} generates its metadata, and another format needs the same files"
                ),
            );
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

    pub(super) async fn examine(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        visit: &mut (dyn FnMut(DatedFile) + Send),
    ) -> Verdict<Custody> {
        let rules = deed.rules();
        self.examine_records(deed, subject).await?;
        if let State::Dropped(warrant) = subject.state {
            self.require_no_links(subject)?;
            if !self.is_in_force(warrant, subject.folders).await? {
                return keep(subject, "the purge has been called off");
            }
        }
        let homes = self.homes(deed, subject);
        let mut custody = Custody {
            eraser: Arc::clone(&self.eraser),
            deed,
            folders: self.reach(deed, subject, &homes),
            checked_file: subject.metadata().map(|file| file.path.clone()),
            sharer: None,
            stray_commits: Vec::new(),
        };
        if rules.search >= Search::Around {
            self.search_around(subject, &homes, &mut custody).await?;
        }
        let mut archive = None;
        if rules.search == Search::Throughout {
            archive = Some(
                self.search_throughout(subject, &homes, &custody, visit)
                    .await?,
            );
        }
        if let Some(depth) = rules.lineage {
            let lineage = self
                .examine_lineage(deed, subject, archive.as_ref(), depth)
                .await?;
            custody.stray_commits = lineage
                .iter()
                .flat_map(Lineage::stray_commits)
                .map(str::to_owned)
                .collect();
            if let Some(archive) = &archive {
                self.look_for_sharers(subject, &homes, archive, lineage.as_ref(), &mut custody)
                    .await?;
            }
        }
        match (&custody.sharer, deed) {
            // A purge can still take what the metadata names, and a rewrite takes nothing.
            (None, _) | (_, Deed::Purge | Deed::Rewrite) => {}
            (Some(reason), _) => return keep(subject, reason),
        }
        if rules.needs_distance_from_external {
            self.ask_external_catalogs(deed, subject, &homes).await?;
        }
        if let (Deed::RemoveOrphans, State::Live(table)) = (deed, subject.state) {
            check_writable(subject, table).await?;
        }
        Ok(custody)
    }

    /// The question can cost a pass through a whole external catalog, and policies ask about every table again and
    /// again. So only a purge asks about an external table, or about a folder whose name was made up for its table.
    async fn ask_external_catalogs(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        homes: &[Location],
    ) -> Verdict<()> {
        let inquiry = if deed == Deed::Purge {
            Inquiry::Owning
        } else {
            Inquiry::Keeping
        };
        let is_made_up = homes.iter().all(|home| is_managed_folder_name(home.name()));
        if inquiry == Inquiry::Keeping && (is_made_up || self.neighbours.are_of_external_catalog())
        {
            return Ok(());
        }
        if self.has_external_table_in(homes, inquiry).await? {
            keep(
                subject,
                "a table of an external catalog lies in the same place",
            )
        } else {
            Ok(())
        }
    }
}

/// A catalog that only mirrors another's tables may be shown their commits late, and so not know of files in use.
async fn check_writable(subject: &Subject<'_>, table: &dyn LiveTable) -> Verdict<()> {
    match table.check_writable().await {
        Err(error) if error.kind.wire_form().0 < 500 && !error.kind.is_missing_name() => keep(
            subject,
            format!(
                "its catalog takes no commits to it, so another may be in charge of it. {error}"
            ),
        ),
        outcome => Ok(outcome?),
    }
}
