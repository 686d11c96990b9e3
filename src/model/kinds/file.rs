//! Rows that users add to the table of kinds.

use serde::Deserialize;

use super::{Kind, Ownership, row, status};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Row {
    group: String,
    version: String,
    kind: String,
    plural: String,
    /// The path of the pod template.
    template: Option<String>,
    /// A label of the pods that holds the workload's name, if the workload is not their controller.
    pod_label: Option<String>,
}

impl Row {
    /// The table lasts as long as the process, so the row's text is leaked.
    pub fn into_kind(self) -> Result<&'static Kind, String> {
        if !self.has_valid_names() {
            return Err(format!("the row of {:?} has a name that Kubernetes does not allow", self.kind));
        }
        let path = self.template.unwrap_or_else(|| "spec.template".into());
        let Some(template) = fields_under_spec(path.leak()) else {
            return Err(format!("the template of {} must be a path such as spec.template", self.kind));
        };
        let ownership = match self.pod_label {
            Some(label) => Ownership::Label(label.leak()),
            None => Ownership::Direct,
        };
        let defaults = row(
            self.group.leak(),
            self.version.leak(),
            self.kind.leak(),
            self.plural.leak(),
            status::generic::by_convention,
        );
        Ok(Box::leak(Box::new(Kind { template: template.leak(), ownership, ..defaults })))
    }

    /// The names become parts of URLs and selectors, so they must not contain their separators.
    fn has_valid_names(&self) -> bool {
        is_name(&self.group, ".-")
            && [&self.version, &self.kind, &self.plural].iter().all(|name| is_name(name, "-"))
            && self.pod_label.as_ref().is_none_or(|label| is_name(label, "./-_"))
    }
}

/// Splits `spec.worker.pod` into `worker` and `pod`.
fn fields_under_spec(path: &str) -> Option<Vec<&str>> {
    let fields: Vec<_> = path.trim_start_matches('.').strip_prefix("spec.")?.split('.').collect();
    if fields.iter().all(|field| is_name(field, "-_")) { Some(fields) } else { None }
}

/// Whether `text` is not empty, and has only letters, digits and the given `punctuation`.
fn is_name(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
