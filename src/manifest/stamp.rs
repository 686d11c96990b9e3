//! Sets a few strings in a document, and leaves its other bytes as they are.

use std::{borrow::Cow, ops::Range};

use serde_json::{Value, json};
use serde_saphyr::granit_parser::StructureStyle;

use super::{
    documents,
    syntax::{BYTE_ORDER_MARK, Node, Shape},
};

/// A string to set in one object of a document.
pub struct Stamp {
    /// The object's place within the document, as [`super::Entry::items`] gives it.
    pub items: Vec<usize>,
    /// The keys that lead from the object to the string. Maps that are missing on the way are added.
    pub path: Vec<&'static str>,
    pub value: String,
}

/// Replaces a range of the document's bytes. An empty range makes it an insertion.
struct Edit {
    range: Range<usize>,
    text: String,
}

impl Edit {
    fn insert(position: usize, text: String) -> Edit {
        Edit { range: position..position, text }
    }
}

/// Returns the document `text` with the stamps set.
///
/// Editing text can have side effects: if the annotations have an anchor, a key added there also appears
/// wherever their alias is. So the result is parsed again and compared with the wanted value. If it differs,
/// the document is serialized anew, which keeps its meaning but not its layout.
pub fn stamp<'a>(text: &'a str, stamps: &[Stamp]) -> Result<Cow<'a, str>, String> {
    if stamps.is_empty() {
        return Ok(text.into());
    }
    let mut wanted = parse(text).unwrap_or_default();
    let mut is_changed = false;
    for stamp in stamps {
        let field = field_mut(&mut wanted, stamp)
            .ok_or("the pod template's metadata and annotations must be maps")?;
        is_changed |= *field != stamp.value;
        *field = stamp.value.as_str().into();
    }
    if !is_changed {
        return Ok(text.into());
    }
    if let Some(edited) = edit_in_place(text, stamps)
        && parse(&edited).as_ref() == Some(&wanted)
    {
        return Ok(edited.into());
    }
    if let Some(rewritten) = serialize_like(text, &wanted)
        && parse(&rewritten).as_ref() == Some(&wanted)
    {
        return Ok(rewritten.into());
    }
    Err("the document cannot be stamped without changing its meaning".into())
}

fn parse(text: &str) -> Option<Value> {
    Some(documents(text).next()?.ok()?.value)
}

/// The field that the stamp sets. Returns `None` if something on its path is neither a map nor null.
fn field_mut<'a>(document: &'a mut Value, stamp: &Stamp) -> Option<&'a mut Value> {
    let mut value = document;
    for &position in &stamp.items {
        value = value.get_mut("items")?.get_mut(position)?;
    }
    for &key in &stamp.path {
        if !value.is_object() && !value.is_null() {
            return None;
        }
        value = &mut value[key];
    }
    Some(value)
}

/// Serializes `value` in the format of `original`, and keeps its separator and leading comments.
fn serialize_like(original: &str, value: &Value) -> Option<String> {
    if original.trim_start().starts_with('{') {
        return Some(format!("{value:#}\n"));
    }
    let preamble: String = original.split_inclusive('\n').take_while(|line| is_preamble(line)).collect();
    Some(preamble + &serde_saphyr::to_string(value).ok()?)
}

fn is_preamble(line: &str) -> bool {
    match line.strip_prefix("---") {
        Some(rest) => rest.trim().is_empty() || rest.trim().starts_with('#'),
        None => line.trim().is_empty() || line.starts_with(['#', '%']),
    }
}

fn edit_in_place(document: &str, stamps: &[Stamp]) -> Option<String> {
    let text = document.trim_start_matches(BYTE_ORDER_MARK);
    let root = Node::parse(text)?;
    let mut edits = stamps.iter().map(|stamp| plan_edit(text, &root, stamp)).collect::<Option<Vec<_>>>()?;
    edits.sort_by_key(|edit| edit.range.start);

    let byte_order_mark = &document[..document.len() - text.len()];
    let mut result = byte_order_mark.to_owned();
    let mut copied = 0;
    for edit in edits {
        result += text.get(copied..edit.range.start)?;
        result += &edit.text;
        copied = edit.range.end;
    }
    Some(result + text.get(copied..)?)
}

