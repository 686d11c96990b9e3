//! A verdict, as someone comes to it who is not the operator.

use std::{collections::BTreeMap, fmt};

use crate::{
    decide::{Change, Facts, Verdict, approval},
    model::{KeyFilter, Policy, Reason, SourceRef, State, Status, Time, Warning, join_truncated},
    state::Workload,
};

pub struct WorkloadReport {
    pub workload: Workload,
    pub policy: Policy,
    /// None if the workload is not tracked.
    pub status: Option<Status>,
    pub change: Option<Change>,
    /// What would approve that change.
    pub approval: Option<String>,
    /// The tracked sources, and any other that is required and missing.
    pub sources: BTreeMap<SourceRef, Condition>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// With the keys that count and exist, and those that are required and do not.
    Present {
        keys: Vec<String>,
        lacking: Vec<String>,
        view: KeyFilter,
    },
    Missing,
    Ignored,
    Unreadable,
}

/// Something that the pods require, and that is not there.
pub enum MissingInput<'a> {
    Source(&'a SourceRef),
    Keys(&'a SourceRef, &'a [String]),
}

impl fmt::Display for MissingInput<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MissingInput::Source(name) => write!(f, "{name} does not exist"),
            MissingInput::Keys(name, keys) => write!(f, "{name} has no key {}", join_truncated(*keys)),
        }
    }
}

impl WorkloadReport {
    /// `written` tells when a source was last written, as far as the source itself shows.
    pub fn new(
        facts: &Facts,
        verdict: Verdict,
        written: impl Fn(&SourceRef) -> Option<Time>,
    ) -> WorkloadReport {
        let mut sources = BTreeMap::new();
        for (name, source) in &facts.sources {
            let present = source.latest.data.as_ref().map(|data| {
                let required = source.reference.into_iter().flat_map(|reference| reference.required_keys());
                Condition::Present {
                    keys: data.within(&source.view).map(|(key, _)| key.clone()).collect(),
                    lacking: required
                        .filter(|key| !data.digests.contains_key(*key))
                        .map(str::to_owned)
                        .collect(),
                    view: source.view.clone(),
                }
            });
            sources.insert(name.clone(), present.unwrap_or(Condition::Missing));
        }
        sources.extend(facts.ignored.iter().map(|name| (name.clone(), Condition::Ignored)));
        sources.extend(facts.absent.iter().map(|name| (name.clone(), Condition::Missing)));
        sources.extend(facts.unreadable.iter().map(|(name, _)| (name.clone(), Condition::Unreadable)));

        let drifts = verdict.change.iter().flat_map(|change| &change.drifts);
        let changed = drifts.filter_map(|drift| written(&drift.source)).min();
        let status =
            verdict.status.map(|status| with_record(facts, verdict.change.as_ref(), status, changed));
        WorkloadReport {
            workload: facts.workload.clone(),
            policy: facts.policy.clone(),
            status,
            approval: verdict
                .record
                .as_ref()
                .zip(verdict.change.as_ref())
                .map(|(record, change)| approval(record, change)),
            change: verdict.change,
            sources,
            warnings: verdict.warnings,
        }
    }

    pub fn tracks(&self, source: &SourceRef) -> bool {
        self.status.is_some()
            && self.sources.get(source).is_some_and(|condition| *condition != Condition::Ignored)
    }

    /// What keeps a new pod from starting.
    pub fn missing_inputs(&self) -> impl Iterator<Item = MissingInput<'_>> {
        self.sources.iter().filter_map(|(name, condition)| match condition {
            Condition::Missing => self
                .workload
                .references
                .get(name)
                .filter(|it| !it.is_optional())
                .map(|_| MissingInput::Source(name)),
            Condition::Present { lacking, .. } if !lacking.is_empty() => {
                Some(MissingInput::Keys(name, lacking))
            }
            _ => None,
        })
    }

    /// Whether all of its pods run the current values.
    pub fn has_landed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.state() == State::Fresh)
            && self.workload.rollout.is_settled()
    }
}

/// Holds that depend on the operator's flags, or on other workloads, are known only from the record.
fn with_record(facts: &Facts, change: Option<&Change>, status: Status, changed: Option<Time>) -> Status {
    let Some(record) = facts.workload.record.record() else {
        return match status.reason {
            Reason::UpToDate => {
                Status::new(Reason::Unrecorded, "no operator has recorded it yet; is freshen running?", None)
            }
            _ => Status { since: changed, ..status },
        };
    };
    let same_change =
        record.pending.as_ref().map(|pending| pending.change) == change.map(|change| change.digest);
    let approved = change.is_some_and(|change| facts.workload.approved == Some(approval(record, change)));
    let hold =
        record.hold.clone().filter(|hold| same_change && !(approved && hold.reason.yields_to_approval()));
    match (status.reason, hold) {
        (Reason::Queued | Reason::Finishing | Reason::Window | Reason::Notify, Some(hold))
            if hold.reason.is_gate() =>
        {
            hold
        }
        (Reason::Restarting | Reason::Deploying, Some(hold)) if hold.reason == Reason::RolloutFailed => hold,
        (reason, Some(hold)) if reason == hold.reason => status,
        _ if change.is_some() => {
            Status { since: record.pending.as_ref().map(|pending| pending.onset.at).or(changed), ..status }
        }
        (Reason::SourceMissing, _) => Status { since: None, ..status },
        _ => status,
    }
}
