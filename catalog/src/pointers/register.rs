//! What storage is told when a table is registered, in any kind of catalog.

use std::sync::Arc;

use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_storage::Location;

use super::Document;
use crate::custody::Custodian;
use crate::lineage::{Archive, Depth, Lineage, MetadataFile, Standing, note_choice};
use crate::{Kind, Loaded, Result};

/// Runs a registration. The table is then live, so no purge of its folder may run. And with `overwrite`, someone has
/// chosen its head, so the other commits in storage no longer count as lost.
pub async fn registering(
    custodian: &Custodian,
    kind: Kind,
    request: &RegisterRequest,
    registration: impl Future<Output = Result<Loaded>>,
) -> Result<Loaded> {
    let storage = custodian.storage();
    let archive = match request.overwrite {
        Some(true) => Archive::around(storage, &request.metadata_location)
            .await
            .ok(),
        _ => None,
    };
    let loaded = registration.await?;
    let tell_storage = async {
        let document = Arc::new(Document::parse(kind, &loaded.json)?);
        let location = Location::parse(document.location())?;
        let Ok(location) = storage.resolve(&location) else {
            return Ok(());
        };
        custodian.call_off_all(&location).await?;
        let head = MetadataFile {
            path: loaded.file.clone().unwrap_or_default(),
            document,
        };
        match archive {
            Some(archive) => note_choice(storage, archive, &head).await,
            None => note_rollback(custodian, location, &head).await,
        }
    };
    // It is registered, so an error now would tell the client something false.
    if let Err(error) = tell_storage.await {
        tracing::warn!(file = request.metadata_location, %error, "cannot note a registration in storage");
    }
    Ok(loaded)
}

/// Spark has no `overwrite`, so its users go back by dropping a table and registering an earlier file. That is a choice
/// too if the later commits are exactly those of a table that was dropped here. Otherwise they may be a live copy's.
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
