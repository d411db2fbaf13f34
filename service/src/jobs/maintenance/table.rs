//! Loads the table under maintenance, makes its custody check, and commits to it.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::KeepsVerbatim;
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::MaintenanceJob;
use nunatak_catalog::custody::{
    Content, Custodian, Custody, Deed, Denial, LiveTable, State, Subject,
};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{
    Catalog, Document, Error, ErrorKind, Kind, Result, Snapshots, TableName, Turn,
};
use nunatak_manifests::Manifests;
use nunatak_metadata::snapshot::MAIN_BRANCH;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Location, TableReader};
use nunatak_store::{CatalogRecord, Job, Maintained, Store, TabularRow};
use serde_json::{Value, json};

use super::Journal;
use crate::catalogs::{OpenCatalog, table_key};
use crate::jobs::Worker;
use crate::jobs::job_catalog::{JobCatalog, JobChange};

/// The table that a job maintains. It holds no metadata, since writers may commit at any time:
/// [`Self::load`] returns the latest [`Version`].
pub(in crate::jobs) struct Table<'a> {
    catalog: JobCatalog,
    pub store: &'a Store,
    pub name: TableName,
    /// The table when the job was started, whose UUID tells it from a later table of the same name.
    /// An inspection has none, and takes whichever table has the name.
    started_on: Option<&'a Maintained>,
    pub custodian: Custodian,
    pub is_retry: bool,
    is_dry_run: bool,
}

/// The table as it was at one load.
pub(in crate::jobs) struct Version {
    pub metadata: MetadataFile,
    /// The length of the metadata, uncompressed.
    pub metadata_bytes: u64,
    /// Reads files in the table's folders, and no others.
    pub reader: Arc<TableReader>,
    pub manifests: Manifests,
    folders: Vec<Location>,
    /// Whether something else, such as another catalog, may need files that this table no longer
    /// refers to.
    is_shared: bool,
}

/// A job's turn to commit to its table. Other writers wait while it is kept.
pub(super) struct TableTurn<'a> {
    name: &'a TableName,
    backend: Box<dyn Catalog>,
    turn: Turn,
}

impl<'a> Table<'a> {
    /// Opens the table's catalog. Fails if that has been deleted, or no longer allows maintenance.
    pub async fn open(
        worker: &'a Worker,
        maintained: &'a Maintained,
        job: &Job,
        record: &MaintenanceJob,
    ) -> Result<Self> {
        let catalog = worker.store.catalog(maintained.catalog).await?;
        let catalog =
            catalog.ok_or_else(|| ErrorKind::NoSuchCatalog.with("The catalog has been deleted"))?;
        catalog.check_allows_maintenance()?;
        let open = worker.backends.open(catalog);
        Ok(Self {
            custodian: open.custodian()?,
            catalog: JobCatalog::new(worker.store.clone(), open, job.id, record.principal.clone()),
            store: &worker.store,
            name: TableName::try_from(&maintained.table)?,
            started_on: Some(maintained),
            is_retry: job.attempt > 1,
            is_dry_run: record.request.dry_run,
        })
    }

    /// Opens a table for an inspection, which changes nothing.
    pub fn to_inspect(store: &'a Store, open: Arc<OpenCatalog>, name: &TableName) -> Result<Self> {
        Ok(Self {
            custodian: open.custodian()?,
            catalog: JobCatalog::to_read(store.read_only(), open),
            store,
            name: name.clone(),
            started_on: None,
            is_retry: false,
            is_dry_run: true,
        })
    }

    /// Returns the row that has the table's name now. An external catalog has none.
    pub async fn row(&self) -> Result<Option<TabularRow>> {
        Ok(self.catalog.look_up_table(&self.name).await?.row)
    }

    pub fn catalog_record(&self) -> &CatalogRecord {
        &self.catalog.open.record
    }

    /// Returns a backend that can reach whichever table has the name now.
    pub async fn backend(&self) -> Result<Box<dyn Catalog>> {
        let resolved = self.catalog.look_up_table(&self.name).await?;
        let pins = resolved.pins(&self.name);
        self.catalog.open.backend(self.store.clone(), pins, None)
    }

    /// Loads the latest version. Fails if another table has taken the name.
    pub async fn load(&self) -> Result<Version> {
        let backend = self.backend().await?;
        let loaded = backend
            .load(Kind::Table, &self.name, Snapshots::All)
            .await?;
        let cache = &self.catalog.open.cache;
        let document = cache.parsed_table(&loaded).await?;
        let is_another = |task: &Maintained| task.table_uuid.as_deref() != document.uuid();
        if self.started_on.is_some_and(is_another) {
            return Err(Error::no_such(Kind::Table, &self.name));
        }
        let storage = Arc::clone(self.custodian.storage());
        let reader = Arc::new(TableReader::new(
            storage,
            loaded.folders.clone(),
            Vec::new(),
        ));
        let identity = table_key(
            self.catalog_record().id,
            &[
                self.name.namespace.path(),
                self.name.name.as_str(),
                document.uuid().unwrap_or_default(),
            ],
        );
        Ok(Version {
            metadata_bytes: loaded.json.len() as u64,
            metadata: MetadataFile {
                path: loaded.file.unwrap_or_default(),
                document,
            },
            manifests: Manifests {
                reader: Arc::clone(&reader),
                cache: Arc::clone(cache),
                table: identity,
            },
            reader,
            folders: loaded.folders,
            is_shared: backend.shares_files(&self.name),
        })
    }

