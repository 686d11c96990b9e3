//! Limits on a command's whole input, in either format.
//!
//! A parsed value takes up to a few hundred bytes, however short its text is. So all input is measured
//! first, by a pass that builds nothing, and is parsed only if it is within the limits.

use std::{collections::HashMap, fmt};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::granit_parser::Event;

use super::{Error, syntax};

/// The largest public charts render to a few megabytes.
pub const MAX_BYTES: usize = 128 << 20;
/// A node is a scalar, a key, a list or a map.
pub const MAX_NODES: usize = 2_000_000;
pub const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 100_000;
/// An item of a list can be as short as `{}`, and still costs what any object does.
const MAX_OBJECTS: usize = 100_000;

/// Fails if `count` objects are too many. `line` is that of the document which holds the last of them.
pub fn check_object_count(count: usize, line: usize) -> Result<(), Error> {
    if count > MAX_OBJECTS {
        return Err(Error {
            line,
            message: format!("the input has more than the limit of {MAX_OBJECTS} objects"),
        });
    }
    Ok(())
}

pub fn too_many_bytes() -> String {
    format!(
        "the input is larger than the limit of {} MiB, with all files and aliases counted",
        MAX_BYTES >> 20
    )
}

pub fn too_many_nodes() -> String {
    format!("the input has more than the limit of {MAX_NODES} values, with all files and aliases counted")
}

pub fn too_deep() -> String {
    format!("values are nested deeper than the limit of {MAX_DEPTH} levels")
}

/// How much input has been measured so far. A command has one for all of its files.
#[derive(Clone, Copy, Default)]
pub struct InputSize {
    documents: usize,
    nodes: usize,
    bytes: usize,
}

impl InputSize {
    pub(super) fn add_json(&mut self, text: &str, size: JsonSize) -> Result<(), String> {
        if size.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.add_document(text)?;
        self.add(size.nodes, 0)
    }

    pub(super) fn add_yaml(&mut self, text: &str) -> Result<(), String> {
        self.add_document(text)?;
        // The events end at a syntax error. The parser stops there too, and reports it.
        self.add_yaml_events(syntax::events(text).map(|(event, _)| event))
    }

    /// An alias counts as a copy of its anchor, since that is what the parser makes of it.
    pub(super) fn add_yaml_events<'a>(
        &mut self,
        events: impl Iterator<Item = Event<'a>>,
    ) -> Result<(), String> {
        let mut anchors: HashMap<usize, Extent> = HashMap::new();
        // These are the collections around the current event, outermost first, each with its anchor if it has one.
        let mut open: Vec<(Option<usize>, Extent)> = Vec::new();
        for event in events {
            let (anchor, finished) = match &event {
                Event::SequenceStart(..) | Event::MappingStart(..) => {
                    open.push((event.anchor_id(), Extent { nodes: 1, bytes: 0 }));
                    if open.len() > MAX_DEPTH {
                        return Err(too_deep());
                    }
                    self.add(1, 0)?;
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => open.pop().unwrap_or_default(),
                Event::Scalar(scalar, ..) => {
                    self.add(1, 0)?;
                    (event.anchor_id(), Extent { nodes: 1, bytes: scalar.len() })
                }
                Event::Alias(anchor) => {
                    let copy = anchors.get(anchor).copied().unwrap_or(Extent { nodes: 1, bytes: 0 });
                    self.add(copy.nodes, copy.bytes)?;
                    (None, copy)
                }
                // The marker `...` can begin further documents within `text`, and empty ones have no other event.
                Event::DocumentEnd => {
                    self.add(1, 0)?;
                    continue;
                }
                _ => continue,
            };
            if let Some(anchor) = anchor {
                anchors.insert(anchor, finished);
            }
            if let Some((_, parent)) = open.last_mut() {
                parent.nodes += finished.nodes;
                parent.bytes += finished.bytes;
            }
        }
        Ok(())
    }

    fn add_document(&mut self, text: &str) -> Result<(), String> {
        self.documents += 1;
        if self.documents > MAX_DOCUMENTS {
            return Err(format!("the input has more than the limit of {MAX_DOCUMENTS} documents"));
        }
        self.add(0, text.len())
    }

    fn add(&mut self, nodes: usize, bytes: usize) -> Result<(), String> {
        self.nodes += nodes;
        self.bytes += bytes;
        if self.nodes > MAX_NODES {
            return Err(too_many_nodes());
        }
        if self.bytes > MAX_BYTES {
            return Err(too_many_bytes());
        }
        Ok(())
    }
}

/// The size of a YAML node with all that is in it.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    bytes: usize,
}

