//! Row filters and column masks: what they mean, and the cleaned copy of a table that obeys them.
//!
//! A [`Rule`] is one restriction as it is stored: its filter and masks as they were written, and
//! the field id that each name stood for at that time. A caller is subject to any number of rules.
//! [`Policy::bind`] joins them for one version of the table, and fails if any of them no longer
//! fits, so that nothing is ever shown under only a part of the rules.
//!
//! A [`Policy`] is then applied in one of two ways:
//!
//! - A [`Cleaner`] writes the allowed rows, with their masks, to a table of their own.
//! - A trusted engine is told the policy, and applies it to the source itself.

mod copy;
mod masks;
mod policy;
mod predicate;
mod rule;

pub use copy::{CleanedVersion, Cleaner, CopyState, NeededFiles, Step, vended_folder};
pub use policy::Policy;
pub use predicate::{Operator, Predicate, Test};
pub use rule::Rule;

use nunatak_catalog::{Error, ErrorKind};

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(problem.to_string())
}
