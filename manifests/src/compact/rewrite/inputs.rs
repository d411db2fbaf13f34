//! Reads the live rows of a group's files, and leaves out the files that cannot be read.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::table::TableMetadata;

use super::blocking::Stage;
use super::equality::EqualityDeletes;
use super::fetch::Fetcher;
use super::live::LiveRows;
use super::naming::Naming;
use super::pipe::Sink;
use super::positions::PositionDeletes;
use super::projection::{Lineage, PartitionValues, Projection, partition_values};
use super::read::{Context, ParquetFile};
use super::{allowed, failure, masking, schema, write};
use crate::compact::attempt::{Attempt, Fault};
use crate::compact::input::Input;
use crate::compact::{Cleaning, Compacted};
use crate::manifest::{Entry, FileKey};
use crate::plan::LiveFile;

/// Why a data file has not been read.
pub(super) enum Miss {
    /// It or one of its delete files is at fault, and nothing of either has been used.
    Fault(Fault),
    /// The whole try fails.
    Failure(Error),
}

impl Miss {
    fn obstacle(reason: &str) -> Self {
        Self::Fault(Fault::Obstacle(reason.into()))
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

/// Opens the files of a group.
pub(super) struct Opener<'a> {
    attempt: &'a Attempt,
    pub table: &'a TableMetadata,
    pub partition: PartitionValues,
    context: Arc<Context>,
    fetcher: Fetcher<'a>,
    naming: Naming,
}

impl<'a> Opener<'a> {
    /// `files` are in the order in which they will be opened. Some may be left out then.
    pub fn new(
        attempt: &'a Attempt,
        stage: &Arc<Stage>,
        files: impl Iterator<Item = &'a LiveFile>,
    ) -> Result<Self> {
        let table = attempt.table.table()?;
        let first = attempt.group.inputs.first();
        let partition = first.map(|input| partition_values(table, &input.file));
        let partition = partition.unwrap_or_default();
        let files = files.map(|file| &file.entry);
        let usable =
            files.filter(|file| is_inside(attempt, file) && attempt.faults.of(file).is_none());
        let room = attempt.allowance.for_fetching_ahead();
        Ok(Self {
            attempt,
            table,
            naming: Naming::new(table, &partition),
            partition,
            context: Context::new(stage, &attempt.allowance),
            fetcher: Fetcher::new(&attempt.rewriter, usable, room),
        })
    }

    /// Fails unless a file may be opened.
    fn check(&self, file: &Entry) -> Result<(), Miss> {
        if !is_inside(self.attempt, file) {
            return Err(Miss::obstacle(
                "they, or their delete files, are outside the table's folders",
            ));
        }
        let fault = self.attempt.faults.of(file);
        fault.map_or(Ok(()), |fault| Err(Miss::Fault(fault)))
    }

    /// Converts an error that has come up before anything of the file was used.
    fn miss_of(&self, file: &Arc<Entry>, error: Error) -> Miss {
        let error = self.fetcher.explain(&self.context.stage, file, error);
        let blamed = self.attempt.faults.blame(file, error);
        blamed.map_or_else(Miss::Failure, Miss::Fault)
    }

    /// Converts an error in the middle of a file. The try has to be repeated without that file.
    fn failure_in(&self, file: &Entry, error: Error) -> Miss {
        let blamed = self.attempt.faults.blame(file, error);
        let to_repeat = |_| ErrorKind::BadRequest.with(format!("Cannot read {}", file.path));
        Miss::Failure(blamed.map_or_else(|error| error, to_repeat))
    }

    fn open_parquet(&mut self, file: &Arc<Entry>) -> Result<ParquetFile, Miss> {
        self.check(file)?;
        let opened = self.fetcher.open(&self.context.stage, file);
        let opened = opened.and_then(|file| ParquetFile::open(&self.context, file));
        opened.map_err(|error| self.miss_of(file, error))
    }

