//! The kinds of background work, of which a process may take all, some or none.

/// One kind of background work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// Deletes the files of dropped tables.
    Purge,
    /// Imports tables from another catalog.
    Import,
    /// Compacts, rewrites manifests, expires snapshots, removes orphans and keeps cleaned tables.
    Maintenance,
    /// Starts the maintenance that policies ask for.
    Policy,
    /// Keeps the health of every table up to date.
    Inspection,
    /// Delivers events to webhooks.
    Webhook,
    /// Deletes expired rows, such as old audit records.
    Cleanup,
}

/// Each kind with its name in `NUNATAK_JOBS`.
pub const JOB_KIND_NAMES: [(&str, JobKind); 7] = [
    ("purge", JobKind::Purge),
    ("import", JobKind::Import),
    ("maintenance", JobKind::Maintenance),
    ("policy", JobKind::Policy),
    ("inspection", JobKind::Inspection),
    ("webhook", JobKind::Webhook),
    ("cleanup", JobKind::Cleanup),
];

impl JobKind {
    pub fn all() -> Vec<Self> {
        JOB_KIND_NAMES.map(|(_, kind)| kind).into()
    }
}
