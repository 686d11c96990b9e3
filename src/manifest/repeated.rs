//! Keys that a map has twice. kubectl and Helm keep the last and say nothing, so a template that writes
//! `annotations:` a second time silently drops the opt-in under the first.

use std::collections::{BTreeSet, HashMap};

use super::syntax::{Node, Shape};
use crate::model::dialect;

const MERGE_KEY: &str = "<<";

/// A repeated key that costs an annotation which freshen would have read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RepeatedKey {
    /// The object's place within the document, as [`super::Entry::items`] gives it.
    pub items: Vec<usize>,
    pub key: String,
    /// The annotation that is lost. It equals `key` if the annotation itself is repeated.
    pub annotation: String,
}

/// `text` is that of one document which has been parsed.
pub fn repeated_keys(text: &str) -> BTreeSet<RepeatedKey> {
    let mut found = BTreeSet::new();
    if dialect::is_mentioned(text)
        && let Some(root) = Node::parse(text)
    {
        search(&root, &[], true, &mut found);
    }
    found
}

/// `is_object` says that `node` is a whole Kubernetes object, whose `items` would be further objects.
fn search(node: &Node, items: &[usize], is_object: bool, found: &mut BTreeSet<RepeatedKey>) {
    let entries = match &node.resolved().shape {
        Shape::Mapping(_, entries) => entries,
        Shape::Sequence(members) => {
            for member in members {
                search(member, items, false, found);
            }
            return;
        }
        Shape::Scalar(_) | Shape::Alias(_) => return,
    };
    let mut values_by_key: HashMap<&str, Vec<&Node>> = HashMap::new();
    for (key, value) in entries {
        match key.as_str() {
            // Every merge key counts, so none hides another.
            Some(MERGE_KEY) | None => search(value, items, false, found),
            Some(key) => values_by_key.entry(key).or_default().push(value),
        }
    }
    for (key, values) in values_by_key {
        let Some((last, hidden)) = values.split_last() else { continue };
        for annotation in lost_annotations(key, hidden, last) {
            found.insert(RepeatedKey {
                items: items.to_vec(),
                key: key.into(),
                annotation: annotation.into(),
            });
        }
        match &last.resolved().shape {
            Shape::Sequence(members) if is_object && key == "items" => {
                for (position, member) in members.iter().enumerate() {
                    search(member, &[items, &[position]].concat(), true, found);
                }
            }
            _ => search(last, items, false, found),
        }
    }
}

/// The annotations that are under the `hidden` values of `key`, and not with the same value under its `last`.
fn lost_annotations<'a>(key: &'a str, hidden: &[&'a Node], last: &'a Node) -> Vec<&'a str> {
    if hidden.is_empty() {
        return Vec::new();
    }
    if dialect::is_mentioned(key) {
        return vec![key];
    }
    let mut written = BTreeSet::new();
    for value in hidden {
        collect_annotations(value, &mut written);
    }
    let mut kept = BTreeSet::new();
    collect_annotations(last, &mut kept);
    written.difference(&kept).map(|(name, _)| *name).collect()
}

/// Adds the name and value of each annotation of freshen's dialects, at any depth.
fn collect_annotations<'a>(node: &'a Node, found: &mut BTreeSet<(&'a str, Option<&'a str>)>) {
    match &node.resolved().shape {
        Shape::Mapping(_, entries) => {
            for (key, value) in entries {
                match key.as_str() {
                    Some(name) if dialect::is_mentioned(name) => _ = found.insert((name, value.as_str())),
                    _ => collect_annotations(value, found),
                }
            }
        }
        Shape::Sequence(members) => {
            for member in members {
                collect_annotations(member, found);
            }
        }
        Shape::Scalar(_) | Shape::Alias(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<String> {
        let repeats = repeated_keys(&text.replace("AUTO", "freshen.dev/auto"));
        repeats
            .iter()
            .map(|repeat| format!("{:?} {} {}", repeat.items, repeat.key, repeat.annotation))
            .collect()
    }

    #[test]
    fn any_repeated_key_that_hides_an_annotation_is_found() {
        for (text, key) in [
            ("labels: {a: b, a: c}\nannotations: {AUTO: 'true'}\nannotations: {x: y}", "annotations"),
            ("annotations: {}\nannotations: {AUTO: 'true'}\nannotations:", "annotations"),
            ("annotations: {AUTO: 'true'}\nannotations: {AUTO: 'false'}", "annotations"),
            ("x: &x {AUTO: 'true'}\nm: {annotations: *x, annotations: {}}", "annotations"),
            ("spec: {template: {metadata: {annotations: {AUTO: 'true'}}}}\nspec: {}", "spec"),
            (r#"{"metadata": {"annotations": {"AUTO": "true"}}, "metadata": {}}"#, "metadata"),
            ("annotations: {AUTO: 'true', AUTO: 'true'}", "freshen.dev/auto"),
        ] {
            assert_eq!(found(text), [format!("[] {key} freshen.dev/auto")], "{text}");
        }
        assert_eq!(found("items: [{}, {m: {AUTO: a}, m: {}}]"), ["[1] m freshen.dev/auto"]);
    }

    #[test]
    fn a_repeated_key_that_hides_none_is_not_freshens_business() {
        for text in [
            "annotations: {x: y}\nannotations: {AUTO: 'true'}",
            "annotations: {AUTO: 'true'}\nannotations: {AUTO: \"true\", x: y}",
            "annotations: {<<: {AUTO: 'true'}, <<: {x: y}}",
        ] {
            assert_eq!(found(text), [""; 0], "{text}");
        }
    }
}
