//! The database schema, as an ordered list of SQL scripts.
//!
//! Nunatak runs on PostgreSQL and on SQLite. Their queries are shared, but their table definitions
//! are not, so each migration is two files of the same name: one in `postgres/` and one in
//! `sqlite/`. The server applies the missing ones when it starts.
//!
//! Never edit a released migration. Every database stores its checksum, and refuses to open if the
//! checksum changes. To change the schema, add a pair of files and a line to [`MIGRATIONS`].
//!
//! During a rollout on PostgreSQL, replicas of the release before keep running and starting on the
//! new schema. So a migration should only add what that release can ignore: tables, indexes, and
//! columns that have a default. Mark any other as `breaking`, and no earlier release will start on
//! it. The same goes for a release that stores JSON which the one before would misread.

/// One step of the schema, in both dialects.
#[derive(Debug, Clone, Copy)]
pub struct Migration {
    pub name: &'static str,
    pub postgres: &'static str,
    pub sqlite: &'static str,
    /// Whether a release that lacks this migration must not run on a database that has it.
    pub is_breaking: bool,
}

macro_rules! migration {
    ($name:literal) => {
        migration!($name, breaking = false)
    };
    ($name:literal, breaking = $is_breaking:literal) => {
        Migration {
            name: $name,
            is_breaking: $is_breaking,
            postgres: include_str!(concat!("../postgres/", $name, ".sql")),
            sqlite: include_str!(concat!("../sqlite/", $name, ".sql")),
        }
    };
}

/// Every migration, in order. The first has version 1.
pub const MIGRATIONS: &[Migration] = &[
    migration!("0001_catalog"),
    migration!("0002_grant_versions"),
    migration!("0003_request_keys"),
    migration!("0004_plans_and_reports"),
    migration!("0005_maintenance"),
    migration!("0006_policies"),
    migration!("0007_undo"),
    migration!("0008_events"),
    migration!("0009_sessions"),
    migration!("0010_recovery"),
    migration!("0011_queues_and_quotas"),
    migration!("0012_health"),
    migration!("0013_monitoring"),
    migration!("0014_notifications"),
    migration!("0015_restrictions"),
];
