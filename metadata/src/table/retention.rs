//! Works out which snapshots, branches and tags a table no longer has to keep. The rules are those
//! of Java's `ExpireSnapshots`.

use std::collections::HashSet;

use super::{TableMetadata, TableRequirement};
use crate::error::{Error, Result};
use crate::snapshot::{MAIN_BRANCH, RefType, Snapshot, SnapshotRef};

/// Five days, which is Iceberg's default for `history.expire.max-snapshot-age-ms`.
pub const DEFAULT_MAX_SNAPSHOT_AGE_MS: i64 = 5 * 86_400_000;

/// The retention that a caller asks for. A value that is set takes the place of the table's
/// property of the same name, but a branch's own setting still wins.
#[derive(Debug, Clone, Copy, Default)]
pub struct Retention {
    pub max_snapshot_age_ms: Option<i64>,
    pub min_snapshots_to_keep: Option<i64>,
}

/// What a snapshot expiry would remove from a table.
#[derive(Debug)]
pub struct Expiry {
    /// The branches and tags that are too old, each with the id of the snapshot that it names.
    pub refs: Vec<(String, i64)>,
    pub snapshots: Vec<Snapshot>,
}

impl TableMetadata {
    /// Parses all the snapshots. Unlike [`Self::snapshots`] it fails on a malformed one, for
    /// callers that must not overlook any.
    pub fn all_snapshots(&self) -> Result<Vec<Snapshot>> {
        self.parse_snapshots().collect()
    }

    fn parse_snapshots(&self) -> impl Iterator<Item = Result<Snapshot>> {
        let malformed = |id| Error::Invalid(format!("Snapshot {id} is malformed"));
        self.snapshots
            .iter()
            .map(move |stored| stored.parse().ok_or_else(|| malformed(stored.id)))
    }

    pub fn main_branch(&self) -> Option<&SnapshotRef> {
        self.refs.get(MAIN_BRANCH)
    }

    /// Whether the table has a branch or tag of this name.
    pub fn has_ref(&self, name: &str) -> bool {
        self.refs.contains_key(name)
    }

    /// Reads the property `history.expire.<name>`, which must be a number from 0.
    fn retention_property(&self, name: &str, default: i64) -> Result<i64> {
        let key = format!("history.expire.{name}");
        let Some(text) = self.properties.get(&key) else {
            return Ok(default);
        };
        let number = text.trim().parse().ok().filter(|number| *number >= 0);
        number.ok_or_else(|| {
            Error::Invalid(format!(
                "Property {key} must be a number from 0, not '{text}'"
            ))
        })
    }

    /// The greatest of the maximum snapshot ages that may apply: the table's, any branch's, and the
    /// one that a policy has `asked` for.
    pub fn longest_snapshot_age_ms(&self, asked: Option<i64>) -> Result<i64> {
        let own = self.retention_property(
            "max-snapshot-age-ms",
            asked.unwrap_or(DEFAULT_MAX_SNAPSHOT_AGE_MS),
        )?;
        let of_branches = self
            .refs
            .values()
            .filter_map(|reference| reference.max_snapshot_age_ms);
        Ok(of_branches.chain(asked).fold(own, i64::max))
    }

    /// Raises each value that is set in `asked` to the table's own property, where that is higher.
    pub fn at_least_own(&self, asked: Retention) -> Result<Retention> {
        let raise = |asked: Option<i64>, name: &str| -> Result<Option<i64>> {
            let Some(asked) = asked else {
                return Ok(None);
            };
            let own = self.retention_property(name, 0)?;
            Ok(Some(own.max(asked)))
        };
        Ok(Retention {
            max_snapshot_age_ms: raise(asked.max_snapshot_age_ms, "max-snapshot-age-ms")?,
            min_snapshots_to_keep: raise(asked.min_snapshots_to_keep, "min-snapshots-to-keep")?,
        })
    }

