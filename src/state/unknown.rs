//! Fields that a later release wrote. They are written back as they were, so that running this release
//! in between, as during a rolling upgrade of the operator, loses nothing.

use serde::Serialize;
use serde_json::{Map, Value};

use super::to_json;

/// The fields are kept as compact JSON text, in the shape of the document that they came from. Parsed
/// JSON would take ten times the memory, and a tenant can write these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnknownFields(Option<Box<str>>);

/// Marks an object that this release knows, and that has unknown fields inside. No field's name begins so.
const NESTED: &str = "\0";

impl UnknownFields {
    /// The fields of the JSON `text`, at any depth, that were lost when it was parsed as `known`.
    pub fn between(text: &str, known: &impl Serialize) -> UnknownFields {
        // What this release wrote itself comes out the same, which spares parsing it again.
        let written = to_json(known);
        if written == text {
            return UnknownFields::default();
        }
        let (Ok(read), Ok(written)) = (serde_json::from_str(text), serde_json::from_str(&written)) else {
            return UnknownFields::default();
        };
        UnknownFields::from_map(&lost_fields(read, &written))
    }

    /// Encodes `known` together with these fields. Those of an object that no longer exists are left out.
    pub fn encode_with(&self, known: &impl Serialize) -> String {
        let text = to_json(known);
        if self.is_empty() {
            return text;
        }
        let mut document = serde_json::from_str(&text).unwrap_or_default();
        restore(&mut document, self.to_map());
        to_json(&document)
    }

    /// Drops the fields inside the top-level object `name`, when a new object takes its place.
    pub fn forget_within(&mut self, name: &str) {
        let mut fields = self.to_map();
        fields.remove(&format!("{NESTED}{name}"));
        *self = UnknownFields::from_map(&fields);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn from_map(fields: &Map<String, Value>) -> UnknownFields {
        if fields.is_empty() { UnknownFields(None) } else { UnknownFields(Some(to_json(fields).into())) }
    }

    fn to_map(&self) -> Map<String, Value> {
        self.0.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

fn lost_fields(read: Map<String, Value>, written: &Map<String, Value>) -> Map<String, Value> {
    let mut lost = Map::new();
    for (name, value) in read {
        match (value, written.get(&name)) {
            (value, None) if !name.starts_with(NESTED) => {
                lost.insert(name, value);
            }
            (Value::Object(read), Some(Value::Object(written))) => {
                let inner = lost_fields(read, written);
                if !inner.is_empty() {
                    lost.insert(format!("{NESTED}{name}"), inner.into());
                }
            }
            _ => {}
        }
    }
    lost
}

fn restore(document: &mut Map<String, Value>, fields: Map<String, Value>) {
    for (name, value) in fields {
        let Some(object_name) = name.strip_prefix(NESTED) else {
            document.entry(name).or_insert(value);
            continue;
        };
        if let (Some(Value::Object(object)), Value::Object(inner)) = (document.get_mut(object_name), value) {
            restore(object, inner);
        }
    }
}
