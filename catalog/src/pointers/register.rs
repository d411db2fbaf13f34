//! Records a registration in storage, where a restore of the database cannot undo it. This applies
//! to every kind of catalog.

use std::sync::Arc;

use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_storage::Location;
use serde::Deserialize;

use super::Document;
use crate::custody::Custodian;
use crate::lineage::{Archive, Depth, Lineage, MetadataFile, Standing, note_choice};
use crate::{ErrorKind, Kind, Loaded, Result, cpu};

/// The one part of a table's or a view's metadata that says where it is.
#[derive(Deserialize)]
struct Placed {
    location: String,
}

/// Runs `registration`, and then records its consequences in storage.
///
/// The table is live again, so any purge of its folder is called off. With `overwrite`, the caller
/// has chosen the table's head, so a note says that its other commits no longer count as lost.
pub async fn registering(
    custodian: &Custodian,
    kind: Kind,
    request: &RegisterRequest,
    registration: impl Future<Output = Result<Loaded>>,
) -> Result<Loaded> {
    // The listing comes first, so that it cannot hold commits made on top of the registered file.
    let archive = if request.overwrite == Some(true) {
        match Archive::around(custodian.storage(), &request.metadata_location).await {
            // Nothing has been registered yet, so the client can simply try again.
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            listing => listing.ok(),
        }
    } else {
        None
    };
    let loaded = registration.await?;
    // The table has been registered, so an error now would tell the client something false.
    if let Err(error) = record_in_storage(custodian, kind, &loaded, archive).await {
        tracing::warn!(
            file = request.metadata_location,
            %error,
            "cannot note a registration in storage"
        );
    }
    Ok(loaded)
}

/// `archive` is the listing from before a registration with `overwrite`.
async fn record_in_storage(
    custodian: &Custodian,
    kind: Kind,
    loaded: &Loaded,
    archive: Option<Archive>,
) -> Result<()> {
    let storage = custodian.storage();
    // A purge has to be called off even if there is no memory to parse the whole file again.
    let placed: Placed = cpu::run(loaded.json.len(), || serde_json::from_slice(&loaded.json))
        .map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
    let location = Location::parse(&placed.location)?;
    let Ok(location) = storage.resolve(&location) else {
        return Ok(());
    };
    custodian.call_off_all(&location).await?;
    let document = Arc::new(Document::parse_within_budget(kind, &loaded.json).await??);
    let head = MetadataFile {
        path: loaded.file.clone().unwrap_or_default(),
        document,
    };
    match archive {
        Some(archive) => note_choice(storage, archive, &head).await,
        None => note_rollback(custodian, location, &head).await,
    }
}

/// Records a registration without `overwrite` as a choice of head, if it rolls a table back.
///
/// Spark cannot send `overwrite`, so its users go back by dropping a table and registering an
/// earlier file. That counts as a choice only if the later commits end in the last file of a table
/// that was dropped here. Otherwise they may belong to a live copy of the table.
async fn note_rollback(
    custodian: &Custodian,
    location: Location,
    head: &MetadataFile,
) -> Result<()> {
    let held = custodian.held_tables_in(location).await?;
    if held.iter().all(|file| *file == head.path) {
        return Ok(());
    }
    let storage = custodian.storage();
    let archive = Archive::around(storage, &head.path).await?;
    let lineage = Lineage::trace(storage, &archive, head, Depth::Whole).await?;
    let Standing::Behind(later) = lineage.standing() else {
        return Ok(());
    };
    if held.iter().any(|file| later.ends_in(file)) {
        note_choice(storage, archive, head).await
    } else {
        Ok(())
    }
}
