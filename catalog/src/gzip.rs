//! A gzip stream whose start is compressed once, and can then be given any number of endings.
//!
//! The reply to a load is mostly the table's metadata, which is the same for every caller. Only its
//! end, with the caller's credentials, differs. So the start is compressed once and cached.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::DeflateEncoder;

use crate::memory::{trimmed, working};
use crate::{ErrorKind, Result, cpu};

/// A gzip header as in RFC 1952: the magic number, the method "deflate", no flags, no timestamp,
/// and an unknown operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// The lowest level that builds its own Huffman codes. Higher ones gain little on metadata.
const LEVEL: u32 = 2;

/// The compressed start of a gzip stream, which [`Self::ending_in`] completes.
#[derive(Debug, Clone)]
pub struct GzipStart {
    bytes: Bytes,
    /// The CRC-32 of the uncompressed text.
    checksum: u32,
    /// The length of the uncompressed text.
    length: usize,
}

impl GzipStart {
    /// Compresses the concatenation of `parts`. Fails at once if no working memory is free for that.
    pub async fn compress(parts: Vec<Bytes>) -> Result<Self> {
        let length: usize = parts.iter().map(Bytes::len).sum();
        // The output can be as long as the input, in a buffer that grows by doubling.
        let reservation = working().try_reserve(2 * length).ok_or_else(|| {
            ErrorKind::Unavailable.with("There is no memory free to compress the reply")
        })?;
        metrics::counter!("nunatak_compressed_bytes_total").increment(length as u64);
        let compress = || {
            let mut encoder = DeflateEncoder::new(HEADER.to_vec(), Compression::new(LEVEL));
            let mut checksum = crc32fast::Hasher::new();
            for part in &parts {
                checksum.update(part);
                encoder.write_all(part)?;
            }
            // A flush ends on a byte boundary and leaves the stream open, so more blocks can
            // follow.
            encoder.flush()?;
            std::io::Result::Ok(Self {
                bytes: trimmed(std::mem::take(encoder.get_mut()), reservation),
                checksum: checksum.finalize(),
                length,
            })
        };
        cpu::run(length, compress)
            .map_err(|error| ErrorKind::Internal.with(format!("Cannot compress: {error}")))
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same start, with another handle on its bytes.
    pub(crate) fn with_bytes(&self, bytes: Bytes) -> Self {
        Self { bytes, ..*self }
    }

    /// Returns the whole stream in two pieces: the shared start, and `ending` with the trailer.
    ///
    /// The ending is not compressed, so the stream's size reveals nothing about the content of a
    /// secret in it.
    pub fn ending_in(&self, ending: &[u8]) -> [Bytes; 2] {
        let mut rest = Vec::with_capacity(ending.len() + 32);
        for block in ending.chunks(u16::MAX.into()) {
            push_stored_block(&mut rest, block, false);
        }
        push_stored_block(&mut rest, &[], true);

        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(ending);
        // The format keeps the length modulo 2^32.
        let length = (self.length + ending.len()) as u32;
        rest.extend(checksum.finalize().to_le_bytes());
        rest.extend(length.to_le_bytes());
        [self.bytes.clone(), rest.into()]
    }
}

/// Appends an uncompressed block as in RFC 1951. It can hold at most 65,535 bytes.
fn push_stored_block(stream: &mut Vec<u8>, block: &[u8], is_last: bool) {
    let size = block.len() as u16;
    stream.push(u8::from(is_last));
    stream.extend(size.to_le_bytes());
    stream.extend((!size).to_le_bytes());
    stream.extend_from_slice(block);
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[tokio::test]
    async fn one_start_takes_endings_of_any_length() {
        let noise = |length| {
            std::iter::repeat_with(|| fastrand::u8(..))
                .take(length)
                .collect::<Vec<_>>()
        };
        for text in [Vec::new(), b"abc".repeat(100_000), noise(300_000)] {
            let start = GzipStart::compress(vec!["prefix".into(), text.clone().into()])
                .await
                .unwrap();
            for ending in [0, 1, 65_535, 65_536, 200_000].map(noise) {
                let mut read = Vec::new();
                let stream = start.ending_in(&ending).concat();
                flate2::read::GzDecoder::new(&stream[..])
                    .read_to_end(&mut read)
                    .unwrap();
                assert!(read == [b"prefix", &text[..], &ending].concat());
            }
        }
    }
}
