//! Works out which snapshots, branches and tags a table no longer has to keep. The rules are those
//! of Java's `ExpireSnapshots`, and one more: a streaming writer must still find its last snapshot.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use super::{
    DEFAULT_MAX_STREAMING_AGE_MS, KeptForWriter, MAX_STREAMING_AGE_PROPERTY, StreamingWriter,
    TableMetadata, TableRequirement, streaming,
};
use crate::error::{Error, Result};
use crate::snapshot::{MAIN_BRANCH, RefType, Snapshot, SnapshotRef, StoredSnapshot};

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

/// What retention needs to know of a snapshot.
struct Link {
    id: i64,
    parent_id: Option<i64>,
    timestamp_ms: i64,
    writers: Vec<StreamingWriter>,
}

type Links = HashMap<i64, Link>;

/// Iterates over a snapshot and then its ancestors, for as long as the table has them.
fn ancestors(links: &Links, head: i64) -> impl Iterator<Item = &Link> {
    // The limit ends the walk if a damaged file has a cycle of parents.
    successors(links.get(&head), |link| links.get(&link.parent_id?)).take(links.len())
}

/// Leaves out a snapshot's summary and unknown keys, which take most of its memory.
fn without_summary(snapshot: Snapshot) -> Snapshot {
    Snapshot {
        summary: None,
        unknown: crate::UnknownKeys::new(),
        ..snapshot
    }
}

fn parse(stored: &StoredSnapshot) -> Result<Snapshot> {
    let malformed = || Error::Invalid(format!("Snapshot {} is malformed", stored.id));
    stored.parse().ok_or_else(malformed)
}

impl TableMetadata {
    /// Parses all the snapshots. Unlike [`Self::snapshots`] it fails on a malformed one, for
    /// callers that must not overlook any.
    pub fn all_snapshots(&self) -> Result<Vec<Snapshot>> {
        self.snapshots.iter().map(parse).collect()
    }

    /// Parses the snapshots one at a time, and keeps only their links.
    fn links(&self) -> Result<Links> {
        let mut links = HashMap::with_capacity(self.snapshots.len());
        for stored in &self.snapshots {
            let snapshot = parse(stored)?;
            let link = Link {
                id: stored.id,
                parent_id: snapshot.parent_snapshot_id,
                timestamp_ms: snapshot.timestamp_ms,
                writers: StreamingWriter::all_in(&snapshot),
            };
            links.insert(stored.id, link);
        }
        Ok(links)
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
        self.number_property(&format!("history.expire.{name}"), default)
    }

    fn max_streaming_age_ms(&self) -> Result<i64> {
        self.number_property(MAX_STREAMING_AGE_PROPERTY, DEFAULT_MAX_STREAMING_AGE_MS)
    }

