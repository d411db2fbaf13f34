//! Cuts a data page into *pieces*: small pages whose values are written out in full.
//!
//! A page's size says little about its values' if they come from a dictionary or share prefixes. A
//! piece takes as much memory decoded as it takes encoded, so it can be counted before it is read.

use nunatak_catalog::Result;
use nunatak_catalog::memory::Reservation;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::body::{Body, Cursor};
use super::encodings::{Runs, bits_for, write_levels};
use super::header::{self, Header, Kind};
use super::values::{Values, can_decode};
use super::{Context, LEVEL_BYTES, damaged};

/// A spilled dictionary keeps the offset of one value in about this many bytes.
const STRIDE_BYTES: usize = 256;

/// Returns the size of each of a column's values, or `None` if that varies.
pub(super) fn width_of(column: &ColumnDescriptor) -> Option<usize> {
    match column.physical_type() {
        Type::BOOLEAN => Some(1),
        Type::INT32 | Type::FLOAT => Some(4),
        Type::INT64 | Type::DOUBLE => Some(8),
        Type::INT96 => Some(12),
        Type::FIXED_LEN_BYTE_ARRAY => Some(column.type_length().unsigned_abs() as usize),
        Type::BYTE_ARRAY => None,
    }
}

/// The values of a dictionary page.
pub(super) struct Dictionary {
    cursor: Cursor,
    values: usize,
    /// Where every `stride`th value starts, if the values vary in size.
    offsets: Vec<u32>,
    stride: usize,
    /// The index of the value after the one that was sought last, and where it starts.
    next: (usize, usize),
    /// The size of the largest value, with the length in front of it if it has one.
    pub longest: usize,
    _offsets_memory: Reservation,
}

impl Dictionary {
    pub fn new(
        context: &Context,
        column: &ColumnDescriptor,
        body: Body,
        values: usize,
    ) -> Result<Self> {
        let is_spilled = matches!(body, Body::Spilled(_));
        let mut cursor = Cursor::new(body);
        let width = width_of(column);
        if values.saturating_mul(width.unwrap_or(4)) > cursor.remaining() {
            return Err(damaged("a dictionary"));
        }
        // The offsets of short values would take nearly as much memory as spilling has saved.
        let stride = if is_spilled {
            (STRIDE_BYTES * values / cursor.remaining().max(1)).max(1)
        } else {
            1
        };
        let count = if width.is_some() {
            0
        } else {
            values.div_ceil(stride)
        };
        let memory = context.take(count * size_of::<u32>())?;
        let mut offsets = Vec::with_capacity(count);
        let mut longest = width.unwrap_or(0);
        if width.is_none() {
            for index in 0..values {
                if index % stride == 0 {
                    offsets.push(cursor.position as u32);
                }
                let length = cursor.length()?;
                cursor.position += length;
                longest = longest.max(length + 4);
            }
        }
        Ok(Self {
            cursor,
            values,
            offsets,
            stride,
            next: (0, 0),
            longest,
            _offsets_memory: memory,
        })
    }

    /// Appends a value. `admit` gets its size first, and may refuse.
    pub fn copy_to(
        &mut self,
        index: usize,
        output: &mut Vec<u8>,
        admit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let size = self.seek(index)?;
        admit(size)?;
        self.cursor.copy_to(size, output)
    }

    /// Moves the cursor to a value, and returns the value's size.
    fn seek(&mut self, index: usize) -> Result<usize> {
        if index >= self.values {
            return Err(damaged("a dictionary"));
        }
        if self.offsets.is_empty() {
            self.cursor.position = index.saturating_mul(self.longest);
            return Ok(self.longest);
        }
        if self.next.0 != index {
            self.next = (
                index - index % self.stride,
                self.offsets[index / self.stride] as usize,
            );
        }
        loop {
            let (reached, start) = self.next;
            self.cursor.position = start;
            let size = self.cursor.length()? + 4;
            self.next = (reached + 1, start + size);
            if reached == index {
                self.cursor.position = start;
                return Ok(size);
            }
        }
    }
}

pub(super) struct Splitter {
    /// How many values are left, with the nulls.
    pub left: usize,
    /// The repetition and the definition levels, where the column has them, and their highest.
    levels: [Option<(Runs, i16)>; 2],
    values: Values,
    is_boolean: bool,
}

/// Whether [`Splitter`] knows the page's encodings. Only writers from before 2014 have used others.
pub(super) fn can_split(column: &ColumnDescriptor, page: &Header) -> bool {
    let highest = [column.max_rep_level(), column.max_def_level()];
    let has_known_levels = match page.kind {
        Kind::Data(encodings) => {
            let mut levels = encodings.into_iter().zip(highest);
            levels.all(|(encoding, highest)| highest == 0 || encoding == header::RLE)
        }
        _ => true,
    };
    has_known_levels && can_decode(column, page.encoding)
}

impl Splitter {
    pub fn new(
        context: &Context,
        column: &ColumnDescriptor,
        page: &Header,
        body: Body,
    ) -> Result<Self> {
        let mut cursor = Cursor::new(body);
        let mut levels = [None, None];
        let highest = [column.max_rep_level(), column.max_def_level()];
        for (index, highest) in highest.into_iter().enumerate() {
            let size = match page.kind {
                Kind::DataV2(sizes) => sizes[index],
                _ if highest > 0 => cursor.length()?,
                _ => 0,
            };
            if highest > 0 {
                levels[index] = Some((Runs::new(cursor.clone(), bits_for(highest))?, highest));
            }
            cursor.position += size;
        }
        Ok(Self {
            left: page.values,
            levels,
            values: Values::new(context, column, page, cursor)?,
            is_boolean: column.physical_type() == Type::BOOLEAN,
        })
    }

    /// Returns the next piece, which ends with the value that brings it to `piece_bytes`.
    pub fn next_piece(
        &mut self,
        context: &Context,
        mut dictionary: Option<&mut Dictionary>,
        piece_bytes: usize,
    ) -> Result<Page> {
        let mut levels = [Vec::new(), Vec::new()];
        let mut values = Vec::new();
        let mut count = 0;
        let mut _large_value = None;
        while self.left > 0 && values.len() + count * LEVEL_BYTES < piece_bytes {
            self.left -= 1;
            count += 1;
            for (source, levels) in self.levels.iter_mut().zip(&mut levels) {
                if let Some((runs, _)) = source {
                    levels.push(runs.next()?);
                }
            }
            let is_null = self.levels[1]
                .as_ref()
                .is_some_and(|(_, highest)| levels[1].last() != Some(&(*highest as u32)));
            if !is_null {
                self.values
                    .copy_next(dictionary.as_deref_mut(), &mut values, |size| {
                        if size > piece_bytes {
                            _large_value = Some(context.take(size.saturating_mul(2))?);
                        }
                        Ok(())
                    })?;
            }
        }
        let mut page = Vec::new();
        for (source, levels) in self.levels.iter().zip(&levels) {
            if let Some((_, highest)) = source {
                write_levels(levels, bits_for(*highest), &mut page);
            }
        }
        if self.is_boolean {
            let pack = |eight: &[u8]| eight.iter().rfold(0, |byte, bit| byte << 1 | bit & 1);
            values = values.chunks(8).map(pack).collect();
        }
        page.reserve_exact(values.len());
        page.extend_from_slice(&values);
        Ok(Page::DataPage {
            buf: page.into(),
            num_values: count as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }
}
