//! Iceberg table and view metadata, and the REST protocol's updates and requirements.
//!
//! In the REST protocol a client does not send new metadata. It sends *requirements*, which say
//! what it assumed about the table, and *updates*, which say what to change. The catalog makes the
//! next version from those, and this crate is that step. For a table:
//!
//! 1. [`table::TableMetadata::from_json`] reads the current metadata file.
//! 2. [`table::TableRequirement::check`] checks each requirement.
//! 3. [`table::Base::apply`] applies the updates to a copy.
//! 4. [`table::TableMetadata::to_json`] gives the content of the next file.
//!
//! [`view`] does the same for views. The other modules hold the parts of the two documents.
//!
//! The crate is pure: it has no I/O, no clock and no randomness. The caller passes in the time and
//! any new UUID. Its rules are:
//!
//! - **Nothing is lost.** Collections keep their order, and every object keeps the keys that we do
//!   not know, so a commit does not damage what a newer client wrote.
//! - **Reading is lenient, and writing is strict.** A stored file only has to be consistent, for
//!   example in that its current schema exists. Whatever a commit adds must also be valid.
//! - **A commit takes linear time** in the size of the table and of its updates. So no update
//!   searches or shifts a list: `numbered` and `removals` keep indexes instead.
//! - **Java is the standard.** "Java" means Apache Iceberg's Java library throughout this crate.
//!   `docs/tables.md` lists the few places where we differ from it.
//!
//! The doc comments of the types that derive `ToSchema` become part of the published OpenAPI
//! document. Remarks on those types that are only for readers of this code are plain comments.

mod error;
mod json;
mod numbered;
pub mod partition;
pub mod properties;
mod removals;
pub mod schema;
mod size;
pub mod snapshot;
pub mod sort;
pub mod statistics;
pub mod table;
pub mod transform;
pub mod view;

pub use error::{Error, Result};
pub use json::UnknownKeys;
pub use properties::Properties;
pub use size::Companion;

/// The result of a commit that was accepted.
#[derive(Debug)]
pub enum Applied<M> {
    /// The next version of the metadata.
    Changed(M),
    /// The updates had no effect, so there is nothing to write.
    Unchanged,
}

/// In an update, the id that stands for "the one this commit added last".
const LAST_ADDED: i32 = -1;

/// Replaces [`LAST_ADDED`] with `last_added`, and returns any other id as it is. `what` names the
/// kind of object in the error.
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

/// Accepts only the usual form of a UUID, with hyphens.
fn check_uuid(text: &str) -> Result<()> {
    let hyphenated = text.len() == uuid::fmt::Hyphenated::LENGTH;
    error::ensure!(
        hyphenated && uuid::Uuid::try_parse(text).is_ok(),
        "Invalid UUID: {text}"
    );
    Ok(())
}

/// Returns a location as it is stored, without trailing slashes. Fails if nothing is left.
fn trimmed_location(location: &str) -> Result<String> {
    let trimmed = location.trim_end_matches('/');
    error::ensure!(!trimmed.is_empty(), "Invalid location: '{location}'");
    Ok(trimmed.to_owned())
}
