//! Decodes the values of a data page one at a time.

use nunatak_catalog::Result;
use nunatak_catalog::memory::Reservation;
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::body::Cursor;
use super::encodings::{Bits, Deltas, Lengths, Runs};
use super::header::{self, Header};
use super::split::{Dictionary, width_of};
use super::{Context, damaged};

/// Where the values of a page come from.
enum Source {
    /// They follow one another, and have this width.
    Plain(Option<usize>),
    /// The indexes into the dictionary. A page of nulls may lack them, so they are opened late.
    Indexed(Option<Runs>),
    /// Booleans, with one bit for each.
    Bits(Bits),
    /// Booleans, in runs.
    BitRuns(Runs),
    /// The differences between integers of this width.
    Integers(Deltas, usize),
    /// Each byte of a value is in a stream of its own.
    Streams(Vec<Cursor>),
    /// Each value shares a prefix with the one before it. Without `prefixes`, none does.
    Delta {
        prefixes: Option<Box<Lengths>>,
        suffixes: Box<Lengths>,
        previous: Vec<u8>,
        width: Option<usize>,
    },
}

pub(super) struct Values {
    source: Source,
    cursor: Cursor,
    _memory: Option<Reservation>,
}

/// Whether the format defines this encoding for the column's type.
pub(super) fn can_decode(column: &ColumnDescriptor, encoding: i64) -> bool {
    let ty = column.physical_type();
    match encoding {
        header::PLAIN => true,
        header::PLAIN_DICTIONARY | header::RLE_DICTIONARY => ty != Type::BOOLEAN,
        header::RLE => ty == Type::BOOLEAN,
        header::DELTA_BINARY_PACKED => matches!(ty, Type::INT32 | Type::INT64),
        header::DELTA_LENGTH_BYTE_ARRAY => ty == Type::BYTE_ARRAY,
        header::DELTA_BYTE_ARRAY => matches!(ty, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY),
        header::BYTE_STREAM_SPLIT => !matches!(ty, Type::BOOLEAN | Type::BYTE_ARRAY),
        _ => false,
    }
}

impl Values {
    /// `cursor` is behind the page's levels.
    pub fn new(
        context: &Context,
        column: &ColumnDescriptor,
        page: &Header,
        mut cursor: Cursor,
    ) -> Result<Self> {
        let width = width_of(column);
        let mut memory = None;
        let source = match (page.encoding, width) {
            _ if page.uses_dictionary() => Source::Indexed(None),
            // A page of nulls may lack even the header of its encoding.
            _ if cursor.remaining() == 0 => Source::Plain(width),
            (header::PLAIN, _) if column.physical_type() == Type::BOOLEAN => {
                Source::Bits(Bits::default())
            }
            (header::PLAIN, _) => Source::Plain(width),
            (header::RLE, _) => {
                cursor.length()?;
                Source::BitRuns(Runs::new(cursor.clone(), 1)?)
            }
            (header::DELTA_BINARY_PACKED, Some(width)) => {
                Source::Integers(Deltas::new(&mut cursor)?, width)
            }
            (header::BYTE_STREAM_SPLIT, Some(width)) => {
                if cursor.remaining().checked_rem(width) != Some(0) {
                    return Err(damaged("a page"));
                }
                memory = Some(context.take(width.saturating_mul(cursor.size_in_memory()))?);
                let mut streams = vec![cursor.clone(); width];
                for (index, stream) in streams.iter_mut().enumerate() {
                    stream.position += index * (cursor.remaining() / width);
                }
                Source::Streams(streams)
            }
            _ => {
                memory = Some(context.take(2 * cursor.size_in_memory())?);
                let mut lengths = || Lengths::new(&mut cursor, page.values).map(Box::new);
                Source::Delta {
                    prefixes: if page.encoding == header::DELTA_BYTE_ARRAY {
                        Some(lengths()?)
                    } else {
                        None
                    },
                    suffixes: lengths()?,
                    previous: Vec::new(),
                    width,
                }
            }
        };
        Ok(Self {
            source,
            cursor,
            _memory: memory,
        })
    }

    /// Appends the next value in the plain encoding, but a boolean as a whole byte. If the value
    /// can be large, `admit` gets its size first, and may refuse.
    pub fn copy_next(
        &mut self,
        dictionary: Option<&mut Dictionary>,
        output: &mut Vec<u8>,
        admit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let cursor = &mut self.cursor;
        match &mut self.source {
            Source::Plain(Some(width)) => {
                admit(*width)?;
                cursor.copy_to(*width, output)
            }
            Source::Plain(None) => {
                let length = cursor.length()?;
                admit(length)?;
                output.extend((length as u32).to_le_bytes());
                cursor.copy_to(length, output)
            }
            Source::Indexed(indexes) => {
                let dictionary = dictionary.ok_or_else(|| damaged("a dictionary"))?;
                let indexes = match indexes {
                    Some(indexes) => indexes,
                    unopened => {
                        let width = cursor.byte()?.into();
                        unopened.insert(Runs::new(cursor.clone(), width)?)
                    }
                };
                dictionary.copy_to(indexes.next()? as usize, output, admit)
            }
            Source::Bits(bits) => {
                output.push(bits.read(cursor, 1)? as u8);
                Ok(())
            }
            Source::BitRuns(runs) => {
                output.push(runs.next()? as u8);
                Ok(())
            }
            Source::Integers(deltas, width) => {
                output.extend(deltas.next(cursor)?.to_le_bytes().iter().take(*width));
                Ok(())
            }
            Source::Streams(streams) => {
                admit(streams.len())?;
                for stream in streams {
                    output.push(stream.byte()?);
                }
                Ok(())
            }
            Source::Delta {
                prefixes,
                suffixes,
                previous,
                width,
            } => {
                let prefix = prefixes.as_deref_mut().map_or(Ok(0), Lengths::next)?;
                let suffix = suffixes.next()?;
                if prefix > previous.len() || suffix > cursor.remaining() {
                    return Err(damaged("a page"));
                }
                admit(prefix + suffix)?;
                previous.truncate(prefix);
                cursor.copy_to(suffix, previous)?;
                match width {
                    None => output.extend((previous.len() as u32).to_le_bytes()),
                    Some(width) if *width == previous.len() => {}
                    Some(_) => return Err(damaged("a page")),
                }
                output.extend_from_slice(previous);
                Ok(())
            }
        }
    }
}
