//! A report as text that is safe to pass on.

use serde_json::{Value, json};

use super::report::Report;
use crate::{
    cluster::MANAGER,
    model::{Time, WorkloadId, escape_controls, truncate},
};

/// The API server refuses an Event whose note or instance is longer than these.
const MAX_EVENT_NOTE_BYTES: usize = 1024;
const MAX_EVENT_INSTANCE_BYTES: usize = 128;
/// An Event's name is its workload's name and a suffix, in at most 253 bytes.
const MAX_EVENT_PREFIX_BYTES: usize = 200;

/// What the log line, the Event and the notification about one report are all made from.
#[derive(Clone, Debug)]
pub struct Announcement {
    pub workload: WorkloadId,
    pub uid: String,
    pub reason: String,
    /// A note may quote what a tenant wrote, so its control characters are escaped.
    pub note: String,
    pub is_warning: bool,
    /// The change that this is about, and the field managers that wrote it.
    pub change: Option<String>,
    pub writers: Option<String>,
    pub time: Time,
}

impl Announcement {
    pub fn new(report: &Report, time: Time) -> Announcement {
        Announcement {
            workload: report.workload.clone(),
            uid: report.uid.clone(),
            reason: report.transition.reason(),
            note: escape_controls(&report.transition.note()).into_owned(),
            is_warning: report.transition.is_warning(),
            change: report.change.as_ref().map(|change| escape_controls(&change.sources).into_owned()),
            writers: report.change.as_ref().map(|change| escape_controls(&change.writers).into_owned()),
            time,
        }
    }

    pub fn log(&self) {
        let Announcement { workload, reason, note, .. } = self;
        let namespace = &workload.namespace;
        let (change, writers) = (self.change.as_deref(), self.writers.as_deref());
        if self.is_warning {
            tracing::warn!(%namespace, %workload, %reason, change, writers, "{note}");
        } else {
            tracing::info!(%namespace, %workload, %reason, change, writers, "{note}");
        }
    }

    /// Returns a new Event. kube's `Recorder` would fold it into a series, which keeps only the first
    /// note, so a second restart would be shown with the keys of the first.
    pub fn event(&self, instance: &str) -> Value {
        let workload = &self.workload;
        let prefix = truncate(&workload.name, MAX_EVENT_PREFIX_BYTES).trim_end_matches(['.', '-']);
        json!({
            "metadata": {"generateName": format!("{prefix}-")},
            "eventTime": format!("{:.6}", jiff::Timestamp::from(self.time)),
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "action": "Restart",
            "note": truncate(&self.note, MAX_EVENT_NOTE_BYTES),
            "regarding": {
                "apiVersion": workload.kind.api_version(),
                "kind": workload.kind.kind,
                "namespace": workload.namespace,
                "name": workload.name,
                "uid": self.uid,
            },
            "reportingController": MANAGER,
            "reportingInstance": truncate(instance, MAX_EVENT_INSTANCE_BYTES),
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::decide::Transition;
    use crate::model::{WarningReason, kinds};

    /// A warning about a Deployment in the namespace `shop`.
    pub fn warning(name: &str, note: &str) -> Announcement {
        let report = Report {
            workload: WorkloadId::new("shop", &kinds::DEPLOYMENT, name),
            uid: String::new(),
            transition: Transition::Warning(WarningReason::WriteFailed.with(note)),
            change: None,
        };
        Announcement::new(&report, Time::default())
    }

    #[test]
    fn an_event_has_no_control_character_and_fits_its_limit_once_escaped() {
        assert_eq!(warning("web", "a\x1b[2J\nb\u{9b}").event("")["note"], r"a\u{1b}[2J\nb\u{9b}");
        let long = warning("web", &"\x1b".repeat(1000)).event("");
        assert_eq!(long["note"].as_str().unwrap().len(), MAX_EVENT_NOTE_BYTES);
    }
}
