//! Decompresses Snappy's raw format as a stream. The `snap` crate needs the whole output in memory.

use std::io::{self, BufRead, Read, Write};

use super::damaged;
use crate::compact::memory::out_of_memory;

/// How far back a copy may reach. The format has no limit, but Snappy's own compressor stays within
/// 64 KB.
pub(super) const WINDOW_BYTES: usize = 1 << 20;

/// Reads a little-endian number of up to four bytes.
fn number(input: &mut impl Read, bytes: usize) -> io::Result<usize> {
    let mut number = [0; 4];
    input.read_exact(&mut number[..bytes])?;
    Ok(u32::from_le_bytes(number) as usize)
}

/// Passes on all of `recent` but the window, once it holds twice as much.
fn slide(recent: &mut Vec<u8>, output: &mut impl Write) -> io::Result<()> {
    if recent.len() >= 2 * WINDOW_BYTES {
        let old = recent.len() - WINDOW_BYTES;
        output.write_all(&recent[..old])?;
        recent.drain(..old);
    }
    Ok(())
}

pub(super) fn decompress(input: &mut impl BufRead, output: &mut impl Write) -> io::Result<()> {
    // The stream starts with its length as a varint, which the page's header gives too.
    while number(input, 1)? >= 0x80 {}
    let mut recent = Vec::new();
    while !input.fill_buf()?.is_empty() {
        let tag = number(input, 1)?;
        let (mut length, distance) = match tag & 3 {
            0 if tag >> 2 < 60 => ((tag >> 2) + 1, None),
            0 => (number(input, (tag >> 2) - 59)?.saturating_add(1), None),
            1 => ((tag >> 2 & 7) + 4, Some(tag >> 5 << 8 | number(input, 1)?)),
            2 => ((tag >> 2) + 1, Some(number(input, 2)?)),
            _ => ((tag >> 2) + 1, Some(number(input, 4)?)),
        };
        while length > 0 {
            let end = recent.len();
            match distance {
                None => {
                    recent.resize(end + length.min(64 << 10), 0);
                    input.read_exact(&mut recent[end..])?;
                }
                // A copy that is longer than its distance repeats its own output.
                Some(distance) if (1..=end).contains(&distance) => {
                    let start = end - distance;
                    recent.extend_from_within(start..start + length.min(distance));
                }
                Some(distance) if distance > WINDOW_BYTES => {
                    return Err(io::Error::other(out_of_memory()));
                }
                Some(_) => return Err(io::Error::other(damaged("a page"))),
            }
            length -= recent.len() - end;
            slide(&mut recent, output)?;
        }
    }
    output.write_all(&recent)
}
