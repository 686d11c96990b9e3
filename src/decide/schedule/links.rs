//! A map from keys to sorted sets, which keeps no empty set.

use std::collections::{BTreeMap, BTreeSet};

pub struct Links<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Links<K, V> {
    fn default() -> Self {
        Links(BTreeMap::new())
    }
}

impl<K: Ord + Clone, V: Ord> Links<K, V> {
    pub fn set(&mut self, key: &K, value: V, is_linked: bool) {
        if is_linked {
            self.0.entry(key.clone()).or_default().insert(value);
        } else if let Some(values) = self.0.get_mut(key) {
            values.remove(&value);
            if values.is_empty() {
                self.0.remove(key);
            }
        }
    }

    pub fn get(&self, key: &K) -> impl DoubleEndedIterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn has(&self, key: &K) -> bool {
        self.0.contains_key(key)
    }

    /// The keys from `first` on, each with its values.
    pub fn starting_at(&self, first: &K) -> impl Iterator<Item = (&K, &BTreeSet<V>)> + use<'_, K, V> {
        self.0.range(first..)
    }
}
