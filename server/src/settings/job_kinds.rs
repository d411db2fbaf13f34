//! The kinds of background work, of which a process may take all, some or none.

use super::values;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// Deletes the files of dropped tables.
    Purge,
    Import,
    /// Compacts, rewrites manifests, expires snapshots and removes orphans.
    Maintenance,
    /// Starts the maintenance that policies ask for.
    Policy,
    Webhook,
    /// Deletes the rows that have outlived their time, such as old audit records.
    Cleanup,
}

const NAMES: [(&str, JobKind); 6] = [
    ("purge", JobKind::Purge),
    ("import", JobKind::Import),
    ("maintenance", JobKind::Maintenance),
    ("policy", JobKind::Policy),
    ("webhook", JobKind::Webhook),
    ("cleanup", JobKind::Cleanup),
];

impl JobKind {
    pub fn all() -> Vec<Self> {
        NAMES.map(|(_, kind)| kind).into()
    }

    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let expected = || {
            format!(
                "expected all, none, or a comma list of {}",
                NAMES.map(|(name, _)| name).join(", ")
            )
        };
        let kind_named = |word: &String| {
            NAMES
                .iter()
                .find(|(name, _)| name == word)
                .map(|(_, kind)| *kind)
        };
        match &values::list(text, |word| Ok(word.to_ascii_lowercase()))?[..] {
            [] => Err(expected()),
            [only] if only == "all" => Ok(Self::all()),
            [only] if only == "none" => Ok(Vec::new()),
            words => words
                .iter()
                .map(|word| kind_named(word).ok_or_else(expected))
                .collect(),
        }
    }
}
