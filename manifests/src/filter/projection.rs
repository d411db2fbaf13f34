//! Translates a filter on rows into conditions on the fields of one partition spec. For example,
//! `at < '2024-03-01'` becomes `day(at) <= 2024-02-29`.

use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;
use serde_json::value::{RawValue, to_raw_value};

use super::condition::{Condition, sorted_set};
use super::{Filter, Meaning, Range, Term, Tree};
use crate::datum::Datum;
use crate::manifest::Partition;
use crate::manifest_list::Summary;
use crate::transform::{apply, is_temporal};

pub(crate) struct PartitionField {
    pub transform: Transform,
    /// The id of the source column, or `None` if the scan's schema lacks it.
    pub source: Option<i32>,
    /// The type of the field's values.
    pub result: Primitive,
}

/// What one condition on a row implies for the row's partition: conditions on partition fields,
/// each with the field's index. If the row passes the original, its partition passes all of these.
type Implied = Vec<(usize, Condition)>;

/// A filter, prepared for evaluation against the partitions of one spec.
pub(crate) struct Projection<'a> {
    filter: &'a Filter,
    pub fields: Vec<PartitionField>,
    /// For each leaf of the filter, the ways in which a row can make it false, and then the ways in
    /// which a row can make it true.
    leaves: Vec<[Vec<Implied>; 2]>,
}

impl<'a> Projection<'a> {
    pub fn new(filter: &'a Filter, fields: Vec<PartitionField>) -> Self {
        let implied = |term: &Term, condition: &Condition| {
            let own = fields
                .iter()
                .enumerate()
                .filter(|(_, field)| field.source == Some(term.column));
            own.filter_map(|(index, field)| {
                let projected = project(term, condition, field.transform)?;
                Some((index, projected))
            })
            .collect()
        };
        let ways = |meaning: &Meaning, wanted: bool| match meaning {
            Meaning::Constant(value) if *value != wanted => Vec::new(),
            Meaning::Constant(_) | Meaning::Unknown => vec![Implied::new()],
            Meaning::Conditions(term, conditions) => conditions[usize::from(wanted)]
                .iter()
                .map(|condition| implied(term, condition))
                .collect(),
        };
        let leaves = filter
            .leaves
            .iter()
            .map(|leaf| [false, true].map(|wanted| ways(&leaf.meaning, wanted)))
            .collect();
        Self {
            filter,
            fields,
            leaves,
        }
    }

    /// `may_pass` says whether the partition field with an index may pass a condition.
    fn leaf_may_be(
        &self,
        leaf: usize,
        wanted: bool,
        may_pass: &impl Fn(usize, &Condition) -> bool,
    ) -> bool {
        let ways = &self.leaves[leaf][usize::from(wanted)];
        ways.iter().any(|conditions| {
            conditions
                .iter()
                .all(|(index, condition)| may_pass(*index, condition))
        })
    }

    fn may_match(&self, may_pass: impl Fn(usize, &Condition) -> bool) -> bool {
        self.filter.root.may_be(true, &|leaf, wanted| {
            self.leaf_may_be(*leaf, wanted, &may_pass)
        })
    }

    /// Whether a manifest with these partition summaries may hold a match. It may if it has none.
    pub fn may_match_manifest(&self, summaries: &[Summary]) -> bool {
        summaries.len() != self.fields.len()
            || self.may_match(|index, condition| {
                Range::of_summary(&summaries[index], &self.fields[index].result).may_pass(condition)
            })
    }

    pub fn may_match_partition(&self, partition: &Partition) -> bool {
        self.may_match(|index, condition| {
            partition
                .get(index)
                .is_none_or(|value| condition.passes(value.as_ref()))
        })
    }

    /// Returns the filter without the predicates that have the same outcome for every row of the
    /// partition. A predicate stays if clients could disagree about that outcome.
    pub fn residual(&self, partition: &Partition) -> serde_json::Result<Box<RawValue>> {
        let may_pass = |index: usize, condition: &Condition| {
            partition.get(index).is_none_or(|value| {
                !condition.is_undisputed_for(value.as_ref()) || condition.passes(value.as_ref())
            })
        };
        let settle = |leaf: &usize| {
            let may_be_false = self.leaf_may_be(*leaf, false, &may_pass);
            let may_be_true = self.leaf_may_be(*leaf, true, &may_pass);
            if may_be_false && may_be_true {
                Tree::Leaf(&self.filter.leaves[*leaf].json)
            } else {
                Tree::Constant(may_be_true)
            }
        };
        to_raw_value(&self.filter.root.simplified(&settle))
    }
}

/// Returns a condition that the transformed value passes whenever the original value passes
/// `condition`, or `None` if there is no such condition.
fn project(term: &Term, condition: &Condition, transform: Transform) -> Option<Condition> {
    if matches!(
        transform,
        Transform::Void | Transform::Unknown | Transform::Malformed
    ) {
        return None;
    }
    if term.transform != Transform::Identity || transform == Transform::Identity {
        return if term.transform == transform {
            Some(condition.clone())
        } else {
            None
        };
    }
    // This transforms a value, after adding `step` to it if it is a whole number. For whole numbers
    // `x < 10` is `x <= 9`, and 9 may lie in an earlier partition than 10.
    let shifted = |value: &Datum<'static>, step: i128| {
        let moved = if let Datum::Integer(number) = value {
            Datum::Integer(number.checked_add(step)?)
        } else {
            value.clone()
        };
        apply(transform, &term.source, moved)
    };
    // Up to version 0.10, Java put times before 1970 into the partition after the right one.
    // `latest` gives the last partition in which such a value may be found.
    let was_miswritten =
        is_temporal(transform) && (transform != Transform::Day || term.source != Primitive::Date);
    let latest = |value: Datum<'static>| match value {
        Datum::Integer(number) if was_miswritten && number < 0 => Datum::Integer(number + 1),
        other => other,
    };
    Some(match (condition, transform) {
        (Condition::IsNull | Condition::NotNull, _) => condition.clone(),
        (Condition::In(values), _) => {
            let values = values
                .iter()
                .map(|value| shifted(value, 0))
                .collect::<Option<Vec<_>>>()?;
            Condition::In(sorted_set(
                values
                    .into_iter()
                    .flat_map(|value| [latest(value.clone()), value]),
            ))
        }
        (_, Transform::Bucket(_)) => return None,
        (Condition::Below(limit), _) => Condition::AtMost(latest(shifted(limit, -1)?)),
        (Condition::AtMost(limit), _) => Condition::AtMost(latest(shifted(limit, 0)?)),
        (Condition::Above(limit), _) => Condition::AtLeast(shifted(limit, 1)?),
        (Condition::AtLeast(limit), _) => Condition::AtLeast(shifted(limit, 0)?),
        (Condition::StartsWith(prefix), _) => {
            let truncated = shifted(&Datum::Bytes(prefix.clone().into()), 0)?;
            Condition::StartsWith(truncated.bytes()?.to_vec())
        }
        (Condition::NotStartsWith(prefix), _) => {
            // The partition value decides this only if it is wide enough for the whole prefix.
            let truncated = shifted(&Datum::Bytes(prefix.clone().into()), 0)?;
            if truncated.bytes()? != prefix {
                return None;
            }
            condition.clone()
        }
        _ => return None,
    })
}
