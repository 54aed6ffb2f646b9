//! Stored rows as a batch sees them: what was read, and what the batch has changed.

use std::collections::HashMap;
use std::hash::Hash;

/// Names one state of a stored row. A write goes through only if the row is still in that state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub i64);

#[derive(Debug)]
pub struct Rows<K, V>(HashMap<K, Row<V>>);

#[derive(Debug)]
struct Row<V> {
    value: V,
    /// `None` for a row that the batch adds, or that it knows of from Redis alone.
    stamp: Option<Stamp>,
    is_changed: bool,
}

impl<K, V> Default for Rows<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Ord + Hash, V> Rows<K, V> {
    pub fn load(&mut self, key: K, value: V, stamp: Option<Stamp>) {
        self.0.insert(key, Row { value, stamp, is_changed: false });
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|row| &row.value)
    }

    pub fn is_changed(&self, key: &K) -> bool {
        self.0.get(key).is_some_and(|row| row.is_changed)
    }

    /// Changes a row that is there.
    pub fn update(&mut self, key: &K, change: impl FnOnce(&mut V)) {
        if let Some(row) = self.0.get_mut(key) {
            change(&mut row.value);
            row.is_changed = true;
        }
    }

    /// Returns whether the row is new.
    pub fn put(&mut self, key: K, value: V) -> bool {
        if let Some(row) = self.0.get_mut(&key) {
            (row.value, row.is_changed) = (value, true);
            return false;
        }
        self.0.insert(key, Row { value, stamp: None, is_changed: true });
        true
    }

    /// In the order of their keys, which is the order of their locks.
    pub fn changed(&self) -> Vec<(&K, &V, Option<Stamp>)> {
        let changed = self.0.iter().filter(|(_, row)| row.is_changed);
        let mut changed: Vec<_> = changed.map(|(key, row)| (key, &row.value, row.stamp)).collect();
        changed.sort_unstable_by_key(|(key, ..)| *key);
        changed
    }
}
