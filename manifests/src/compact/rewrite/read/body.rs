//! Holds the decompressed bytes of a page: in memory, or in a temporary file if they do not fit.
//!
//! A page is compressed as a whole, and some writers put hundreds of megabytes into one. Such a
//! page is *spilled*: it is decompressed as a stream, and stored in small blocks that can be read
//! in any order, as a dictionary needs. The blocks are compressed again, because a temporary folder
//! is often small, or is itself in memory.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use nunatak_catalog::memory::Reservation;
use nunatak_catalog::{Error, ErrorKind, Result};
use parquet::basic::Compression;
use zstd::bulk::{Compressor, Decompressor};

use super::chunk::{Chunk, STREAM_BYTES};
use super::header::Header;
use super::{Context, damaged, snappy};
use crate::compact::rewrite::failure;

/// A column holds a few of its page's blocks in memory, so a smaller page is not worth spilling.
pub(super) const SMALLEST_SPILL_BYTES: usize = 4 * SMALL_BLOCK_BYTES;
/// Small blocks suit the many columns of a wide table, and large ones compress better and faster.
const SMALL_BLOCK_BYTES: usize = 4 << 10;
const LARGE_BLOCK_BYTES: usize = 32 << 10;
const LARGE_PAGE_BYTES: usize = 4 << 20;
/// What a stream decoder takes beside its window.
const DECODER_BYTES: usize = 512 << 10;

/// The temporary file of one row group. It has no name, so it goes even if the process is killed.
pub(super) struct Scratch {
    file: File,
    length: u64,
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
}

/// A [`Scratch`], which is made when the first page is spilled.
pub(super) type SharedScratch = Arc<Mutex<Option<Scratch>>>;

fn with_scratch<T>(
    shared: &SharedScratch,
    work: impl FnOnce(&mut Scratch) -> io::Result<T>,
) -> Result<T> {
    let mut slot = shared.lock().unwrap_or_else(PoisonError::into_inner);
    let outcome = || match &mut *slot {
        Some(scratch) => work(scratch),
        empty => work(empty.insert(Scratch {
            file: tempfile::tempfile()?,
            length: 0,
            compressor: Compressor::new(1)?,
            decompressor: Decompressor::new()?,
        })),
    };
    outcome().map_err(|error| {
        ErrorKind::TooLarge.with(format!(
            "they have pages that do not fit in memory, and the temporary folder cannot take them \
             ({})",
            error.kind()
        ))
    })
}

pub(super) struct Spilled {
    scratch: SharedScratch,
    /// Where each block starts in the temporary file, and where the last one ends.
    offsets: Vec<u64>,
    block_bytes: usize,
    length: usize,
    /// The block that is being filled.
    open: Vec<u8>,
}

impl Spilled {
    fn close_block(&mut self) -> Result<()> {
        with_scratch(&self.scratch, |scratch| {
            let block = scratch.compressor.compress(&self.open)?;
            scratch.file.seek(SeekFrom::Start(scratch.length))?;
            scratch.file.write_all(&block)?;
            if self.offsets.is_empty() {
                self.offsets.push(scratch.length);
            }
            scratch.length += block.len() as u64;
            self.offsets.push(scratch.length);
            self.open.clear();
            Ok(())
        })
    }

    fn block(&self, index: usize) -> Result<Bytes> {
        let Some(&[start, end]) = self.offsets.get(index..index + 2) else {
            return Err(damaged("a page"));
        };
        with_scratch(&self.scratch, |scratch| {
            let mut block = vec![0; (end - start) as usize];
            scratch.file.seek(SeekFrom::Start(start))?;
            scratch.file.read_exact(&mut block)?;
            Ok(scratch
                .decompressor
                .decompress(&block, self.block_bytes)?
                .into())
        })
    }
}

/// Takes the bytes of a page, and no more than its header has promised.
struct Spiller {
    spilled: Spilled,
    promised: usize,
}

