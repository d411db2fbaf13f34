//! A gzip stream whose start is compressed once, and can then be given any number of different endings.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::DeflateEncoder;

use crate::{ErrorKind, Result};

/// RFC 1952: the magic number, "deflate", no flags, no time, an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// The lowest level that builds its own Huffman codes. Higher ones gain little on metadata.
const LEVEL: u32 = 2;
/// More than this would hold up the other requests on its thread.
const MAX_BYTES_ON_THIS_THREAD: usize = 128 << 10;

#[derive(Debug, Clone)]
pub struct GzipStart {
    bytes: Bytes,
    /// Both of the text that it stands for.
    checksum: u32,
    length: usize,
}

impl GzipStart {
    pub async fn compress(parts: Vec<Bytes>) -> Result<Self> {
        let length: usize = parts.iter().map(Bytes::len).sum();
        metrics::counter!("nunatak_compressed_bytes_total").increment(length as u64);
        let work = move || {
            let mut encoder = DeflateEncoder::new(HEADER.to_vec(), Compression::new(LEVEL));
            let mut checksum = crc32fast::Hasher::new();
            for part in &parts {
                checksum.update(part);
                encoder.write_all(part)?;
            }
            // A flush ends on a byte's boundary and leaves the stream open, so more blocks can follow.
            encoder.flush()?;
            Ok(Self {
                bytes: Bytes::copy_from_slice(encoder.get_ref()),
                checksum: checksum.finalize(),
                length,
            })
        };
        let outcome: std::io::Result<Self> = match length {
            ..=MAX_BYTES_ON_THIS_THREAD => work(),
            _ => tokio::task::spawn_blocking(work)
                .await
                .unwrap_or_else(|error| Err(error.into())),
        };
        outcome.map_err(|error| ErrorKind::Internal.with(format!("Cannot compress: {error}")))
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The whole stream, in two pieces. The ending is not compressed, so the stream's size says nothing about
    /// a secret in it.
    pub fn ending_in(&self, ending: &[u8]) -> [Bytes; 2] {
        let mut rest = Vec::with_capacity(ending.len() + 32);
        // RFC 1951's stored blocks, and then an empty one that is marked as the last.
        for (is_last, block) in ending
            .chunks(u16::MAX.into())
            .map(|block| (0, block))
            .chain([(1, &[][..])])
        {
            let size = block.len() as u16;
            rest.push(is_last);
            rest.extend([size, !size].into_iter().flat_map(u16::to_le_bytes));
            rest.extend_from_slice(block);
        }
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(ending);
        // The format keeps the length modulo 2^32.
        let length = (self.length + ending.len()) as u32;
        rest.extend(
            [checksum.finalize(), length]
                .into_iter()
                .flat_map(u32::to_le_bytes),
        );
        [self.bytes.clone(), rest.into()]
    }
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