    /// Works out what an expiry at `now_ms` would remove.
    ///
    /// A branch or tag other than `main` expires when its snapshot is older than its maximum age.
    /// Every other one keeps its snapshot, and a branch also keeps its most recent ancestors. A
    /// snapshot that is on no remaining branch is kept until it is too old.
    pub fn expiry(&self, asked: Retention, now_ms: i64) -> Result<Expiry> {
        self.expiry_with(asked, now_ms, |snapshot| snapshot)
    }

    /// Works like [`Self::expiry`], but leaves out the snapshots' summaries and unknown keys, which
    /// take most of their memory.
    pub fn expiry_without_summaries(&self, asked: Retention, now_ms: i64) -> Result<Expiry> {
        self.expiry_with(asked, now_ms, |snapshot| Snapshot {
            summary: None,
            unknown: crate::UnknownKeys::new(),
            ..snapshot
        })
    }

    fn expiry_with(
        &self,
        asked: Retention,
        now_ms: i64,
        trim: fn(Snapshot) -> Snapshot,
    ) -> Result<Expiry> {
        let max_age = match asked.max_snapshot_age_ms {
            Some(age) => age,
            None => self.retention_property("max-snapshot-age-ms", DEFAULT_MAX_SNAPSHOT_AGE_MS)?,
        };
        let min_count = match asked.min_snapshots_to_keep {
            Some(count) => count,
            None => self.retention_property("min-snapshots-to-keep", 1)?,
        };
        let max_ref_age = self.retention_property("max-ref-age-ms", i64::MAX)?;
        let is_within =
            |snapshot: &Snapshot, age: i64| now_ms.saturating_sub(snapshot.timestamp_ms) <= age;

        let mut expired_refs = Vec::new();
        let mut kept = HashSet::new();
        let mut on_a_branch = HashSet::new();
        for (name, reference) in &self.refs {
            let head = self.lineage(reference.snapshot_id).next();
            let ref_age = reference.max_ref_age_ms.unwrap_or(max_ref_age);
            if name != MAIN_BRANCH && head.is_some_and(|head| !is_within(&head, ref_age)) {
                expired_refs.push((name.clone(), reference.snapshot_id));
                continue;
            }
            kept.insert(reference.snapshot_id);
            if reference.ref_type != RefType::Branch {
                continue;
            }
            let count = reference.min_snapshots_to_keep.map_or(min_count, i64::from);
            let age = reference.max_snapshot_age_ms.unwrap_or(max_age);
            // Once one ancestor is not kept, this branch keeps none of those before it either.
            let mut is_kept = true;
            for (snapshot, newer_count) in self.lineage(reference.snapshot_id).zip(0..) {
                is_kept &= newer_count < count || is_within(&snapshot, age);
                if is_kept {
                    kept.insert(snapshot.snapshot_id);
                }
                on_a_branch.insert(snapshot.snapshot_id);
            }
        }

        let is_expired = |snapshot: &Snapshot| {
            let id = &snapshot.snapshot_id;
            !kept.contains(id) && (on_a_branch.contains(id) || !is_within(snapshot, max_age))
        };
        let mut snapshots = Vec::new();
        for snapshot in self.parse_snapshots() {
            let snapshot = snapshot?;
            if is_expired(&snapshot) {
                snapshots.push(trim(snapshot));
            }
        }
        Ok(Expiry {
            refs: expired_refs,
            snapshots,
        })
    }
}

impl Expiry {
    pub fn snapshot_ids(&self) -> Vec<i64> {
        self.snapshots
            .iter()
            .map(|snapshot| snapshot.snapshot_id)
            .collect()
    }

    /// The requirement to commit this expiry with. Removing a snapshot also removes any branch or
    /// tag that names it, so the commit must fail if one has been set on an expired snapshot
    /// meanwhile.
    pub fn guard(&self) -> TableRequirement {
        TableRequirement::AssertOnlyNamedBy {
            snapshot_ids: self.snapshot_ids(),
            refs: self.refs.iter().map(|(name, _)| name.clone()).collect(),
        }
    }
}
