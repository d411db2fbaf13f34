//! A scan's filter, and the manifests and files that it rules out.
//!
//! The planner never sees rows, only partition values and statistics. So every question here has
//! one form: *may* some row make the filter true, or may one make it false? Both are asked, because
//! `not` turns one into the other. In doubt the answer is yes. A predicate that we do not
//! understand therefore rules out nothing, and stays in the residual filter that the client
//! applies.
//!
//! A [`Filter`] is a tree of `and`, `or` and `not`, whose leaves are predicates on one column each.
//! `parse` reads it, and `bind` turns each predicate into [`Condition`]s on values of the column's
//! type. It is then evaluated in two ways:
//!
//! - against a file's column statistics, each of which is a [`Range`];
//! - against partition values, after a [`Projection`] has translated the conditions through the
//!   transforms of a partition spec.

mod bind;
mod condition;
mod literal;
mod parse;
mod projection;
mod range;

use condition::Condition;
pub(crate) use literal::exact_value;
use nunatak_api_spec::scan::Content;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;
pub(crate) use parse::MAX_FILTER_BYTES;
pub(crate) use projection::{PartitionField, Projection};
pub(crate) use range::Range;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use crate::manifest::Entry;

pub(crate) struct Filter {
    /// The tree's leaves are indexes into `leaves`.
    root: Tree<usize>,
    leaves: Vec<Leaf>,
}

/// A boolean expression over leaves of the type `L`.
enum Tree<L> {
    Constant(bool),
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Leaf(L),
}

/// One predicate of a filter.
struct Leaf {
    /// The predicate as the client wrote it. Residuals repeat this text, because it is the one form
    /// that the client is sure to read back.
    json: Box<RawValue>,
    meaning: Meaning,
}

/// What the planner knows about when a predicate holds.
enum Meaning {
    /// Any row may make the predicate true or false.
    Unknown,
    Constant(bool),
    /// A row that makes the predicate false passes at least one condition in the first list, and a
    /// row that makes it true passes at least one in the second.
    Conditions(Term, [Vec<Condition>; 2]),
}

/// A column, or a transform of one.
struct Term {
    column: i32,
    /// The column's type, which is `Unknown` for a struct, a list or a map.
    source: Primitive,
    transform: Transform,
}

impl<L> Tree<L> {
    /// Whether the expression may have the value `wanted`, given the same answer for each leaf.
    fn may_be(&self, wanted: bool, leaf_may_be: &impl Fn(&L, bool) -> bool) -> bool {
        match (self, wanted) {
            (Self::Constant(value), _) => *value == wanted,
            (Self::Not(child), _) => child.may_be(!wanted, leaf_may_be),
            (Self::And(sides), true) | (Self::Or(sides), false) => {
                sides.iter().all(|side| side.may_be(wanted, leaf_may_be))
            }
            (Self::And(sides) | Self::Or(sides), _) => {
                sides.iter().any(|side| side.may_be(wanted, leaf_may_be))
            }
            (Self::Leaf(leaf), _) => leaf_may_be(leaf, wanted),
        }
    }

    /// Returns the tree with each leaf replaced, and with constants folded away.
    fn simplified<M>(&self, replace: &impl Fn(&L) -> Tree<M>) -> Tree<M> {
        // `decisive` is the value with which one side settles the whole: false for `and`, true for
        // `or`.
        let (sides, decisive) = match self {
            Self::Constant(value) => return Tree::Constant(*value),
            Self::Leaf(leaf) => return replace(leaf),
            Self::Not(child) => {
                return match child.simplified(replace) {
                    Tree::Constant(value) => Tree::Constant(!value),
                    child => Tree::Not(Box::new(child)),
                };
            }
            Self::And(sides) => (sides, false),
            Self::Or(sides) => (sides, true),
        };
        match sides.each_ref().map(|side| side.simplified(replace)) {
            [Tree::Constant(value), other] | [other, Tree::Constant(value)] => {
                if value == decisive {
                    Tree::Constant(value)
                } else {
                    other
                }
            }
            sides if decisive => Tree::Or(Box::new(sides)),
            sides => Tree::And(Box::new(sides)),
        }
    }
}

impl<L: Serialize> Serialize for Tree<L> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (operator, sides) = match self {
            Self::Constant(value) => return value.serialize(serializer),
            Self::Leaf(leaf) => return leaf.serialize(serializer),
            Self::Not(child) => {
                let mut object = serializer.serialize_map(None)?;
                object.serialize_entry("type", "not")?;
                object.serialize_entry("child", child)?;
                return object.end();
            }
            Self::And(sides) => ("and", sides),
            Self::Or(sides) => ("or", sides),
        };
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("type", operator)?;
        object.serialize_entry("left", &sides[0])?;
        object.serialize_entry("right", &sides[1])?;
        object.end()
    }
}

impl Filter {
    /// Estimates the work of evaluating the filter on one file, where a short filter counts as 1.
    pub fn cost(&self) -> usize {
        1 + self.leaves.len() / 16
    }

    /// Whether the file's statistics leave room for a row that matches.
    pub fn may_match_file(&self, file: &Entry) -> bool {
        if matches!(self.root, Tree::Constant(true)) {
            return true;
        }
        // An equality delete file deletes by its key columns alone, so the statistics of its other
        // columns say nothing about the rows that it affects.
        let is_relevant = |column: i32| match &file.deletes {
            Some(deletes) if file.content == Content::EqualityDeletes => {
                deletes.equality_ids.contains(&column)
            }
            _ => true,
        };
        let leaf_may_be = |leaf: &usize, wanted: bool| match &self.leaves[*leaf].meaning {
            Meaning::Constant(value) => *value == wanted,
            Meaning::Conditions(term, conditions) if is_relevant(term.column) => {
                let range = Range::of_column(&file.statistics.of(term.column), &term.source);
                let range = range.transformed(term.transform, &term.source);
                conditions[usize::from(wanted)]
                    .iter()
                    .any(|condition| range.may_pass(condition))
            }
            _ => true,
        };
        // Files that were imported from Avro have a record count of -1, and are always kept.
        file.records < 0 || (file.records > 0 && self.root.may_be(true, &leaf_may_be))
    }
}
