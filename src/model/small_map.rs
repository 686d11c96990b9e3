//! The map for what is kept of every workload and source.
//!
//! Most of those maps have a few entries, and a `BTreeMap` takes room for eleven. This module is also
//! their `#[serde(with)]`, since `litemap`'s own would write an empty one as `[]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A sorted `Vec`.
pub type SmallMap<K, V> = litemap::LiteMap<K, V>;

/// The same entries, with no room to spare.
pub fn tight<K: Ord, V>(map: BTreeMap<K, V>) -> SmallMap<K, V> {
    let mut small = SmallMap::with_capacity(map.len());
    small.extend(map);
    small
}

pub fn serialize<S: Serializer>(
    map: &SmallMap<impl Serialize, impl Serialize>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(map)
}

pub fn deserialize<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord, V: Deserialize<'de>>(
    from: D,
) -> Result<SmallMap<K, V>, D::Error> {
    BTreeMap::deserialize(from).map(tight)
}
