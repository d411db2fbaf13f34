//! Finds out how one pointer stands to storage.

use std::sync::Arc;

use nunatak_api_spec::management::{RecoveryItem, RecoveryOutcome as Outcome};
use nunatak_catalog::lineage::{Archive, CommitId, Depth, Lineage, MetadataFile, Standing};
use nunatak_catalog::{Document, Error, ErrorKind, Result, Snapshots, is_fresh_folder_name};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_storage::Location;

use super::Run;
use super::case::{Case, Finding, Transactions, item, transactions_among};
use crate::jobs::is_outage;
use nunatak_store::KnownTable;

pub(super) const AMBIGUOUS: &str = "Storage does not say which of these is its head";

/// What a catalog says of a table now.
struct Entry {
    file: String,
    /// Empty in an external catalog.
    folders: Vec<Location>,
    /// The catalog that it was imported from, while that has not let go.
    source: Option<String>,
}

/// Turns a fault of one table into a finding, and passes on an outage.
fn unless_outage<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if is_outage(&error) => Err(error),
        outcome => Ok(outcome),
    }
}

fn unreadable(table: &KnownTable, file: Option<&str>, error: Error) -> Case {
    Case::new(
        table.kind,
        &table.name,
        Finding::Unreadable {
            file: file.map(str::to_owned),
            reason: error.message,
        },
    )
}

