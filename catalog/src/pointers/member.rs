//! A commit as a member of a group, and what can become of it there.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_metadata::properties::LOCATION_KEYS;
use nunatak_metadata::table::TableUpdate;

use super::{TableLocks, Ticket};
use crate::memory::{JsonShape, Reservation, working};
use crate::{Loaded, Result};

/// A larger commit would hold up the others of its group.
const MAX_REQUEST_BYTES: usize = 256 << 10;

/// A commit that another request can make.
pub(super) struct Member {
    pub request: CommitTableRequest,
    pub ticket: Ticket,
    /// Stands for the version of the catalog's settings that the commit was admitted under.
    catalog: Arc<TableLocks>,
    _memory: Reservation,
}

/// What a commit has done to the version that it was applied to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Changed,
    Unchanged,
}

/// Commits to one table that are applied in turn, and share one file and one swap.
pub(super) struct Group {
    pub members: Vec<Arc<Member>>,
    /// What the latest attempt has made of the members, as far as it has got.
    verdicts: Mutex<Vec<Result<Effect>>>,
}

/// What a group tells each member at its end.
pub(super) enum Outcome {
    Decided(Result<Loaded>),
    /// The group has not got to it, or has judged it by changes that may not have been made. It has
    /// changed nothing, and should join another group.
    Again,
    /// The group has failed, perhaps through one of its members. Each should try by itself.
    Alone,
}

/// A new location has to be claimed in the name of the request that asks for it.
fn moves_files(update: &TableUpdate) -> bool {
    let is_location = |key: &String| LOCATION_KEYS.contains(&key.as_str());
    match update {
        TableUpdate::SetLocation { .. } => true,
        TableUpdate::SetProperties { updates } => updates.keys().any(is_location),
        TableUpdate::RemoveProperties { removals } => removals.iter().any(is_location),
        _ => false,
    }
}

impl Member {
    /// Copies a commit. Returns `None` if it has to have a turn of its own.
    pub fn new(
        request: &CommitTableRequest,
        ticket: Ticket,
        catalog: &Arc<TableLocks>,
    ) -> Option<Self> {
        let json = &request.verbatim.0;
        if request.creates()
            || json.len() > MAX_REQUEST_BYTES
            || request.updates.iter().any(moves_files)
        {
            return None;
        }
        let memory = working().try_reserve(json.len() + JsonShape::of(json).tree_bytes)?;
        Some(Self {
            request: request.clone(),
            ticket,
            catalog: Arc::clone(catalog),
            _memory: memory,
        })
    }

    /// Whether both were authorized for the same table, under the same settings. Their names alone
    /// do not tell.
    pub fn goes_with(&self, other: &Self) -> bool {
        self.ticket.table() == other.ticket.table() && Arc::ptr_eq(&self.catalog, &other.catalog)
    }
}

impl Group {
    pub fn new(members: Vec<Arc<Member>>) -> Self {
        Self {
            members,
            verdicts: Mutex::default(),
        }
    }

    pub fn verdicts(&self) -> MutexGuard<'_, Vec<Result<Effect>>> {
        self.verdicts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a group of {}", self.members.len())
    }
}
