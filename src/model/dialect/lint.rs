//! Annotations that were meant for freshen and will not reach it: misspelt, misplaced or mistyped.

use serde_json::Value;
use strsim::osa_distance;

use super::{Key, keys, wave};
use crate::model::{Place, copy, truncate};

/// No valid key is longer, so a longer one is cut before it is compared or shown.
const MAX_KEY_BYTES: usize = 320;

/// What an annotation's or label's key stands for.
enum Meaning {
    Known(Key),
    Misspelt(Key),
    /// The key is in a domain that freshen reads, but resembles none of its keys.
    Unknown,
    /// The key belongs to some other tool.
    Unrelated,
}

/// The mistakes in one `metadata`. `place` is `None` for an object on which freshen reads nothing.
pub fn lint(metadata: &Value, place: Option<Place>) -> Vec<String> {
    let entries = |field: &str| metadata[field].as_object().into_iter().flatten();
    let on_template = if place == Some(Place::Template) { " on the pod template" } else { "" };
    let mut findings = Vec::new();
    for (name, _) in entries("labels") {
        // Of all the keys, only the one that marks the shield's copies is meant to be a label.
        if name != copy::LABEL && keys().any(|key| key.name == name) {
            findings.push(format!(
                "{name}{on_template} is a label, where it has no effect: make it an annotation"
            ));
        }
    }
    for (name, value) in entries("annotations") {
        if let Some(mistake) = annotation_mistake(name, value, place) {
            findings.push(format!("{}{on_template} {mistake}", truncate(name, MAX_KEY_BYTES).escape_debug()));
        }
    }
    findings.extend(wave::lint(metadata, place));
    findings
}

fn annotation_mistake(name: &str, value: &Value, place: Option<Place>) -> Option<String> {
    let key = match meaning(name) {
        Meaning::Known(key) => key,
        Meaning::Misspelt(key) => return Some(format!("is not a known annotation: write {}", key.name)),
        Meaning::Unknown => return Some("is not a known annotation: remove it".into()),
        Meaning::Unrelated => return None,
    };
    // Tools write these keys, and controllers copy them to all sorts of places.
    if key.places.is_empty() {
        return None;
    }
    if !place.is_some_and(|place| key.places.contains(&place)) {
        let places: Vec<_> = key.places.iter().map(Place::to_string).collect();
        return Some(format!("has no effect there: move it to {}", places.join(" or ")));
    }
    if !value.is_string() && !value.is_null() {
        return Some("is not a string, which Kubernetes refuses: put its value in quotes".into());
    }
    None
}

fn meaning(name: &str) -> Meaning {
    if let Some(key) = keys().find(|key| key.name == name) {
        return Meaning::Known(key);
    }
    let name = truncate(name, MAX_KEY_BYTES).to_ascii_lowercase();
    let (domain, word) = split_key(&name);
    let has_similar_domain =
        |key: &Key| domain.contains(key.brand) || osa_distance(domain, split_key(key.name).0) <= 2;
    let candidates: Vec<_> = keys().filter(has_similar_domain).collect();

    let word_distance = |key: &Key| osa_distance(word, split_key(key.name).1);
    let nearest =
        candidates.iter().min_by_key(|key| (word_distance(key), osa_distance(domain, split_key(key.name).0)));
    let Some(nearest) = nearest else { return Meaning::Unrelated };
    if word_distance(nearest) <= 1 + word.len() / 4 {
        return Meaning::Misspelt(*nearest);
    }
    // People guess these words for the opt-in, which is the first key of each dialect.
    if matches!(word, "enabled" | "enable" | "reload" | "restart") {
        return Meaning::Misspelt(candidates[0]);
    }
    Meaning::Unknown
}

/// Splits `freshen.dev/auto`, or the mistaken `freshen.dev.auto`, into its domain and its word.
fn split_key(name: &str) -> (&str, &str) {
    name.split_once('/').or_else(|| name.rsplit_once('.')).unwrap_or(("", name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistake_comes_with_its_likely_fix() {
        for (name, value, place, fix) in [
            ("freshen.dev/atuo", json!("true"), Place::Workload, "write freshen.dev/auto"),
            ("freshen.io/watch", json!("cm/a"), Place::Workload, "write freshen.dev/watch"),
            ("fresehn.dev/Auto", json!("true"), Place::Template, "write freshen.dev/auto"),
            ("freshen.dev.auto", json!("true"), Place::Workload, "write freshen.dev/auto"),
            ("freshen.dev/enabled", json!("true"), Place::Workload, "write freshen.dev/auto"),
            ("freshen.dev/colour", json!("red"), Place::Workload, "remove it"),
            ("freshen.dev/auto", json!("true"), Place::Source, "move it to the workload or"),
            (
                "freshen.dev/watch",
                json!("cm/a"),
                Place::Namespace,
                "move it to the workload or the pod template",
            ),
            ("freshen.dev/auto", json!(true), Place::Workload, "in quotes"),
        ] {
            let found = lint(&json!({"annotations": {name: value}}), Some(place));
            assert!(found.len() == 1 && found[0].contains(fix), "{name}: {found:?}");
        }
        assert!(
            lint(&json!({"labels": {"freshen.dev/auto": "true"}}), Some(Place::Workload))[0]
                .contains("is a label")
        );
    }

    #[test]
    fn what_is_right_or_a_strangers_is_no_mistake() {
        let annotations = json!({"freshen.dev/auto": "true", "freshen.dev/record": "{}", "example.com/auto": true, "auto": "x"});
        assert_eq!(
            lint(&json!({"annotations": annotations, "labels": {"app": "freshen"}}), Some(Place::Workload)),
            [""; 0]
        );
    }
}