    fn number_property(&self, key: &str, default: i64) -> Result<i64> {
        let Some(text) = self.properties.get(key) else {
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

    /// The time from which an expiry keeps nothing more for streaming writers. Returns `None` if no
    /// snapshot is from such a writer.
    pub fn streaming_kept_until_ms(&self) -> Result<Option<i64>> {
        let Some(last) = self
            .snapshots
            .iter()
            .rev()
            .find_map(streaming::parse_if_streamed)
        else {
            return Ok(None);
        };
        Ok(Some(
            last.timestamp_ms
                .saturating_add(self.max_streaming_age_ms()?),
        ))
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
    ///
    /// A branch also keeps all its snapshots back to the last one of each [`StreamingWriter`],
    /// unless that is older than the table's [`MAX_STREAMING_AGE_PROPERTY`].
    pub fn expiry(&self, asked: Retention, now_ms: i64) -> Result<Expiry> {
        let (expiry, _) = self.expiry_with(asked, now_ms, |snapshot| snapshot)?;
        Ok(expiry)
    }

    /// Works like [`Self::expiry`], but leaves out the snapshots' summaries and unknown keys, which
    /// take most of their memory.
    pub fn expiry_without_summaries(&self, asked: Retention, now_ms: i64) -> Result<Expiry> {
        let (expiry, _) = self.explained_expiry(asked, now_ms)?;
        Ok(expiry)
    }

    /// Works like [`Self::expiry_without_summaries`], and also returns the streaming writers for
    /// which more snapshots are kept than the retention asks for.
    pub fn explained_expiry(
        &self,
        asked: Retention,
        now_ms: i64,
    ) -> Result<(Expiry, Vec<KeptForWriter>)> {
        self.expiry_with(asked, now_ms, without_summary)
    }

    fn expiry_with(
        &self,
        asked: Retention,
        now_ms: i64,
        trim: fn(Snapshot) -> Snapshot,
    ) -> Result<(Expiry, Vec<KeptForWriter>)> {
        let max_age = match asked.max_snapshot_age_ms {
            Some(age) => age,
            None => self.retention_property("max-snapshot-age-ms", DEFAULT_MAX_SNAPSHOT_AGE_MS)?,
        };
        let min_count = match asked.min_snapshots_to_keep {
            Some(count) => count,
            None => self.retention_property("min-snapshots-to-keep", 1)?,
        };
        let max_ref_age = self.retention_property("max-ref-age-ms", i64::MAX)?;
        let is_within = |link: &Link, age: i64| now_ms.saturating_sub(link.timestamp_ms) <= age;
        let links = self.links()?;

        let mut expired_refs = Vec::new();
        let mut kept = HashSet::new();
        let mut on_a_branch = HashSet::new();
        let mut branches = Vec::new();
        for (name, reference) in &self.refs {
            let head = links.get(&reference.snapshot_id);
            let ref_age = reference.max_ref_age_ms.unwrap_or(max_ref_age);
            if name != MAIN_BRANCH && head.is_some_and(|head| !is_within(head, ref_age)) {
                expired_refs.push((name.clone(), reference.snapshot_id));
                continue;
            }
            kept.insert(reference.snapshot_id);
            if reference.ref_type != RefType::Branch {
                continue;
            }
            branches.push((name.as_str(), reference.snapshot_id));
            let count = reference.min_snapshots_to_keep.map_or(min_count, i64::from);
            let age = reference.max_snapshot_age_ms.unwrap_or(max_age);
            // Once one ancestor is not kept, this branch keeps none of those before it either.
            let mut is_kept = true;
            for (link, newer_count) in ancestors(&links, reference.snapshot_id).zip(0..) {
                is_kept &= newer_count < count || is_within(link, age);
                let is_first_visit = on_a_branch.insert(link.id);
                if is_kept {
                    kept.insert(link.id);
                } else if !is_first_visit {
                    // An earlier branch has been through all the older ones.
                    break;
                }
            }
        }

        let for_writers = self.keep_for_writers(&links, &branches, now_ms, &mut kept)?;

        let is_expired = |link: &Link| {
            let id = &link.id;
            !kept.contains(id) && (on_a_branch.contains(id) || !is_within(link, max_age))
        };
        let snapshots = self
            .snapshots
            .iter()
            .filter(|stored| links.get(&stored.id).is_some_and(is_expired))
            .map(|stored| parse(stored).map(trim))
            .collect::<Result<_>>()?;
        let expiry = Expiry {
            refs: expired_refs,
            snapshots,
        };
        Ok((expiry, for_writers))
    }

    /// Adds to `kept` the snapshots that lead from the head of each branch to the last snapshot of
    /// each of its streaming writers. Returns the writers that needed this.
    fn keep_for_writers(
        &self,
        links: &Links,
        branches: &[(&str, i64)],
        now_ms: i64,
        kept: &mut HashSet<i64>,
    ) -> Result<Vec<KeptForWriter>> {
        if links.values().all(|link| link.writers.is_empty()) {
            return Ok(Vec::new());
        }
        let max_age = self.max_streaming_age_ms()?;
        let mut for_writers = Vec::new();
        for &(branch, head) in branches {
            let mut seen = HashSet::new();
            let mut is_past_a_gap = false;
            let mut needed_count = 0;
            for (link, count) in ancestors(links, head).zip(1..) {
                is_past_a_gap |= !kept.contains(&link.id);
                let until_ms = link.timestamp_ms.saturating_add(max_age);
                for writer in &link.writers {
                    let is_last = seen.insert(writer);
                    if is_last && is_past_a_gap && now_ms < until_ms {
                        needed_count = count;
                        for_writers.push(KeptForWriter {
                            writer: writer.clone(),
                            branch: branch.to_owned(),
                            snapshot_id: link.id,
                            until_ms,
                        });
                    }
                }
            }
            let needed = ancestors(links, head).take(needed_count);
            kept.extend(needed.map(|link| link.id));
        }
        Ok(for_writers)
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
