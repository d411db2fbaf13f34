//! Writes a table's Parquet files, compacts them as a job does, and reads the result.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, Schema};
use arrow_select::concat::concat_batches;
use nunatak_api_spec::scan::ContentFile;
use nunatak_catalog::memory::Budget;
use nunatak_manifests::{Compacted, Compaction, Limits, Options, Passes, Unreadable, Workspace};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterProperties;
use serde_json::json;

use super::{ANY_TWO, File, Table, local};

pub const AMPLE: usize = 64 << 30;

pub fn ints(values: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

pub fn strings(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

/// An optional field. With the id 0 it has no id.
pub fn arrow_field(id: i32, name: &str, ty: DataType) -> Field {
    let id = (id != 0).then(|| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    Field::new(name, ty, true).with_metadata(HashMap::from_iter(id))
}

/// Stores the bytes of a Parquet file, and returns its entry with the true size and number of rows.
pub fn store(table: &Table, file: File, bytes: &[u8], rows: usize) -> File {
    fs::write(local(&table.path(&file.name)), bytes).unwrap();
    File {
        records: rows as i64,
        size: bytes.len() as i64,
        ..file
    }
}

pub fn write_batch(
    table: &Table,
    file: File,
    rows: &RecordBatch,
    settings: Option<WriterProperties>,
) -> File {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), settings).unwrap();
    writer.write(rows).unwrap();
    store(table, file, &writer.into_inner().unwrap(), rows.num_rows())
}

/// Writes a file of columns that are each given with their id.
pub fn write(table: &Table, file: File, columns: &[(i32, ArrayRef)]) -> File {
    let field = |(id, values): &(i32, ArrayRef)| {
        let field = arrow_field(*id, &format!("c{id}"), values.data_type().clone());
        field.with_nullable(values.is_nullable())
    };
    let schema = Schema::new(Vec::from_iter(columns.iter().map(field)));
    let values = columns.iter().map(|(_, values)| Arc::clone(values));
    let batch = RecordBatch::try_new(schema.into(), values.collect()).unwrap();
    write_batch(table, file, &batch, None)
}

/// A data file of the current snapshot, read by Parquet's own reader.
pub struct Stored {
    pub entry: ContentFile,
    pub footer: Arc<ParquetMetaData>,
    pub batch: RecordBatch,
}

impl Stored {
    /// Returns each row as its values joined by commas.
    pub fn rows(&self) -> Vec<String> {
        let row = |row| {
            let columns = self.batch.columns().iter();
            let values = columns.map(|column| array_value_to_string(column, row).unwrap());
            values.collect::<Vec<_>>().join(",")
        };
        (0..self.batch.num_rows()).map(row).collect()
    }
}

/// How a job is run.
pub struct Job {
    pub limits: Limits,
    pub options: Options,
    pub memory: usize,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            limits: ANY_TWO,
            options: Options::default(),
            memory: AMPLE,
        }
    }
}

#[derive(Default, Debug)]
pub struct Outcome {
    pub rewritten_files: u64,
    /// How many files were left for each reason.
    pub obstacles: Vec<(String, u64)>,
    pub unreadable: Vec<Unreadable>,
}

impl Table {
    /// Reads the data files, in the order of the manifests. Their entries have all their statistics.
    pub async fn read_files(&self) -> Vec<Stored> {
        let metadata = self.metadata();
        let columns = metadata.current_schema().unwrap().columns().all;
        let names: Vec<_> = columns.into_iter().map(|column| column.name).collect();
        let plan = self.plan(json!({"stats-fields": names})).await;
        let read = |entry: ContentFile| {
            let file = fs::File::open(local(&entry.file_path)).unwrap();
            assert_eq!(
                entry.file_size_in_bytes,
                file.metadata().unwrap().len() as i64
            );
            let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
            let footer = Arc::clone(reader.metadata());
            assert_eq!(entry.record_count, footer.file_metadata().num_rows());
            let schema = Arc::clone(reader.schema());
            let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
            let batch = concat_batches(&schema, &batches).unwrap();
            Stored {
                entry,
                footer,
                batch,
            }
        };
        let tasks = plan.file_scan_tasks.into_iter();
        tasks.map(|task| read(task.data_file)).collect()
    }

    pub async fn only_file(&self) -> Stored {
        let mut files = self.read_files().await;
        assert_eq!(files.len(), 1);
        files.remove(0)
    }

    /// Makes one pass of a compaction, and commits it.
    pub async fn run(&mut self, job: &Job) -> Outcome {
        let workspace = Workspace::new(Budget::new(job.memory));
        let mut passes = Passes::new(&workspace, job.limits);
        passes.options = job.options.clone();
        let selection = passes
            .next(self.document(), self.manifests())
            .await
            .unwrap();
        let rewriter = self.rewriter().successor(&workspace);
        let mut compaction = Compaction::new(&rewriter, &self.document(), selection.groups);
        let mut parts = Vec::<Compacted>::new();
        while let Some(finished) = compaction.next().await {
            parts.extend(finished.unwrap());
        }
        assert_eq!(compaction.watch()(), compaction.total());
        let mut outcome = Outcome::default();
        outcome.obstacles.extend(selection.obstacles.0);
        for part in &parts {
            outcome.obstacles.extend(part.obstacles.0.clone());
            outcome.unreadable.extend(part.unreadable.clone());
        }
        let proposed = rewriter.propose_compaction(self.document(), parts.into());
        let (proposal, given_up) = proposed.await.unwrap();
        assert_eq!(given_up, 0);
        if let Some(proposal) = &proposal {
            self.accept(proposal);
            outcome.rewritten_files = proposal.rewritten.data_files;
        }
        rewriter.clean_up(proposal.as_ref()).await.unwrap();
        outcome
    }

    /// Compacts the table into one file with nothing left out, and returns that file.
    pub async fn compacted(&mut self) -> Stored {
        let outcome = self.run(&Job::default()).await;
        assert!(
            outcome.obstacles.is_empty() && outcome.unreadable.is_empty(),
            "{outcome:?}"
        );
        self.only_file().await
    }
}
