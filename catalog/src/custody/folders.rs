//! Which folders a deed concerns, and whether another table keeps its log in or around them.

use futures_util::TryStreamExt;
use nunatak_metadata::properties::write_paths;
use nunatak_storage::{DatedFile, Location};

use super::signs::{self, Format, Log};
use super::{Content, Custodian, Custody, Deed, Subject, Verdict, keep};
use crate::ErrorKind;
use crate::lineage::{Archive, MetadataFile};

impl Custodian {
    /// A managed table holds real places. If one has become a link, it leads to something else than the table had.
    pub(super) fn require_no_links(&self, subject: &Subject<'_>) -> crate::Result<()> {
        for folder in subject
            .folders
            .iter()
            .filter(|_| !self.neighbours.are_of_external_catalog())
        {
            if self.storage().resolve(folder)? != *folder {
                return Err(ErrorKind::Forbidden.with(format!(
                    "Folder {folder} has become a link to another place"
                )));
            }
        }
        Ok(())
    }

    /// The real places of the folders that the deed concerns. Any writer can name a folder in its table's metadata, so
    /// only those count that the catalog gives the table.
    pub(super) fn homes(&self, deed: Deed, subject: &Subject<'_>) -> Vec<Location> {
        let given = self.real_places(subject.folders.iter().map(Location::as_str));
        let Some(MetadataFile { document, .. }) = subject.metadata() else {
            return given;
        };
        let named = match deed {
            Deed::Purge => return given,
            // Other tables may share a write path.
            Deed::RemoveOrphans => self.real_places([document.location()]),
            _ => self.real_places(document.locations()),
        };
        named
            .into_iter()
            .filter(|folder| given.iter().any(|own| own.contains(folder)))
            .collect()
    }

    /// The part of the homes in which files may go. An orphan is taken only from where Iceberg's writers put files.
    pub(super) fn reach(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        homes: &[Location],
    ) -> Vec<Location> {
        let (Deed::RemoveOrphans, Some(file)) = (deed, subject.metadata()) else {
            return homes.to_vec();
        };
        let usual = homes
            .iter()
            .flat_map(|home| ["data", "metadata"].map(|name| home.join(name)))
            .flatten();
        let chosen = self.real_places(
            write_paths(file.document.properties())
                .into_iter()
                .flatten(),
        );
        let is_inside = |folder: &Location| {
            homes
                .iter()
                .any(|home| home.contains(folder) && home != folder)
        };
        usual.chain(chosen.into_iter().filter(is_inside)).collect()
    }

    fn real_places<'a>(&self, folders: impl IntoIterator<Item = &'a str>) -> Vec<Location> {
        let real = |folder: &str| {
            self.storage()
                .resolve_for_table(&Location::parse(folder).ok()?)
                .ok()
        };
        folders.into_iter().filter_map(real).collect()
    }

    pub(super) async fn search_around(
        &self,
        subject: &Subject<'_>,
        homes: &[Location],
        custody: &mut Custody,
    ) -> Verdict<()> {
        let mut places = signs::with_enclosing(self.storage(), homes);
        // XTable puts another format's log beside an Iceberg table's data files.
        places.extend(homes.iter().filter_map(|home| home.join("data").ok()));
        let own_format = own_format(subject);
        let is_own = |format, table: &Location| {
            format == own_format && homes.iter().any(|home| home.contains(table))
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

    /// Returns the metadata files that it has come across.
    pub(super) async fn search_throughout(
        &self,
        subject: &Subject<'_>,
        homes: &[Location],
        custody: &Custody,
        visit: &mut (dyn FnMut(DatedFile) + Send),
    ) -> Verdict<Archive> {
        // First, since the metadata may be kept outside the homes.
        let mut archive = match subject.metadata() {
            Some(file) => Archive::around(self.storage(), &file.path).await?,
            None => Archive::default(),
        };
        let is_own = |log: &Log| match own_format(subject) {
            Format::Iceberg => log.sign.format == Format::Iceberg,
            format => log.sign.format == format && homes.contains(&log.table),
        };
        for home in homes {
            let mut files = self.storage().dated_files(home)?;
            while let Some(found) = files.try_next().await? {
                if let Some(log) = signs::log_with(&found.file).filter(|log| !is_own(log)) {
                    return keep_for(subject, &log);
                }
                archive.add(&found.file);
                if custody.covers(&found.file) {
                    visit(found);
                }
            }
        }
        archive.follow_notes(self.storage()).await?;
        Ok(archive)
    }
}

fn own_format(subject: &Subject<'_>) -> Format {
    match subject.content {
        Content::Delta(_) => Format::Delta,
        Content::Iceberg(_) | Content::Unread => Format::Iceberg,
    }
}

fn keep_for<T>(subject: &Subject<'_>, Log { sign, table }: &Log) -> Verdict<T> {
    keep(
        subject,
        format!(
            "the {} log in {table} is that of another table in the same folder",
            sign.title
        ),
    )
}
