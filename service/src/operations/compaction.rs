//! Checks the options of a compaction before its job is stored.

use nunatak_api_spec::management::{CompactionOptions, MaintenanceOperation};
use nunatak_catalog::{Document, ErrorKind, Result};

/// `table` is `None` for a Delta table.
pub(super) fn check_options(
    operation: MaintenanceOperation,
    options: &CompactionOptions,
    table: Option<&Document>,
) -> Result<()> {
    if options.is_default() {
        return Ok(());
    }
    let taker = match (operation, table) {
        (MaintenanceOperation::Compact, Some(_)) => return Ok(()),
        (MaintenanceOperation::Compact, None) => "A Delta table's compaction",
        _ => operation.as_str(),
    };
    Err(ErrorKind::BadRequest.with(format!("{taker} takes no zOrder, where or all")))
}
