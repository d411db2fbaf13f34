//! Says which database to use, and how.

use std::path::PathBuf;

use secrecy::SecretString;

/// Where the database is.
#[derive(Debug)]
pub enum DatabaseUrl {
    /// A PostgreSQL URL, which may hold a password.
    Postgres(SecretString),
    /// The path of a SQLite file.
    Sqlite(PathBuf),
    /// A SQLite database in memory, which is lost when the process ends.
    Memory,
}

/// The settings that apply only to PostgreSQL.
#[derive(Debug, Clone)]
pub struct PostgresOptions {
    /// The most connections that the process opens.
    pub connections: usize,
    /// The schema that holds our tables. Without one, the user's `search_path` decides.
    pub schema: Option<String>,
}

impl PostgresOptions {
    /// One connection is set aside for lookups, and a commit that has reserved its turn needs two.
    pub const FEWEST_CONNECTIONS: usize = 4;
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self {
            connections: 16,
            schema: None,
        }
    }
}
