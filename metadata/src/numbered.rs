//! Edits a list of numbered objects, such as a table's schemas, in constant time for each update.
//!
//! Such an object is added only if the list has no equal one, and then gets the next free id. Both
//! questions are answered from an index here.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::Arc;

use crate::error::Result;
use crate::removals::Removals;

/// A schema, partition spec, sort order or view version.
pub(crate) trait Numbered {
    fn id(&self) -> i32;

    /// Whether the two are equal, apart from their ids.
    fn same_as(&self, other: &Self) -> bool;

    /// Hashes all that [`Self::same_as`] compares, and nothing else.
    fn hash_content(&self, state: &mut impl Hasher);
}

impl<T: Numbered> Numbered for Arc<T> {
    fn id(&self) -> i32 {
        T::id(self)
    }

    fn same_as(&self, other: &Self) -> bool {
        T::same_as(self, other)
    }

    fn hash_content(&self, state: &mut impl Hasher) {
        T::hash_content(self, state);
    }
}

/// What one commit has done to one list so far. Every method must be given that same list, in
/// which removed objects stay until [`Self::finish`].
pub(crate) struct ListEdit<T> {
    removals: Removals<T, i32>,
    /// The position of each remaining object by its id, for the first `indexed_by_id` of the list.
    by_id: BTreeMap<i32, usize>,
    indexed_by_id: usize,
    /// The positions for each hash of an object's content, last first, for the first
    /// `indexed_by_content` of the list.
    by_content: HashMap<u64, Vec<usize>>,
    indexed_by_content: usize,
    hasher: RandomState,
}

impl<T: Numbered> Default for ListEdit<T> {
    fn default() -> Self {
        Self {
            removals: Removals::new(T::id),
            by_id: BTreeMap::new(),
            indexed_by_id: 0,
            by_content: HashMap::new(),
            indexed_by_content: 0,
            hasher: RandomState::new(),
        }
    }
}

impl<T: Numbered> ListEdit<T> {
    fn by_id(&mut self, list: &[T]) -> &mut BTreeMap<i32, usize> {
        for (position, object) in list.iter().enumerate().skip(self.indexed_by_id) {
            self.by_id.insert(object.id(), position);
        }
        self.indexed_by_id = list.len();
        &mut self.by_id
    }

    fn hash_of(&self, object: &T) -> u64 {
        let mut state = self.hasher.build_hasher();
        object.hash_content(&mut state);
        state.finish()
    }

    /// The position of the object with this id.
    pub fn position(&mut self, list: &[T], id: i32) -> Option<usize> {
        self.by_id(list).get(&id).copied()
    }

    /// The id of the first object that equals `wanted`.
    pub fn id_of_equal(&mut self, list: &[T], wanted: &T) -> Option<i32> {
        for (position, object) in list.iter().enumerate().skip(self.indexed_by_content).rev() {
            let hash = self.hash_of(object);
            self.by_content.entry(hash).or_default().push(position);
        }
        self.indexed_by_content = list.len();

        let hash = self.hash_of(wanted);
        let positions = self.by_content.get_mut(&hash)?;
        // Only a stored file can hold several equal objects. One that this commit adds equals none
        // that remains, so its place among them does not matter.
        while let Some(&position) = positions.last()
            && self.removals.is_removed(&list[position], position)
        {
            positions.pop();
        }
        let remaining = positions
            .iter()
            .rev()
            .filter(|position| !self.removals.is_removed(&list[**position], **position));
        remaining
            .map(|position| &list[*position])
            .find(|known| known.same_as(wanted))
            .map(T::id)
    }

    /// The lowest id that is at least `floor` and above those of all remaining objects.
    pub fn next_id(&mut self, list: &[T], floor: i32) -> Result<i32> {
        let highest = self.by_id(list).last_key_value().map(|(id, _)| *id);
        crate::next_id(floor, highest.into_iter())
    }

    pub fn push(&mut self, list: &mut Vec<T>, object: T) {
        self.removals.push(list, object);
    }

    pub fn remove(&mut self, list: &[T], ids: &[i32]) {
        for id in ids {
            self.by_id(list).remove(id);
            self.removals.remove(list, *id);
        }
    }

    pub fn is_removed(&self, list: &[T], position: usize) -> bool {
        self.removals.is_removed(&list[position], position)
    }

    /// The objects that have not been removed.
    pub fn remaining<'a>(&self, list: &'a [T]) -> impl Iterator<Item = &'a T> {
        let positions = (0..list.len()).filter(|position| !self.is_removed(list, *position));
        positions.map(|position| &list[position])
    }

    pub fn finish(self, list: &mut Vec<T>) {
        self.removals.apply(list);
    }
}
