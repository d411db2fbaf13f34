//! The kinds of background work, of which a process may take all, some or none.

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

/// Each kind with its name in `NUNATAK_JOBS`.
pub const JOB_KIND_NAMES: [(&str, JobKind); 6] = [
    ("purge", JobKind::Purge),
    ("import", JobKind::Import),
    ("maintenance", JobKind::Maintenance),
    ("policy", JobKind::Policy),
    ("webhook", JobKind::Webhook),
    ("cleanup", JobKind::Cleanup),
];

impl JobKind {
    pub fn all() -> Vec<Self> {
        JOB_KIND_NAMES.map(|(_, kind)| kind).into()
    }
}
