//! Reads and encodes the bytes of metadata files, which may be compressed.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use nunatak_storage::{Location, Storage};

use super::naming::GZIP_ENDING;
use crate::memory::{reserved_bytes, working};
use crate::{ErrorKind, Result, cpu};

/// The largest metadata file, counted after decompression. Some 400,000 snapshots fit.
pub(crate) const MAX_FILE_BYTES: usize = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A download up to this size may arrive as a slice of the connection's buffer.
const NETWORK_BUFFER_BYTES: usize = 1 << 20;
pub(super) const METADATA: &str = "The metadata";

/// Returns the bytes to store for `json`. They are compressed if the name of `file` says so.
pub(super) fn encode(file: &str, json: &Bytes) -> Result<Bytes> {
    if !file.ends_with(GZIP_ENDING) {
        return Ok(json.clone());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = cpu::run(json.len(), || {
        encoder.write_all(json)?;
        encoder.finish()
    });
    let compressed = compressed
        .map_err(|error| ErrorKind::Internal.with(format!("Cannot compress: {error}")))?;
    Ok(reserved_bytes(compressed.into(), working().count(0)))
}

/// Reads a metadata file's JSON into the working memory. Compression is detected from the content,
/// because writers name compressed files in different ways.
pub(super) async fn read_json(storage: &Storage, file: &str) -> Result<Bytes> {
    let location = Location::parse(file)?;
    let download = storage.download(&location, MAX_FILE_BYTES).await;
    let download = download.map_err(|error| unreadable(file, error))?;
    let reservation = working().admit(download.size(), METADATA).await?;
    let mut stored = download
        .bytes()
        .await
        .map_err(|error| unreadable(file, error))?;
    if stored.starts_with(&GZIP_MAGIC) {
        return decompress(file, &stored).await;
    }
    if stored.len() <= NETWORK_BUFFER_BYTES {
        // The cache would keep the whole of that buffer alive, and the copy lets it go.
        stored = Bytes::copy_from_slice(&stored);
    }
    Ok(reserved_bytes(stored, reservation))
}

/// Returns the JSON in the content of a file that the caller has read and counted itself.
pub(crate) async fn decode(file: &str, stored: &Bytes) -> Result<Bytes> {
    if stored.starts_with(&GZIP_MAGIC) {
        decompress(file, stored).await
    } else {
        Ok(stored.clone())
    }
}

/// Decompresses twice: once to learn the length, and then into memory that is reserved for it.
async fn decompress(file: &str, stored: &[u8]) -> Result<Bytes> {
    let not_gzip =
        |error| ErrorKind::BadRequest.with(format!("File {file} is not valid gzip: {error}"));
    // One byte more than the limit is read, to learn whether the file exceeds it.
    let mut counted = MultiGzDecoder::new(stored).take(MAX_FILE_BYTES as u64 + 1);
    let length = cpu::run_on_gzip(stored.len(), || {
        std::io::copy(&mut counted, &mut std::io::sink())
    });
    let length = usize::try_from(length.map_err(not_gzip)?).unwrap_or(usize::MAX);
    if length > MAX_FILE_BYTES {
        let too_large = nunatak_storage::Error::TooLarge {
            location: file.into(),
            limit: MAX_FILE_BYTES,
        };
        return Err(too_large.into());
    }
    let reservation = working().extend(length, stored.len(), METADATA).await?;
    let mut json = vec![0; length];
    cpu::run(length, || MultiGzDecoder::new(stored).read_exact(&mut json)).map_err(not_gzip)?;
    Ok(reserved_bytes(json.into(), reservation))
}

/// Converts the error from reading a metadata file into the one that clients expect.
pub(super) fn unreadable(file: &str, error: nunatak_storage::Error) -> crate::Error {
    match error {
        // Iceberg's REST Compatibility Kit matches on this wording.
        nunatak_storage::Error::NotFound(_) => ErrorKind::NotFound.with(format!(
            "Failed to open input stream for file: {file}: it does not exist"
        )),
        other => other.into(),
    }
}
