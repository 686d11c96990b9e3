//! How two states of an object differ.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::truncate;

pub struct Difference {
    pub path: String,
    pub before: Value,
    pub after: Value,
}

/// These change without anyone asking for it.
const IGNORED_PATHS: [&str; 4] =
    ["status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"];
const MAX_SHOWN_BYTES: usize = 60;

/// Each leaf that differs. A field that one side lacks counts as null there.
pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(String::new(), before, after, &mut found);
    found
}

fn walk(path: String, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    if before == after || IGNORED_PATHS.contains(&path.as_str()) {
        return;
    }
    let keys: BTreeSet<_> =
        [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    let are_maps = [before, after].iter().all(|value| value.is_object() || value.is_null());
    if are_maps && !keys.is_empty() {
        for key in keys {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            walk(path, &before[key], &after[key], found);
        }
    } else if let (Value::Array(old), Value::Array(new)) = (before, after) {
        for position in 0..old.len().max(new.len()) {
            walk(format!("{path}[{position}]"), &before[position], &after[position], found);
        }
    } else {
        found.push(Difference { path, before: before.clone(), after: after.clone() });
    }
}

impl Difference {
    pub fn is_under(&self, path: &str) -> bool {
        self.path.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub fn describe(&self, is_secret: bool) -> String {
        format!(
            "{}: {} -> {}",
            self.path.escape_debug(),
            show(&self.before, is_secret),
            show(&self.after, is_secret)
        )
    }
}

fn show(value: &Value, is_secret: bool) -> String {
    if value.is_null() {
        return "(none)".into();
    }
    if is_secret {
        return "(hidden)".into();
    }
    let json = value.to_string();
    if json.len() > MAX_SHOWN_BYTES {
        return format!("{}...", truncate(&json, MAX_SHOWN_BYTES - "...".len()));
    }
    json
}