impl Write for Spiller {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let spilled = &mut self.spilled;
        let taken = bytes.len().min(spilled.block_bytes - spilled.open.len());
        spilled.open.extend_from_slice(&bytes[..taken]);
        spilled.length += taken;
        if spilled.length > self.promised {
            return Err(io::Error::other(damaged("a page")));
        }
        if spilled.open.len() == spilled.block_bytes || spilled.length == self.promised {
            spilled.close_block().map_err(io::Error::other)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether pages with this codec can be decompressed as a stream.
pub(super) fn can_spill(codec: Compression) -> bool {
    use Compression as C;
    matches!(codec, C::UNCOMPRESSED | C::SNAPPY | C::GZIP(_) | C::ZSTD(_))
}

/// Returns how much of its output a Zstandard frame refers back to, from the frame's first bytes.
fn zstd_window(frame: &[u8], content_bytes: usize) -> usize {
    const SINGLE_SEGMENT: u8 = 1 << 5;
    match frame {
        [_, _, _, _, flags, window, ..] if flags & SINGLE_SEGMENT == 0 => {
            let base = 1u64 << (10 + (window >> 3));
            usize::try_from(base + base / 8 * u64::from(window & 7)).unwrap_or(usize::MAX)
        }
        _ => content_bytes,
    }
}

/// Spills the page that `chunk` is in front of. The reservation is for the blocks' offsets, and for
/// the blocks that the page's cursors hold.
pub(super) fn spill(
    context: &Context,
    scratch: &SharedScratch,
    chunk: &mut Chunk,
    header: &Header,
    codec: Compression,
) -> Result<(Body, Reservation)> {
    let block_bytes = if header.uncompressed_bytes > LARGE_PAGE_BYTES {
        LARGE_BLOCK_BYTES
    } else {
        SMALL_BLOCK_BYTES
    };
    let blocks = header.uncompressed_bytes / block_bytes + 2;
    let reservation = context.take(blocks * size_of::<u64>() + 3 * block_bytes)?;
    let mut output = Spiller {
        spilled: Spilled {
            scratch: Arc::clone(scratch),
            offsets: Vec::with_capacity(blocks),
            block_bytes,
            length: 0,
            open: Vec::new(),
        },
        promised: header.uncompressed_bytes,
    };
    let levels = header.uncompressed_levels();
    let Some(compressed) = header.compressed_bytes.checked_sub(levels) else {
        return Err(damaged("a page header"));
    };
    let failed = |error: io::Error| failure("decompress a page", &error);
    let _buffers = context.take(STREAM_BYTES + DECODER_BYTES)?;
    chunk.advance(header.length);
    io::copy(&mut chunk.stream(levels), &mut output).map_err(failed)?;
    let window_bytes = match codec {
        Compression::ZSTD(_) if header.is_compressed => {
            zstd_window(chunk.peek(6)?, header.uncompressed_bytes)
        }
        Compression::SNAPPY => 2 * snappy::WINDOW_BYTES,
        _ => 0,
    };
    let _window = context.take(window_bytes)?;
    let mut input = chunk.stream(compressed);
    let codec = if header.is_compressed && compressed > 0 {
        codec
    } else {
        Compression::UNCOMPRESSED
    };
    decompress(codec, window_bytes, &mut input, &mut output).map_err(failed)?;
    let unread = input.limit() as usize;
    chunk.advance(unread);
    let mut spilled = output.spilled;
    if spilled.length != header.uncompressed_bytes {
        return Err(damaged("a page"));
    }
    spilled.open = Vec::new();
    Ok((Body::Spilled(Arc::new(spilled)), reservation))
}

fn decompress(
    codec: Compression,
    window_bytes: usize,
    input: &mut impl BufRead,
    output: &mut impl Write,
) -> io::Result<()> {
    match codec {
        Compression::SNAPPY => return snappy::decompress(input, output),
        Compression::GZIP(_) => io::copy(&mut flate2::bufread::MultiGzDecoder::new(input), output)?,
        Compression::ZSTD(_) => {
            let mut decoder = zstd::stream::read::Decoder::with_buffer(input)?;
            decoder.window_log_max(window_bytes.next_power_of_two().ilog2().clamp(10, 30))?;
            io::copy(&mut decoder, output)?
        }
        _ => io::copy(input, output)?,
    };
    Ok(())
}

/// The decompressed bytes of a page.
#[derive(Clone)]
pub(super) enum Body {
    InMemory(Bytes),
    Spilled(Arc<Spilled>),
}

/// A position in a [`Body`].
#[derive(Clone)]
pub(super) struct Cursor {
    body: Body,
    pub position: usize,
    /// The part of the body that was read last, and its position.
    block: Bytes,
    block_from: usize,
}

fn ends_early() -> Error {
    damaged("a page")
}

impl Cursor {
    pub fn new(body: Body) -> Self {
        let block = match &body {
            Body::InMemory(bytes) => bytes.clone(),
            Body::Spilled(_) => Bytes::new(),
        };
        Self {
            body,
            position: 0,
            block,
            block_from: 0,
        }
    }

    /// Returns the most memory that a clone of this takes.
    pub fn size_in_memory(&self) -> usize {
        match &self.body {
            Body::InMemory(_) => size_of::<Self>(),
            Body::Spilled(spilled) => size_of::<Self>() + spilled.block_bytes,
        }
    }

    pub fn remaining(&self) -> usize {
        let length = match &self.body {
            Body::InMemory(bytes) => bytes.len(),
            Body::Spilled(spilled) => spilled.length,
        };
        length.saturating_sub(self.position)
    }

    /// Returns at least one of the bytes that come next.
    fn next_bytes(&mut self) -> Result<&[u8]> {
        if self.position.wrapping_sub(self.block_from) >= self.block.len() {
            match &self.body {
                Body::Spilled(spilled) if self.position < spilled.length => {
                    let index = self.position / spilled.block_bytes;
                    self.block = spilled.block(index)?;
                    self.block_from = index * spilled.block_bytes;
                }
                _ => return Err(ends_early()),
            }
        }
        Ok(&self.block[self.position - self.block_from..])
    }

    pub fn byte(&mut self) -> Result<u8> {
        let byte = self.next_bytes()?.first().copied().ok_or_else(ends_early)?;
        self.position += 1;
        Ok(byte)
    }

    /// Reads a little-endian number of up to four bytes.
    pub fn number(&mut self, bytes: u32) -> Result<u32> {
        (0..bytes).try_fold(0, |number, index| {
            Ok(number | u32::from(self.byte()?) << (8 * index))
        })
    }

    /// Reads the four bytes that give the length of what follows them.
    pub fn length(&mut self) -> Result<usize> {
        let length = self.number(4)? as usize;
        if length > self.remaining() {
            return Err(ends_early());
        }
        Ok(length)
    }

    pub fn copy_to(&mut self, mut bytes: usize, output: &mut Vec<u8>) -> Result<()> {
        while bytes > 0 {
            let next = self.next_bytes()?;
            let taken = bytes.min(next.len());
            output.extend_from_slice(&next[..taken]);
            self.position += taken;
            bytes -= taken;
        }
        Ok(())
    }
}
