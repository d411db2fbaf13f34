//! Plans the commits to an existing table: one by itself, or those of a group in turn. An append that
//! comes too late is merged here, if the table allows that.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_metadata::Applied;
use nunatak_metadata::table::{Append, Base, TableMetadata, TableUpdate};
use nunatak_storage::Location;

use super::{Change, Current, Plan};
use crate::memory::Reservation;
use crate::pointers::member::{Effect, Group};
use crate::pointers::{Document, Entry, Merge, PointerCatalog, Rebased};
use crate::{Error, ErrorKind, Kind, Result, TableName, cpu, now_ms};

/// Beyond either of these, a group leaves its other members to the next. Each might otherwise wait
/// for the same lacking memory or failing store, or add a long manifest list.
const LONGEST_PLANNING: Duration = Duration::from_secs(3);
const MAX_MERGED_BYTES: usize = 8 << 20;

/// A table's next version, while commits are being applied to it.
struct NextVersion<'a> {
    catalog: &'a PointerCatalog,
    name: &'a TableName,
    /// All the commits of this attempt, whether they have been applied yet or not.
    requests: &'a [&'a CommitTableRequest],
    current: Current<'a>,
    /// The table's folders, if it merges appends.
    folders: Vec<Location>,
    /// `None` until a commit has changed something.
    next: Option<Document>,
    /// The memory of `next`, and that of the copy which a further commit makes of it.
    copies: Vec<Reservation>,
    /// The sum of the sizes of the commits in `next`.
    size: usize,
    merge: Option<Box<dyn Merge>>,
    merged: Rebased,
    merged_bytes: usize,
}

impl PointerCatalog {
    /// Plans one version that has all the commits. Each is applied to the result of the one before.
    pub(super) async fn plan_commits<'a>(
        &self,
        name: &'a TableName,
        requests: &[&CommitTableRequest],
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let mut version = NextVersion::new(self, name, requests, entry).await?;
        for request in requests {
            version.apply(request).await?;
        }
        version.into_plan(name).await
    }

    /// Plans the members that can be applied, and notes in the group what has become of each. It
    /// may stop before the last.
    pub(super) async fn plan_group<'a>(
        &self,
        name: &'a TableName,
        group: &'a Group,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        group.verdicts().clear();
        let members = group.members.iter();
        let (requests, tickets): (Vec<_>, Vec<_>) = members
            .map(|member| (&member.request, &member.ticket))
            .unzip();
        let mut version = NextVersion::new(self, name, &requests, entry).await?;
        let checks = self.pointers.check_tickets(&tickets).await?;
        let started = Instant::now();
        let mut verdicts = Vec::new();
        let mut of_changes = Vec::new();
        for ((request, ticket), check) in requests.iter().zip(tickets).zip(checks) {
            let verdict = match check {
                Ok(()) => version.apply(request).await,
                Err(repeated) => Err(repeated),
            };
            if matches!(verdict, Ok(Effect::Changed)) {
                of_changes.push(ticket);
            }
            verdicts.push(verdict);
            if started.elapsed() > LONGEST_PLANNING || version.merged_bytes > MAX_MERGED_BYTES {
                break;
            }
        }
        *group.verdicts() = verdicts;
        Ok(Plan {
            tickets: Some(of_changes),
            ..version.into_plan(name).await?
        })
    }
}

fn count_merge(outcome: &'static str) {
    metrics::counter!("nunatak_append_merges_total", "outcome" => outcome).increment(1);
}

