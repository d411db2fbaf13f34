//! Works out what one change would do to one table or view. Nothing here writes.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_metadata::Applied;
use nunatak_metadata::properties::{GC_ENABLED, delete_after_commit};
use nunatak_metadata::table::{Base, NewTable, TableDefinition, TableRequirement, TableUpdate};
use nunatak_metadata::view::{ViewDefinition, ViewMetadata};
use nunatak_storage::{Draft, DraftId, Location};
use uuid::Uuid;

use super::document::{Document, read_json};
use super::naming::{CommitId, is_earlier_version, numbered_file, unique_file};
use super::{Claims, Entry, FileNaming, Freshness, Pointer, PointerCatalog, Swap};
use crate::{Advance, Error, ErrorKind, Kind, Loaded, Result, Snapshots, TableName, now_ms};

#[derive(Debug, Clone, Copy)]
pub(super) enum Change<'a> {
    CreateTable(&'a CreateTableRequest),
    CommitTable(&'a CommitTableRequest),
    CreateView(&'a CreateViewRequest),
    CommitView(&'a CommitViewRequest),
    Register(Kind, &'a RegisterRequest),
    CatchUp(&'a Advance),
}

pub(super) struct Plan<'a> {
    pub name: &'a TableName,
    pub expected: Option<Pointer>,
    pub new: Pointer,
    pub document: Arc<Document>,
    pub json: Bytes,
    pub previous: Option<Arc<Document>>,
    /// The file to write before the swap, if there is one.
    pub unwritten: Option<Draft>,
    pub claims: Claims,
    /// Old metadata files that the table asks to have deleted once this is committed.
    pub expired_files: Vec<String>,
}

/// A metadata file that another commit or program has written, with the claim on the file itself.
struct ClaimedFile {
    file: String,
    json: Bytes,
    owned: Vec<Location>,
}

impl Plan<'_> {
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

    /// Names its file as one of a transaction's.
    pub fn rename_file(&mut self, id: DraftId) -> Result<()> {
        if self.unwritten.is_some() {
            let previous = self.expected.as_ref().map(|pointer| pointer.file.as_str());
            let draft = unique_file(&self.document, previous, id)?;
            draft.path().clone_into(&mut self.new.file);
            self.unwritten = Some(draft);
        }
        Ok(())
    }

    pub fn changes_nothing(&self) -> bool {
        self.expected.as_ref() == Some(&self.new)
    }

    pub fn into_loaded(self) -> Loaded {
        self.new.loaded(
            self.json,
            Snapshots::All,
            [self.claims.owned, self.claims.guarded].concat(),
        )
    }
}

/// The version that a change builds on.
struct Current<'a> {
    pointer: &'a Pointer,
    document: Arc<Document>,
}

impl PointerCatalog {
    pub(super) async fn plan<'a>(
        &self,
        name: &'a TableName,
        change: Change<'_>,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        match change {
            Change::CreateTable(request) => {
                require_free(Kind::Table, name, entry)?;
                self.plan_version(name, None, self.new_table(name, request).await?)
                    .await
            }
            Change::CommitTable(request) if request.creates() => {
                self.plan_version(name, None, self.staged_table(name, request, entry).await?)
                    .await
            }
            Change::CommitTable(request) => {
                let current = self.current(Kind::Table, name, entry).await?;
                let metadata = current.document.table()?;
                request
                    .requirements
                    .iter()
                    .try_for_each(|requirement| requirement.check(metadata))?;
                let applied = Base {
                    metadata,
                    file: &current.pointer.file,
                }
                .apply(&request.updates, now_ms())?;
                self.plan_update(name, current, applied).await
            }
            Change::CreateView(request) => {
                require_free(Kind::View, name, entry)?;
                self.plan_version(name, None, self.new_view(name, request).await?)
                    .await
            }
            Change::CommitView(request) => {
                let current = self.current(Kind::View, name, entry).await?;
                let metadata = current.document.view()?;
                request
                    .requirements
                    .iter()
                    .flatten()
                    .try_for_each(|requirement| requirement.check(metadata))?;
                let applied = metadata.apply(&request.updates, now_ms())?;
                self.plan_update(name, current, applied).await
            }
            Change::Register(kind, request) => {
                self.plan_registration(kind, name, request, entry).await
            }
            Change::CatchUp(advance) => self.plan_catch_up(name, advance, entry).await,
        }
    }

    /// Makes every check of a create, and stores nothing.
    pub(super) async fn stage(
        &self,
        name: &TableName,
        request: &CreateTableRequest,
    ) -> Result<Loaded> {
        let entry = self.pointers.entry(name, Freshness::SinceRequest).await?;
        let plan = self
            .plan(name, Change::CreateTable(request), entry.as_ref())
            .await?;
        // The client writes its manifests there before the table exists, and DuckDB makes no folder.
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
        let mut definition = TableDefinition {
            schema: request.schema.clone(),
            partition_spec: request.partition_spec.clone().unwrap_or_default(),
            sort_order: request.write_order.clone().unwrap_or_default(),
            properties: request.properties.clone().unwrap_or_default(),
        };
        if self.pointers.shares_files(name) {
            // Engines delete files by themselves, and only this property stops them.
            definition
                .properties
                .entry(GC_ENABLED.into())
                .or_insert_with(|| "false".into());
        }
        Ok(NewTable {
            uuid: Uuid::new_v4(),
            location,
        }
        .create(definition, now_ms())?
        .into())
    }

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
        require_free(Kind::Table, name, entry).map_err(|taken| match entry {
            Some(Entry {
                kind: Kind::Table, ..
            }) => ErrorKind::CommitFailed
                .with(format!("Requirement failed: table already exists: {name}")),
            _ => taken,
        })?;
        let requested = request.updates.iter().find_map(|update| match update {
            TableUpdate::SetLocation { location } => Some(location),
            _ => None,
        });
        let location = self.location_for(name, requested).await?;
        Ok(NewTable {
            uuid: Uuid::new_v4(),
            location,
        }
        .apply(&request.updates, now_ms())?
        .into())
    }

    async fn new_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Document> {
        let definition = ViewDefinition {
            uuid: Uuid::new_v4(),
            location: self.location_for(name, request.location.as_ref()).await?,
            schema: request.schema.clone(),
            version: request.view_version.clone(),
            properties: request.properties.clone().unwrap_or_default(),
        };
        Ok(ViewMetadata::create(definition, now_ms())?.into())
    }

    async fn plan_update<'a>(
        &self,
        name: &'a TableName,
        current: Current<'_>,
        applied: Applied<impl Into<Document>>,
    ) -> Result<Plan<'a>> {
        if let Applied::Changed(next) = applied {
            return self.plan_version(name, Some(current), next.into()).await;
        }
        Ok(Plan {
            name,
            expected: Some(current.pointer.clone()),
            new: current.pointer.clone(),
            json: self
                .cache
                .json(&self.storage, current.pointer, Snapshots::All)
                .await?,
            document: current.document,
            previous: None,
            unwritten: None,
            claims: Claims::default(),
            expired_files: Vec::new(),
        })
    }

    /// Plans to write `next` as a new file.
    async fn plan_version<'a>(
        &self,
        name: &'a TableName,
        current: Option<Current<'_>>,
        next: Document,
    ) -> Result<Plan<'a>> {
        self.pointers.check_version(
            name,
            current.as_ref().map(|current| current.document.as_ref()),
            &next,
        )?;
        let held: Vec<&str> = current
            .iter()
            .flat_map(|current| current.document.locations())
            .collect();
        let added: Vec<&str> = next
            .locations()
            .filter(|location| !held.contains(location))
            .collect();
        let claims = Claims {
            owned: self.claim(name, &added).await?,
            ..Claims::default()
        };
        let previous = current
            .as_ref()
            .map(|current| (current.pointer.file.as_str(), current.document.as_ref()));
        let unwritten = match self.pointers.file_naming() {
            FileNaming::Unique => Some(unique_file(
                &next,
                previous.map(|(file, _)| file),
                CommitId::draft(1),
            )?),
            FileNaming::Numbered => None,
        };
        let file = unwritten.as_ref().map_or_else(
            || numbered_file(&next, previous),
            |draft| draft.path().to_owned(),
        );
        let json = next.to_json()?;
        Ok(Plan {
            name,
            expired_files: current
                .as_ref()
                .map(|current| self.expired_files(current, &next))
                .unwrap_or_default(),
            expected: current.as_ref().map(|current| current.pointer.clone()),
            previous: current.map(|current| current.document),
            unwritten,
            new: Pointer {
                file,
                fingerprint: self.pointers.fingerprint(&json),
            },
            document: Arc::new(next),
            json,
            claims,
        })
    }

    async fn plan_registration<'a>(
        &self,
        kind: Kind,
        name: &'a TableName,
        request: &RegisterRequest,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let is_numbered = self.pointers.file_naming() == FileNaming::Numbered;
        let replaced = entry
            .filter(|entry| entry.kind == kind && request.overwrite == Some(true) && !is_numbered);
        if replaced.is_none() {
            require_free(kind, name, entry)?;
        }
        let file = &request.metadata_location;
        let found = self.claim_and_read(name, file).await?;
        let mut document = Document::parse(kind, &found.json).map_err(|error| {
            ErrorKind::BadRequest.with(format!("Cannot register {file}: {error}"))
        })?;
        if is_numbered {
            // There is no pointer to set, so a copy becomes the first version. The names in its log will be used again.
            if let Document::Table(table) = &mut document {
                table.forget_previous_files();
            }
            return self.plan_version(name, None, document).await;
        }
        let mut plan = self
            .plan_pointing_at(name, found, document, replaced)
            .await?;
        plan.claims.release_earlier = replaced.is_some();
        Ok(plan)
    }

    /// The table keeps its identity and its folders, and takes those that the later commits have given it.
    async fn plan_catch_up<'a>(
        &self,
        name: &'a TableName,
        advance: &Advance,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let entry = Entry::of_kind(entry, advance.kind, name)?;
        if entry.pointer.file != advance.from {
            return Err(Error::contended(name));
        }
        let found = self.claim_and_read(name, &advance.to).await?;
        let document = Document::parse(advance.kind, &found.json)?;
        self.plan_pointing_at(name, found, document, Some(entry))
            .await
    }

    /// The file is claimed too, so that no purge can take it if it lies outside the table's folder.
    /// That comes before reading it, so that not even an error quotes another table's file.
    async fn claim_and_read(&self, name: &TableName, file: &str) -> Result<ClaimedFile> {
        let owned = self.claim(name, &[file]).await?;
        Ok(ClaimedFile {
            file: file.to_owned(),
            json: read_json(&self.storage, file).await?,
            owned,
        })
    }

    /// Sets the pointer to a file that is already in storage, and takes the folders that it names.
    async fn plan_pointing_at<'a>(
        &self,
        name: &'a TableName,
        ClaimedFile {
            file,
            json,
            mut owned,
        }: ClaimedFile,
        document: Document,
        current: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        owned.extend(
            self.claim(name, &document.locations().collect::<Vec<_>>())
                .await?,
        );
        let guarded = self.guardable(name, &document, &owned).await?;
        Ok(Plan {
            name,
            expected: current.map(|entry| entry.pointer.clone()),
            new: Pointer {
                file,
                fingerprint: self.pointers.fingerprint(&json),
            },
            document: Arc::new(document),
            json,
            previous: None,
            unwritten: None,
            claims: Claims {
                release_earlier: false,
                owned,
                guarded,
            },
            expired_files: Vec::new(),
        })
    }

    /// The folders that a file's history names and that no other table has. Its author can name any folder at all,
    /// and a table's credentials reach those that it holds.
    async fn guardable(
        &self,
        name: &TableName,
        document: &Document,
        owned: &[Location],
    ) -> Result<Vec<Location>> {
        let mut guarded = Vec::new();
        for folder in document
            .former_locations()
            .iter()
            .filter_map(|folder| self.resolve(folder).ok())
        {
            if !owned.iter().any(|own| own.overlaps(&folder))
                && self.pointers.can_guard(name, &folder).await?
            {
                guarded.push(folder);
            }
        }
        Ok(guarded)
    }

    /// Requires locations to be inside the catalog's area and clear of every other table.
    pub(super) async fn claim(
        &self,
        name: &TableName,
        locations: &[&str],
    ) -> Result<Vec<Location>> {
        let claims = locations
            .iter()
            .map(|location| self.resolve(location))
            .collect::<Result<Vec<_>>>()?;
        if !claims.is_empty() {
            self.pointers.check_unclaimed(name, &claims).await?;
        }
        Ok(claims)
    }

    pub(super) fn resolve(&self, location: &str) -> Result<Location> {
        Ok(self
            .storage
            .resolve_for_table(&Location::parse(location)?)?)
    }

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
        expired
            .filter(|file| is_unique || is_earlier_version(file, &current.pointer.file))
            .map(str::to_owned)
            .collect()
    }
}

pub(super) fn require_free(kind: Kind, name: &TableName, entry: Option<&Entry>) -> Result<()> {
    entry.map_or(Ok(()), |holder| {
        Err(Error::name_taken(kind, holder.kind, name))
    })
}
