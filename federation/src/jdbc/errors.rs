//! Says what the errors of PostgreSQL, SQLite and MySQL mean for a request.

use nunatak_catalog::{Error, ErrorKind};
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;

/// MariaDB's error for a row that another transaction has changed since this one's snapshot.
const MYSQL_ROW_CHANGED: u16 = 1020;
/// MySQL has too many connections (1040, 1203), is not ready (1047), is stopping (1053), has waited
/// too long for a lock (1205), has become read-only (1290, 1836), or has ended the session (1927).
const MYSQL_TRANSIENT: [u16; 8] = [1040, 1047, 1053, 1203, 1205, 1290, 1836, 1927];
/// A text has a character that its column's character set lacks (1267, 1270, 1271, 1366, 3988), or
/// is longer than its column (1406).
const MYSQL_UNFIT_TEXT: [u16; 6] = [1267, 1270, 1271, 1366, 1406, 3988];

/// MySQL gives many errors one SQLSTATE, so only its own number tells them apart.
fn mysql_number(error: &dyn DatabaseError) -> Option<u16> {
    error
        .try_downcast_ref::<MySqlDatabaseError>()
        .map(MySqlDatabaseError::number)
}

/// Whether the transaction lost a race: its key was taken, or the database aborted it to end a
/// serialization failure or a deadlock (`40001`, and `40P01` in PostgreSQL).
pub(super) fn is_race(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| {
        error.is_unique_violation()
            || mysql_number(error) == Some(MYSQL_ROW_CHANGED)
            || error
                .code()
                .is_some_and(|code| code == "40001" || code == "40P01")
    })
}

/// Whether PostgreSQL is short of resources (class 53) or is stopping (class 57), or SQLite is busy
/// or locked.
fn is_transient(code: &str) -> bool {
    code.starts_with("53") || code.starts_with("57") || ["5", "6", "261", "517"].contains(&code)
}

fn kind_of(error: &dyn DatabaseError) -> ErrorKind {
    match mysql_number(error) {
        Some(number) if MYSQL_TRANSIENT.contains(&number) => ErrorKind::Unavailable,
        Some(number) if MYSQL_UNFIT_TEXT.contains(&number) => ErrorKind::BadRequest,
        None if error.code().is_some_and(|code| is_transient(&code)) => ErrorKind::Unavailable,
        _ => ErrorKind::BadGateway,
    }
}

/// Turns a database's error into ours: `Unavailable` if a later try may succeed, `BadRequest` if
/// the SQL tables cannot hold the caller's text, and otherwise `BadGateway`.
pub(super) fn failure(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::Io(error) => {
            ErrorKind::Unavailable.with(format!("The database did not answer: {error}"))
        }
        sqlx::Error::Database(error) => {
            kind_of(error.as_ref()).with(format!("The database answered: {}", error.message()))
        }
        // The driver's own words tell the reader to build it with another feature.
        sqlx::Error::Configuration(cause) if cause.to_string().starts_with("RSA") => {
            ErrorKind::BadGateway.with(
                "MySQL takes this login's password only over TLS. Switch TLS on in MySQL, and set \
                 sslMode in uri to REQUIRED or VERIFY_IDENTITY",
            )
        }
        other => ErrorKind::BadGateway.with(format!("The database cannot be used: {other}")),
    }
}
