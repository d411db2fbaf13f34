//! Streams the live rows of a group's files into one new file. One thread reads while another writes.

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
use crate::plan::READS_AT_ONCE;
use crate::write::Folder;
use crate::{Rewriter, thread};

/// A larger file is read a row group at a time.
const FETCHED_WHOLE_BYTES: usize = 4 << 20;
const BATCHES_IN_FLIGHT: usize = 4;

/// `None` says that the rows are complete, which a reader that has failed never does.
type Rows = Option<RecordBatch>;

fn projection(table: &TableMetadata) -> Result<Projection> {
    let schema = serde_json::to_string(table.current_schema()?)
        .and_then(|json| serde_json::from_str::<Schema>(&json));
    let schema = schema.map_err(|error| {
        ErrorKind::Unsupported.with(format!("Cannot use the table's schema: {error}"))
    })?;
    let lineage = [row_id_field(), last_updated_sequence_number_field()]
        .into_iter()
        .filter(|_| table.format_version() > 2);
    let lineage = lineage.map(|field| {
        Arc::new(NestedField {
            required: false,
            ..NestedField::clone(field)
        })
    });
    Projection::new(schema.as_struct().fields().iter().cloned().chain(lineage))
}

/// Readers take these from a file's partition if it lacks them.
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
    /// How many rows have to be left, where the manifests tell.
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

/// `table` is the version that the group was selected in.
pub(super) async fn compact(
    rewriter: &Arc<Rewriter>,
    table: &Arc<Document>,
    group: Group,
) -> Result<Compacted> {
    let (sender, receiver) = mpsc::channel(BATCHES_IN_FLIGHT);
    let [reading, writing] = [(); 2].map(|()| (Arc::clone(rewriter), Arc::clone(table)));
    let ((inputs, obstacles), written) = tokio::try_join!(
        thread::run(async move || reading
            .0
            .read_group(reading.1.table()?, group, sender)
            .await),
        thread::run(async move || writing.0.write_rows(writing.1.table()?, receiver).await),
    )?;
    let table = table.table()?;
    let output = written.zip(inputs.first()).map(|(file, first)| {
        let sizes = [file.record_count(), file.file_size_in_bytes()].map(u64::cast_signed);
        let mut entry = Entry::of_parquet(
            file.file_path(),
            &first.file.entry.partition,
            sizes,
            metrics::statistics(table, &file)?,
        );
        entry.split_offsets = file.split_offsets().unwrap_or_default().into();
        Ok::<_, nunatak_catalog::Error>(Arc::new(entry))
    });
    Ok(Compacted {
        output: output.transpose()?,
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
    /// Returns the files that it has read, and why it left the others.
    async fn read_group(
        self: &Arc<Self>,
        table: &TableMetadata,
        Group(inputs): Group,
        sink: mpsc::Sender<Rows>,
    ) -> Result<(Vec<Input>, Obstacles)> {
        let files = TableFiles::new(self);
        let wanted = projection(table)?;
        let needed = inputs.first().map_or(Ok(Vec::new()), |first| {
            identity_columns(table, first.file.listed.spec_id)
        })?;
        let reader = Reader::new(files.io());
        let mut equality = EqualityDeletes::default();
        let mut read = Vec::new();
        let mut obstacles = Obstacles::default();
        let fetch = |input: Input| async move {
            let is_small = input.file.entry.size.unsigned_abs() <= FETCHED_WHOLE_BYTES as u64;
            let content = if is_small {
                Some(
                    self.manifests
                        .reader
                        .read(&input.file.entry.path, FETCHED_WHOLE_BYTES)
                        .await,
                )
            } else {
                None
            };
            (input, content.transpose())
        };
        let mut fetched = pin!(stream::iter(inputs).map(fetch).buffered(READS_AT_ONCE));
        while let Some((input, content)) = fetched.next().await {
            let Input { file, deletes } = &input;
            if deletes
                .iter()
                .chain([file])
                .any(|file| self.manifests.locate(&file.entry.path).is_err())
            {
                obstacles.add(
                    "they, or their delete files, are outside the table's folders",
                    1,
                );
                continue;
            }
            content?
                .into_iter()
                .for_each(|content| files.hold(&file.entry.path, content));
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
                if sink.send(Some(batch)).await.is_err() {
                    // The writer has failed, and says why.
                    return Ok((Vec::new(), obstacles));
                }
            }
            drop(batches);
            if let Some(expected) = input.live_rows().filter(|expected| *expected != rows) {
                let problem = format!(
                    "Read {rows} rows from {}, and its manifests say {expected}",
                    file.entry.path
                );
                return Err(ErrorKind::BadRequest.with(problem));
            }
            read.push(input);
        }
        drop(sink.send(None).await);
        Ok((read, obstacles))
    }

    /// `None` if there are no rows, or the reader has failed, which says why.
    async fn write_rows(
        self: &Arc<Self>,
        table: &TableMetadata,
        mut source: mpsc::Receiver<Rows>,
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
                Some(Some(batch)) => writer.write(&batch).await.map_err(|error| failed(&error))?,
                Some(None) => break,
                None => return Ok(None),
            }
        }
        let written = writer.close().await.map_err(|error| failed(&error))?.pop();
        written
            .map(|file| file.build().map_err(|error| failed(&error)))
            .transpose()
    }
}
