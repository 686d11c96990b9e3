//! A compact map, for the data that the operator keeps about every workload and source.
//!
//! Most of those maps have two or three entries, and a `BTreeMap` allocates room for eleven. Use this
//! module as their `#[serde(with)]`, since `litemap`'s own serializer writes an empty map as `[]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A map that is stored as a sorted `Vec`.
pub type SmallMap<K, V> = litemap::LiteMap<K, V>;

/// Converts a map, allocating exactly as much as its entries need.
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
