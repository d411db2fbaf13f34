//! Reads from a table's properties whether the client or the server is to plan its scans.

use memchr::memmem;
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_metadata::table::TableMetadata;

const ENCRYPTION_KEY: &str = "encryption.key-id";

/// Who plans a table's scans.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlanningMode {
    Client,
    Server,
}

impl PlanningMode {
    /// Parses what [`Self::as_str`] returns.
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Client, Self::Server]
            .into_iter()
            .find(|mode| mode.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
        }
    }

    /// Returns the mode that a table's metadata asks for, if it asks for one.
    pub(crate) fn of_table(json: &[u8]) -> Option<Self> {
        // Most tables have neither property, and a search of the text shows that without parsing.
        let is_mentioned = |key: &str| memmem::find(json, key.as_bytes()).is_some();
        if !is_mentioned(PLANNING_MODE) && !is_mentioned(ENCRYPTION_KEY) {
            return None;
        }
        let table = TableMetadata::from_json(json).ok()?;
        // The server cannot read the manifests of an encrypted table.
        if table.properties().contains_key(ENCRYPTION_KEY) {
            return Some(Self::Client);
        }
        let mode = table.properties().get(PLANNING_MODE)?;
        Self::parse(&mode.trim().to_ascii_lowercase())
    }
}
