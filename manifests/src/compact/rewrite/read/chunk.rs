//! Reads the column chunks of a row group from storage, each through a window of limited size.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::Result;
use nunatak_catalog::memory::Reservation;

use super::header::Header;
use super::{Context, damaged};
use crate::compact::rewrite::fetch::StoredFile;

/// This much is enough for nearly every page header.
const HEADER_BYTES: usize = 1024;
/// Windows that lie this close together are fetched in one call, up to [`CALL_BYTES`].
const GAP_BYTES: u64 = 1024;
const CALL_BYTES: u64 = 8 << 20;
const CONCURRENT_CALLS: usize = 16;
/// The size of the reads with which a page is streamed.
pub(super) const STREAM_BYTES: usize = 1 << 20;

/// What is left of one column chunk.
pub(super) struct Chunk {
    context: Arc<Context>,
    file: Arc<StoredFile>,
    rest: Range<u64>,
    /// The bytes at the start of `rest` that have been fetched.
    window: Bytes,
    window_bytes: usize,
    /// Whether the window was widened for one page.
    is_widened: bool,
    /// Where the page ends that is being read as a stream.
    stream_end: u64,
}

/// Opens the chunks at `ranges`, and fills their windows with overlapping calls. If memory allows,
/// each window holds its whole chunk. The reservation is for the windows.
pub(super) fn open_all(
    context: &Arc<Context>,
    file: &Arc<StoredFile>,
    ranges: &[Range<u64>],
) -> Result<(Vec<Chunk>, Reservation)> {
    let missing = ranges.iter().filter(|range| file.fetched(range).is_none());
    let total = missing.fold(0, |sum: u64, range| {
        sum.saturating_add(range.end - range.start)
    });
    let wanted = total.min(context.memory.capacity() as u64 / 3) as usize;
    let reservation = match context.take_if_spare(wanted, 0) {
        Some(reservation) => reservation,
        None => context.take(wanted / 8)?,
    };
    let window_of = |range: &Range<u64>| {
        let length = range.end - range.start;
        if file.fetched(range).is_some() {
            return length;
        }
        let share = u128::from(length) * reservation.bytes() as u128 / u128::from(total.max(1));
        (share as u64).max(HEADER_BYTES as u64).min(length)
    };
    let windows: Vec<_> = ranges
        .iter()
        .map(|range| range.start..range.start + window_of(range))
        .collect();
    let mut calls = Vec::<(Range<u64>, Vec<&Range<u64>>)>::new();
    for window in &windows {
        match calls.last_mut() {
            Some((call, parts))
                if (call.end..=call.end + GAP_BYTES).contains(&window.start)
                    && window.end - call.start <= CALL_BYTES =>
            {
                call.end = window.end;
                parts.push(window);
            }
            _ => calls.push((window.clone(), vec![window])),
        }
    }
    let fetches = stream::iter(&calls).map(|(call, _)| file.fetch(call.clone()));
    let fetches = fetches.buffered(CONCURRENT_CALLS).try_collect::<Vec<_>>();
    let fetched = context.stage.wait(fetches)??;
    let filled = calls
        .iter()
        .zip(&fetched)
        .flat_map(|((call, parts), bytes)| {
            let offset = move |position: u64| (position - call.start) as usize;
            parts
                .iter()
                .map(move |part| bytes.slice(offset(part.start)..offset(part.end)))
        });
    let chunks = ranges.iter().zip(filled).map(|(range, window)| Chunk {
        context: Arc::clone(context),
        file: Arc::clone(file),
        rest: range.clone(),
        window_bytes: window.len(),
        window,
        is_widened: false,
        stream_end: 0,
    });
    Ok((chunks.collect(), reservation))
}

impl Chunk {
    pub fn remaining(&self) -> usize {
        usize::try_from(self.rest.end - self.rest.start).unwrap_or(usize::MAX)
    }

    /// Returns at least the next `bytes`, or all that is left. The caller reserves the memory for
    /// what goes beyond the window.
    pub fn peek(&mut self, bytes: usize) -> Result<&Bytes> {
        if self.window.len() < bytes.min(self.remaining()) {
            let length = self.window_bytes.max(bytes + HEADER_BYTES);
            let length = length.min(self.remaining());
            self.window = Bytes::new();
            let range = self.rest.start..self.rest.start + length as u64;
            self.window = self.file.read(&self.context.stage, range)?;
            self.is_widened = length > self.window_bytes;
        }
        Ok(&self.window)
    }

    /// Moves on by `bytes`, which must not be more than [`Self::remaining`].
    pub fn advance(&mut self, bytes: usize) {
        self.rest.start += bytes as u64;
        self.window.advance(bytes.min(self.window.len()));
        // What is left of a widened window would keep all of it in memory.
        if self.is_widened && self.window.len() <= self.window_bytes {
            self.window = Bytes::copy_from_slice(&self.window);
            self.is_widened = false;
        }
    }

    /// Returns the next `bytes` as a stream, which widens the window no further than their end.
    pub fn stream(&mut self, bytes: usize) -> io::Take<&mut Self> {
        self.stream_end = self.rest.start + bytes as u64;
        self.take(bytes as u64)
    }

    /// Parses the next page's header, and stays in front of it.
    pub fn header(&mut self) -> Result<Header> {
        let remaining = self.remaining();
        let mut wanted = 1;
        loop {
            let _memory = self.context.take(wanted)?;
            let window = self.peek(wanted)?;
            match Header::parse(window)? {
                Some(header) if header.length + header.compressed_bytes <= remaining => {
                    return Ok(header);
                }
                None if window.len() < remaining => wanted = window.len() * 2,
                _ => return Err(damaged("a page header")),
            }
        }
    }
}

impl BufRead for Chunk {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.window.is_empty() {
            let left = self.stream_end.saturating_sub(self.rest.start);
            self.peek(left.min(STREAM_BYTES as u64) as usize)
                .map_err(io::Error::other)?;
        }
        Ok(&self.window)
    }

    fn consume(&mut self, bytes: usize) {
        self.advance(bytes);
    }
}

impl Read for Chunk {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
