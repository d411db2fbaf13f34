//! A filter on rows, turned into tests of one partition spec's fields.

use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;
use serde_json::value::{RawValue, to_raw_value};

use super::test::{Test, set};
use super::{Filter, Meaning, Range, Term, Tree};
use crate::datum::Datum;
use crate::manifest::Partition;
use crate::manifest_list::Summary;
use crate::transform::{apply, is_of_time};

pub(crate) struct PartitionField {
    pub transform: Transform,
    /// Its column, unless the scan's schema lacks it.
    pub source: Option<i32>,
    pub result: Primitive,
}

/// Tests of partition fields, by their places. A row that passes the original test is in a partition that passes all.
type Implied = Vec<(usize, Test)>;

pub(crate) struct Projection<'a> {
    filter: &'a Filter,
    pub fields: Vec<PartitionField>,
    /// For each leaf, and for false and true, the ways in which a row can make it so.
    leaves: Vec<[Vec<Implied>; 2]>,
}

impl<'a> Projection<'a> {
    pub fn new(filter: &'a Filter, fields: Vec<PartitionField>) -> Self {
        let implied = |term: &Term, test: &Test| {
            let own = fields
                .iter()
                .enumerate()
                .filter(|(_, field)| field.source == Some(term.column));
            own.filter_map(|(place, field)| Some((place, project(term, test, field.transform)?)))
                .collect()
        };
        let ways = |meaning: &Meaning, wanted: bool| match meaning {
            Meaning::Constant(value) if *value != wanted => Vec::new(),
            Meaning::Constant(_) | Meaning::Unknown => vec![Implied::new()],
            Meaning::Tests(term, tests) => tests[usize::from(wanted)]
                .iter()
                .map(|test| implied(term, test))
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

    fn leaf_may_be(
        &self,
        leaf: usize,
        wanted: bool,
        may_pass: &impl Fn(usize, &Test) -> bool,
    ) -> bool {
        let ways = &self.leaves[leaf][usize::from(wanted)];
        ways.iter()
            .any(|tests| tests.iter().all(|(place, test)| may_pass(*place, test)))
    }

    fn may_match(&self, may_pass: impl Fn(usize, &Test) -> bool) -> bool {
        self.filter.root.may_be(true, &|leaf, wanted| {
            self.leaf_may_be(*leaf, wanted, &may_pass)
        })
    }

    pub fn admits_manifest(&self, summaries: &[Summary]) -> bool {
        summaries.len() != self.fields.len()
            || self.may_match(|place, test| {
                Range::of_summary(&summaries[place], &self.fields[place].result).may_pass(test)
            })
    }

    pub fn admits(&self, partition: &Partition) -> bool {
        self.may_match(|place, test| {
            partition
                .get(place)
                .is_none_or(|value| test.passes(value.as_ref()))
        })
    }

    /// What is left of the filter for the rows of one partition.
    pub fn residual(&self, partition: &Partition) -> serde_json::Result<Box<RawValue>> {
        let may_pass = |place: usize, test: &Test| {
            partition.get(place).is_none_or(|value| {
                !test.is_undisputed_for(value.as_ref()) || test.passes(value.as_ref())
            })
        };
        let settle = |leaf: &usize| match [false, true]
            .map(|wanted| self.leaf_may_be(*leaf, wanted, &may_pass))
        {
            [true, true] => Tree::Leaf(&self.filter.leaves[*leaf].json),
            [_, may_be_true] => Tree::Constant(may_be_true),
        };
        to_raw_value(&self.filter.root.simplified(&settle))
    }
}

/// A test that the transformed value passes whenever the original passes `test`, if there is one.
fn project(term: &Term, test: &Test, transform: Transform) -> Option<Test> {
    if matches!(
        transform,
        Transform::Void | Transform::Unknown | Transform::Malformed
    ) {
        return None;
    }
    if term.transform != Transform::Identity || transform == Transform::Identity {
        return (term.transform == transform).then(|| test.clone());
    }
    // Between two whole numbers there is no other, so `x < 10` is `x <= 9`, which may be a partition less.
    let of = |value: &Datum<'static>, step: i128| {
        let moved = if let Datum::Integer(number) = value {
            Datum::Integer(number.checked_add(step)?)
        } else {
            value.clone()
        };
        apply(transform, &term.source, moved)
    };
    // Up to version 0.10, Java put times before 1970 into the partition after the right one.
    let was_miswritten =
        is_of_time(transform) && (transform != Transform::Day || term.source != Primitive::Date);
    let latest = |value: Datum<'static>| match value {
        Datum::Integer(number) if was_miswritten && number < 0 => Datum::Integer(number + 1),
        other => other,
    };
    Some(match (test, transform) {
        (Test::IsNull | Test::NotNull, _) => test.clone(),
        (Test::In(values), _) => {
            let values = values
                .iter()
                .map(|value| of(value, 0))
                .collect::<Option<Vec<_>>>()?;
            Test::In(set(values
                .into_iter()
                .flat_map(|value| [latest(value.clone()), value])))
        }
        (_, Transform::Bucket(_)) => return None,
        (Test::Below(limit), _) => Test::AtMost(latest(of(limit, -1)?)),
        (Test::AtMost(limit), _) => Test::AtMost(latest(of(limit, 0)?)),
        (Test::Above(limit), _) => Test::AtLeast(of(limit, 1)?),
        (Test::AtLeast(limit), _) => Test::AtLeast(of(limit, 0)?),
        (Test::StartsWith(prefix), _) => Test::StartsWith(
            of(&Datum::Bytes(prefix.clone().into()), 0)?
                .bytes()?
                .to_vec(),
        ),
        (Test::NotStartsWith(prefix), _)
            if of(&Datum::Bytes(prefix.clone().into()), 0)?.bytes()? == prefix =>
        {
            test.clone()
        }
        _ => return None,
    })
}
