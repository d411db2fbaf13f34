use bytes::Bytes;

/// The JSON that a request was read from. An upstream catalog gets this, so that it sees even the fields
/// that we do not read.
#[derive(Debug, Clone, Default)]
pub struct Verbatim(pub Bytes);

/// A request that holds on to its JSON.
pub trait KeepsVerbatim {
    /// `json` is what `self` was parsed from.
    fn keep(&mut self, json: Bytes) -> serde_json::Result<()>;
}
