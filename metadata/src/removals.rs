//! Removes items from a list in one pass at the end of a commit.
//!
//! A commit may have thousands of updates that each remove one item. Taking each out at once would
//! shift the rest of the list every time, which is quadratic.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// The removals from one list that a commit has made so far. Until [`Self::apply`], the list itself
/// only grows, and only through [`Self::push`].
pub(crate) struct Removals<T, K> {
    key_of: fn(&T) -> K,
    /// For each removed key, the length of the list at that moment. An item with the key that is
    /// added later lies beyond that length, and stays.
    lengths: HashMap<K, usize>,
    /// The keys of the items that remain. It is built on first use, since most commits leave most
    /// lists alone.
    present: Option<HashSet<K>>,
}

impl<T, K: Eq + Hash> Removals<T, K> {
    pub fn new(key_of: fn(&T) -> K) -> Self {
        Self {
            key_of,
            lengths: HashMap::new(),
            present: None,
        }
    }

    fn present(&mut self, list: &[T]) -> &mut HashSet<K> {
        self.present
            .get_or_insert_with(|| list.iter().map(self.key_of).collect())
    }

    pub fn contains(&mut self, list: &[T], key: &K) -> bool {
        self.present(list).contains(key)
    }

    pub fn push(&mut self, list: &mut Vec<T>, item: T) {
        if let Some(present) = &mut self.present {
            present.insert((self.key_of)(&item));
        }
        list.push(item);
    }

    /// Removes every item with this key, and returns whether there was one.
    pub fn remove(&mut self, list: &[T], key: K) -> bool {
        let was_present = self.present(list).remove(&key);
        if was_present {
            self.lengths.insert(key, list.len());
        }
        was_present
    }

    /// Adds an item at the end, in place of any that has its key.
    pub fn replace(&mut self, list: &mut Vec<T>, item: T) {
        self.remove(list, (self.key_of)(&item));
        self.push(list, item);
    }

    /// Whether the item at this position of the list has been removed.
    pub fn is_removed(&self, item: &T, position: usize) -> bool {
        let length = self.lengths.get(&(self.key_of)(item));
        length.is_some_and(|length| position < *length)
    }

    pub fn apply(self, list: &mut Vec<T>) {
        if self.lengths.is_empty() {
            return;
        }
        let mut position = 0;
        list.retain(|item| {
            position += 1;
            !self.is_removed(item, position - 1)
        });
    }
}
