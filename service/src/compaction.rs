//! Reads the options of a compaction, for the request that starts it and for its job.

use nunatak_api_spec::management::CompactionOptions;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_manifests::Options;
use nunatak_text::condition::Condition;
use serde_json::value::RawValue;

pub(crate) fn condition_of(asked: &CompactionOptions) -> Result<Option<Condition>> {
    asked.condition.as_deref().map(Condition::parse).transpose()
}

pub(crate) fn options_of(asked: &CompactionOptions) -> Result<Options> {
    let filter = condition_of(asked)?.map(|condition| RawValue::from_string(condition.filter));
    let mut options = Options::default();
    options.filter = filter
        .transpose()
        .map_err(|error| ErrorKind::Internal.with(format!("A filter is not JSON: {error}")))?;
    options.z_order = asked.z_order.clone();
    options.all = asked.all;
    Ok(options)
}
