//! Works out what one change would do to one table or view. Planning writes no file and moves no
//! pointer, so the commit loop can throw a plan away and make another.

mod commits;
mod existing;

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_metadata::Applied;
use nunatak_metadata::properties::{GC_ENABLED, delete_after_commit};
use nunatak_metadata::table::{NewTable, TableDefinition, TableRequirement, TableUpdate};
use nunatak_metadata::view::{ViewDefinition, ViewMetadata};
use nunatak_storage::{Draft, DraftId, Location};
use uuid::Uuid;

use super::document::Document;
use super::member::Group;
use super::naming::{CommitId, is_earlier_version, numbered_file, unique_file};
use super::{Claims, Entry, FileNaming, Freshness, Pointer, PointerCatalog, Rebased, Swap, Ticket};
use crate::memory::Reservation;
use crate::{Advance, Error, ErrorKind, Kind, Loaded, Result, Snapshots, TableName, cpu, now_ms};

/// A request that the commit loop can carry out for one table or view.
#[derive(Debug, Clone, Copy)]
pub(super) enum Change<'a> {
    CreateTable(&'a CreateTableRequest),
    CommitTable(&'a CommitTableRequest),
    /// The commits of a transaction that names one table several times.
    CommitInOrder(&'a [&'a CommitTableRequest]),
    CommitGroup(&'a Group),
    CreateView(&'a CreateViewRequest),
    CommitView(&'a CommitViewRequest),
    /// Points a name to a metadata file that already exists.
    Register(Kind, &'a RegisterRequest),
    /// Moves a pointer on to a later file that a recovery has found.
    CatchUp(&'a Advance),
}

impl Change<'_> {
    /// About how much the request adds to the work of the change, in bytes of JSON.
    fn size(self) -> usize {
        // The server's own commits have no JSON.
        const BYTES_FOR_AN_UPDATE: usize = 100;
        match self {
            Self::CreateTable(request) => request.verbatim.0.len(),
            Self::CommitTable(request) => {
                request.verbatim.0.len() + request.updates.len() * BYTES_FOR_AN_UPDATE
            }
            Self::CreateView(request) => request.verbatim.0.len(),
            Self::CommitView(request) => request.verbatim.0.len(),
            Self::CommitInOrder(_)
            | Self::CommitGroup(_)
            | Self::Register(..)
            | Self::CatchUp(_) => 0,
        }
    }
}

/// Everything that is needed to write and swap one change.
pub(super) struct Plan<'a> {
    pub name: &'a TableName,
    /// The pointer that the swap must find. It is `None` if the name must be free.
    pub expected: Option<Pointer>,
    /// The pointer after the swap. It equals `expected` if the change has no effect.
    pub new: Pointer,
    /// The metadata that `new` names.
    pub document: Arc<Document>,
    /// The same metadata as uncompressed JSON.
    pub json: Bytes,
    /// The metadata that `expected` names, if this change writes a new version on top of it.
    pub previous: Option<Arc<Document>>,
    /// The file to write before the swap. It is `None` if the file exists already, or if the swap
    /// itself creates it.
    pub draft: Option<Draft>,
    pub claims: Claims,
    /// Old metadata files that the table asks to have deleted once this change is committed.
    pub expired_files: Vec<String>,
    /// For a group, the tickets of the members that have changed something.
    pub tickets: Option<Vec<&'a Ticket>>,
    /// The appends that were merged. Their files have to be in storage before the metadata file.
    pub merged: Rebased,
    /// The table's folders, if it merges appends.
    pub folders_for_merges: Vec<Location>,
    /// The memory that `document` takes beside `previous`, until the commit replaces the one by the
    /// other.
    _copy: Option<Reservation>,
}

impl<'a> Plan<'a> {
    /// Plans to move a pointer, and nothing else.
    fn of_swap(
        name: &'a TableName,
        expected: Option<Pointer>,
        new: Pointer,
        document: Arc<Document>,
        json: Bytes,
    ) -> Self {
        Self {
            name,
            expected,
            new,
            document,
            json,
            previous: None,
            draft: None,
            claims: Claims::default(),
            expired_files: Vec::new(),
            tickets: None,
            merged: Rebased::default(),
            folders_for_merges: Vec::new(),
            _copy: None,
        }
    }

    /// What the store is asked to do for this plan.
    pub fn swap(&self) -> Swap<'_> {
        Swap {
            name: self.name,
            kind: self.document.kind(),
            expected: self.expected.as_ref(),
            new: &self.new,
            claims: &self.claims,
            document: &self.document,
            json: &self.json,
            previous: self.previous.as_deref(),
        }
    }

    /// Gives the new file, if there is one, the id that all the files of its transaction share.
    pub fn rename_file(&mut self, id: DraftId) -> Result<()> {
        if self.draft.is_some() {
            let previous = self.expected.as_ref().map(|pointer| pointer.file.as_str());
            let draft = unique_file(&self.document, previous, id)?;
            draft.path().clone_into(&mut self.new.file);
            self.draft = Some(draft);
        }
        Ok(())
    }

    pub fn changes_nothing(&self) -> bool {
        self.expected.as_ref() == Some(&self.new)
    }

    pub fn into_loaded(self) -> Loaded {
        let folders = [self.claims.owned, self.claims.guarded].concat();
        self.new.loaded(self.json, Snapshots::All, folders)
    }
}

/// The version that a change builds on.
struct Current<'a> {
    pointer: &'a Pointer,
    document: Arc<Document>,
}

impl PointerCatalog {
    /// Plans `change` against `entry`, which is what the store holds under `name` at the moment.
    pub(super) async fn plan<'a>(
        &self,
        name: &'a TableName,
        change: Change<'a>,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let size = change.size();
        match change {
            Change::CreateTable(request) => {
                require_free(Kind::Table, name, entry)?;
                let table = self.new_table(name, request).await?;
                self.plan_version(name, None, table, size).await
            }
            Change::CommitTable(request) if request.creates() => {
                let table = self.staged_table(name, request, entry).await?;
                self.plan_version(name, None, table, size).await
            }
            Change::CommitTable(request) => self.plan_commits(name, &[request], entry).await,
            Change::CommitInOrder(requests) => {
                if requests.iter().any(|request| request.creates()) {
                    return Err(ErrorKind::BadRequest.with(format!(
                        "A transaction that creates table {name} may not name it twice"
                    )));
                }
                Box::pin(self.plan_commits(name, requests, entry)).await
            }
            Change::CommitGroup(group) => Box::pin(self.plan_group(name, group, entry)).await,
            Change::CreateView(request) => {
                require_free(Kind::View, name, entry)?;
                let view = self.new_view(name, request).await?;
                self.plan_version(name, None, view, size).await
            }
            Change::CommitView(request) => self.plan_view_commit(name, request, entry).await,
            Change::Register(kind, request) => {
                self.plan_registration(kind, name, request, entry).await
            }
            Change::CatchUp(advance) => self.plan_catch_up(name, advance, entry).await,
        }
    }

    /// Answers a staged create. It makes every check of a create and returns the metadata, but
    /// writes no file and records no pointer.
    pub(super) async fn stage(
        &self,
        name: &TableName,
        request: &CreateTableRequest,
    ) -> Result<Loaded> {
        let entry = self.pointers.entry(name, Freshness::SinceRequest).await?;
        let plan = self
            .plan(name, Change::CreateTable(request), entry.as_ref())
            .await?;
        // The client writes its manifests into the metadata folder before the table exists, and
        // DuckDB does not create that folder itself.
        self.storage
            .prepare_folder_of(&Location::parse(&plan.new.file)?)
            .await?;
        Ok(Loaded {
            file: None,
            json: plan.json,
            version: None,
            folders: plan.claims.owned,
            upstream_access: None,
        })
    }

    /// Reads the version that `entry` points to, and fails unless it exists and is of this kind.
    async fn current<'a>(
        &self,
        kind: Kind,
        name: &TableName,
        entry: Option<&'a Entry>,
    ) -> Result<Current<'a>> {
        let pointer = &Entry::of_kind(entry, kind, name)?.pointer;
        Ok(Current {
            pointer,
            document: self.cache.document(&self.storage, kind, pointer).await?,
        })
    }

    async fn location_for(&self, name: &TableName, requested: Option<&String>) -> Result<String> {
        match requested.filter(|location| !location.is_empty()) {
            Some(location) => Ok(location.clone()),
            None => self.pointers.default_location(name).await,
        }
    }

    async fn new_table(&self, name: &TableName, request: &CreateTableRequest) -> Result<Document> {
        let location = self.location_for(name, request.location.as_ref()).await?;
        let size = Change::CreateTable(request).size();
        let mut definition = cpu::run(size, || TableDefinition {
            schema: request.schema.clone(),
            partition_spec: request.partition_spec.clone().unwrap_or_default(),
            sort_order: request.write_order.clone().unwrap_or_default(),
            properties: request.properties.clone().unwrap_or_default(),
        });
        if self.pointers.shares_files(name) {
            // Engines delete files without asking the catalog, and only this property stops them.
            definition
                .properties
                .entry(GC_ENABLED.into())
                .or_insert_with(|| "false".into());
        }
        let table = NewTable {
            uuid: Uuid::new_v4(),
            location,
        };
        Ok(cpu::run(size, || table.create(definition, now_ms()))?.into())
    }

    /// Builds a table from the commit that completes a staged create. Such a commit has the
    /// requirement `assert-create`, and its updates describe the whole table.
    async fn staged_table(
        &self,
        name: &TableName,
        request: &CommitTableRequest,
        entry: Option<&Entry>,
    ) -> Result<Document> {
        if request
            .requirements
            .iter()
            .any(|requirement| *requirement != TableRequirement::AssertCreate)
        {
            return Err(ErrorKind::BadRequest
                .with("assert-create cannot be combined with other requirements"));
        }
        // An existing table fails the requirement. Anything else of that name is an ordinary clash.
        if entry.is_some_and(|entry| entry.kind == Kind::Table) {
            let message = format!("Requirement failed: table already exists: {name}");
            return Err(ErrorKind::CommitFailed.with(message));
        }
        require_free(Kind::Table, name, entry)?;
        let requested = request.updates.iter().find_map(|update| match update {
            TableUpdate::SetLocation { location } => Some(location),
            _ => None,
        });
        let location = self.location_for(name, requested).await?;
        let table = NewTable {
            uuid: Uuid::new_v4(),
            location,
        };
        let size = Change::CommitTable(request).size();
        Ok(cpu::run(size, || table.apply(&request.updates, now_ms()))?.into())
    }

    async fn new_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Document> {
        let location = self.location_for(name, request.location.as_ref()).await?;
        let definition = || ViewDefinition {
            uuid: Uuid::new_v4(),
            location,
            schema: request.schema.clone(),
            version: request.view_version.clone(),
            properties: request.properties.clone().unwrap_or_default(),
        };
        let size = Change::CreateView(request).size();
        Ok(cpu::run(size, || ViewMetadata::create(definition(), now_ms()))?.into())
    }

    async fn plan_view_commit<'a>(
        &self,
        name: &'a TableName,
        request: &CommitViewRequest,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let current = self.current(Kind::View, name, entry).await?;
        let metadata = current.document.view()?;
        for requirement in request.requirements.iter().flatten() {
            requirement.check(metadata)?;
        }
        let copy = current.document.reserve_copy().await?;
        let size = Change::CommitView(request).size();
        let work = size + current.document.counted_bytes();
        let apply = || metadata.apply(&request.updates, now_ms());
        let Applied::Changed(next) = cpu::run(work, apply)? else {
            return self.plan_nothing(name, &current).await;
        };
        let plan = self.plan_version(name, Some(&current), next.into(), size);
        Ok(Plan {
            _copy: Some(copy),
            ..plan.await?
        })
    }

    /// Plans to keep the current pointer, for updates that have changed nothing.
    async fn plan_nothing<'a>(
        &self,
        name: &'a TableName,
        current: &Current<'_>,
    ) -> Result<Plan<'a>> {
        let pointer = current.pointer.clone();
        let json = self.cache.json(&self.storage, &pointer, Snapshots::All);
        let json = json.await?;
        let document = Arc::clone(&current.document);
        let expected = Some(pointer.clone());
        Ok(Plan::of_swap(name, expected, pointer, document, json))
    }

    /// Plans to write `next` as a new metadata file. `current` is `None` for a new table or view.
    /// `size` is that of the change, as [`Change::size`] gives it.
    async fn plan_version<'a>(
        &self,
        name: &'a TableName,
        current: Option<&Current<'_>>,
        next: Document,
        size: usize,
    ) -> Result<Plan<'a>> {
        let previous_document = current.map(|current| current.document.as_ref());
        let previous_file = current.map(|current| current.pointer.file.as_str());
        self.pointers
            .check_version(name, previous_document, &next)?;

        // Only the locations that this version adds have to be claimed.
        let held: Vec<&str> = previous_document
            .into_iter()
            .flat_map(Document::locations)
            .collect();
        let added: Vec<&str> = next
            .locations()
            .filter(|location| !held.contains(location))
            .collect();
        let claims = Claims {
            owned: self.claim(name, &added).await?,
            ..Claims::default()
        };

        let draft = match self.pointers.file_naming() {
            FileNaming::Unique => Some(unique_file(&next, previous_file, CommitId::draft(1))?),
            FileNaming::Numbered => None,
        };
        let file = match &draft {
            Some(draft) => draft.path().to_owned(),
            None => numbered_file(&next, previous_file.zip(previous_document)),
        };
        let json = next.to_json(previous_document, size).await?;
        let expired_files = match current {
            Some(current) => self.expired_files(current, &next),
            None => Vec::new(),
        };
        let expected = current.map(|current| current.pointer.clone());
        let new = Pointer {
            file,
            fingerprint: self.pointers.fingerprint(&json),
        };
        Ok(Plan {
            expired_files,
            previous: current.map(|current| Arc::clone(&current.document)),
            draft,
            claims,
            ..Plan::of_swap(name, expected, new, Arc::new(next), json)
        })
    }

    /// Returns the metadata files that `next` pushes out of the log, if the table asks to have
    /// those deleted.
    fn expired_files(&self, current: &Current<'_>, next: &Document) -> Vec<String> {
        if !delete_after_commit(next.properties()) {
            return Vec::new();
        }
        let kept: HashSet<&str> = next.previous_files().collect();
        let is_unique = self.pointers.file_naming() == FileNaming::Unique;
        let expired = current
            .document
            .previous_files()
            .filter(|file| !kept.contains(file));
        // With numbered files, a name in the log of a copied table may be that of a live file, so
        // only earlier versions in the same folder are deleted.
        expired
            .filter(|file| is_unique || is_earlier_version(file, &current.pointer.file))
            .map(str::to_owned)
            .collect()
    }
}

/// Fails if anything has the name, since tables, views and generic tables share their names.
pub(super) fn require_free(kind: Kind, name: &TableName, entry: Option<&Entry>) -> Result<()> {
    match entry {
        Some(holder) => Err(Error::name_taken(kind, holder.kind, name)),
        None => Ok(()),
    }
}
