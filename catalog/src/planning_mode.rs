//! Who plans a table's scans.

use memchr::memmem;
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_metadata::table::TableMetadata;

const ENCRYPTION_KEY: &str = "encryption.key-id";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlanningMode {
    Client,
    Server,
}

impl PlanningMode {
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

    /// Most tables name neither property, and that is seen without parsing them.
    pub(crate) fn of_table(json: &[u8]) -> Option<Self> {
        [PLANNING_MODE, ENCRYPTION_KEY]
            .iter()
            .find_map(|key| memmem::find(json, key.as_bytes()))?;
        let table = TableMetadata::from_json(json).ok()?;
        if table.properties().contains_key(ENCRYPTION_KEY) {
            Some(Self::Client)
        } else {
            Self::parse(
                &table
                    .properties()
                    .get(PLANNING_MODE)?
                    .trim()
                    .to_ascii_lowercase(),
            )
        }
    }
}
