//! Streams the live rows of a group's files into new files. One thread reads while another writes.
//! Rows that have to be in order pass through a [`sort`] between the two.
//!
//! All keep to the group's allowance of memory, and fail with `ErrorKind::TooLarge` before they
//! would exceed it.
//!
//! This module is the only user of the `iceberg` crate, Arrow and Parquet. The crate's reader and
//! its writer are not used, because their memory follows the width of the rows, and their time the
//! square of the number of columns. Nor is its schema, which lacks the spatial types.

mod allowed;
mod blocking;
mod column;
mod conform;
mod equality;
mod fetch;
mod inputs;
mod leaf;
mod live;
mod masking;
mod metrics;
mod naming;
mod outputs;
mod pipe;
mod positions;
mod projection;
mod read;
mod schema;
mod settings;
mod sort;
mod values;
mod variant;
mod write;

use std::sync::Arc;

use nunatak_catalog::{Error, ErrorKind, Result};

use self::pipe::Sender;
use super::Compacted;
use super::attempt::Attempt;

/// Converts an error from Arrow, Parquet or a codec. If one of our own errors caused it, that is
/// returned, because its kind tells the job whether to try again.
fn failure(what: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let own = causes.find_map(|cause| match cause.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref()?.downcast_ref::<Error>(),
        None => cause.downcast_ref::<Error>(),
    });
    own.cloned()
        .unwrap_or_else(|| ErrorKind::BadRequest.with(format!("Cannot {what}: {error}")))
}

/// Makes one try at writing the live rows of a group into new files.
pub(super) async fn compact(attempt: &Arc<Attempt>) -> Result<Compacted> {
    let (read, outputs) = if attempt.group.recipe.order.is_some() {
        let (read, runs) = sort::read(attempt).await?;
        let merge = |attempt: &_, sink: &_| runs.merge(attempt, sink);
        let ((), outputs) = pipe::run(attempt, merge, outputs::write).await?;
        (read, outputs)
    } else {
        let read = |attempt: &_, sink: &Sender| {
            inputs::read(attempt, &sink.stage, &mut |batch| sink.send(batch))
        };
        pipe::run(attempt, read, outputs::write).await?
    };
    Ok(Compacted { outputs, ..read })
}
