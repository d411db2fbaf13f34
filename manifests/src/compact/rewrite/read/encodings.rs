//! Parquet's encodings of small integers: levels, dictionary indexes and the lengths of values.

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
struct Bits {
    buffer: u128,
    count: u32,
}

impl Bits {
    /// Reads a number of at most 64 bits, with the lowest bit first.
    fn read(&mut self, cursor: &mut Cursor, width: u32) -> Result<u64> {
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

/// Decodes up to `most` lengths in the encoding `DELTA_BINARY_PACKED`, and leaves the cursor behind
/// them.
pub(super) fn delta_lengths(cursor: &mut Cursor, most: usize) -> Result<Vec<u32>> {
    let block_size = varint(cursor)?;
    let miniblocks = varint(cursor)?;
    let count = varint(cursor)?;
    let mut last = zigzag(varint(cursor)?);
    let miniblock_size = block_size.checked_div(miniblocks).unwrap_or(0);
    if count > most as u64 || block_size > 1 << 20 || miniblock_size == 0 || miniblock_size % 8 != 0
    {
        return Err(damaged("a page"));
    }
    let count = count as usize;
    let mut lengths = Vec::with_capacity(count);
    if count > 0 {
        lengths.push(last as u32);
    }
    while lengths.len() < count {
        let least_delta = zigzag(varint(cursor)?);
        let mut widths = Vec::new();
        cursor.copy_to(miniblocks as usize, &mut widths)?;
        for width in widths.into_iter().map(u32::from) {
            let wanted = (count - lengths.len()).min(miniblock_size as usize);
            if wanted == 0 {
                break;
            }
            if width > u64::BITS {
                return Err(damaged("a page"));
            }
            // The last miniblock is padded to its full size.
            let end = cursor.position + miniblock_size as usize / 8 * width as usize;
            let mut bits = Bits::default();
            for _ in 0..wanted {
                let delta = least_delta.wrapping_add(bits.read(cursor, width)?.cast_signed());
                last = last.wrapping_add(delta);
                lengths.push(last as u32);
            }
            cursor.position = end;
        }
    }
    Ok(lengths)
}