impl<'a> NextVersion<'a> {
    async fn new(
        catalog: &'a PointerCatalog,
        name: &'a TableName,
        requests: &'a [&'a CommitTableRequest],
        entry: Option<&'a Entry>,
    ) -> Result<Self> {
        let current = catalog.current(Kind::Table, name, entry).await?;
        let mut folders = Vec::new();
        if let Some(entry) = entry
            && catalog.merges_appends_to(current.document.table()?)
        {
            folders = catalog.folders_of(entry).await?;
            let queue = catalog.locks.queue(name);
            queue.note_head(&current.document, &folders);
        }
        Ok(Self {
            catalog,
            name,
            requests,
            current,
            folders,
            next: None,
            copies: Vec::new(),
            size: 0,
            merge: None,
            merged: Rebased::default(),
            merged_bytes: 0,
        })
    }

    fn latest(&self) -> &Document {
        self.next.as_ref().unwrap_or(&self.current.document)
    }

    /// Applies one commit. If that fails, the version is as it was.
    async fn apply(&mut self, request: &CommitTableRequest) -> Result<Effect> {
        let size = Change::CommitTable(request).size();
        let table = self.latest().table()?;
        let append = self.catalog.mergeable(table, request);
        // A refusal would make some clients delete the files that the table has from the first time.
        if append.as_ref().is_some_and(|append| append.is_in(table)) {
            count_merge("repeated");
            return Ok(Effect::Unchanged);
        }
        let mut requirements = request.requirements.iter();
        let outcome = match requirements.try_for_each(|requirement| requirement.check(table)) {
            Ok(()) => self.apply_updates(&request.updates, size).await,
            Err(error) => Err(error.into()),
        };
        let conflict = match outcome {
            Err(error) if error.kind == ErrorKind::CommitFailed => error,
            outcome => return outcome,
        };
        let Some(append) = append else {
            return Err(conflict);
        };
        match Box::pin(self.apply_merged(&append, size)).await {
            Ok(effect) => {
                count_merge("merged");
                Ok(effect)
            }
            Err(doubt) => {
                count_merge("refused");
                Err(with_reason(conflict, &doubt))
            }
        }
    }

    async fn apply_updates(&mut self, updates: &[TableUpdate], size: usize) -> Result<Effect> {
        if self.copies.len() <= usize::from(self.next.is_some()) {
            let copy = self.current.document.reserve_copy().await?;
            self.copies.push(copy);
        }
        let metadata = self.latest().table()?;
        let apply = || {
            if self.next.is_some() {
                return metadata.amend(updates, now_ms());
            }
            let file = &self.current.pointer.file;
            Base { metadata, file }.apply(updates, now_ms())
        };
        // Some updates also go through the schemas, which the copy shares.
        let work = size + self.current.document.counted_bytes();
        let Applied::Changed(next) = cpu::run(work, apply)? else {
            return Ok(Effect::Unchanged);
        };
        let next = Document::from(next);
        let pointers = &self.catalog.pointers;
        pointers.check_version(self.name, Some(self.latest()), &next)?;
        self.next = Some(next);
        self.size += size;
        Ok(Effect::Changed)
    }

    /// Applies an append on the head of its branch.
    async fn apply_merged(&mut self, append: &Append<'_>, size: usize) -> Result<Effect> {
        let document = self.next.as_ref().unwrap_or(&self.current.document);
        let table = document.table()?;
        let parent = cpu::run(document.counted_bytes(), || append.new_parent(table))?;
        let merge = match self.merge.take() {
            Some(merge) => merge,
            None => self.begin_merge(table).await?,
        };
        let rebased = self.merge.insert(merge).rebase(table, append, parent);
        let Rebased { snapshots, files } = rebased.await?;
        let updates = append.updates_with(table, snapshots.clone());
        let effect = self.apply_updates(&updates, size).await?;
        self.merged.snapshots.extend(snapshots);
        self.merged_bytes += files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        self.merged.files.extend(files);
        Ok(effect)
    }

    /// Reads the manifests of all the appends of this attempt at once.
    async fn begin_merge(&self, table: &TableMetadata) -> Result<Box<dyn Merge>> {
        let merge = self.catalog.begin_merge(table, self.folders.clone());
        let merge = merge.ok_or_else(|| ErrorKind::Internal.with("The catalog has no merger"))?;
        let requests = self.requests.iter();
        let appends: Vec<_> = requests
            .filter_map(|request| self.catalog.mergeable(table, request))
            .collect();
        join_all(appends.iter().map(|append| merge.prepare(table, append))).await;
        Ok(merge)
    }

    async fn into_plan<'n>(mut self, name: &'n TableName) -> Result<Plan<'n>> {
        let Some(next) = self.next else {
            return self.catalog.plan_nothing(name, &self.current).await;
        };
        if let Some(merge) = &mut self.merge {
            merge.finish().await;
        }
        self.copies.truncate(1);
        let current = Some(&self.current);
        let plan = self.catalog.plan_version(name, current, next, self.size);
        Ok(Plan {
            merged: self.merged,
            folders_for_merges: self.folders,
            _copy: self.copies.pop(),
            ..plan.await?
        })
    }
}

/// Adds to a conflict why the append was not merged. Any error but the merge's own may quote a file,
/// which a caller that only commits may have no right to read.
fn with_reason(conflict: Error, doubt: &Error) -> Error {
    let reason = if doubt.kind == ErrorKind::CommitFailed {
        &doubt.message
    } else {
        tracing::warn!(error = %doubt, "cannot merge an append");
        "its manifests cannot be read or rewritten; see the server's log"
    };
    ErrorKind::CommitFailed.with(format!(
        "{conflict}. The append was not merged, since {reason}"
    ))
}
