//! Keeps sorted runs in a temporary file, as compressed Arrow streams.
//!
//! The file has no name, so it is gone with its last run, even if the server is killed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use nunatak_catalog::{Error, Result};

use super::block::{Block, Sink, failed};
use crate::compact::attempt::OBSTACLE;

/// What the compressor or the decompressor of one run holds.
const CODEC_BYTES: usize = 160 << 10;
/// What the stream's schema and a block's arrays take for each column.
const COLUMN_BYTES: usize = 512;

/// Smaller groups are no way out, because their files would overlap for good.
fn no_room(error: io::Error) -> Error {
    OBSTACLE.with(format!(
        "they are too large to sort in memory, and the temporary folder cannot take them ({})",
        error.kind()
    ))
}

fn stream_failed(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => no_room(error),
        other => failed(other),
    }
}

/// A temporary file that runs are appended to. None of them may be read until the last is written.
#[derive(Default)]
pub(super) struct Spill(Option<Arc<File>>);

/// Rows in the order of their keys.
pub(crate) struct Run {
    file: Arc<File>,
    /// The part of the file that has yet to be read.
    unread: Range<u64>,
    /// The most memory that reading the run takes.
    pub bytes_to_read: usize,
}

impl Spill {
    /// Returns the memory that writing a run takes. A block is held as arrays and as a message.
    pub fn bytes_to_write(block_bytes: usize) -> usize {
        CODEC_BYTES + 3 * block_bytes
    }

    /// Appends the blocks that `produce` gives to its sink.
    pub fn write_run(&mut self, produce: impl FnOnce(Sink<'_>) -> Result<()>) -> Result<Run> {
        let shared = match &mut self.0 {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile().map_err(no_room)?)),
        };
        let mut file = &**shared;
        let start = file.stream_position().map_err(no_room)?;
        let mut stream = None;
        let mut largest = 0;
        produce(&mut |block: RecordBatch| {
            let stream = match &mut stream {
                Some(stream) => stream,
                none => {
                    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                    let encoder = FrameEncoder::with_frame_info(frame, file);
                    let stream = StreamWriter::try_new(encoder, block.schema_ref());
                    none.insert(stream.map_err(stream_failed)?)
                }
            };
            let bytes = block.get_array_memory_size() + block.num_columns() * COLUMN_BYTES;
            largest = largest.max(bytes);
            stream.write(&block).map_err(stream_failed)
        })?;
        if let Some(stream) = stream {
            let encoder = stream.into_inner().map_err(stream_failed)?;
            encoder.finish().map_err(|error| no_room(error.into()))?;
        }
        Ok(Run {
            unread: start..file.stream_position().map_err(no_room)?,
            file: Arc::clone(shared),
            bytes_to_read: CODEC_BYTES + largest,
        })
    }
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(self.unread.start))?;
        let count = file
            .take(self.unread.end - self.unread.start)
            .read(buffer)?;
        self.unread.start += count as u64;
        Ok(count)
    }
}

pub(super) struct RunReader(StreamReader<FrameDecoder<Run>>);

impl RunReader {
    pub fn new(run: Run) -> Result<Self> {
        let stream = StreamReader::try_new(FrameDecoder::new(run), None);
        stream.map(Self).map_err(failed)
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let batch = self.0.next().transpose().map_err(failed)?;
        Ok(batch.map(Block::of))
    }
}
