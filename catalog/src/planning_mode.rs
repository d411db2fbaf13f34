//! Reads from a table's properties whether the client or the server is to plan its scans.

use memchr::memmem;
use nunatak_api_spec::scan::PLANNING_MODE;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cpu;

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
        // It is a hundred times as fast.
        let is_mentioned = |key: &str| memmem::find(json, key.as_bytes()).is_some();
        let may_be_set = || is_mentioned(PLANNING_MODE) || is_mentioned(ENCRYPTION_KEY);
        if !cpu::run(json.len() / 100, may_be_set) {
            return None;
        }
        let table: Table = cpu::run(json.len(), || serde_json::from_slice(json)).ok()?;
        let properties = table.properties?;
        // The server cannot read the manifests of an encrypted table.
        if properties.encryption_key.is_some() {
            return Some(Self::Client);
        }
        Self::parse(&properties.planning_mode?.trim().to_ascii_lowercase())
    }
}

/// The only parts of a table's metadata that are parsed here.
#[derive(Deserialize)]
struct Table {
    properties: Option<Properties>,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "encryption.key-id")]
    encryption_key: Option<IgnoredAny>,
    #[serde(rename = "scan-planning-mode")]
    planning_mode: Option<String>,
}
