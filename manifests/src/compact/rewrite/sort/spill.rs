//! Keeps sorted runs in a temporary file, as compressed Arrow streams. Each block is a frame of its
//! own, so that a run needs no decompressor between two blocks.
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

use super::block::{Block, failed};
use super::gather::Gatherer;
use crate::compact::attempt::OBSTACLE;
use crate::compact::rewrite::pipe::Sink;

/// What a compressor or a decompressor holds.
pub(super) const CODEC_BYTES: usize = 160 << 10;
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
#[derive(Clone)]
pub(crate) struct Run {
    file: Arc<File>,
    /// The part of the file that has yet to be read.
    unread: Range<u64>,
    /// The most memory that the run takes while it waits in a merge.
    pub bytes_to_read: usize,
}

impl Spill {
    /// Returns the memory that writing a run takes. A block is gathered, and then held as a message.
    pub fn bytes_to_write(block_bytes: usize) -> usize {
        CODEC_BYTES + Gatherer::bytes_for(block_bytes) + 2 * block_bytes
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
            stream.write(&block).map_err(stream_failed)?;
            let ended = stream.get_mut().try_finish();
            ended.map_err(|error| no_room(error.into()))
        })?;
        Ok(Run {
            unread: start..file.stream_position().map_err(no_room)?,
            file: Arc::clone(shared),
            bytes_to_read: largest,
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

    fn next_block(&mut self) -> Result<Option<Block>, ArrowError> {
        let batch = self.0.next().transpose()?;
        let decoder = self.0.get_mut();
        // Only the mark at the end of the frame is left. A new decoder has no buffers yet.
        io::copy(decoder, &mut io::sink())?;
        *decoder = FrameDecoder::new(decoder.get_ref().clone());
        Ok(batch.map(Block::of))
    }
}

impl Iterator for RunReader {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_block().map_err(failed).transpose()
    }
}
