//! Lets a parsed request keep the JSON that it came from, so that it can be forwarded unchanged.

use bytes::Bytes;

/// The JSON that a request was parsed from. An upstream catalog is sent this JSON, so that it also
/// gets the fields that Nunatak does not read.
#[derive(Debug, Clone, Default)]
pub struct Verbatim(pub Bytes);

/// A request that can keep the JSON that it was parsed from.
pub trait KeepsVerbatim {
    /// Stores `json`, which must be the bytes that `self` was parsed from.
    fn keep(&mut self, json: Bytes) -> serde_json::Result<()>;
}
