//! Label and field selectors, without the set-based operators, which no test's workload uses.

use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    /// The path from the object to the label or the field.
    path: Vec<String>,
    /// The value to compare with, or none to ask only whether there is one.
    value: Option<String>,
    negated: bool,
}

impl Selector {
    pub fn add_labels(&mut self, selector: &str) {
        self.add(selector, |label| vec!["metadata".into(), "labels".into(), label.into()]);
    }

    pub fn add_fields(&mut self, selector: &str) {
        self.add(selector, |field| field.split('.').map(String::from).collect());
    }

    fn add(&mut self, selector: &str, path: fn(&str) -> Vec<String>) {
        assert!(!selector.contains(['(', '\\']), "the fake cluster cannot read the selector {selector}");
        for term in selector.split(',').filter(|term| !term.is_empty()) {
            let (name, value) = match term.split_once('=') {
                Some((name, value)) => (name, Some(value.trim_start_matches('=').into())),
                None => (term, None),
            };
            self.0.push(Requirement {
                path: path(name.trim_matches('!')),
                value,
                negated: name.contains('!'),
            });
        }
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|requirement| {
            let found = requirement.path.iter().fold(object, |value, field| &value[field]).as_str();
            let holds = match &requirement.value {
                Some(value) => found == Some(value),
                None => found.is_some(),
            };
            holds != requirement.negated
        })
    }
}
