//! Which snapshots, branches and tags a table no longer has to keep. The rules are those of Java's `ExpireSnapshots`.

use std::collections::HashSet;

use super::{TableMetadata, TableRequirement};
use crate::error::{Error, Result};
use crate::snapshot::{MAIN_BRANCH, RefType, Snapshot, SnapshotRef};

pub const DEFAULT_MAX_SNAPSHOT_AGE_MS: i64 = 5 * 86_400_000;

/// Each takes the place of the table's property. A branch's own setting still wins.
#[derive(Debug, Clone, Copy, Default)]
pub struct Retention {
    pub max_snapshot_age_ms: Option<i64>,
    pub min_snapshots_to_keep: Option<i64>,
}

#[derive(Debug)]
pub struct Expiry {
    /// With the snapshots that they name.
    pub refs: Vec<(String, i64)>,
    pub snapshots: Vec<Snapshot>,
}

impl TableMetadata {
    /// Fails on a snapshot that cannot be parsed, for those who must not overlook one.
    pub fn all_snapshots(&self) -> Result<Vec<Snapshot>> {
        let malformed = |id| Error::Invalid(format!("Snapshot {id} is malformed"));
        self.snapshots
            .iter()
            .map(|stored| stored.parse().ok_or_else(|| malformed(stored.id)))
            .collect()
    }

    pub fn main_branch(&self) -> Option<&SnapshotRef> {
        self.refs.get(MAIN_BRANCH)
    }

    pub fn has_ref(&self, name: &str) -> bool {
        self.refs.contains_key(name)
    }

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

    /// The longest that any branch keeps a snapshot for its age, under a policy that asks for `asked`.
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

    /// Keeps also what the table's own properties ask for, where it has them.
    pub fn at_least_own(&self, asked: Retention) -> Result<Retention> {
        let longer = |asked: Option<i64>, name| {
            asked.map(|asked| self.retention_property(name, 0).map(|own| own.max(asked)))
        };
        Ok(Retention {
            max_snapshot_age_ms: longer(asked.max_snapshot_age_ms, "max-snapshot-age-ms")
                .transpose()?,
            min_snapshots_to_keep: longer(asked.min_snapshots_to_keep, "min-snapshots-to-keep")
                .transpose()?,
        })
    }

    pub fn expiry(&self, asked: Retention, now_ms: i64) -> Result<Expiry> {
        let max_age = asked.max_snapshot_age_ms.map_or_else(
            || self.retention_property("max-snapshot-age-ms", DEFAULT_MAX_SNAPSHOT_AGE_MS),
            Ok,
        )?;
        let min_count = asked
            .min_snapshots_to_keep
            .map_or_else(|| self.retention_property("min-snapshots-to-keep", 1), Ok)?;
        let max_ref_age = self.retention_property("max-ref-age-ms", i64::MAX)?;
        let is_within =
            |snapshot: &Snapshot, age: i64| now_ms.saturating_sub(snapshot.timestamp_ms) <= age;
        let is_lasting = |(name, reference): &(&String, &SnapshotRef)| {
            let head = self.lineage(reference.snapshot_id).next();
            *name == MAIN_BRANCH
                || head.is_none_or(|head| {
                    is_within(&head, reference.max_ref_age_ms.unwrap_or(max_ref_age))
                })
        };
        let (lasting, aged): (Vec<_>, Vec<_>) = self.refs.iter().partition(is_lasting);

        let mut kept = HashSet::new();
        let mut on_a_ref = HashSet::new();
        for (_, reference) in lasting {
            kept.insert(reference.snapshot_id);
            if reference.ref_type == RefType::Branch {
                let count = reference.min_snapshots_to_keep.map_or(min_count, i64::from);
                let age = reference.max_snapshot_age_ms.unwrap_or(max_age);
                let mut is_kept = true;
                for (snapshot, newer) in self.lineage(reference.snapshot_id).zip(0..) {
                    is_kept &= newer < count || is_within(&snapshot, age);
                    kept.extend(is_kept.then_some(snapshot.snapshot_id));
                    on_a_ref.insert(snapshot.snapshot_id);
                }
            }
        }
        let mut snapshots = self.all_snapshots()?;
        snapshots.retain(|snapshot| {
            let id = &snapshot.snapshot_id;
            !kept.contains(id) && (on_a_ref.contains(id) || !is_within(snapshot, max_age))
        });
        Ok(Expiry {
            refs: aged
                .into_iter()
                .map(|(name, reference)| (name.clone(), reference.snapshot_id))
                .collect(),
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

    /// Removing a snapshot also removes any branch or tag that has come to name it since, which this rules out.
    pub fn guard(&self) -> TableRequirement {
        TableRequirement::AssertOnlyNamedBy {
            snapshot_ids: self.snapshot_ids(),
            refs: self.refs.iter().map(|(name, _)| name.clone()).collect(),
        }
    }
}
