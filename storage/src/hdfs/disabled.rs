//! Stands in for the `hdfs` module in a build without the `hdfs` feature.

use std::sync::Arc;

use nunatak_api_spec::management::{HdfsConfig, StorageKeys};

use crate::cloud::Cloud;
use crate::{Environment, Error, Result};

pub(crate) fn open(_: &HdfsConfig, _: &StorageKeys, _: &Environment) -> Result<Arc<dyn Cloud>> {
    Err(Error::InvalidSetting(
        "storageType HDFS needs the Cargo feature `hdfs`, which this build leaves out".into(),
    ))
}

/// No error can come from the HDFS client, because it is not linked.
pub(crate) fn translate_store_error(_: &str, _: &object_store::Error) -> Option<Error> {
    None
}
