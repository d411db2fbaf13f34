//! A value for each key, which exists only while somebody uses it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Gives all who work on one key at the same time the same value.
pub struct SharedByKey<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for SharedByKey<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> SharedByKey<K, V> {
    /// Returns the value that others hold for this key, or else a new one.
    pub fn get(&self, key: K) -> Arc<V> {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Unused keys are removed only when the map would otherwise grow, which keeps the average
        // cost of a call constant.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let kept = values.len();
            values.reserve(kept);
        }
        let value = Arc::default();
        values.insert(key, Arc::downgrade(&value));
        value
    }
}