    /// Describes a version of the table for the custody check.
    pub fn subject<'s>(&'s self, version: &'s Version) -> Subject<'s> {
        Subject {
            name: &self.name,
            folders: &version.folders,
            content: Content::Iceberg(&version.metadata),
            is_shared: version.is_shared,
            state: State::Live(self),
        }
    }

    /// Makes the custody check. The check can take long, so the table is loaded again afterwards,
    /// and the returned version is no older than any that the check has seen.
    pub(super) async fn take_custody(
        &self,
        deed: Deed,
        journal: &mut Journal<'_>,
    ) -> Result<(Custody, Version)> {
        let check = async {
            let version = self.load().await?;
            self.custodian
                .check(deed, &self.subject(&version))
                .await
                .map_err(Denial::into_error)
        };
        let mut custody = journal
            .run_cancellable("Checking that its files are its own".into(), check)
            .await?;
        let version = self.reload(&mut custody).await?;
        Ok((custody, version))
    }

    /// Loads the latest version, and renews the custody for it. Fails if the custody no longer
    /// holds.
    pub async fn reload(&self, custody: &mut Custody) -> Result<Version> {
        let version = self.load().await?;
        self.renew(custody, &version).await?;
        Ok(version)
    }

    pub async fn renew(&self, custody: &mut Custody, version: &Version) -> Result<()> {
        self.custodian
            .renew(custody, &self.subject(version))
            .await
            .map_err(Denial::into_error)
    }

    /// Waits for the table's turn to commit, behind the writers that are waiting already.
    ///
    /// The audit trail will show an ordinary commit, with `operation` as its detail, that has added
    /// `snapshots`.
    pub(super) async fn take_turn(
        &self,
        operation: &str,
        snapshots: Vec<i64>,
    ) -> Result<TableTurn<'_>> {
        let mut record = self
            .catalog
            .record_of(JobChange::Commit, Kind::Table, &self.name);
        record.detail = Some(operation.into());
        let resolved = self.catalog.look_up_table(&self.name).await?;
        let pins = resolved.pins(&self.name);
        let store = self.store.recording(vec![record]);
        let store = store.adding_snapshots(vec![snapshots]);
        let backend = self.catalog.open.backend(store, pins, None)?;
        Ok(TableTurn {
            name: &self.name,
            turn: backend.take_turn(&self.name).await?,
            backend,
        })
    }
}

impl TableTurn<'_> {
    /// The custody is required as proof that the table's pointer is not behind storage.
    pub async fn commit(self, _: &Custody, request: &CommitTableRequest) -> Result<()> {
        let commit = self.backend.commit_in_turn(self.turn, self.name, request);
        commit.await?;
        Ok(())
    }
}

#[async_trait]
impl LiveTable for Table<'_> {
    async fn latest(&self) -> Result<MetadataFile> {
        Ok(self.load().await?.metadata)
    }

    async fn check_writable(&self) -> Result<()> {
        if self.is_dry_run {
            Ok(())
        } else {
            self.backend().await?.check_writable(&self.name).await
        }
    }

    fn is_retry(&self) -> bool {
        self.is_retry
    }
}

/// Builds a commit from the JSON of its requirements and updates. It adds the requirement that the
/// table still has the same UUID.
pub(super) fn commit_request(
    table: &TableMetadata,
    requirements: impl IntoIterator<Item = Value>,
    updates: impl IntoIterator<Item = Value>,
) -> Result<CommitTableRequest> {
    let same_table = table
        .uuid()
        .map(|uuid| json!({"type": "assert-table-uuid", "uuid": uuid}));
    let requirements = Value::from_iter(same_table.into_iter().chain(requirements));
    let updates = Value::from_iter(updates);
    let json = json!({"requirements": requirements, "updates": updates}).to_string();
    // Like a client's request, this one keeps its JSON text beside the parsed form.
    let parsed = serde_json::from_str(&json).and_then(|mut request: CommitTableRequest| {
        request.keep(json.clone().into())?;
        Ok(request)
    });
    parsed.map_err(|error| ErrorKind::Internal.with(format!("Cannot make the commit: {error}")))
}

/// Builds a commit that makes `updates` and then moves the main branch to a snapshot, provided that
/// the branch is still where `table` has it.
pub fn move_main(
    table: &TableMetadata,
    updates: impl IntoIterator<Item = Value>,
    snapshot_id: i64,
) -> Result<CommitTableRequest> {
    let unmoved = json!({
        "type": "assert-ref-snapshot-id",
        "ref": MAIN_BRANCH,
        "snapshot-id": table.current_snapshot_id(),
    });
    // The update replaces the whole branch, so it repeats the branch's retention.
    let mut set_main = table.main_branch().map_or(json!({}), |main| json!(main));
    set_main["action"] = "set-snapshot-ref".into();
    set_main["ref-name"] = MAIN_BRANCH.into();
    set_main["type"] = "branch".into();
    set_main["snapshot-id"] = snapshot_id.into();
    commit_request(table, [unmoved], updates.into_iter().chain([set_main]))
}

impl Version {
    pub fn document(&self) -> &Arc<Document> {
        &self.metadata.document
    }
}
