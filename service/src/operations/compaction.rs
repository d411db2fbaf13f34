//! Checks the options of a compaction before its job is stored.

use std::sync::Arc;

use nunatak_api_spec::management::{CompactionOptions, MaintenanceOperation};
use nunatak_catalog::{Document, ErrorKind, Result, cpu};

use crate::compaction::options_of;

/// `table` is `None` for a Delta table.
pub(super) async fn check_options(
    operation: MaintenanceOperation,
    options: &CompactionOptions,
    table: Option<&Arc<Document>>,
) -> Result<()> {
    if options.is_default() {
        return Ok(());
    }
    let taker = match (operation, table) {
        (MaintenanceOperation::Compact, Some(table)) => {
            let options = options_of(options)?;
            let table = Arc::clone(table);
            return cpu::spawn(move || options.check(table.table()?)).await;
        }
        (MaintenanceOperation::Compact, None) => "A Delta table's compaction",
        _ => operation.as_str(),
    };
    Err(ErrorKind::BadRequest.with(format!("{taker} takes no zOrder, where or all")))
}
