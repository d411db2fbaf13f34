//! The table under maintenance, as the custody check and the jobs see it.

use crate::catalogs::table_key;
use crate::jobs::job_catalog::JobChange;
use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::KeepsVerbatim;
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::{AuditRecord, MaintenanceJob};
use nunatak_catalog::custody::{
    Content, Custodian, Custody, Deed, Denial, LiveTable, State, Subject,
};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{Catalog, Document, Error, ErrorKind, Kind, Result, Snapshots, TableName};
use nunatak_manifests::{Manifests, Reachable};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{Location, TableReader};
use serde_json::{Value, json};

use super::Journal;
use crate::jobs::Worker;
use crate::jobs::job_catalog::JobCatalog;
use nunatak_store::{CatalogRecord, Job, Maintained, Store};

pub(super) struct Table<'a> {
    side: JobCatalog,
    pub store: &'a Store,
    pub name: TableName,
    uuid: Option<&'a str>,
    pub custodian: Custodian,
    is_retry: bool,
    is_dry_run: bool,
}

/// The table as it is now.
pub(super) struct Version {
    pub metadata: MetadataFile,
    /// Reaches the table's folders.
    pub reader: Arc<TableReader>,
    pub manifests: Manifests,
    folders: Vec<Location>,
    is_shared: bool,
}

impl<'a> Table<'a> {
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
            side: JobCatalog::new(worker.store.clone(), open, job.id, record.principal.clone()),
            store: &worker.store,
            name: TableName::try_from(&maintained.table)?,
            uuid: maintained.table_uuid.as_deref(),
            is_retry: job.attempt > 1,
            is_dry_run: record.request.dry_run,
        })
    }

    pub fn catalog(&self) -> &CatalogRecord {
        &self.side.open.record
    }

    pub async fn backend(&self) -> Result<Box<dyn Catalog>> {
        self.side.open.backend(
            self.store.clone(),
            self.side.look_up_table(&self.name).await?.pins(&self.name),
            None,
        )
    }

    /// Fails unless it is still the same table.
    pub async fn load(&self) -> Result<Version> {
        let backend = self.backend().await?;
        let loaded = backend
            .load(Kind::Table, &self.name, Snapshots::All)
            .await?;
        let cache = &self.side.open.cache;
        let document = cache.parsed_table(&loaded).await?;
        if document.uuid() != self.uuid {
            return Err(Error::no_such(Kind::Table, &self.name));
        }
        let storage = Arc::clone(self.custodian.storage());
        let reader = Arc::new(TableReader::new(
            storage,
            loaded.folders.clone(),
            Vec::new(),
        ));
        let identity = table_key(
            self.catalog().id,
            &[
                self.name.namespace.path(),
                self.name.name.as_str(),
                self.uuid.unwrap_or_default(),
            ],
        );
        Ok(Version {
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

    pub fn subject<'s>(&'s self, version: &'s Version) -> Subject<'s> {
        Subject {
            name: &self.name,
            folders: &version.folders,
            content: Content::Iceberg(&version.metadata),
            is_shared: version.is_shared,
            state: State::Live(self),
        }
    }

    /// Makes the custody check, and returns a version that is no older than what it has seen.
    pub async fn take_custody(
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
            .during("Checking that its files are its own".into(), check)
            .await?;
        let version = self.reload(&mut custody).await?;
        Ok((custody, version))
    }

    /// Fails unless the custody still holds.
    pub async fn reload(&self, custody: &mut Custody) -> Result<Version> {
        let version = self.load().await?;
        self.custodian
            .renew(custody, &self.subject(&version))
            .await
            .map_err(Denial::into_error)?;
        Ok(version)
    }

    /// Adds all that the table needs by now.
    pub async fn add_latest(
        &self,
        custody: &mut Custody,
        reachable: &mut Reachable<'_>,
        journal: &mut Journal<'_>,
    ) -> Result<Version> {
        let latest = self.reload(custody).await?;
        latest.add_to(reachable, |_| false, journal).await?;
        reachable.add_metadata(latest.document().table()?, &latest.metadata.path);
        Ok(latest)
    }

    /// It is recorded like any commit, with the operation as its detail. The custody proves that the table is not behind.
    pub async fn commit(
        &self,
        _: &Custody,
        operation: &str,
        request: &CommitTableRequest,
    ) -> Result<()> {
        let record = AuditRecord {
            detail: Some(operation.into()),
            ..self
                .side
                .record_of(JobChange::Commit, Kind::Table, &self.name)
        };
        let pins = self.side.look_up_table(&self.name).await?.pins(&self.name);
        let backend = self
            .side
            .open
            .backend(self.store.recording(vec![record]), pins, None)?;
        backend.commit_table(&self.name, request).await?;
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

/// It also requires the table to be the same one.
pub(super) fn commit_request(
    table: &TableMetadata,
    requirements: impl IntoIterator<Item = Value>,
    updates: impl IntoIterator<Item = Value>,
) -> Result<CommitTableRequest> {
    let same_table = table
        .uuid()
        .map(|uuid| json!({"type": "assert-table-uuid", "uuid": uuid}));
    let json = json!({"requirements": Value::from_iter(same_table.into_iter().chain(requirements)), "updates": Value::from_iter(updates)}).to_string();
    let parsed = serde_json::from_str(&json).and_then(|mut request: CommitTableRequest| {
        request.keep(json.clone().into()).map(|()| request)
    });
    parsed.map_err(|error| ErrorKind::Internal.with(format!("Cannot make the commit: {error}")))
}

impl Version {
    pub fn document(&self) -> &Arc<Document> {
        &self.metadata.document
    }

    /// Adds all that this version needs, apart from the snapshots that are `leaving`.
    pub async fn add_to(
        &self,
        reachable: &mut Reachable<'_>,
        leaving: impl Fn(&Snapshot) -> bool,
        journal: &mut Journal<'_>,
    ) -> Result<()> {
        let mut snapshots = self.document().table()?.all_snapshots()?;
        snapshots.retain(|snapshot| !leaving(snapshot));
        for (done, snapshot) in snapshots.iter().enumerate() {
            journal
                .tell(format!(
                    "Reading the snapshots that stay: {done} of {}",
                    snapshots.len()
                ))
                .await?;
            let unread = |error: Error| {
                error.kind.with(format!(
                    "No more is deleted, since a snapshot cannot be read. {error}"
                ))
            };
            reachable.add_snapshot(snapshot).await.map_err(unread)?;
        }
        Ok(())
    }
}
