//! Says which database to use.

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
