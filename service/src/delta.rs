//! Reads a Delta table's log, in builds that have the feature `delta`.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::DeltaState;
use nunatak_catalog::Result;
use nunatak_catalog::memory::Budget;
use nunatak_storage::{Location, Storage};

/// What the latest version of a Delta log says. This mirrors the type of `nunatak_delta`, which a
/// build may lack.
pub struct DeltaLog {
    pub state: DeltaState,
    pub comment: Option<String>,
    pub properties: StringMap,
}

/// Returns `None` if the folder has no log yet. `credential` is one that an upstream has given.
#[cfg(feature = "delta")]
pub async fn read_log(
    storage: &Storage,
    folder: &Location,
    credential: Option<&StringMap>,
    budget: &Budget,
) -> Result<Option<DeltaLog>> {
    let description = nunatak_delta::describe_within(storage, folder, credential, budget).await?;
    Ok(description.map(|log| DeltaLog {
        state: log.state,
        comment: log.comment,
        properties: log.properties,
    }))
}

#[cfg(not(feature = "delta"))]
pub async fn read_log(
    _: &Storage,
    _: &Location,
    _: Option<&StringMap>,
    _: &Budget,
) -> Result<Option<DeltaLog>> {
    crate::features::DELTA.require()?;
    Ok(None)
}