/// Deserializing this measures a JSON value and keeps none of it. It stops with a data error at [`MAX_NODES`].
#[derive(Clone, Copy)]
pub(super) struct JsonSize {
    nodes: usize,
    depth: usize,
}

impl JsonSize {
    const SCALAR: JsonSize = JsonSize { nodes: 1, depth: 0 };
    const EMPTY_COLLECTION: JsonSize = JsonSize { nodes: 1, depth: 1 };

    fn add_child<E: de::Error>(&mut self, child: JsonSize) -> Result<(), E> {
        self.nodes += child.nodes;
        self.depth = self.depth.max(child.depth + 1);
        if self.nodes > MAX_NODES {
            return Err(E::custom("too many nodes"));
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for JsonSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JsonSize, D::Error> {
        deserializer.deserialize_any(JsonSizeVisitor)
    }
}

struct JsonSizeVisitor;

impl<'de> Visitor<'de> for JsonSizeVisitor {
    type Value = JsonSize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<JsonSize, A::Error> {
        let mut size = JsonSize::EMPTY_COLLECTION;
        while let Some(item) = list.next_element()? {
            size.add_child(item)?;
        }
        Ok(size)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<JsonSize, A::Error> {
        let mut size = JsonSize::EMPTY_COLLECTION;
        while let Some((key, value)) = map.next_entry()? {
            size.add_child(key)?;
            size.add_child(value)?;
        }
        Ok(size)
    }

    fn visit_unit<E>(self) -> Result<JsonSize, E> {
        Ok(JsonSize::SCALAR)
    }

    fn visit_bool<E>(self, _: bool) -> Result<JsonSize, E> {
        Ok(JsonSize::SCALAR)
    }

    fn visit_i64<E>(self, _: i64) -> Result<JsonSize, E> {
        Ok(JsonSize::SCALAR)
    }

    fn visit_u64<E>(self, _: u64) -> Result<JsonSize, E> {
        Ok(JsonSize::SCALAR)
    }

    fn visit_f64<E>(self, _: f64) -> Result<JsonSize, E> {
        Ok(JsonSize::SCALAR)
    }

    fn visit_str<E>(self, _: &str) -> Result<JsonSize, E> {
        Ok(JsonSize::SCALAR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Stream;

    fn refusal(mut so_far: InputSize, text: &str) -> Option<String> {
        Stream::measure(text, &mut so_far).err().map(|error| error.message)
    }

    #[test]
    fn earlier_files_and_documents_count_in_either_format() {
        let nearly_full = InputSize { nodes: MAX_NODES - 8, ..InputSize::default() };
        for document in ["{\"a\": [1, 2]}\n", "---\na: [1, 2]\n"] {
            assert_eq!(refusal(nearly_full, document), None);
            assert_eq!(refusal(nearly_full, &document.repeat(2)), Some(too_many_nodes()));

            let nearly_full = InputSize { bytes: MAX_BYTES - 20, ..InputSize::default() };
            assert_eq!(refusal(nearly_full, document), None);
            assert_eq!(refusal(nearly_full, &document.repeat(2)), Some(too_many_bytes()));

            let nearly_full = InputSize { documents: MAX_DOCUMENTS - 1, ..InputSize::default() };
            assert_eq!(refusal(nearly_full, document), None);
            assert!(refusal(nearly_full, &document.repeat(2)).unwrap().contains("100000 documents"));
        }
    }

    #[test]
    fn nesting_has_one_limit_in_either_format() {
        for (open, close) in [("{\"a\":", "}"), ("[", "]"), ("- ", "")] {
            let nested = |depth: usize| format!("{}1{}", open.repeat(depth), close.repeat(depth));
            assert_eq!(refusal(InputSize::default(), &nested(MAX_DEPTH)), None);
            for depth in [MAX_DEPTH + 1, 200] {
                assert_eq!(refusal(InputSize::default(), &nested(depth)), Some(too_deep()), "{open} {depth}");
            }
        }
    }

    #[test]
    fn an_alias_counts_as_a_copy() {
        let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert_eq!(refusal(InputSize::default(), &format!("a0: &a0 x\n{doubling}")), Some(too_many_nodes()));
        let long = format!("a: &a [{}]\nb: [{}]", "x".repeat(1 << 16), "*a, ".repeat(1 << 11));
        assert_eq!(refusal(InputSize::default(), &long), Some(too_many_bytes()));
    }

    #[test]
    fn one_json_document_is_limited_too() {
        let list = format!("{{\"a\": [{}0]}}", "0,".repeat(MAX_NODES));
        assert_eq!(refusal(InputSize::default(), &list), Some(too_many_nodes()));
    }
}
