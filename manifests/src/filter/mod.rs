//! A scan's filter, and what it rules out.
//!
//! Every question has one form: may a row here make the filter true, or false? In doubt the answer is yes, so a
//! predicate that we do not understand rules out nothing, and stays in the residual for the client.

mod literal;
mod parse;
mod projection;
mod range;
mod test;

use nunatak_api_spec::scan::Content;
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;
pub(crate) use projection::{PartitionField, Projection};
pub(crate) use range::Range;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;
use test::Test;

use crate::manifest::Entry;

pub(crate) struct Filter {
    root: Tree<usize>,
    leaves: Vec<Leaf>,
}

enum Tree<L> {
    Constant(bool),
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Leaf(L),
}

struct Leaf {
    /// As the client wrote it, which is the one form that it is sure to read back.
    json: Box<RawValue>,
    meaning: Meaning,
}

enum Meaning {
    Unknown,
    Constant(bool),
    /// For false and for true, the tests of which a row passes at least one.
    Tests(Term, [Vec<Test>; 2]),
}

/// A column, or a transform of one.
struct Term {
    column: i32,
    /// `Unknown` for a struct, a list or a map.
    source: Primitive,
    transform: Transform,
}

impl<L> Tree<L> {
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

    /// With each leaf replaced, and without the parts that constants then settle.
    fn simplified<M>(&self, replace: &impl Fn(&L) -> Tree<M>) -> Tree<M> {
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
        let (operator, names, operands): (_, &[_], &[_]) = match self {
            Self::Constant(value) => return value.serialize(serializer),
            Self::Leaf(leaf) => return leaf.serialize(serializer),
            Self::Not(child) => ("not", &["child"], std::slice::from_ref(&**child)),
            Self::And(sides) => ("and", &["left", "right"], &sides[..]),
            Self::Or(sides) => ("or", &["left", "right"], &sides[..]),
        };
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("type", operator)?;
        names
            .iter()
            .zip(operands)
            .try_for_each(|(name, operand)| object.serialize_entry(name, operand))?;
        object.end()
    }
}

impl Filter {
    /// How much work it is to try on a file, next to a short filter.
    pub fn cost(&self) -> usize {
        1 + self.leaves.len() / 16
    }

    /// Whether the file's statistics leave room for a row that matches.
    pub fn admits(&self, file: &Entry) -> bool {
        if matches!(self.root, Tree::Constant(true)) {
            return true;
        }
        // Such a file deletes by these columns alone, whatever it holds in others.
        let equality = file
            .deletes
            .as_ref()
            .filter(|_| file.content == Content::EqualityDeletes);
        let leaf_may_be = |leaf: &usize, wanted: bool| match &self.leaves[*leaf].meaning {
            Meaning::Constant(value) => *value == wanted,
            Meaning::Tests(term, tests)
                if equality.is_none_or(|deletes| deletes.equality_ids.contains(&term.column)) =>
            {
                let range = Range::of_column(&file.statistics.of(term.column), &term.source);
                let range = range.transformed(term.transform, &term.source);
                tests[usize::from(wanted)]
                    .iter()
                    .any(|test| range.may_pass(test))
            }
            _ => true,
        };
        // Files that were imported from Avro have a count of -1.
        file.records < 0 || (file.records > 0 && self.root.may_be(true, &leaf_may_be))
    }
}
