//! Streams the live rows of a group's files into one new file. One thread reads while another
//! writes, with a few batches of rows between them.
//!
//! Both keep to the group's [`Allowance`] of memory, and fail with `ErrorKind::TooLarge` before
//! they would exceed it.
//!
//! This module is the only user of the `iceberg` crate, Arrow and Parquet. The crate converts the
//! table's schema. Its reader and its writer are not used, because their memory follows the width
//! of the rows, and their time the square of the number of columns.

mod blocking;
mod column;
mod conform;
mod equality;
mod fetch;
mod metrics;
mod positions;
mod projection;
mod read;
mod settings;
mod write;

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::memory::{Budget, Reservation};
use nunatak_catalog::{Document, Error, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::transform::Transform;
use tokio::sync::mpsc;

use self::blocking::{DECODING, ENCODING, Stage};
use self::equality::EqualityDeletes;
use self::fetch::Fetcher;
use self::positions::PositionDeletes;
use self::projection::{Lineage, Projection};
use self::read::{Context, ParquetFile};
use self::write::FileWriter;
use super::input::Input;
use super::memory::Allowance;
use super::progress::Tally;
use super::{Compacted, Obstacles};
use crate::Rewriter;
use crate::manifest::{Entry, FileKey};
use crate::plan::LiveFile;

const BATCHES_IN_FLIGHT: usize = 4;

/// What the reading thread sends to the writing thread.
enum Message {
    /// A batch that is not empty, and its share of the memory between the two threads.
    Rows(RecordBatch, Reservation),
    /// All rows have been sent. A reader that fails closes the channel without sending this, so the
    /// writer never finishes a file that lacks rows.
    End,
}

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

/// Names the file in an error that is about its content.
fn in_file(entry: &Entry) -> impl Fn(Error) -> Error {
    |error| {
        if error.kind == ErrorKind::BadRequest {
            error
                .kind
                .with(format!("Cannot read {}: {error}", entry.path))
        } else {
            error
        }
    }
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

    /// Returns the data file and then its delete files, which is the order that they are opened in.
    fn files(&self) -> impl Iterator<Item = &LiveFile> {
        [&self.file].into_iter().chain(&self.deletes)
    }
}

/// Makes one try at writing the live rows of `inputs` into one new file.
pub(super) async fn compact(
    rewriter: &Arc<Rewriter>,
    table: &Arc<Document>,
    inputs: &Arc<[Input]>,
    allowance: &Arc<Allowance>,
    tally: &Arc<Tally>,
) -> Result<Compacted> {
    let (sender, receiver) = mpsc::channel(BATCHES_IN_FLIGHT);
    let reading = {
        let rewriter = Arc::clone(rewriter);
        let table = Arc::clone(table);
        let inputs = Arc::clone(inputs);
        let allowance = Arc::clone(allowance);
        let tally = Arc::clone(tally);
        blocking::run(&DECODING, move |stage| {
            let table = table.table()?;
            let reader = GroupReader::new(&rewriter, table, &inputs, stage, &allowance, sender)?;
            reader.read(&tally)
        })
    };
    let writing = {
        let rewriter = Arc::clone(rewriter);
        let table = Arc::clone(table);
        let inputs = Arc::clone(inputs);
        let allowance = Arc::clone(allowance);
        let in_progress = rewriter.writes.token();
        blocking::run(&ENCODING, move |stage| {
            let _in_progress = in_progress;
            write_rows(
                &rewriter,
                table.table()?,
                &inputs,
                stage,
                &allowance,
                receiver,
            )
        })
    };
    // If the writer fails, the reader fails too, for want of it. So the writer's error comes first.
    let (output, read) = tokio::join!(writing, reading);
    let output = output?;
    let (inputs, obstacles) = read?;
    Ok(Compacted::new(table.table()?, inputs, output, obstacles))
}

/// Reads the live rows of a group's files, and sends them to the writer.
struct GroupReader<'a> {
    rewriter: &'a Rewriter,
    inputs: &'a [Input],
    context: Arc<Context>,
    fetcher: Fetcher<'a>,
    wanted: Projection,
    has_lineage: bool,
    /// The ids of the columns that each data file has to store.
    needed: Vec<i32>,
    /// The delete files that have been read.
    loaded: HashSet<FileKey>,
    positions: PositionDeletes<'a>,
    equality: EqualityDeletes,
    /// The memory for the batches that the writer has yet to take.
    queue: Budget,
    sink: mpsc::Sender<Message>,
}

fn is_inside(rewriter: &Rewriter, input: &Input) -> bool {
    let mut files = input.files();
    files.all(|file| rewriter.manifests.locate(&file.entry.path).is_ok())
}

fn send(stage: &Stage, sink: &mpsc::Sender<Message>, message: Message) -> Result<()> {
    stage
        .wait(sink.send(message))?
        .map_err(|_| ErrorKind::Internal.with("The writer of the new file has stopped"))
}

impl<'a> GroupReader<'a> {
    fn new(
        rewriter: &'a Rewriter,
        table: &TableMetadata,
        inputs: &'a [Input],
        stage: &Arc<Stage>,
        allowance: &Arc<Allowance>,
        sink: mpsc::Sender<Message>,
    ) -> Result<Self> {
        let inside = inputs.iter().filter(|input| is_inside(rewriter, input));
        let files = inside.flat_map(Input::files).map(|file| &file.entry);
        Ok(Self {
            rewriter,
            inputs,
            context: Context::new(stage, allowance),
            fetcher: Fetcher::new(rewriter, files, allowance.for_fetching_ahead()),
            wanted: Projection::of_table(table)?,
            has_lineage: table.format_version() > 2,
            needed: match inputs.first() {
                Some(first) => identity_columns(table, first.file.listed.spec_id)?,
                None => Vec::new(),
            },
            loaded: HashSet::new(),
            positions: PositionDeletes::new(inputs),
            equality: EqualityDeletes::default(),
            queue: Budget::new(allowance.for_the_queue()),
            sink,
        })
    }

