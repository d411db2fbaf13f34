//! Compares the pointer of one table or view with the metadata files in storage.

use std::sync::Arc;

use nunatak_api_spec::management::{RecoveryItem, RecoveryOutcome as Outcome};
use nunatak_catalog::lineage::{Archive, CommitId, Depth, Lineage, MetadataFile, Standing};
use nunatak_catalog::{Document, Error, ErrorKind, Result, Snapshots, is_fresh_folder_name};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::Location;
use nunatak_store::KnownTable;

use super::Run;
use super::case::{Case, Finding, Transactions, item, transactions_among};
use crate::jobs::is_outage;

/// The reason that is reported when several files could be a table's head.
pub(super) const AMBIGUOUS: &str = "Storage does not say which of these is its head";

/// What a catalog says of a table now.
struct Entry {
    /// The metadata file that the pointer names.
    file: String,
    /// The table's folders. The list is empty in an external catalog.
    folders: Vec<Location>,
    /// The catalog that the table was imported from, if that has not released it yet.
    source: Option<String>,
}

/// Separates the two kinds of error. An outage becomes the outer error, which ends the attempt. Any
/// other error concerns only one table, and stays in the inner result to become a finding.
fn propagate_outage<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if is_outage(&error) => Err(error),
        outcome => Ok(outcome),
    }
}

fn unreadable(table: &KnownTable, file: Option<&str>, error: Error) -> Case {
    let finding = Finding::Unreadable {
        file: file.map(str::to_owned),
        reason: error.message,
    };
    Case::new(table.kind, &table.name, finding)
}

