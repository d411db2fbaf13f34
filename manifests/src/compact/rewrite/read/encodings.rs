//! Parquet's encodings of integers: levels, dictionary indexes, booleans and deltas.

use nunatak_catalog::Result;

use super::body::Cursor;
use super::damaged;

pub(super) fn zigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

fn varint(cursor: &mut Cursor) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = cursor.byte()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged("a page"))
}

/// Returns how many bits the levels up to `highest` are stored in.
pub(super) fn bits_for(highest: i16) -> u32 {
    i16::BITS - highest.leading_zeros()
}

/// The bits that are left of the bytes that have been read.
#[derive(Default)]
pub(super) struct Bits {
    buffer: u128,
    count: u32,
}

impl Bits {
    /// Reads a number of at most 64 bits, with the lowest bit first.
    pub fn read(&mut self, cursor: &mut Cursor, width: u32) -> Result<u64> {
        while self.count < width {
            self.buffer |= u128::from(cursor.byte()?) << self.count;
            self.count += 8;
        }
        let value = self.buffer & ((1 << width) - 1);
        self.buffer >>= width;
        self.count -= width;
        Ok(value as u64)
    }
}

/// Decodes Parquet's hybrid of run-length encoding and bit-packing.
pub(super) struct Runs {
    cursor: Cursor,
    width: u32,
    /// How many numbers are left in the current run.
    left: u64,
    /// The number that the run repeats, or `None` if the run is bit-packed.
    repeated: Option<u32>,
    bits: Bits,
}

impl Runs {
    pub fn new(cursor: Cursor, width: u32) -> Result<Self> {
        if width > u32::BITS {
            return Err(damaged("a page"));
        }
        Ok(Self {
            cursor,
            width,
            left: 0,
            repeated: None,
            bits: Bits::default(),
        })
    }

    pub fn next(&mut self) -> Result<u32> {
        while self.left == 0 {
            let header = varint(&mut self.cursor)?;
            if header & 1 == 0 {
                self.left = header >> 1;
                self.repeated = Some(self.cursor.number(self.width.div_ceil(8))?);
            } else {
                self.left = (header >> 1).saturating_mul(8);
                self.repeated = None;
            }
        }
        self.left -= 1;
        match self.repeated {
            Some(number) => Ok(number),
            None => Ok(self.bits.read(&mut self.cursor, self.width)? as u32),
        }
    }
}

/// Appends levels as a data page of version 1 has them: their size, and then their runs.
pub(super) fn write_levels(levels: &[u32], width: u32, page: &mut Vec<u8>) {
    let start = page.len();
    page.extend([0; 4]);
    for run in levels.chunk_by(|a, b| a == b) {
        let mut header = run.len() << 1;
        while header >= 0x80 {
            page.push(header as u8 | 0x80);
            header >>= 7;
        }
        page.push(header as u8);
        page.extend(&run[0].to_le_bytes()[..width.div_ceil(8) as usize]);
    }
    let size = (page.len() - start - 4) as u32;
    page[start..start + 4].copy_from_slice(&size.to_le_bytes());
}

/// Decodes the encoding `DELTA_BINARY_PACKED`.
pub(super) struct Deltas {
    /// How many numbers are left.
    left: u64,
    miniblocks: usize,
    miniblock_size: usize,
    /// The number that was decoded last. The first is in the header.
    last: i64,
    has_started: bool,
    least_delta: i64,
    /// The widths of the block's miniblocks that have not been started.
    widths: std::vec::IntoIter<u8>,
    width: u32,
    left_in_miniblock: usize,
    /// Where the miniblock ends. The last one is padded to its full size.
    end: usize,
    bits: Bits,
}

impl Deltas {
    pub fn new(cursor: &mut Cursor) -> Result<Self> {
        let block_size = varint(cursor)?;
        let miniblocks = varint(cursor)?;
        let left = varint(cursor)?;
        let last = zigzag(varint(cursor)?);
        let miniblock_size = block_size.checked_div(miniblocks).unwrap_or(0);
        if block_size > 1 << 20 || miniblock_size == 0 || miniblock_size % 8 != 0 {
            return Err(damaged("a page"));
        }
        Ok(Self {
            left,
            miniblocks: miniblocks as usize,
            miniblock_size: miniblock_size as usize,
            last,
            has_started: false,
            least_delta: 0,
            widths: Default::default(),
            width: 0,
            left_in_miniblock: 0,
            end: cursor.position,
            bits: Bits::default(),
        })
    }

    fn start_miniblock(&mut self, cursor: &mut Cursor) -> Result<()> {
        if self.widths.len() == 0 {
            self.least_delta = zigzag(varint(cursor)?);
            let mut widths = Vec::new();
            cursor.copy_to(self.miniblocks, &mut widths)?;
            self.widths = widths.into_iter();
        }
        let width = self
            .widths
            .next()
            .map(u32::from)
            .filter(|width| *width <= u64::BITS);
        self.width = width.ok_or_else(|| damaged("a page"))?;
        self.left_in_miniblock = self.miniblock_size;
        self.end = cursor.position + self.miniblock_size / 8 * self.width as usize;
        Ok(())
    }

    /// Returns the next number. After the last one, the cursor is behind them all.
    pub fn next(&mut self, cursor: &mut Cursor) -> Result<i64> {
        self.left = self.left.checked_sub(1).ok_or_else(|| damaged("a page"))?;
        if self.has_started {
            if self.left_in_miniblock == 0 {
                self.start_miniblock(cursor)?;
            }
            self.left_in_miniblock -= 1;
            let delta = self.bits.read(cursor, self.width)?.cast_signed();
            self.last = self.last.wrapping_add(self.least_delta).wrapping_add(delta);
        }
        self.has_started = true;
        if self.left == 0 {
            cursor.position = self.end;
        }
        Ok(self.last)
    }
}

/// The lengths of a page's values, which come before the values themselves.
pub(super) struct Lengths(Deltas, Cursor);

impl Lengths {
    /// Leaves `cursor` behind the lengths, of which there may be up to `most`.
    pub fn new(cursor: &mut Cursor, most: usize) -> Result<Self> {
        let mut start = cursor.clone();
        let mut skipped = Deltas::new(cursor)?;
        if skipped.left > most as u64 {
            return Err(damaged("a page"));
        }
        while skipped.left > 0 {
            skipped.next(cursor)?;
        }
        Ok(Self(Deltas::new(&mut start)?, start))
    }

    pub fn next(&mut self) -> Result<usize> {
        Ok(self.0.next(&mut self.1)? as u32 as usize)
    }
}
