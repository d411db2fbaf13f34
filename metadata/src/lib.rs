//! Iceberg table and view metadata, and the REST protocol's updates and requirements.
//!
//! The crate is pure: no I/O, no clock, no randomness. Its rules are:
//!
//! - **Lossless.** Collections keep their order and every object keeps the keys we do not know.
//! - **Lenient on reading, strict on writing.** A stored file needs only to hang together; whatever a
//!   commit adds must also be valid.
//! - **Java's behaviour is the standard.** `docs/tables.md` lists the few places where we differ.

mod error;
mod json;
pub mod partition;
pub mod properties;
pub mod schema;
pub mod snapshot;
pub mod sort;
pub mod statistics;
pub mod table;
pub mod transform;
pub mod view;

pub use error::{Error, Result};
pub use json::UnknownKeys;
pub use properties::Properties;

/// The result of a commit that was accepted.
#[derive(Debug)]
pub enum Applied<M> {
    Changed(M),
    /// The updates had no effect, so there is nothing to write.
    Unchanged,
}

/// In an update, the id that stands for "the one this commit added last".
const LAST_ADDED: i32 = -1;

/// Resolves [`LAST_ADDED`]. `what` names the kind of object for the error.
fn resolve_id(id: i32, last_added: Option<i32>, what: &str) -> Result<i32> {
    match id {
        LAST_ADDED => last_added.ok_or_else(|| {
            Error::Invalid(format!(
                "Cannot set last added {what}: no {what} has been added"
            ))
        }),
        id => Ok(id),
    }
}

/// The lowest id that is at least `floor` and above all of `taken`.
fn next_id(floor: i32, taken: impl Iterator<Item = i32>) -> Result<i32> {
    match taken.max() {
        Some(i32::MAX) => Err(Error::Invalid("No id is left to assign".into())),
        Some(highest) => Ok(floor.max(highest + 1)),
        None => Ok(floor),
    }
}

fn check_uuid(text: &str) -> Result<()> {
    let hyphenated = text.len() == uuid::fmt::Hyphenated::LENGTH;
    error::ensure!(
        hyphenated && uuid::Uuid::try_parse(text).is_ok(),
        "Invalid UUID: {text}"
    );
    Ok(())
}

/// A location as it is stored: without trailing slashes.
fn trimmed_location(location: &str) -> Result<String> {
    let trimmed = location.trim_end_matches('/');
    error::ensure!(!trimmed.is_empty(), "Invalid location: '{location}'");
    Ok(trimmed.to_owned())
}
