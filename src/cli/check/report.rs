//! What `freshen check` prints: findings, which are mistakes, and suggestions, which are only advice.

use serde::Serialize;

use super::ObjectFindings;
use crate::cli::output::Table;

#[derive(Serialize)]
pub struct ObjectReport {
    #[serde(flatten)]
    pub object: ObjectFindings,
    /// These never change the exit status.
    pub suggestions: Vec<String>,
}

impl From<ObjectFindings> for ObjectReport {
    fn from(object: ObjectFindings) -> ObjectReport {
        ObjectReport { object, suggestions: Vec::new() }
    }
}

impl ObjectReport {
    pub fn new(namespace: &str, kind: &str, name: &str, location: Option<String>) -> ObjectReport {
        let [namespace, kind, name] = [namespace, kind, name].map(str::to_owned);
        ObjectFindings { kind, namespace, name, location, findings: Vec::new() }.into()
    }

    pub fn is_empty(&self) -> bool {
        self.object.findings.is_empty() && self.suggestions.is_empty()
    }
}

/// A table of findings and one of suggestions. Either is left out if it has no row.
pub fn tables(reports: &[ObjectReport], all_namespaces: bool) -> String {
    let mut tables = vec![
        table(reports, all_namespaces, "FINDING", |report| &report.object.findings),
        table(reports, all_namespaces, "SUGGESTION", |report| &report.suggestions),
    ];
    tables.retain(|table| !table.is_empty());
    tables.join("\n")
}

fn table(
    reports: &[ObjectReport],
    all_namespaces: bool,
    heading: &str,
    lines_of: fn(&ObjectReport) -> &[String],
) -> String {
    let Some(first) = reports.iter().find(|report| !lines_of(report).is_empty()) else {
        return String::new();
    };
    let headings: &[&str] = match first.object.location {
        Some(_) => &["FILE", "OBJECT", heading],
        None => &["OBJECT", heading],
    };
    let mut table = Table::new(all_namespaces, headings);
    for report in reports {
        let object = &report.object;
        let name = format!("{}/{}", object.kind.to_ascii_lowercase(), object.name);
        for line in lines_of(report) {
            match &object.location {
                Some(location) => table.row(&object.namespace, &[location, &name, line]),
                None => table.row(&object.namespace, &[&name, line]),
            }
        }
    }
    table.finish()
}
