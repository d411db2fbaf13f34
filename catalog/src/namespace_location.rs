//! The namespace property that says where its tables go, in any backend.

use nunatak_api_spec::StringMap;
use nunatak_storage::{Location, Storage};

use crate::Result;

pub const LOCATION: &str = "location";

/// Requires it, if it is set, to be a place that the catalog may use.
pub fn check_location_property(storage: &Storage, properties: &StringMap) -> Result<()> {
    if let Some(location) = properties.get(LOCATION) {
        storage.resolve(&Location::parse(location)?)?;
    }
    Ok(())
}