impl Run<'_> {
    /// `None` if the table has gone meanwhile.
    pub(super) async fn first_look(&self, table: &KnownTable) -> Result<Option<(Case, Archive)>> {
        let listed = async {
            let Some(entry) = self.entry(table).await? else {
                return Ok(None);
            };
            Ok(Some((
                Archive::around(self.custodian.storage(), &entry.file).await?,
                entry,
            )))
        };
        match unless_outage(listed.await)? {
            Ok(Some((archive, entry))) => Ok(Some((
                self.examine(table, &entry, &archive).await?,
                archive,
            ))),
            Ok(None) => Ok(None),
            Err(error) => Ok(Some((unreadable(table, None, error), Archive::default()))),
        }
    }

    /// Compares the pointer as it is by now with the files that there were a while ago.
    pub(super) async fn second_look(&self, first: Case, archive: Archive) -> Result<Option<Case>> {
        let table = KnownTable {
            kind: first.kind,
            name: first.name.clone(),
        };
        let entry = match unless_outage(self.entry(&table).await)? {
            Ok(Some(entry)) => entry,
            Ok(None) => return Ok(None),
            Err(_) => return Ok(Some(first)),
        };
        if matches!(first.finding, Finding::Unreadable { file: None, .. }) {
            return Ok(Some(first));
        }
        let mut case = self.examine(&table, &entry, &archive).await?;
        if let Finding::Behind { head, .. } = &case.finding {
            let present = Archive::around(self.custodian.storage(), &entry.file).await?;
            let again = self.examine(&table, &entry, &present).await?;
            if !matches!(&again.finding, Finding::Behind { head: same, .. } if same == head) {
                case.give_up(
                    "Something is writing to its folder; recover again once that has stopped",
                );
            }
        }
        if !self.request.dry_run
            && case
                .remarks
                .iter()
                .any(|remark| remark.outcome == Outcome::Revived)
        {
            for folder in &entry.folders {
                self.custodian.call_off_all(folder).await?;
            }
        }
        Ok(Some(case))
    }

    async fn entry(&self, KnownTable { kind, name }: &KnownTable) -> Result<Option<Entry>> {
        if self.is_managed() {
            let row = self
                .side
                .look_up_table(name)
                .await?
                .row
                .filter(|row| row.entry.kind == *kind);
            return Ok(row.map(|row| Entry {
                file: row.entry.pointer.file,
                folders: row.entry.folders,
                source: row.origin.map(|origin| origin.catalog),
            }));
        }
        match self
            .side
            .reading(None)
            .await?
            .load(*kind, name, Snapshots::All)
            .await
        {
            Err(error) if error.kind.is_missing_name() => Ok(None),
            loaded => Ok(Some(Entry {
                file: loaded?.file.unwrap_or_default(),
                folders: Vec::new(),
                source: None,
            })),
        }
    }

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
            if let Some(error) = self.fault_of(table, &case, &head).await? {
                let unreadable = item(table.kind, &table.name, Outcome::Unreadable);
                let metadata_location = Some(head.path.clone());
                case.remarks.push(RecoveryItem {
                    metadata_location,
                    reason: Some(error.message),
                    ..unreadable
                });
            }
            if self.has_purge_marker(entry).await? {
                let reason = "It was dropped with a purge after the backup, and the purge may have begun. Drop it again if it is not wanted";
                case.remark(Outcome::Revived, Vec::new(), reason.into());
            }
            Ok(case)
        };
        Ok(unless_outage(examination.await)?
            .unwrap_or_else(|error| unreadable(table, Some(&entry.file), error)))
    }

    /// Also returns the head that it proposes.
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
        // Other branches of such a catalog commit into the same folder.
        if !self.is_managed() && self.side.reading(None).await?.shares_files(&table.name) {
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
            let reason = "These commits are not in its history. A crash leaves such files, and so does writing to a table \
                          that a restore has put back by one commit";
            case.remark(Outcome::Stray, dead_ends, reason.into());
        }
        for successor in lineage.newer_strangers() {
            let reason =
                "A later table or view, which the database does not know, has taken its folder";
            case.remark(Outcome::Unknown, vec![successor.to_owned()], reason.into());
        }
        Ok((case, head))
    }

    /// For a pointer whose file is gone, as it is after enough later commits and some cleaning up.
    async fn trace_lost(
        &self,
        table: &KnownTable,
        entry: &Entry,
        archive: &Archive,
        lost: Error,
    ) -> Result<(Case, MetadataFile)> {
        let mut found = Lineage::of_each(self.custodian.storage(), archive).await?;
        found.retain(|lineage| lineage.pointer().document.kind() == table.kind);
        // No other table is ever put in a folder whose name was made up for this one.
        let is_own_folder = |head: &MetadataFile| {
            let location = Location::parse(head.document.location())
                .and_then(|own| self.custodian.storage().resolve(&own));
            location.is_ok_and(|location| {
                is_fresh_folder_name(location.name()) && entry.folders.contains(&location)
            })
        };
        let is_successor = |lineage: &&Lineage| {
            let head = lineage.pointer();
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

    /// Why a file that nothing follows may not have been committed.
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
                "Another program or an earlier version wrote its last file, and may have been refused".into(),
            ));
        }
        // An engine whose commit is refused deletes the manifests that it has written.
        let Ok(table) = head.document.table() else {
            return Ok(None);
        };
        let Some(snapshot) = table.current_snapshot() else {
            return Ok(None);
        };
        let Some(parent) = table.lineage(snapshot.snapshot_id).nth(1) else {
            return Ok(None);
        };
        let is_undone = self.list_fault(&snapshot).await?.is_some()
            && self.list_fault(&parent).await?.is_none();
        Ok(is_undone.then(|| {
            "The manifest list of its last commit is gone, so its writer took that for refused"
                .into()
        }))
    }

    /// Why clients could not read the table at this head.
    async fn fault_of(
        &self,
        table: &KnownTable,
        case: &Case,
        head: &MetadataFile,
    ) -> Result<Option<Error>> {
        // Only a load compares the file with the hash that the database has of it.
        if matches!(case.finding, Finding::Current) && self.is_managed() {
            let pins = self
                .side
                .look_up_table(&table.name)
                .await?
                .pins(&table.name);
            let backend = self.side.open.backend(self.store.clone(), pins, None)?;
            let loaded =
                unless_outage(backend.load(table.kind, &table.name, Snapshots::All).await)?;
            if let Some(error) = loaded.err().filter(|error| !error.kind.is_missing_name()) {
                return Ok(Some(error));
            }
        }
        match head
            .document
            .table()
            .ok()
            .and_then(|table| table.current_snapshot())
        {
            Some(snapshot) => self.list_fault(&snapshot).await,
            None => Ok(None),
        }
    }

    async fn list_fault(&self, snapshot: &Snapshot) -> Result<Option<Error>> {
        let Some(list) = &snapshot.manifest_list else {
            return Ok(None);
        };
        let read = async {
            nunatak_manifests::manifests_in(self.custodian.storage(), &Location::parse(list)?).await
        };
        let fault = unless_outage(read.await)?.err();
        Ok(fault.map(|error| {
            error
                .kind
                .with(format!("Its current manifest list cannot be read: {error}"))
        }))
    }

    async fn has_purge_marker(&self, entry: &Entry) -> Result<bool> {
        for folder in entry
            .folders
            .iter()
            .filter(|folder| self.custodian.storage().resolve(folder).is_ok())
        {
            if !self.custodian.purge_markers(folder).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// For a head that is taken with all that leads to it.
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
