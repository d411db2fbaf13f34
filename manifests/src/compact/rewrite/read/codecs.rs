//! Decompresses pages in the codecs that the `parquet` crate would read to their end, whatever size
//! the page's header gives.

use std::io::Read;

use nunatak_catalog::Result;
use parquet::basic::Compression;

use super::damaged;
use crate::compact::rewrite::failure;

/// Old writers put an LZ4 frame, which starts with one of these, where Hadoop's blocks belong.
const LZ4_FRAME_MAGICS: [[u8; 4]; 2] = [[0x04, 0x22, 0x4d, 0x18], [0x02, 0x21, 0x4c, 0x18]];
/// These first seven bits ask for a window of up to 1 GB, which standard Brotli does not allow.
const BROTLI_LARGE_WINDOW: u8 = 0x11;
const BROTLI_BUFFER_BYTES: usize = 32 << 10;

/// Returns the `size` bytes of a page whose first `levels` bytes are stored as they are. Returns
/// `None` for a codec in which the `parquet` crate keeps to the size.
pub(super) fn decompress(
    codec: Compression,
    stored: &[u8],
    levels: usize,
    size: usize,
) -> Result<Option<Vec<u8>>> {
    let (levels, input) = stored
        .split_at_checked(levels)
        .ok_or_else(|| damaged("a page header"))?;
    let decoder: Box<dyn Read> = match codec {
        Compression::GZIP(_) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Compression::BROTLI(_) => {
            if input
                .first()
                .is_some_and(|byte| byte & 0x7f == BROTLI_LARGE_WINDOW)
            {
                return Err(damaged("a page"));
            }
            Box::new(brotli::Decompressor::new(input, BROTLI_BUFFER_BYTES))
        }
        Compression::LZ4
            if LZ4_FRAME_MAGICS
                .iter()
                .any(|magic| input.starts_with(magic)) =>
        {
            Box::new(lz4_flex::frame::FrameDecoder::new(input))
        }
        _ => return Ok(None),
    };
    read_exactly(decoder, levels, size).map(Some)
}

fn read_exactly(decoder: impl Read, levels: &[u8], size: usize) -> Result<Vec<u8>> {
    let mut page = Vec::with_capacity(size + 1);
    page.extend_from_slice(levels);
    // A page of nulls may have nothing to decompress.
    if size > levels.len() {
        // One byte more shows a page that goes on, and has the decoder check its checksum.
        let mut limited = decoder.take((size + 1 - levels.len()) as u64);
        let outcome = limited.read_to_end(&mut page);
        outcome.map_err(|error| failure("decompress a page", &error))?;
    }
    if page.len() != size {
        return Err(damaged("a page"));
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};

    use super::*;

    #[test]
    fn a_page_is_read_no_further_than_its_header_says() {
        let mut long = io::repeat(7).take(1000);
        assert!(read_exactly(&mut long, b"", 10).is_err());
        assert_eq!(long.limit(), 989);

        let content = vec![7; 1000];
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, 1, 22);
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        for encoder in [&mut gzip as &mut dyn Write, &mut brotli, &mut lz4] {
            encoder.write_all(&content).unwrap();
        }
        let brotli_codec = Compression::BROTLI(Default::default());
        for (codec, compressed) in [
            (
                Compression::GZIP(Default::default()),
                gzip.finish().unwrap(),
            ),
            (brotli_codec, brotli.into_inner()),
            (Compression::LZ4, lz4.finish().unwrap()),
        ] {
            let stored = [b"ab", &compressed[..]].concat();
            let page = decompress(codec, &stored, 2, 1002).unwrap().unwrap();
            assert_eq!(page, [b"ab", &content[..]].concat());
            for size in [1, 10, 1001, 1003] {
                let error = decompress(codec, &stored, 2, size).unwrap_err();
                assert_eq!(error.message, "a page is damaged");
            }
        }
        let error = decompress(brotli_codec, &[BROTLI_LARGE_WINDOW, 30], 0, 1).unwrap_err();
        assert_eq!(error.message, "a page is damaged");
    }
}
