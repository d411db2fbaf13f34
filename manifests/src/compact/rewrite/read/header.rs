//! Parses the header of a Parquet page, which is a struct in Thrift's compact protocol.
//!
//! The `parquet` crate keeps its parser private, and tells a page's size only after it has
//! decompressed the page.

use nunatak_catalog::Result;

use super::damaged;

// The numbers of Parquet's encodings.
pub(super) const PLAIN: i64 = 0;
pub(super) const PLAIN_DICTIONARY: i64 = 2;
pub(super) const RLE: i64 = 3;
pub(super) const DELTA_BINARY_PACKED: i64 = 5;
pub(super) const DELTA_LENGTH_BYTE_ARRAY: i64 = 6;
pub(super) const DELTA_BYTE_ARRAY: i64 = 7;
pub(super) const RLE_DICTIONARY: i64 = 8;
pub(super) const BYTE_STREAM_SPLIT: i64 = 9;

/// No header nests deeper than its statistics do, and a limit keeps the stack small.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A data page of version 1, with the encodings of its repetition and definition levels.
    Data([i64; 2]),
    /// A data page of version 2, with the sizes of its repetition and definition levels, which are
    /// never compressed.
    DataV2([usize; 2]),
    Dictionary,
    /// A page that readers pass over.
    Index,
}

pub(super) struct Header {
    pub kind: Kind,
    /// The size of the header itself.
    pub length: usize,
    pub compressed_bytes: usize,
    pub uncompressed_bytes: usize,
    pub is_compressed: bool,
    /// The number of values, with the nulls.
    pub values: usize,
    pub encoding: i64,
}

/// The integer and boolean fields of a struct, by their ids.
type Numbers = [Option<i64>; 9];

/// Each method returns `None` if the bytes end too early, or make no sense.
struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn skip(&mut self, bytes: u64) -> Option<()> {
        self.0 = self.0.get(usize::try_from(bytes).ok()?..)?;
        Some(())
    }

    /// Returns the numbers of a struct, and those of the last struct within it.
    fn fields(&mut self, depth: usize) -> Option<(Numbers, Numbers)> {
        let mut own = Numbers::default();
        let mut inner = Numbers::default();
        let mut id = 0i64;
        loop {
            let tag = self.byte()?;
            if tag == 0 {
                return Some((own, inner));
            }
            id = match tag >> 4 {
                0 => super::encodings::zigzag(self.varint()?),
                step => id.checked_add(step.into())?,
            };
            let number = match tag & 0xf {
                1 => Some(1),
                2 => Some(0),
                3 => Some(self.byte()?.into()),
                4..=6 => Some(super::encodings::zigzag(self.varint()?)),
                7 => self.skip(8).map(|()| None)?,
                8 => {
                    let length = self.varint()?;
                    self.skip(length).map(|()| None)?
                }
                12 if depth < MAX_DEPTH => {
                    inner = self.fields(depth + 1)?.0;
                    None
                }
                _ => return None,
            };
            if let Some(slot) = usize::try_from(id).ok().and_then(|id| own.get_mut(id)) {
                *slot = number;
            }
        }
    }
}

impl Header {
    /// Returns `None` if `bytes` do not start with a whole header.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let mut parser = Parser(bytes);
        let Some((page, inner)) = parser.fields(0) else {
            return Ok(None);
        };
        let header = Self::of(&page, &inner, bytes.len() - parser.0.len());
        header.map(Some).ok_or_else(|| damaged("a page header"))
    }

    fn of(page: &Numbers, inner: &Numbers, length: usize) -> Option<Self> {
        let size = |number: Option<i64>| usize::try_from(i32::try_from(number?).ok()?).ok();
        let mut header = Self {
            kind: Kind::Index,
            length,
            uncompressed_bytes: size(page[2])?,
            compressed_bytes: size(page[3])?,
            is_compressed: true,
            values: 0,
            encoding: PLAIN,
        };
        (header.kind, header.encoding) = match page[1]? {
            0 => (Kind::Data([inner[4]?, inner[3]?]), inner[2]?),
            1 => return Some(header),
            2 => (Kind::Dictionary, inner[2]?),
            3 => {
                header.is_compressed = inner[7] != Some(0);
                (Kind::DataV2([size(inner[6])?, size(inner[5])?]), inner[4]?)
            }
            _ => return None,
        };
        header.values = size(inner[1])?;
        Some(header)
    }

    /// Returns how many bytes at the start of the page are never compressed.
    pub fn uncompressed_levels(&self) -> usize {
        match self.kind {
            Kind::DataV2([repetition, definition]) => repetition + definition,
            _ => 0,
        }
    }

    pub fn uses_dictionary(&self) -> bool {
        matches!(self.encoding, PLAIN_DICTIONARY | RLE_DICTIONARY)
    }
}
