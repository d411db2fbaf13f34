//! The namespace property that says where the namespace's tables go. Every backend uses the same
//! one.

use nunatak_api_spec::StringMap;
use nunatak_storage::{Location, Storage};

use crate::Result;

/// The property's key.
pub const LOCATION: &str = "location";

/// Fails if the properties set a location that the catalog may not use.
pub fn check_location_property(storage: &Storage, properties: &StringMap) -> Result<()> {
    if let Some(location) = properties.get(LOCATION) {
        storage.resolve(&Location::parse(location)?)?;
    }
    Ok(())
}
