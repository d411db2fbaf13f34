//! Reads an Avro file one block and one record at a time.

use std::sync::Arc;

use apache_avro::Codec;
use apache_avro::types::Value;
use flate2::bufread::DeflateDecoder;
use nunatak_catalog::memory::{Allowance, Charge};

use super::shape::{Compiler, Input, Shape};
use super::{Decoded, Failure, MAX_FILE_BYTES, Record, not_avro};

/// How many times larger a schema can get when its JSON is parsed.
const SCHEMA_EXPANSION: usize = 40;
/// A schema lists the table's partition fields and not its columns, so real ones have a few KB.
const MAX_SCHEMA_BYTES: usize = 4 << 20;
/// Avro's libraries end a block with the record that takes it to one of these sizes, or after
/// [`FULL_BLOCK_RECORDS`], or else after every record. DuckDB and PyIceberg write a manifest list as
/// one block of any size.
const FULL_BLOCK_SIZES: [usize; 3] = [16_000, 16_384, 64_000];
const FULL_BLOCK_RECORDS: usize = 100;

/// What a file's last block says of whether the file is whole. One that was cut off between two
/// blocks is still valid Avro.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The last block had room for more records, so the writer had no more.
    Final,
    /// More blocks may have followed.
    Open,
}

/// A file whose header has been read.
struct Container<'a> {
    codec: Vec<u8>,
    /// Whether the header is that of Iceberg's Java library, which fills every block but the last.
    is_from_java: bool,
    /// The bytes that follow each block.
    marker: [u8; 16],
    blocks: Input<'a>,
}

/// Decodes each record of an Avro file in turn, and holds only one block in memory.
pub(crate) fn for_each_record(
    bytes: &[u8],
    allowance: &Allowance,
    visit: impl FnMut(Record<'_>) -> Decoded<()>,
) -> Decoded<Ending> {
    let mut memory = allowance.charge(0)?;
    let (container, schema) = Container::open(bytes, &mut memory)?;
    if schema.len() > MAX_SCHEMA_BYTES {
        return Err(not_avro("its schema is too long"));
    }
    memory.resize(schema.len() * SCHEMA_EXPANSION)?;
    let schema = serde_json::from_slice(&schema).map_err(|_| not_avro("it has no schema"))?;
    let mut compiler = Compiler::default();
    let mut shape = compiler.compile(&schema)?;
    // Java writes a length in front of a partition value of type `fixed`, which contradicts the
    // file's own header. `bytes` is the Avro type that has such a length.
    if compiler.has_plain_fixed {
        match container.read(&shape, allowance, |_| Ok(())) {
            Ok(_) => {}
            Err(Failure::Damaged(_)) => {
                compiler.fixed_as_bytes = true;
                shape = compiler.compile(&schema)?;
            }
            Err(stopped) => return Err(stopped),
        }
    }
    container.read(&shape, allowance, visit)
}

impl<'a> Container<'a> {
    /// Reads the header. Returns the text of the schema too.
    fn open(bytes: &'a [u8], memory: &mut Charge) -> Decoded<(Self, Vec<u8>)> {
        let header = bytes.strip_prefix(b"Obj\x01");
        let mut input = Input(header.ok_or_else(|| not_avro("it has no header"))?);
        let mut codec = b"null".to_vec();
        let mut schema = Vec::new();
        let mut is_from_java = false;
        let header = Shape::map_of(Arc::new(Shape::Bytes)).decode(&mut input, memory)?;
        if let Value::Array(pairs) = header {
            for pair in pairs {
                if let Value::Record(mut pair) = pair
                    && let [(_, Value::String(key)), (_, Value::Bytes(value))] = &mut pair[..]
                {
                    match key.as_str() {
                        "avro.codec" => codec = std::mem::take(value),
                        "avro.schema" => schema = std::mem::take(value),
                        "iceberg.schema" => is_from_java = true,
                        _ => {}
                    }
                }
            }
        }
        let container = Self {
            codec,
            is_from_java,
            marker: input.array()?,
            blocks: input,
        };
        Ok((container, schema))
    }

    fn read(
        &self,
        shape: &Shape,
        allowance: &Allowance,
        mut visit: impl FnMut(Record<'_>) -> Decoded<()>,
    ) -> Decoded<Ending> {
        let mut blocks = self.blocks;
        let mut ending = Ending::Open;
        let mut fills_blocks = self.is_from_java;
        let mut record_memory = allowance.charge(0)?;
        while !blocks.0.is_empty() {
            let count = blocks.length()?;
            let stored = blocks.bytes()?;
            if blocks.array()? != self.marker {
                return Err(not_avro("a block does not end in the file's marker"));
            }
            let mut block_memory = allowance.charge(0)?;
            let expanded = self.expand(stored, &mut block_memory)?;
            let block = expanded.as_deref().unwrap_or(stored);
            // Each of Iceberg's records takes at least a byte.
            if count > block.len() {
                return Err(not_avro("a block is too short for its records"));
            }
            let mut input = Input(block);
            let mut before_last = 0;
            for _ in 0..count {
                before_last = block.len() - input.0.len();
                record_memory.resize(0)?;
                let value = shape.decode(&mut input, &mut record_memory)?;
                let record = Record::new(shape, &value);
                visit(record.ok_or_else(|| "it does not hold records".to_owned())?)?;
            }
            if !input.0.is_empty() {
                return Err(not_avro("a block is longer than its records"));
            }
            fills_blocks |= count > 1;
            let is_full = count == FULL_BLOCK_RECORDS
                || FULL_BLOCK_SIZES
                    .iter()
                    .any(|size| before_last < *size && *size <= block.len());
            ending = if fills_blocks && !is_full {
                Ending::Final
            } else {
                Ending::Open
            };
        }
        Ok(ending)
    }

    /// Decompresses a block. Returns `None` if the file is not compressed.
    fn expand(&self, stored: &[u8], memory: &mut Charge) -> Decoded<Option<Vec<u8>>> {
        let expanded = match &self.codec[..] {
            b"null" => return Ok(None),
            b"deflate" => {
                let decoder = DeflateDecoder::new(stored);
                memory.read_to_end(decoder, MAX_FILE_BYTES)?.ok()
            }
            b"zstandard" => match zstd::Decoder::with_buffer(stored) {
                Ok(decoder) => memory.read_to_end(decoder, MAX_FILE_BYTES)?.ok(),
                Err(_) => None,
            },
            b"snappy" => {
                // Snappy's output starts with the length that it expands to.
                let length = usize::try_from(Input(stored).unsigned()?).unwrap_or(usize::MAX);
                if length > MAX_FILE_BYTES {
                    return Err(Failure::oversized());
                }
                memory.grow(stored.len() + length)?;
                let mut block = stored.to_vec();
                Codec::Snappy.decompress(&mut block).ok().map(|()| block)
            }
            _ => return Err(not_avro("its codec is not supported")),
        };
        match expanded {
            Some(block) if block.len() > MAX_FILE_BYTES => Err(Failure::oversized()),
            Some(block) => Ok(Some(block)),
            None => Err(not_avro("a block cannot be decompressed")),
        }
    }
}
