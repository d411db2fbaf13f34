//! Works out which folders a deed concerns, and searches them for the logs of other tables.

use futures_util::TryStreamExt;
use nunatak_metadata::properties::write_paths;
use nunatak_storage::{DatedFile, Listed, Location};

use super::signs::{self, Format, Log};
use super::{Content, Custodian, Custody, Deed, Subject, Unreachable, Verdict, keep};
use crate::ErrorKind;
use crate::lineage::{Archive, MetadataFile};

impl Custodian {
    /// Fails if a folder of a managed table has become a symbolic link.
    ///
    /// A managed catalog records real paths. If one of them now resolves to another path, it leads
    /// to files that were never the table's.
    pub(super) fn require_no_links(&self, subject: &Subject<'_>) -> crate::Result<()> {
        if self.neighbours.are_of_external_catalog() {
            return Ok(());
        }
        for folder in subject.folders {
            if self.storage().resolve(folder)? != *folder {
                let message = format!("Folder {folder} has become a link to another place");
                return Err(ErrorKind::Forbidden.with(message));
            }
        }
        Ok(())
    }

    /// Returns the real paths of the table's folders that the deed concerns.
    ///
    /// Any writer can name any folder in a table's metadata. So a folder from the metadata counts
    /// only if it lies within one that the catalog gives the table.
    pub(super) fn table_folders(&self, deed: Deed, subject: &Subject<'_>) -> Vec<Location> {
        let given = self.real_paths(subject.folders.iter().map(Location::as_str));
        let Some(MetadataFile { document, .. }) = subject.metadata() else {
            return given;
        };
        let named = match deed {
            Deed::Purge => return given,
            // Other tables may share a write path, so orphans are sought only in the table's
            // location.
            Deed::RemoveOrphans => self.real_paths([document.location()]),
            _ => self.real_paths(document.locations()),
        };
        named
            .into_iter()
            .filter(|folder| given.iter().any(|own| own.contains(folder)))
            .collect()
    }

    /// Returns the folders in which the deed may delete.
    ///
    /// For most deeds these are all of `table_folders`. Orphans are deleted only where Iceberg's
    /// writers put files: in `data`, in `metadata`, and in write paths below the table's location.
    pub(super) fn deletable_folders(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        table_folders: &[Location],
    ) -> Vec<Location> {
        let file = match subject.metadata() {
            Some(file) if deed == Deed::RemoveOrphans => file,
            _ => return table_folders.to_vec(),
        };
        let default_folders = table_folders
            .iter()
            .flat_map(|folder| ["data", "metadata"].map(|name| folder.join(name)))
            .flatten();
        let configured = write_paths(file.document.properties())
            .into_iter()
            .flatten();
        let is_strictly_inside = |path: &Location| {
            table_folders
                .iter()
                .any(|folder| folder.contains(path) && folder != path)
        };
        let write_folders = self
            .real_paths(configured)
            .into_iter()
            .filter(is_strictly_inside);
        default_folders.chain(write_folders).collect()
    }

    /// Resolves links, and leaves out any folder that is malformed or that a table may not own.
    fn real_paths<'a>(&self, folders: impl IntoIterator<Item = &'a str>) -> Vec<Location> {
        let real_path = |folder: &str| {
            let location = Location::parse(folder).ok()?;
            self.storage().resolve_for_table(&location).ok()
        };
        folders.into_iter().filter_map(real_path).collect()
    }

    /// Looks for another table's log in the table's folders and in those that enclose them.
    ///
    /// An Iceberg table that lies inside another Iceberg table is recorded in `custody.sharer`,
    /// since some deeds can still go ahead there. Any other log refuses the deed.
    pub(super) async fn search_around(
        &self,
        subject: &Subject<'_>,
        table_folders: &[Location],
        custody: &mut Custody,
    ) -> Verdict<()> {
        let mut places = signs::with_enclosing(self.storage(), table_folders);
        // XTable puts another format's log beside an Iceberg table's data files.
        places.extend(
            table_folders
                .iter()
                .filter_map(|folder| folder.join("data").ok()),
        );
        let own_format = format_of(subject);
        let is_own = |format, table: &Location| {
            format == own_format && table_folders.iter().any(|folder| folder.contains(table))
        };
        for log in signs::logs_at(self.storage(), &places, is_own).await? {
            if log.sign.format != Format::Iceberg || own_format != Format::Iceberg {
                return keep_for(subject, &log);
            }
            custody.sharer = Some(format!(
                "its folder lies inside another table, at {}",
                log.table
            ));
        }
        Ok(())
    }

    /// Lists everything below the table's folders, and refuses the deed if it finds another
    /// format's log or a second Delta log.
    ///
    /// It adds the Iceberg metadata files that it finds to `archive`. They may be of several
    /// tables, which only their lineage can tell apart.
    pub(super) async fn search_throughout(
        &self,
        subject: &Subject<'_>,
        table_folders: &[Location],
        custody: &mut Custody,
        archive: &mut Archive,
        visit: &mut (dyn FnMut(DatedFile) + Send),
    ) -> Verdict<()> {
        let is_own = |log: &Log| match format_of(subject) {
            Format::Iceberg => log.sign.format == Format::Iceberg,
            format => log.sign.format == format && table_folders.contains(&log.table),
        };
        for folder in table_folders {
            let mut files = self.storage().listing(folder)?;
            while let Some(listed) = files.try_next().await? {
                let found = match listed {
                    Listed::File(found) => found,
                    Listed::Unreachable(example) => {
                        let none = Unreachable { count: 0, example };
                        custody.unreachable.get_or_insert(none).count += 1;
                        continue;
                    }
                };
                if let Some(log) = signs::log_with(&found.file).filter(|log| !is_own(log)) {
                    return keep_for(subject, &log);
                }
                archive.add(&found.file).await?;
                if custody.covers(&found.file) {
                    visit(found);
                }
            }
        }
        archive.follow_notes(self.storage()).await?;
        Ok(())
    }
}

fn format_of(subject: &Subject<'_>) -> Format {
    match subject.content {
        Content::Delta(_) => Format::Delta,
        Content::Iceberg(_) | Content::Unread => Format::Iceberg,
    }
}

/// Refuses the deed because another table's log was found.
fn keep_for<T>(subject: &Subject<'_>, log: &Log) -> Verdict<T> {
    let reason = format!(
        "the {} log in {} is that of another table in the same folder",
        log.sign.title, log.table
    );
    keep(subject, reason)
}
