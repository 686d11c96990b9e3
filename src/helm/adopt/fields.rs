//! Field sets as `managedFields` has them: trees whose keys are `f:NAME` in a map, `k:{KEYS}` or `v:VALUE`
//! in a list, and `.` for the node itself.

use serde_json::Value;

fn children(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    set.as_object().into_iter().flatten().filter(|(key, _)| *key != ".")
}

/// The path of each leaf, such as `spec.ports[{"port":80}].name`.
pub fn paths(set: &Value) -> Vec<String> {
    let mut all = Vec::new();
    collect_paths(set, "", &mut all);
    all
}

fn collect_paths(set: &Value, parent: &str, all: &mut Vec<String>) {
    for (key, child) in children(set) {
        let path = match key.split_once(':').unwrap_or_default() {
            ("f", name) => format!("{parent}.{name}"),
            (_, item) => format!("{parent}[{item}]"),
        };
        if is_leaf(child) {
            all.push(path.trim_start_matches('.').into());
        } else {
            collect_paths(child, &path, all);
        }
    }
}

/// A leaf stands for a whole value. A set with only `.` stands for a map's existence, and not for its content.
fn is_leaf(set: &Value) -> bool {
    children(set).next().is_none() && set.get(".").is_none()
}

/// Whether `key` names this item of a list.
fn selects(key: &str, item: &Value) -> bool {
    let Some((prefix, json)) = key.split_once(':') else { return false };
    match (prefix, serde_json::from_str(json)) {
        ("k", Ok(Value::Object(keys))) => keys.iter().all(|(name, value)| item[name] == *value),
        ("v", Ok(value)) => *item == value,
        _ => false,
    }
}

/// The part of a list's set that is about `item`, or null.
pub fn of_item<'a>(set: &'a Value, item: &Value) -> &'a Value {
    children(set).find(|(key, _)| selects(key, item)).map_or(&Value::Null, |(_, child)| child)
}

/// Removes from `value` the fields that are in the set `theirs` and not in the set `ours`.
pub fn subtract(value: &mut Value, theirs: &Value, ours: &Value) {
    match value {
        Value::Object(map) => map.retain(|name, child| {
            let key = format!("f:{name}");
            let theirs = &theirs[&key];
            let ours = &ours[&key];
            if theirs.is_null() {
                return true;
            }
            // In a custom kind, a whole list may belong to whoever touched it last, such as a sidecar injector.
            // The containers stay all the same, since no workload can do without them.
            if name == "containers" && children(theirs).next().is_none() {
                return true;
            }
            subtract(child, theirs, ours);
            let is_all_theirs = is_leaf(theirs) || is_empty(child);
            !ours.is_null() || !is_all_theirs
        }),
        Value::Array(list) => list.retain_mut(|item| {
            let theirs = of_item(theirs, item);
            let ours = of_item(ours, item);
            subtract(item, theirs, ours);
            theirs.is_null() || !ours.is_null()
        }),
        _ => {}
    }
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.is_empty(),
        Value::Array(list) => list.is_empty(),
        other => other.is_null(),
    }
}
