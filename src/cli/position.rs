//! A workload's place in the order, as `status`, `explain` and `plan` print it.

use serde::Serialize;

use super::output::Identity;
use crate::{
    model::{CanaryPreference, Reason, join_truncated, show_duration},
    view::{Waits, WorkloadReport},
};

/// A table has these columns only if one of its rows has something to show in them.
pub const HEADINGS: [&str; 2] = ["ORDER", "WAITS FOR"];

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    order: Settings,
    waits_for: Vec<Predecessor>,
    /// It waits for more workloads than `waits_for` names.
    waits_for_more: bool,
    #[serde(skip)]
    pub is_worth_showing: bool,
}

/// What the annotations say. `None` leaves the choice to the operator.
#[derive(Clone, PartialEq, Serialize)]
struct Settings {
    wave: i32,
    after: Vec<String>,
    canary: Option<bool>,
    bake: Option<String>,
    /// `wave` or `after` cannot be read.
    unreadable: bool,
}

#[derive(Clone, PartialEq, Serialize)]
struct Predecessor {
    #[serde(flatten)]
    identity: Identity,
    reason: Reason,
    wave: i32,
    #[serde(skip)]
    text: String,
}

impl Position {
    pub fn new(report: &WorkloadReport, waits: &Waits) -> Position {
        let waits_for = waits.of(report);
        let mut predecessors = Vec::new();
        for other in waits_for.predecessors {
            let mut text = other.id.to_string();
            if other.id.namespace != report.workload.id.namespace {
                text += &format!(" in {}", other.id.namespace);
            }
            if other.reason == Reason::Wave {
                text += &format!(" (wave {})", other.wave);
            }
            let identity = Identity::from(&other.id);
            predecessors.push(Predecessor { identity, reason: other.reason, wave: other.wave, text });
        }

        let order = &report.policy.order;
        let settings = Settings {
            wave: order.wave,
            after: order.after.iter().map(ToString::to_string).collect(),
            canary: match order.canary {
                CanaryPreference::Preferred => Some(true),
                CanaryPreference::Never => Some(false),
                CanaryPreference::Unset => None,
            },
            bake: report.policy.bake.map(show_duration),
            unreadable: order.is_unreadable,
        };
        let is_worth_showing = order.is_set() || settings.bake.is_some() || !predecessors.is_empty();
        Position {
            order: settings,
            waits_for: predecessors,
            waits_for_more: waits_for.is_truncated,
            is_worth_showing,
        }
    }

    /// The cells under [`HEADINGS`].
    pub fn cells(&self) -> [String; 2] {
        [self.order.to_string(), self.describe_predecessors()]
    }

    fn describe_predecessors(&self) -> String {
        let mut names = self.waits_for.iter().map(|other| other.text.as_str());
        if self.waits_for_more {
            return format!("{} and many more", names.next().unwrap_or_default());
        }
        join_truncated(names)
    }
}

impl std::fmt::Display for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts = Vec::new();
        if self.unreadable {
            parts.push("unreadable".to_owned());
        }
        if self.wave != 0 {
            parts.push(format!("wave {}", self.wave));
        }
        if !self.after.is_empty() {
            parts.push(format!("after {}", join_truncated(&self.after)));
        }
        match self.canary {
            Some(true) => parts.push("preferred as canary".into()),
            Some(false) => parts.push("never the canary".into()),
            None => {}
        }
        if let Some(bake) = &self.bake {
            parts.push(format!("bake {bake}"));
        }
        f.write_str(&parts.join("; "))
    }
}
