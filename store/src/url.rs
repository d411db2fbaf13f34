//! Which database to use.

use std::path::PathBuf;

use secrecy::SecretString;

#[derive(Debug)]
pub enum DatabaseUrl {
    /// May hold a password.
    Postgres(SecretString),
    Sqlite(PathBuf),
    Memory,
}