    /// Opens a file whose columns are the table's.
    pub fn open(&mut self, file: &Arc<Entry>) -> Result<ParquetFile, Miss> {
        let mut file = self.open_parquet(file)?;
        file.name_columns(&self.naming).map_err(Miss::obstacle)?;
        Ok(file)
    }
}

fn is_inside(attempt: &Attempt, file: &Entry) -> bool {
    attempt.rewriter.manifests.locate(&file.path).is_ok()
}

/// Leaves the rows that a policy allows, and then masks them.
fn clean(mut batch: RecordBatch, cleaning: &Cleaning) -> Result<RecordBatch, ArrowError> {
    if let Some(filter) = cleaning.policy.row_filter() {
        let allowed = BooleanArray::new(allowed::rows(filter, &batch)?, None);
        batch = filter_record_batch(&batch, &allowed)?;
    }
    masking::mask(batch, cleaning)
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

struct GroupReader<'a> {
    opener: Opener<'a>,
    wanted: Projection,
    /// The delete files that have been read.
    loaded: HashSet<FileKey>,
    positions: PositionDeletes<'a>,
    equality: EqualityDeletes,
    sink: Sink<'a>,
}

/// Sends the live rows of the group's files. The result has the files that were read and the
/// reasons for which the others were left, and no new file yet.
pub(super) fn read<'a>(
    attempt: &'a Attempt,
    stage: &Arc<Stage>,
    sink: Sink<'a>,
) -> Result<Compacted> {
    let inputs = &attempt.group.inputs;
    let opener = Opener::new(attempt, stage, inputs.iter().flat_map(Input::files))?;
    let mut result = Compacted::new(opener.table);
    let mut reader = GroupReader {
        wanted: Projection::new(&schema::columns_of(attempt)?, &opener.partition)?,
        opener,
        loaded: HashSet::new(),
        positions: PositionDeletes::new(inputs),
        equality: EqualityDeletes::default(),
        sink,
    };
    for input in inputs {
        let outcome = reader.read_file(input);
        let unread_rows = outcome.as_ref().map_or(input.file.entry.records, |()| 0);
        match outcome {
            Ok(()) => result.inputs.push(input.clone()),
            Err(Miss::Fault(Fault::Obstacle(reason))) => result.obstacles.add(&reason, 1),
            Err(Miss::Fault(Fault::Unreadable(file))) => result.unreadable.push(file),
            Err(Miss::Failure(error)) => return Err(error),
        }
        attempt.tally.add_rows(unread_rows.unsigned_abs());
        attempt.tally.add_files(1);
    }
    Ok(result)
}

impl GroupReader<'_> {
    fn load_deletes(&mut self, delete: &LiveFile) -> Result<(), Miss> {
        let entry = &delete.entry;
        let opener = &mut self.opener;
        if entry.format == FileFormat::Puffin {
            let file = opener.fetcher.open(&opener.context.stage, entry);
            let loaded = file.and_then(|file| self.positions.load_vector(&opener.context, &file));
            return loaded.map_err(|error| opener.miss_of(entry, error));
        }
        let loaded = if entry.content == Content::EqualityDeletes {
            let file = opener.open(entry)?;
            let keys = self
                .equality
                .keys_of(entry, opener.table, &opener.partition)?;
            let columns = keys.columns_in(&file).map_err(Miss::obstacle)?;
            keys.load(&opener.context, &file, columns, delete.sequence_number()?)
        } else {
            let file = opener.open_parquet(entry)?;
            self.positions
                .load_file(&opener.context, entry.key(), &file)
        };
        loaded.map_err(|error| opener.failure_in(entry, error))
    }

    /// Sends the live rows of one data file.
    fn read_file(&mut self, input: &Input) -> Result<(), Miss> {
        let LiveFile { entry, listed } = &input.file;
        for file in input.files() {
            self.opener.check(&file.entry)?;
        }
        let file = self.opener.open(entry)?;
        for delete in &input.deletes {
            if !self.loaded.contains(&delete.entry.key()) {
                self.load_deletes(delete)?;
                self.loaded.insert(delete.entry.key());
            }
        }
        let positions = self.positions.take(input);
        let projections = self.equality.projections().chain([&self.wanted]);
        let columns = file.columns_for(projections).map_err(Miss::obstacle)?;
        let lineage = Lineage {
            first_row_id: entry.first_row_id(listed),
            sequence_number: input.file.sequence_number()?,
        };
        let attempt = self.opener.attempt;
        let mut rows = 0;
        let visit = |stored: RecordBatch, position| {
            attempt.tally.add_rows(stored.num_rows() as u64);
            let mut live = LiveRows::default();
            positions.mark(&mut live, position, stored.num_rows());
            self.equality
                .mark(&mut live, &stored, lineage.sequence_number)?;
            let mut batch = self.wanted.conform(stored)?;
            if attempt.keeps_lineage() {
                batch = lineage.fill(batch, position)?;
            }
            batch = live.filter(batch)?;
            rows += batch.num_rows() as i64;
            if let Some(cleaning) = attempt.cleaning() {
                batch = clean(batch, cleaning).map_err(|error| failure("mask the rows", &error))?;
            }
            if batch.num_rows() == 0 {
                return Ok(());
            }
            // The writer lags behind, so only here does a failure point to the right file.
            write::check_fits(&batch, &attempt.allowance)?;
            (self.sink)(batch)
        };
        let outcome = file.read(columns, self.wanted.filled_row_bytes, visit);
        let outcome = outcome.and_then(|()| match input.live_rows() {
            Some(expected) if expected != rows => Err(ErrorKind::BadRequest.with(format!(
                "it has {rows} live rows, and its manifests say {expected}"
            ))),
            _ => Ok(()),
        });
        outcome.map_err(|error| self.opener.failure_in(entry, error))
    }
}
