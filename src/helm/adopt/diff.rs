//! How two states of an object differ.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::truncate;

pub struct Difference {
    pub path: String,
    pub before: Value,
    pub after: Value,
}

const BOOKKEEPING: [&str; 4] =
    ["status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"];

pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(String::new(), before, after, &mut found);
    found
}

fn walk(path: String, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    if before == after || BOOKKEEPING.contains(&path.as_str()) {
        return;
    }
    let keys: BTreeSet<_> =
        [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    match (before, after) {
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) if !keys.is_empty() => {
            for key in keys {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                walk(path, &before[key], &after[key], found);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            for position in 0..old.len().max(new.len()) {
                walk(format!("{path}[{position}]"), &before[position], &after[position], found);
            }
        }
        _ => found.push(Difference { path, before: before.clone(), after: after.clone() }),
    }
}

impl Difference {
    pub fn is_under(&self, path: &str) -> bool {
        self.path.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub fn describe(&self, is_secret: bool) -> String {
        let show = |value: &Value| match value.to_string() {
            _ if value.is_null() => "(none)".into(),
            _ if is_secret => "(hidden)".into(),
            long if long.len() > 60 => format!("{}...", truncate(&long, 57)),
            short => short,
        };
        format!("{}: {} -> {}", self.path.escape_debug(), show(&self.before), show(&self.after))
    }
}