impl Run<'_> {
    /// Lists the table's metadata files and examines it. The listing is returned too, for
    /// [`Self::second_look`]. Returns `None` if the table has been dropped meanwhile.
    pub(super) async fn first_look(&self, table: &KnownTable) -> Result<Option<(Case, Archive)>> {
        let listed = async {
            let Some(entry) = self.entry(table).await? else {
                return Ok(None);
            };
            let archive = Archive::around(self.custodian.storage(), &entry.file).await?;
            Ok(Some((archive, entry)))
        };
        match propagate_outage(listed.await)? {
            Ok(Some((archive, entry))) => {
                let case = self.examine(table, &entry, &archive).await?;
                Ok(Some((case, archive)))
            }
            Ok(None) => Ok(None),
            Err(error) => Ok(Some((unreadable(table, None, error), Archive::default()))),
        }
    }

    /// Compares the pointer as it is now with the files that the first look listed. A commit that
    /// was in progress then has ended by now, so a pointer that is still behind those files has
    /// really lost commits. Returns `None` if the table has been dropped meanwhile.
    pub(super) async fn second_look(
        &self,
        first: &Case,
        archive: &Archive,
    ) -> Result<Option<Case>> {
        let table = KnownTable {
            kind: first.kind,
            name: first.name.clone(),
        };
        let entry = match propagate_outage(self.entry(&table).await)? {
            Ok(Some(entry)) => entry,
            Ok(None) => return Ok(None),
            Err(_) => return Ok(Some(first.clone())),
        };
        if matches!(first.finding, Finding::Unreadable { file: None, .. }) {
            return Ok(Some(first.clone()));
        }
        let mut case = self.examine(&table, &entry, archive).await?;
        if let Finding::Behind { head, .. } = &case.finding {
            // If a new listing leads to another head, a writer is still at work.
            let present = Archive::around(self.custodian.storage(), &entry.file).await?;
            let again = self.examine(&table, &entry, &present).await?;
            if !matches!(&again.finding, Finding::Behind { head: same, .. } if same == head) {
                case.give_up(
                    "Something is writing to its folder; recover again once that has stopped",
                );
            }
        }
        // A revived table is live again, so the markers of its purge must go.
        let is_revived = case
            .remarks
            .iter()
            .any(|remark| remark.outcome == Outcome::Revived);
        if is_revived && !self.request.dry_run {
            for folder in &entry.folders {
                self.custodian.call_off_all(folder).await?;
            }
        }
        Ok(Some(case))
    }

    /// Asks the catalog about the table. Returns `None` if the catalog no longer has it.
    async fn entry(&self, KnownTable { kind, name }: &KnownTable) -> Result<Option<Entry>> {
        if self.is_managed() {
            let resolved = self.catalog.look_up_table(name).await?;
            let row = resolved.row.filter(|row| row.entry.kind == *kind);
            return Ok(row.map(|row| Entry {
                file: row.entry.pointer.file,
                folders: row.entry.folders,
                source: row.origin.map(|origin| origin.catalog),
            }));
        }
        let backend = self.catalog.backend_to_read(None).await?;
        match backend.load(*kind, name, Snapshots::All).await {
            Err(error) if error.kind.is_missing_name() => Ok(None),
            loaded => Ok(Some(Entry {
                file: loaded?.file.unwrap_or_default(),
                folders: Vec::new(),
                source: None,
            })),
        }
    }

    /// Makes the case for a table from its entry and a listing of its metadata files. It changes
    /// nothing, and fails only in an outage.
    async fn examine(&self, table: &KnownTable, entry: &Entry, archive: &Archive) -> Result<Case> {
        let examination = async {
            let storage = self.custodian.storage();
            let (mut case, head) = match Document::read(storage, table.kind, &entry.file).await {
                Ok(document) => self.trace(table, entry, archive, document).await?,
                Err(error) if error.kind == ErrorKind::NotFound => {
                    self.trace_lost(table, entry, archive, error).await?
                }
                Err(error) => return Err(error),
            };
            if let Finding::Behind { .. } = case.finding
                && let Some(doubt) = self.doubt_about(&head, entry.source.as_deref()).await?
            {
                case.give_up(&doubt);
            }
            if let Some(error) = self.read_error(table, &case, &head).await? {
                let unreadable = item(table.kind, &table.name, Outcome::Unreadable);
                let metadata_location = Some(head.path.clone());
                case.remarks.push(RecoveryItem {
                    metadata_location,
                    reason: Some(error.message),
                    ..unreadable
                });
            }
            if self.has_purge_marker(entry).await? {
                let reason = "It was dropped with a purge after the backup, and the purge \
                              may have begun. Drop it again if it is not wanted";
                case.remark(Outcome::Revived, Vec::new(), reason.into());
            }
            Ok(case)
        };
        Ok(propagate_outage(examination.await)?
            .unwrap_or_else(|error| unreadable(table, Some(&entry.file), error)))
    }

    /// Follows the table's history from `document`, the file that the pointer names. Returns the
    /// case and the proposed head, which is the pointer's own file unless the table is behind.
    async fn trace(
        &self,
        table: &KnownTable,
        entry: &Entry,
        archive: &Archive,
        document: Document,
    ) -> Result<(Case, MetadataFile)> {
        let pointer = MetadataFile {
            path: entry.file.clone(),
            document: Arc::new(document),
        };
        let mut case = Case::new(table.kind, &table.name, Finding::Current);
        case.uuid = pointer.document.uuid().map(str::to_owned);
        // In a catalog such as Nessie, other branches commit into the same folder, so later files
        // there say nothing about this pointer.
        if !self.is_managed()
            && self
                .catalog
                .backend_to_read(None)
                .await?
                .shares_files(&table.name)
        {
            return Ok((case, pointer));
        }
        let lineage =
            Lineage::trace(self.custodian.storage(), archive, &pointer, Depth::Whole).await?;
        case.transactions.certain = transactions_among(lineage.history());
        case.transactions.missed = transactions_among(lineage.other_commits());
        let mut head = pointer;
        let mut dead_ends: Vec<_> = lineage.dead_ends().map(str::to_owned).collect();
        match lineage.standing() {
            Standing::Current => {}
            Standing::Undecided(candidates) => {
                dead_ends.retain(|file| !candidates.contains(file));
                case.finding = Finding::Undecided {
                    candidates,
                    reason: AMBIGUOUS.into(),
                };
            }
            Standing::Behind(branch) => {
                head = branch.tip.clone();
                case.finding = Finding::behind(&entry.file, &head);
                case.transactions
                    .certain
                    .extend(transactions_among(branch.files().skip(1)));
                case.transactions.gained = transactions_among(branch.files());
                case.transactions.last = transactions_among(branch.files().take(1)).pop();
                case.transactions.missed = transactions_among(lineage.dead_ends());
            }
        }
        if !dead_ends.is_empty() {
            let reason = "These commits are not in its history. A crash leaves such files, and so \
                          does writing to a table that a restore has put back by one commit";
            case.remark(Outcome::Stray, dead_ends, reason.into());
        }
        for successor in lineage.newer_strangers() {
            let reason =
                "A later table or view, which the database does not know, has taken its folder";
            case.remark(Outcome::Unknown, vec![successor.to_owned()], reason.into());
        }
        Ok((case, head))
    }

    /// Does the work of [`Self::trace`] for a pointer whose file is gone, as it is after enough
    /// later commits and some cleaning up. Fails with `lost` if no history in the folder continues
    /// that file.
    async fn trace_lost(
        &self,
        table: &KnownTable,
        entry: &Entry,
        archive: &Archive,
        lost: Error,
    ) -> Result<(Case, MetadataFile)> {
        let mut found = Lineage::of_each(self.custodian.storage(), archive).await?;
        found.retain(|lineage| lineage.pointer().document.kind() == table.kind);
        // A folder whose name the server made up for this table is never given to another table.
        let is_own_folder = |head: &MetadataFile| {
            let location = Location::parse(head.document.location())
                .and_then(|own| self.custodian.storage().resolve(&own));
            location.is_ok_and(|location| {
                is_fresh_folder_name(location.name()) && entry.folders.contains(&location)
            })
        };
        let is_successor = |lineage: &&Lineage| {
            let head = lineage.pointer();
            // After many commits, the logs no longer reach back to the lost file. A history still
            // counts if it is the only one in the table's own folder, and starts after that file.
            let has_outgrown_its_log = found.len() == 1 && is_own_folder(head);
            lineage.has_in_history(&entry.file)
                || (has_outgrown_its_log && lineage.starts_after(&entry.file))
        };
        let Some(lineage) = found.iter().find(is_successor) else {
            let others: Vec<_> = found
                .iter()
                .map(|lineage| lineage.pointer().path.as_str())
                .collect();
            return Err(match others[..] {
                [] => lost,
                _ => lost
                    .kind
                    .with(format!("{lost}. Its folder holds {}", others.join(" and "))),
            });
        };
        let head = lineage.pointer().clone();
        let mut case = Case::new(table.kind, &table.name, Finding::behind(&entry.file, &head));
        case.uuid = head.document.uuid().map(str::to_owned);
        case.transactions = whole_history(lineage);
        if let Some(candidates) = lineage.rival_heads() {
            case.give_up(AMBIGUOUS);
            case.finding = Finding::Undecided {
                candidates,
                reason: AMBIGUOUS.into(),
            };
        }
        Ok((case, head))
    }

    /// Returns a reason to doubt that `head` was committed, if there is one. A head has no
    /// successor to prove its commit. `source` is the catalog that the table is still shared with,
    /// if any.
    pub(super) async fn doubt_about(
        &self,
        head: &MetadataFile,
        source: Option<&str>,
    ) -> Result<Option<String>> {
        if !self.is_managed() {
            return Ok(None);
        }
        if let Some(source) = source {
            return Ok(Some(format!(
                "The later commits may be those of catalog {source}; import it from there again"
            )));
        }
        if CommitId::of(&head.path).is_none() {
            return Ok(Some(
                "Another program or an earlier version wrote its last file, and may have been \
                 refused"
                    .into(),
            ));
        }
        // An engine whose commit is refused deletes the manifests that it has written. So a missing
        // manifest list suggests a refusal, unless the parent snapshot's list is missing too.
        let Ok(table) = head.document.table() else {
            return Ok(None);
        };
        let Some(snapshot) = table.current_snapshot() else {
            return Ok(None);
        };
        let Some(parent) = table.lineage(snapshot.snapshot_id).nth(1) else {
            return Ok(None);
        };
        let is_undone = self.manifest_list_error(&snapshot).await?.is_some()
            && self.manifest_list_error(&parent).await?.is_none();
        if !is_undone {
            return Ok(None);
        }
        Ok(Some(
            "The manifest list of its last commit is gone, so its writer took that for refused"
                .into(),
        ))
    }

    /// Returns the error that clients would get when they read the table at this head, if any.
    async fn read_error(
        &self,
        table: &KnownTable,
        case: &Case,
        head: &MetadataFile,
    ) -> Result<Option<Error>> {
        // Only a load compares the file with the hash that the database has of it.
        if matches!(case.finding, Finding::Current) && self.is_managed() {
            let resolved = self.catalog.look_up_table(&table.name).await?;
            let pins = resolved.pins(&table.name);
            let backend = self.catalog.open.backend(self.store.clone(), pins, None)?;
            let loaded =
                propagate_outage(backend.load(table.kind, &table.name, Snapshots::All).await)?;
            if let Err(error) = loaded
                && !error.kind.is_missing_name()
            {
                return Ok(Some(error));
            }
        }
        let metadata = head.document.table().ok();
        match metadata.and_then(|metadata| metadata.current_snapshot()) {
            Some(snapshot) => self.manifest_list_error(&snapshot).await,
            None => Ok(None),
        }
    }

    /// Reads the snapshot's manifest list, and returns the error if that fails.
    async fn manifest_list_error(&self, snapshot: &Snapshot) -> Result<Option<Error>> {
        let Some(list) = &snapshot.manifest_list else {
            return Ok(None);
        };
        let read = async {
            nunatak_manifests::manifests_in(self.custodian.storage(), &Location::parse(list)?).await
        };
        let fault = propagate_outage(read.await)?.err();
        Ok(fault.map(|error| {
            error
                .kind
                .with(format!("Its current manifest list cannot be read: {error}"))
        }))
    }

    async fn has_purge_marker(&self, entry: &Entry) -> Result<bool> {
        for folder in &entry.folders {
            let is_allowed = self.custodian.storage().resolve(folder).is_ok();
            if is_allowed && !self.custodian.purge_markers(folder).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Returns the transactions of a table that would gain its whole history, because the database has
/// no usable pointer into it.
pub(super) fn whole_history(lineage: &Lineage) -> Transactions {
    let last = transactions_among([lineage.pointer().path.as_str()]).pop();
    let gained = transactions_among(lineage.history());
    Transactions {
        certain: gained
            .iter()
            .copied()
            .filter(|id| Some(*id) != last)
            .collect(),
        gained,
        last,
        missed: transactions_among(lineage.other_commits()),
    }
}
