//! Deletes the files of a dropped table.

mod folders;
mod named_files;

use crate::jobs::job_catalog::JobChange;
use std::sync::Arc;

use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::custody::{Content, Custodian, Custody, Deed, Denial, State, Subject};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{Document, ErrorKind, Kind, Result};
use nunatak_federation::Remains;

use super::{Lease, Worker};
use crate::audit;
use nunatak_store::{Purge, Purged};

pub(super) async fn run(worker: &Worker, purge: &Purge, lease: &Lease<'_>) -> Result<()> {
    let custodian = custodian_for(worker, purge).await?;
    let warrant = purge.warrant(lease.job.id);
    let folders = purge.folders();
    let last = last_metadata(&custodian, purge).await?;
    let subject = Subject {
        name: &purge.table,
        folders: &folders,
        content: last.as_ref().map_or(Content::Unread, Content::Iceberg),
        is_shared: false,
        state: State::Dropped(warrant),
    };
    let custody = match custodian.check(Deed::Purge, &subject).await {
        Ok(custody) => custody,
        Err(Denial::Failed(error)) => return Err(error),
        Err(Denial::Kept(reason)) => {
            record_call_off(worker, purge, lease, &reason).await?;
            return remove_marker(&custodian, purge, lease).await;
        }
    };

    let marker = purge
        .order
        .as_ref()
        .and_then(|order| custody.locate(&order.marker));
    let files = match (&purge.files, &last) {
        (Purged::Folders(_), _) if custody.sharer().is_none() => {
            folders::empty(&custody, marker, lease).await?
        }
        (_, None) => 0,
        (Purged::Folders(_), Some(last)) => {
            named_files::delete(
                &custody,
                last,
                &Remains::of(&last.path, &last.document),
                lease,
            )
            .await?
        }
        (Purged::Remains(remains), Some(last)) => {
            named_files::delete(&custody, last, remains, lease).await?
        }
    };
    remove_marker(&custodian, purge, lease).await?;
    remove_empty_folders(&custody).await?;
    tracing::info!(
        table = purge.table,
        files,
        only_its_own_since = custody.sharer(),
        "purged a dropped table"
    );
    Ok(())
}

async fn custodian_for(worker: &Worker, purge: &Purge) -> Result<Custodian> {
    // The catalog's present keys, in case those of the time have been replaced.
    let present = worker
        .store
        .catalog(purge.catalog)
        .await?
        .map(|catalog| catalog.definition.storage);
    let mut storage = present
        .filter(|present| present.is_same_store(&purge.storage))
        .unwrap_or_else(|| purge.storage.as_ref().clone());
    if let Purged::Folders(folders) = &purge.files {
        // They were allowed when the table took them, whatever the catalog allows by now.
        storage
            .config
            .allowed_locations
            .get_or_insert_default()
            .extend(folders.iter().cloned());
    }
    worker.backends.custodian(
        purge.catalog,
        matches!(purge.files, Purged::Remains(_)),
        &storage,
    )
}

/// `None` if an earlier attempt has deleted it, or the purge does not name it.
async fn last_metadata(custodian: &Custodian, purge: &Purge) -> Result<Option<MetadataFile>> {
    let path = match (&purge.files, &purge.order) {
        (Purged::Remains(remains), _) => &remains.metadata_file,
        (Purged::Folders(_), Some(order)) => &order.metadata_file,
        (Purged::Folders(_), None) => return Ok(None),
    };
    let document =
        named_files::unless_lost(Document::read(custodian.storage(), Kind::Table, path).await)?;
    // In a Hadoop catalog, and wherever files are copied by hand, a name can come to stand for another table.
    let is_own = |document: &Document| {
        purge
            .order
            .as_ref()
            .is_none_or(|order| order.table_uuid.as_deref() == document.uuid())
    };
    Ok(document.filter(is_own).map(|document| MetadataFile {
        path: path.clone(),
        document: Arc::new(document),
    }))
}

async fn record_call_off(
    worker: &Worker,
    purge: &Purge,
    lease: &Lease<'_>,
    reason: &str,
) -> Result<()> {
    tracing::warn!(table = purge.table, reason, "a purge deletes nothing");
    let record = AuditRecord {
        catalog: worker
            .store
            .catalog(purge.catalog)
            .await?
            .map(|catalog| catalog.name.to_string()),
        detail: Some(audit::storable(reason)),
        ..audit::record(
            &lease.job.id.to_string(),
            None,
            JobChange::CallOffPurge.event(Kind::Table).as_str(),
            &format!("table {}", purge.table),
        )
    };
    worker.store.recording(vec![record]).write_records().await
}

/// Last of all, so that an attempt which is cut short can be repeated, and one that has ended cannot.
async fn remove_marker(custodian: &Custodian, purge: &Purge, lease: &Lease<'_>) -> Result<()> {
    if purge.order.is_none() {
        return Ok(());
    }
    match custodian
        .call_off(purge.warrant(lease.job.id), &purge.folders())
        .await
    {
        Err(error) if error.kind == ErrorKind::Forbidden => {
            tracing::warn!(table = purge.table, %error, "cannot delete the marker of a purge that has ended");
            Ok(())
        }
        outcome => outcome,
    }
}

async fn remove_empty_folders(custody: &Custody) -> Result<()> {
    for folder in custody.folders() {
        custody.storage().prune(folder).await?;
    }
    Ok(())
}
