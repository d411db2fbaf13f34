//! The parts that a build can leave out, to build sooner and smaller. All are on by default.
//!
//! A request that needs a missing part is refused before anything changes, with status 406 and the
//! name of the Cargo feature.

use nunatak_api_spec::management::StorageKind;
use nunatak_catalog::{ErrorKind, Result};

pub struct Feature {
    name: &'static str,
    /// Completes the sentence "This server cannot …".
    purpose: &'static str,
    is_built: bool,
}

pub const COMPACTION: Feature = Feature {
    name: "compaction",
    purpose: "compact data files",
    is_built: cfg!(feature = "compaction"),
};
pub const DELTA: Feature = Feature {
    name: "delta",
    purpose: "serve Delta tables",
    is_built: cfg!(feature = "delta"),
};
const HDFS: Feature = Feature {
    name: "hdfs",
    purpose: "use HDFS",
    is_built: cfg!(feature = "hdfs"),
};

impl Feature {
    pub fn require(&self) -> Result<()> {
        if self.is_built {
            return Ok(());
        }
        Err(ErrorKind::Unsupported.with(format!(
            "This server cannot {}: it was built without the feature '{}'",
            self.purpose, self.name
        )))
    }
}

pub fn check_storage(kind: &StorageKind) -> Result<()> {
    if matches!(kind, StorageKind::Hdfs(_)) {
        HDFS.require()?;
    }
    Ok(())
}