fn plan_edit(text: &str, root: &Node, stamp: &Stamp) -> Option<Edit> {
    let mut node = root;
    for &position in &stamp.items {
        let Shape::Sequence(members) = &node.entry("items")?.1.shape else { return None };
        node = members.get(position)?;
    }

    // Follow the path as far as the document has it. What remains of it has to be added at `node`.
    let mut missing = &stamp.path[..];
    let mut key_of_node = None;
    while let [next, rest @ ..] = missing
        && let Some((key, value)) = node.entry(next)
    {
        missing = rest;
        key_of_node = Some(key);
        node = value;
    }

    // JSON is also YAML's flow style, so one spelling serves both formats.
    let as_json = missing.iter().rfold(json!(stamp.value), |inner, key| json!({*key: inner})).to_string();
    let without_braces = as_json.get(1..as_json.len() - 1)?;
    let written = text.get(node.range.clone());
    match &node.shape {
        Shape::Mapping(StructureStyle::Block, entries) => {
            let (first_key, _) = entries.first()?;
            insert_lines_above(text, first_key, missing, &stamp.value)
        }
        Shape::Mapping(_, entries) => {
            let brace = node.range.start + text.get(node.range.start..)?.find('{')?;
            let comma = if entries.is_empty() { "" } else { ", " };
            Some(Edit::insert(brace + 1, format!("{without_braces}{comma}")))
        }
        // `annotations: *shared` becomes a map that merges the alias, so that the shared map stays as it is.
        Shape::Alias(_) => {
            Some(Edit { range: node.range.clone(), text: format!("{{<<: {} , {without_braces}}}", written?) })
        }
        // `annotations:` with nothing after it has no text to replace, so the map goes after the colon.
        Shape::Scalar(_) if !missing.is_empty() && !matches!(written?, "null" | "Null" | "NULL" | "~") => {
            let after_key = key_of_node?.range.end;
            let colon = after_key + text.get(after_key..)?.find(':')?;
            Some(Edit::insert(colon + 1, format!(" {as_json}")))
        }
        // This is an earlier stamp, or a null that is spelt out.
        Shape::Scalar(_) | Shape::Sequence(_) => Some(Edit { range: node.range.clone(), text: as_json }),
    }
}

/// Adds nested `keys` to a block mapping, with the indentation and line ending of its first key.
fn insert_lines_above(text: &str, first_key: &Node, keys: &[&str], value: &str) -> Option<Edit> {
    let line_start = text.get(..first_key.range.start)?.rfind('\n')? + 1;
    let (above, line) = text.split_at(line_start);
    let indent = line.len() - line.trim_start_matches(' ').len();
    let newline = if above.ends_with("\r\n") { "\r\n" } else { "\n" };
    let mut lines = Vec::new();
    for (depth, key) in keys.iter().enumerate() {
        lines.push(format!("{}{key}:", " ".repeat(indent + 2 * depth)));
    }
    Some(Edit::insert(line_start, format!("{} \"{value}\"{newline}", lines.join(newline))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamped(text: &str) -> String {
        let stamps = [Stamp { items: Vec::new(), path: vec!["t", "m", "a", "k"], value: "1".into() }];
        let once = stamp(text, &stamps).unwrap().into_owned();
        assert_eq!(stamp(&once, &stamps).unwrap(), once);
        once
    }

    #[test]
    fn only_the_stamp_is_added_whatever_the_style() {
        for (before, after) in [
            (
                "--- # é\nt:\n    # note\n    s: 0644\n",
                "--- # é\nt:\n    # note\n    m:\n      a:\n        k: \"1\"\n    s: 0644\n",
            ),
            (
                "\u{feff}t:\r\n  m:\r\n    a:\r\n      &x b: c",
                "\u{feff}t:\r\n  m:\r\n    a:\r\n      k: \"1\"\r\n      &x b: c",
            ),
            ("t:\n  m:\n    a: # none\n    l: x\n", "t:\n  m:\n    a: {\"k\":\"1\"} # none\n    l: x\n"),
            ("t:\n  m: null\n", "t:\n  m: {\"a\":{\"k\":\"1\"}}\n"),
            ("t: {m: {a: {}}}\n", "t: {m: {a: {\"k\":\"1\"}}}\n"),
            ("{\"t\": {\"m\": {\"l\": 1}}}", "{\"t\": {\"m\": {\"a\":{\"k\":\"1\"}, \"l\": 1}}}"),
            ("t:\n  m:\n    a:\n      k: 'old' # note\n", "t:\n  m:\n    a:\n      k: \"1\" # note\n"),
            (
                "x: &x {b: c}\nt:\n  m:\n    a: *x\n",
                "x: &x {b: c}\nt:\n  m:\n    a: {<<: *x , \"k\":\"1\"}\n",
            ),
        ] {
            assert_eq!(stamped(before), after);
        }
    }

    #[test]
    fn a_map_that_others_share_is_not_stamped_for_them() {
        let result = stamped("---\n# Source: x\nt:\n  m:\n    a: &a {b: 'on'}\nother: *a\n");
        let value = documents(&result).next().unwrap().unwrap().value;
        assert_eq!(value, json!({"t": {"m": {"a": {"b": "on", "k": "1"}}}, "other": {"b": "on"}}));
        assert!(result.starts_with("---\n# Source: x\n"));
    }
}
