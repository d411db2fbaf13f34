//! Deletes the files of a table that was dropped with a purge.
//!
//! The drop stores a [`Purge`] as a job, and writes a *marker* file into the table's location.
//! Whatever cancels the purge, such as an undrop, deletes the marker first. A purge that finds no
//! marker deletes nothing, so restoring an old backup of the database cannot revive it. Only a
//! purge that was stored under database schema 9 has no marker; its `order` is `None`.
//!
//! An attempt has three steps:
//!
//! 1. It makes the custody check, which asks whether the purge is still wanted and whether the
//!    files are the table's alone. If the answer is no, the job records that in the audit trail,
//!    removes the marker and ends.
//! 2. It deletes the files in one of two ways. If a managed table had its folders to itself,
//!    [`folders`] empties them. If the table was in an external catalog, or another table may have
//!    files in its folders, [`named_files`] deletes what the table's metadata leads to.
//! 3. It removes the marker, and then the folders that are left empty.
//!
//! A purge that fails is retried without limit, and each attempt goes on with the files that are
//! left. One that keeps crashing the server is called off instead, as if the check had said no.

mod folders;
mod named_files;

use std::sync::Arc;

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::custody::{Content, Custodian, Custody, Deed, Denial, State, Subject};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::memory::Share;
use nunatak_catalog::{Document, ErrorKind, Kind, Result};
use nunatak_federation::Remains;
use nunatak_store::{Purge, Purged, Verdict};

use super::{Lease, Worker, check_not_crashing};
use crate::audit;
use crate::jobs::job_catalog::JobChange;

/// Makes one attempt at a purge.
pub(super) async fn run(worker: &Worker, purge: &Purge, lease: &Lease<'_>) -> Result<Verdict> {
    let custodian = custodian_for(worker, purge).await?;
    if let Err(error) = check_not_crashing(lease.job) {
        let folders: Vec<_> = purge.folders().iter().map(ToString::to_string).collect();
        let reason = format!("{error}. Files may be left in {}", folders.join(", "));
        record_call_off(worker, purge, lease, &reason).await?;
        remove_marker(&custodian, purge, lease).await?;
        return Ok(Verdict::Failed);
    }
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
            remove_marker(&custodian, purge, lease).await?;
            return Ok(Verdict::CalledOff);
        }
    };

    let marker = purge
        .order
        .as_ref()
        .and_then(|order| custody.locate(&order.marker));
    let share = Share::for_urgent_job(&worker.memory, "Purging the table");
    let files = match (&purge.files, last) {
        (Purged::Folders(_), last) if custody.sharer().is_none() => {
            // Emptying the folders can take long, and needs no metadata.
            drop(last);
            let empty = |allowance| folders::empty(&custody, marker.clone(), lease, allowance);
            share.run(empty).await?
        }
        (_, None) => 0,
        (Purged::Folders(_), Some(last)) => {
            let remains = Remains::of(&last.path, &last.document);
            let delete =
                |allowance| named_files::delete(&custody, &last, &remains, lease, allowance);
            share.run(delete).await?
        }
        (Purged::Remains(remains), Some(last)) => {
            let delete =
                |allowance| named_files::delete(&custody, &last, remains, lease, allowance);
            share.run(delete).await?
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
    Ok(Verdict::Succeeded)
}

/// Opens the storage that holds the table's files. This works even if the catalog has been deleted,
/// because the purge has a copy of its storage settings.
async fn custodian_for(worker: &Worker, purge: &Purge) -> Result<Custodian> {
    // The catalog's current settings are preferred, because its keys may have been replaced since
    // the drop.
    let catalog = worker.store.catalog(purge.catalog).await?;
    let mut storage = match catalog.map(|catalog| catalog.definition.storage) {
        Some(current) if current.is_same_store(&purge.storage) => current,
        _ => purge.storage.as_ref().clone(),
    };
    if let Purged::Folders(folders) = &purge.files {
        // The folders were allowed when the table took them, so they may be purged even if the
        // catalog no longer allows them.
        storage
            .config
            .allowed_locations
            .get_or_insert_default()
            .extend(folders.iter().cloned());
    }
    let is_external = matches!(purge.files, Purged::Remains(_));
    worker
        .backends
        .custodian(purge.catalog, is_external, &storage)
}

/// Reads the table's last metadata file. Returns `None` if the purge does not name one, if an
/// earlier attempt has deleted it, if it is unreadable, or if it is another table's by now.
async fn last_metadata(custodian: &Custodian, purge: &Purge) -> Result<Option<MetadataFile>> {
    let path = match (&purge.files, &purge.order) {
        (Purged::Remains(remains), _) => &remains.metadata_file,
        (Purged::Folders(_), Some(order)) => &order.metadata_file,
        (Purged::Folders(_), None) => return Ok(None),
    };
    let document = named_files::unless_lost(Document::read_any(custodian.storage(), path).await)?;
    // In a Hadoop catalog, and wherever files are copied by hand, the same path can come to hold
    // another table's metadata.
    let is_own = |document: &Document| {
        document.kind() == Kind::Table
            && purge
                .order
                .as_ref()
                .is_none_or(|order| order.table_uuid.as_deref() == document.uuid())
    };
    Ok(document.filter(is_own).map(|document| MetadataFile {
        path: path.clone(),
        document: Arc::new(document),
    }))
}

/// Says in the log and in the audit trail why the purge deletes nothing.
async fn record_call_off(
    worker: &Worker,
    purge: &Purge,
    lease: &Lease<'_>,
    reason: &str,
) -> Result<()> {
    tracing::warn!(table = purge.table, reason, "a purge deletes nothing");
    let catalog = worker.store.catalog(purge.catalog).await?;
    let record = AuditEntry {
        catalog: catalog.map(|catalog| catalog.name.to_string()),
        detail: Some(audit::storable(reason)),
        ..audit::record(
            &lease.job.id.to_string(),
            None,
            JobChange::CallOffPurge.event(Kind::Table).as_str(),
            &format!("table {}", purge.table),
        )
    };
    let store = worker.store.recording(vec![record]);
    lease.persist(|| store.write_records()).await
}

/// Deletes the purge's marker. It is the last file to go, so that a purge which was cut short can
/// be repeated, and one that has ended cannot.
async fn remove_marker(custodian: &Custodian, purge: &Purge, lease: &Lease<'_>) -> Result<()> {
    if purge.order.is_none() {
        return Ok(());
    }
    let warrant = purge.warrant(lease.job.id);
    match custodian.call_off(warrant, &purge.folders()).await {
        Err(error) if error.kind == ErrorKind::Forbidden => {
            tracing::warn!(
                table = purge.table,
                %error,
                "cannot delete the marker of a purge that has ended"
            );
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
