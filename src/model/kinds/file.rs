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
    /// A label of the pods that holds the workload's name, if it is not their controller.
    pod_label: Option<String>,
}

impl Row {
    /// The table lasts as long as the process, so the row's text is never freed.
    pub fn into_kind(self) -> Result<&'static Kind, String> {
        let spelt = |text: &str, others: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let names = spelt(&self.group, ".-")
            && [&self.version, &self.kind, &self.plural].iter().all(|name| spelt(name, "-"));
        if !names || !self.pod_label.as_ref().is_none_or(|label| spelt(label, "./-_")) {
            return Err(format!("the row of {:?} has a name that Kubernetes does not allow", self.kind));
        }
        let path = self.template.unwrap_or_else(|| "spec.template".into()).leak().trim_start_matches('.');
        let fields = path.strip_prefix("spec.").map(|rest| rest.split('.').collect::<Vec<_>>());
        let fields = fields.filter(|fields| fields.iter().all(|field| spelt(field, "-_")));
        let template = fields
            .ok_or_else(|| format!("the template of {} must be a path such as spec.template", self.kind))?
            .leak();
        let ownership = self.pod_label.map_or(Ownership::Direct, |label| Ownership::Label(label.leak()));
        let row = row(
            self.group.leak(),
            self.version.leak(),
            self.kind.leak(),
            self.plural.leak(),
            status::generic::by_convention,
        );
        Ok(Box::leak(Box::new(Kind { template, ownership, ..row })))
    }
}
