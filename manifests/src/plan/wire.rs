//! The last step of planning a page: puts it in the REST protocol's form.

use nunatak_api_spec::scan::{Content, ContentFile, FileScanTask, ScanTasks};
use nunatak_catalog::{ErrorKind, Result};

use super::data::{Picked, Task};
use super::scan::{LiveFile, Scan};
use super::{Dialect, Page};

pub(super) fn page(scan: &Scan<'_>, picked: Picked, dialect: Dialect) -> Result<Page> {
    let describe_task = |task: Task| {
        Ok(FileScanTask {
            data_file: describe(scan, &task.file, dialect)?,
            delete_file_references: task.deletes,
            residual_filter: task.residual,
        })
    };
    let delete_files = picked
        .deletes
        .iter()
        .map(|file| describe(scan, file, dialect));
    let file_scan_tasks = picked.tasks.into_iter().map(describe_task);
    let tasks = ScanTasks {
        delete_files: delete_files.collect::<Result<_>>()?,
        file_scan_tasks: file_scan_tasks.collect::<Result<_>>()?,
        plan_tasks: Vec::new(),
    };
    Ok(Page {
        tasks,
        next: picked.next,
    })
}

fn describe(
    scan: &Scan<'_>,
    LiveFile { entry, listed }: &LiveFile,
    dialect: Dialect,
) -> Result<ContentFile> {
    let spec = scan.spec(listed)?;
    let mismatch = || {
        format!(
            "Cannot read {}: the partition of {} does not fit its spec",
            listed.path, entry.path
        )
    };
    let deletes = entry.deletes.as_deref();
    Ok(ContentFile {
        spec_id: listed.spec_id,
        content: entry.content,
        file_path: entry.path.to_string(),
        file_format: entry.format,
        partition: dialect
            .partition(spec, entry)
            .ok_or_else(|| ErrorKind::BadRequest.with(mismatch()))?,
        file_size_in_bytes: entry.size,
        record_count: entry.records,
        key_metadata: entry.key_metadata.as_ref().map(hex::encode_upper),
        split_offsets: entry.split_offsets.to_vec(),
        sort_order_id: entry.sort_order_id,
        first_row_id: entry.first_row_id(listed),
        equality_ids: deletes
            .map(|deletes| deletes.equality_ids.to_vec())
            .unwrap_or_default(),
        referenced_data_file: deletes
            .and_then(|deletes| deletes.target.as_deref())
            .map(str::to_owned),
        content_offset: deletes.and_then(|deletes| deletes.offset),
        content_size_in_bytes: deletes.and_then(|deletes| deletes.length),
        statistics: entry.statistics.to_wire(if entry.content == Content::Data {
            &scan.pinned.statistics_of
        } else {
            &[]
        }),
    })
}
