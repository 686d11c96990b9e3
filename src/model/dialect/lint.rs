//! Annotations that were meant for freshen and will not reach it: misspelt, misplaced or mistyped.

use serde_json::Value;

use super::{Key, keys, wave};
use crate::model::{Place, truncate};

/// The mistakes in one `metadata`. `place` is none for an object on which nothing is read.
pub fn lint(metadata: &Value, place: Option<Place>) -> Vec<String> {
    let entries = |field: &str| metadata[field].as_object().into_iter().flatten();
    let on = if place == Some(Place::Template) { " on the pod template" } else { "" };
    let labels = entries("labels").filter_map(|(name, _)| {
        let key = intended(name)?.filter(|key| key.name == name)?;
        Some(format!("{}{on} is a label, where it has no effect: make it an annotation", key.name))
    });
    let annotations = entries("annotations").filter_map(|(name, value)| {
        let shown = truncate(name, 320).escape_debug();
        Some(match intended(name)? {
            None => format!("{shown}{on} is not a known annotation: remove it"),
            Some(key) if key.name != name => {
                format!("{shown}{on} is not a known annotation: write {}", key.name)
            }
            // Written by a tool, and copied around by controllers.
            Some(Key { places: [], .. }) => return None,
            Some(key) if !place.is_some_and(|place| key.places.contains(&place)) => {
                let places: Vec<_> = key.places.iter().map(Place::to_string).collect();
                format!("{name}{on} has no effect there: move it to {}", places.join(" or "))
            }
            Some(_) if value.is_string() || value.is_null() => return None,
            Some(_) => {
                format!("{name}{on} is not a string, which Kubernetes refuses: put its value in quotes")
            }
        })
    });
    labels.chain(annotations).chain(wave::lint(metadata, place)).collect()
}

/// None if the name is someone else's; else the key that it most likely stands for, if any.
fn intended(name: &str) -> Option<Option<Key>> {
    if let Some(key) = keys().find(|key| key.name == name) {
        return Some(Some(key));
    }
    let name = truncate(name, 320).to_ascii_lowercase();
    let (prefix, word) = name.split_once('/').unwrap_or_else(|| name.rsplit_once('.').unwrap_or(("", &name)));
    let ours = |key: &Key| {
        key.name
            .split_once('/')
            .is_some_and(|(own, _)| prefix.contains(key.brand) || strsim::osa_distance(prefix, own) <= 2)
    };
    let distance = |key: &Key| {
        let (own_prefix, own_word) = key.name.split_once('/').unwrap_or_default();
        (strsim::osa_distance(word, own_word), strsim::osa_distance(prefix, own_prefix))
    };
    let nearest = keys().filter(ours).min_by_key(distance)?;
    let synonym =
        matches!(word, "enabled" | "enable" | "reload" | "restart").then(|| keys().find(ours)).flatten();
    Some(if distance(&nearest).0 <= 1 + word.len() / 4 { Some(nearest) } else { synonym })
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
