//! Streams the live rows of a group's files into one new file. One thread reads while another
//! writes, with a few batches of rows between them.
//!
//! This module is the only user of the `iceberg` crate, Arrow and Parquet. The crate decodes
//! Parquet, applies position deletes and writes the new file. Matching columns by id (`conform`)
//! and applying equality deletes (`equality`) are done here.

mod conform;
mod equality;
mod io;
mod metrics;
mod read;
mod settings;

use std::pin::pin;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::{last_updated_sequence_number_field, row_id_field};
use iceberg::spec::{DataFile, NestedField, Schema};
use iceberg::writer::file_writer::{FileWriter, FileWriterBuilder, ParquetWriterBuilder};
use nunatak_api_spec::scan::FileFormat;
use nunatak_catalog::{Document, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;
use tokio::sync::mpsc;

use self::equality::EqualityDeletes;
use self::io::{TableFiles, failure};
use self::read::{Projection, Reader};
use super::select::Input;
use super::{Compacted, Group, Obstacles};
use crate::manifest::Entry;
use crate::plan::{CONCURRENT_READS, LiveFile};
use crate::write::Folder;
use crate::{Rewriter, thread};

/// A file up to this size is fetched whole, ahead of its turn. A larger one is read a row group at
/// a time.
const FETCHED_WHOLE_BYTES: usize = 4 << 20;
const BATCHES_IN_FLIGHT: usize = 4;

/// What the reading thread sends to the writing thread.
enum Message {
    Rows(RecordBatch),
    /// All rows have been sent. A reader that fails closes the channel without sending this, so the
    /// writer never finishes a file that lacks rows.
    End,
}

/// Returns the columns of the new file: the table's, and from version 3 those of row lineage.
fn projection(table: &TableMetadata) -> Result<Projection> {
    let schema = serde_json::to_string(table.current_schema()?)
        .and_then(|json| serde_json::from_str::<Schema>(&json));
    let schema = schema.map_err(|error| {
        ErrorKind::Unsupported.with(format!("Cannot use the table's schema: {error}"))
    })?;
    let mut fields = schema.as_struct().fields().to_vec();
    if table.format_version() > 2 {
        for field in [row_id_field(), last_updated_sequence_number_field()] {
            fields.push(Arc::new(NestedField {
                required: false,
                ..NestedField::clone(field)
            }));
        }
    }
    Projection::new(fields)
}

/// Returns the ids of the columns by which a spec is identity-partitioned. If a file lacks such a
/// column, other readers take its value from the partition. We do not, and leave such a file alone.
fn identity_columns(table: &TableMetadata, spec_id: i32) -> Result<Vec<i32>> {
    let columns = table.current_schema()?.columns();
    let fields = table
        .specs()
        .iter()
        .filter(|spec| spec.spec_id == spec_id)
        .flat_map(|spec| &spec.fields);
    let sources = fields
        .filter(|field| field.source.kind() == Transform::Identity)
        .flat_map(|field| field.source.sources());
    Ok(sources
        .copied()
        .filter(|id| columns.by_id(*id).is_some())
        .collect())
}

impl Input {
    /// Returns how many rows must remain after deletes, if the manifests are enough to tell.
    fn live_rows(&self) -> Option<i64> {
        match &self.deletes[..] {
            [] => Some(self.file.entry.records),
            [only] if only.entry.format == FileFormat::Puffin => {
                self.file.entry.records.checked_sub(only.entry.records)
            }
            _ => None,
        }
    }
}

/// Does the work of [`Rewriter::compact`].
pub(super) async fn compact(
    rewriter: &Arc<Rewriter>,
    table: &Arc<Document>,
    group: Group,
) -> Result<Compacted> {
    let (sender, receiver) = mpsc::channel(BATCHES_IN_FLIGHT);
    let reading = {
        let rewriter = Arc::clone(rewriter);
        let table = Arc::clone(table);
        thread::run(async move || rewriter.read_group(table.table()?, group, sender).await)
    };
    let writing = {
        let rewriter = Arc::clone(rewriter);
        let table = Arc::clone(table);
        thread::run(async move || rewriter.write_rows(table.table()?, receiver).await)
    };
    let ((inputs, obstacles), written) = tokio::try_join!(reading, writing)?;

    let table = table.table()?;
    let mut output = None;
    if let Some(file) = written
        && let Some(first) = inputs.first()
    {
        let mut entry = Entry::of_parquet(
            file.file_path(),
            &first.file.entry.partition,
            file.record_count().cast_signed(),
            file.file_size_in_bytes().cast_signed(),
            metrics::statistics(table, &file)?,
        );
        entry.split_offsets = file.split_offsets().unwrap_or_default().into();
        output = Some(Arc::new(entry));
    }
    Ok(Compacted {
        output,
        inputs,
        obstacles,
        format_version: table.format_version(),
        sequence_number: table
            .current_snapshot()
            .and_then(|snapshot| snapshot.sequence_number)
            .unwrap_or(0),
    })
}

impl Rewriter {
    /// Sends the live rows of a group to `sink`. Returns the files that were read, and the reasons
    /// for which the others were left.
    async fn read_group(
        self: &Arc<Self>,
        table: &TableMetadata,
        Group(inputs): Group,
        sink: mpsc::Sender<Message>,
    ) -> Result<(Vec<Input>, Obstacles)> {
        let files = TableFiles::new(self);
        let wanted = projection(table)?;
        let needed = match inputs.first() {
            Some(first) => identity_columns(table, first.file.listed.spec_id)?,
            None => Vec::new(),
        };
        let reader = Reader::new(files.io());
        let mut equality = EqualityDeletes::default();
        let mut read = Vec::new();
        let mut obstacles = Obstacles::default();
        let fetch = |input: Input| async move {
            let entry = &input.file.entry;
            let content = if entry.size.unsigned_abs() <= FETCHED_WHOLE_BYTES as u64 {
                let read = self.manifests.reader.read(&entry.path, FETCHED_WHOLE_BYTES);
                read.await.map(Some)
            } else {
                Ok(None)
            };
            (input, content)
        };
        let mut fetched = pin!(stream::iter(inputs).map(fetch).buffered(CONCURRENT_READS));
        while let Some((input, content)) = fetched.next().await {
            let Input { file, deletes } = &input;
            let is_outside = |file: &LiveFile| self.manifests.locate(&file.entry.path).is_err();
            if deletes.iter().chain([file]).any(is_outside) {
                obstacles.add(
                    "they, or their delete files, are outside the table's folders",
                    1,
                );
                continue;
            }
            if let Some(content) = content? {
                files.hold(&file.entry.path, content);
            }
            let stored = match reader.inspect(file, &wanted, &needed).await? {
                Ok(stored) => stored,
                Err(reason) => {
                    obstacles.add(reason, 1);
                    continue;
                }
            };
            equality.load(&reader, deletes, &wanted).await?;
            let mut batches = Box::pin(reader.rows(file, deletes, stored, &wanted)?);
            let mut rows = 0;
            while let Some(batch) = batches.try_next().await? {
                let batch = equality.apply(batch, file.sequence_number()?)?;
                rows += batch.num_rows() as i64;
                if sink.send(Message::Rows(batch)).await.is_err() {
                    // The writer has failed, and its error is the one to report.
                    return Ok((Vec::new(), obstacles));
                }
            }
            drop(batches);
            if let Some(expected) = input.live_rows()
                && expected != rows
            {
                let problem = format!(
                    "Read {rows} rows from {}, and its manifests say {expected}",
                    file.entry.path
                );
                return Err(ErrorKind::BadRequest.with(problem));
            }
            read.push(input);
        }
        // Sending fails only if the writer has failed, which then reports its own error.
        let _ = sink.send(Message::End).await;
        Ok((read, obstacles))
    }

    /// Writes the rows from `source` into a new file. Returns `None` if there are no rows, or if
    /// the reader has failed, which then reports its own error.
    async fn write_rows(
        self: &Arc<Self>,
        table: &TableMetadata,
        mut source: mpsc::Receiver<Message>,
    ) -> Result<Option<DataFile>> {
        let path = self.new_path(table, Folder::Data, "compacted-", ".parquet")?;
        let failed =
            |error: &(dyn std::error::Error + 'static)| failure(&format!("write {path}"), error);
        let builder = ParquetWriterBuilder::new(
            settings::for_parquet(table.properties())?,
            projection(table)?.schema,
        );
        let open = async {
            builder
                .build(TableFiles::new(self).io().new_output(&path)?)
                .await
        };
        let mut writer = open.await.map_err(|error| failed(&error))?;
        loop {
            match source.recv().await {
                Some(Message::Rows(batch)) => {
                    writer.write(&batch).await.map_err(|error| failed(&error))?
                }
                Some(Message::End) => break,
                None => return Ok(None),
            }
        }
        let written = writer.close().await.map_err(|error| failed(&error))?.pop();
        written
            .map(|file| file.build().map_err(|error| failed(&error)))
            .transpose()
    }
}
