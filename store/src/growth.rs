//! Bounds the records that updates add to. Every load reads such a record whole.

use nunatak_catalog::{ErrorKind, Result};

const MAX_BYTES: usize = 1 << 20;

/// Compares a record's JSON before and after an update. A record that is already too large can
/// still be changed, as long as it does not grow.
pub(crate) fn check_growth(what: &str, before: &str, after: &str) -> Result<()> {
    if after.len() > MAX_BYTES.max(before.len()) {
        return Err(ErrorKind::BadRequest.with(format!("{what} may take {MAX_BYTES} bytes in all")));
    }
    Ok(())
}
