//! Cuts a data page into *pieces*: small pages whose values are written out in full.
//!
//! A page's size says little about its values' if they come from a dictionary or share prefixes. A
//! piece takes as much memory decoded as it takes encoded, so it can be counted before it is read.

use std::vec;

use nunatak_catalog::Result;
use nunatak_catalog::memory::Reservation;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::body::{Body, Cursor};
use super::encodings::{Runs, bits_for, delta_lengths, write_levels};
use super::header::{self, Header, Kind};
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

/// Where the values of a page come from.
enum Values {
    /// They follow one another, and have this width.
    Plain(Option<usize>),
    /// The indexes into the dictionary. A page of nulls may lack them, so they are opened late.
    Indexed(Option<Runs>),
    /// Each value shares a prefix with the one before it. Without `prefixes`, none does.
    Delta {
        prefixes: Option<vec::IntoIter<u32>>,
        suffixes: vec::IntoIter<u32>,
        previous: Vec<u8>,
    },
}

pub(super) struct Splitter {
    /// How many values are left, with the nulls.
    pub left: usize,
    /// The repetition and the definition levels, where the column has them, and their highest.
    levels: [Option<(Runs, i16)>; 2],
    values: Values,
    cursor: Cursor,
    _lengths_memory: Option<Reservation>,
}

/// Whether [`Splitter`] knows the page's encodings. In those that it does not know, a value has a
/// fixed size, or else only writers from before 2014 have used them.
pub(super) fn can_split(column: &ColumnDescriptor, page: &Header) -> bool {
    let highest = [column.max_rep_level(), column.max_def_level()];
    let has_known_levels = match page.kind {
        Kind::Data(encodings) => {
            let mut levels = encodings.into_iter().zip(highest);
            levels.all(|(encoding, highest)| highest == 0 || encoding == header::RLE)
        }
        _ => true,
    };
    let has_known_values = match page.encoding {
        header::PLAIN | header::PLAIN_DICTIONARY | header::RLE_DICTIONARY => {
            column.physical_type() != Type::BOOLEAN
        }
        header::DELTA_LENGTH_BYTE_ARRAY | header::DELTA_BYTE_ARRAY => width_of(column).is_none(),
        _ => false,
    };
    has_known_levels && has_known_values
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
        let mut lengths_memory = None;
        let values = if page.uses_dictionary() {
            Values::Indexed(None)
        } else if page.encoding == header::PLAIN || cursor.remaining() == 0 {
            Values::Plain(width_of(column))
        } else {
            lengths_memory = Some(context.take(2 * page.values * size_of::<u32>())?);
            let mut lengths = || delta_lengths(&mut cursor, page.values).map(Vec::into_iter);
            Values::Delta {
                prefixes: if page.encoding == header::DELTA_BYTE_ARRAY {
                    Some(lengths()?)
                } else {
                    None
                },
                suffixes: lengths()?,
                previous: Vec::new(),
            }
        };
        Ok(Self {
            left: page.values,
            levels,
            values,
            cursor,
            _lengths_memory: lengths_memory,
        })
    }

    /// Appends the next value in the plain encoding. `admit` gets its size first, and may refuse.
    fn copy_value(
        &mut self,
        dictionary: Option<&mut Dictionary>,
        output: &mut Vec<u8>,
        admit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let cursor = &mut self.cursor;
        match &mut self.values {
            Values::Plain(Some(width)) => {
                admit(*width)?;
                cursor.copy_to(*width, output)
            }
            Values::Plain(None) => {
                let length = cursor.length()?;
                admit(length)?;
                output.extend((length as u32).to_le_bytes());
                cursor.copy_to(length, output)
            }
            Values::Indexed(indexes) => {
                let dictionary = dictionary.ok_or_else(|| damaged("a dictionary"))?;
                let indexes = match indexes {
                    Some(indexes) => indexes,
                    unopened => {
                        let width = cursor.byte()?.into();
                        unopened.insert(Runs::new(cursor.clone(), width)?)
                    }
                };
                let size = dictionary.seek(indexes.next()? as usize)?;
                admit(size)?;
                dictionary.cursor.copy_to(size, output)
            }
            Values::Delta {
                prefixes,
                suffixes,
                previous,
            } => {
                let prefix = prefixes.as_mut().map_or(Some(0), Iterator::next);
                let prefix = prefix.map(|prefix| prefix as usize);
                let suffix = suffixes.next().map(|suffix| suffix as usize);
                let (Some(prefix), Some(suffix)) = (prefix, suffix) else {
                    return Err(damaged("a page"));
                };
                if prefix > previous.len() || suffix > cursor.remaining() {
                    return Err(damaged("a page"));
                }
                admit(prefix + suffix)?;
                previous.truncate(prefix);
                cursor.copy_to(suffix, previous)?;
                output.extend((previous.len() as u32).to_le_bytes());
                output.extend_from_slice(previous);
                Ok(())
            }
        }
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
                self.copy_value(dictionary.as_deref_mut(), &mut values, |size| {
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