    /// Returns the files that were read, and the reasons for which the others were left.
    fn read(mut self, tally: &Tally) -> Result<(Vec<Input>, Obstacles)> {
        let mut read = Vec::new();
        let mut obstacles = Obstacles::default();
        for input in self.inputs {
            match self.read_file(input, tally)? {
                None => read.push(input.clone()),
                Some(reason) => {
                    obstacles.add(reason, 1);
                    tally.add_rows(input.file.entry.records.unsigned_abs());
                }
            }
            tally.add_files(1);
        }
        send(&self.context.stage, &self.sink, Message::End)?;
        Ok((read, obstacles))
    }

    fn load_deletes(&mut self, delete: &LiveFile) -> Result<()> {
        let entry = &delete.entry;
        let file = self.fetcher.open(&self.context.stage, entry)?;
        if entry.format == FileFormat::Puffin {
            return self.positions.load_vector(&self.context, &file);
        }
        let file = ParquetFile::open(&self.context, file)?;
        if entry.content == Content::EqualityDeletes {
            self.equality
                .load(&self.context, delete, &file, &self.wanted)
        } else {
            self.positions.load_file(&self.context, entry.key(), &file)
        }
    }

    /// Sends the live rows of one data file, or returns the reason why it cannot be rewritten.
    fn read_file(&mut self, input: &Input, tally: &Tally) -> Result<Option<&'static str>> {
        if !is_inside(self.rewriter, input) {
            return Ok(Some(
                "they, or their delete files, are outside the table's folders",
            ));
        }
        let LiveFile { entry, listed } = &input.file;
        let stage = Arc::clone(&self.context.stage);
        let file = self.fetcher.open(&stage, entry);
        let file = file.and_then(|file| ParquetFile::open(&self.context, file));
        let file = file.map_err(in_file(entry))?;
        let columns = match file.columns_for(&self.wanted, &self.needed) {
            Ok(columns) => columns,
            Err(reason) => return Ok(Some(reason)),
        };
        for delete in &input.deletes {
            if self.loaded.insert(delete.entry.key()) {
                self.load_deletes(delete).map_err(in_file(&delete.entry))?;
            }
        }
        let positions = self.positions.take(input);
        let lineage = Lineage {
            first_row_id: entry.first_row_id(listed),
            sequence_number: input.file.sequence_number()?,
        };
        let mut rows = 0;
        let visit = |batch: RecordBatch, position| {
            tally.add_rows(batch.num_rows() as u64);
            let mut batch = self.wanted.conform(batch)?;
            if self.has_lineage {
                batch = lineage.fill(batch, position)?;
            }
            let batch = positions.apply(batch, position)?;
            let batch = self.equality.apply(batch, lineage.sequence_number)?;
            if batch.num_rows() == 0 {
                return Ok(());
            }
            // The writer lags behind, so only here does a failure point to the right file.
            write::check_fits(&batch, &self.context.allowance)?;
            rows += batch.num_rows() as i64;
            // A batch that is larger than the queue has it to itself.
            let bytes = batch.get_array_memory_size().min(self.queue.capacity());
            let place = stage.wait(self.queue.reserve(bytes, "A batch of rows"))??;
            send(&stage, &self.sink, Message::Rows(batch, place))
        };
        file.read(columns, self.wanted.filled_row_bytes, visit)
            .map_err(in_file(entry))?;
        if let Some(expected) = input.live_rows()
            && expected != rows
        {
            let problem = format!(
                "Read {rows} rows from {}, and its manifests say {expected}",
                entry.path
            );
            return Err(ErrorKind::BadRequest.with(problem));
        }
        Ok(None)
    }
}

/// Writes the rows from `source` into a new file, and returns its entry. Returns `None` if there
/// are no rows, or if the reader has failed, which then reports its own error.
fn write_rows(
    rewriter: &Rewriter,
    table: &TableMetadata,
    inputs: &[Input],
    stage: &Arc<Stage>,
    allowance: &Arc<Allowance>,
    mut source: mpsc::Receiver<Message>,
) -> Result<Option<Entry>> {
    let mut writer = None;
    loop {
        match stage.wait(source.recv())? {
            Some(Message::Rows(batch, _place)) => {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    unopened => {
                        let fields = batch.schema_ref().fields();
                        unopened.insert(FileWriter::new(rewriter, table, fields, stage, allowance)?)
                    }
                };
                writer.write(batch)?;
            }
            Some(Message::End) => break,
            None => return Ok(None),
        }
    }
    let (Some(writer), Some(first)) = (writer, inputs.first()) else {
        return Ok(None);
    };
    let written = writer.finish()?;
    let mut entry = Entry::of_parquet(
        &written.path,
        &first.file.entry.partition,
        written.footer.file_metadata().num_rows(),
        written.bytes as i64,
        metrics::statistics(table, &written)?,
    );
    let row_groups = written.footer.row_groups().iter();
    entry.split_offsets = row_groups.filter_map(|group| group.file_offset()).collect();
    Ok(Some(entry))
}
