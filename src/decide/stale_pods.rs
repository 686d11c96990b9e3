//! Which pods may have other values than the current ones.
//!
//! A pod counts as fresh only on evidence: the order of writes in etcd, or timestamps that the API server
//! set. When freshen learnt of an edit says only that the edit was no later, since a watch can lag by
//! minutes. Without evidence, a pod counts as stale, which at worst costs a restart.

use std::time::Duration;

use super::{Change, Drift, Facts, Need, ObservedRollout, StartedBy, change::KUBELET_LAG, decision::Notes};
use crate::{
    model::{Pod, PodSet, ResourceVersion, kinds::KindClass},
    state::{
        Record,
        record::{OldPods, OldPodsCause},
    },
};

/// One `kubectl apply` may write the workload first, and its source up to this much later.
const SAME_COMMAND: Duration = Duration::from_secs(5);

/// For a change that was made and reverted: whether any pod may have started in between.
pub fn any_started_on_reverted_values(facts: &Facts, record: &Record, change: &Change) -> Result<bool, Need> {
    for pod in facts.pods()? {
        for drift in &change.drifts {
            // What a pod has of a copy does not depend on when it started. The shield judges that.
            if record.shield.is_some() && pod.copies.contains_key(&drift.source) {
                continue;
            }
            // A pod without a node has read nothing yet.
            let started_after = pod.node.is_none() || pod.created > drift.last.at + KUBELET_LAG;
            if !started_after && !started_before(facts, pod, drift)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether the pod's containers are proven to have started before the first edit.
fn started_before(facts: &Facts, pod: &Pod, drift: &Drift) -> Result<bool, Need> {
    // Every start of a container is a write to its pod, and this pod has had none since the edit.
    if pod.version <= drift.unchanged_until && facts.shares_etcd()? {
        return Ok(true);
    }

    // A reload is as good as a start.
    let reloaded_on = pod.reloaded.as_ref().and_then(|reloaded| reloaded.sources.0.get(&drift.source));
    if reloaded_on.is_some_and(|version| *version >= drift.unchanged_until && *version < drift.last.version) {
        return Ok(false);
    }

    // The write may have been a label or a failed probe. The timestamps tell, if the edit has one.
    let Some(edited) = drift.first.written else { return Ok(false) };
    if pod.starts.iter().chain([&pod.created]).any(|start| *start + KUBELET_LAG >= edited) {
        return Ok(false);
    }
    // A start is stamped by the node's clock, which may be behind. So the pod is also compared with
    // itself as it was at the edit, for as long as the API server remembers that.
    let Some(pods_then) = facts.pods_as_of(drift.unchanged_until)? else {
        // After that, a container that has ever restarted may have done so on the passing values.
        return Ok(pod.health.last_exit.is_none());
    };
    Ok(pods_then.iter().any(|then| then.uid == pod.uid && then.starts == pod.starts))
}

/// The pods from before the change, if they may go without a restart by freshen: a rollout that is
/// under way may replace them, or there are none.
pub fn expected_to_go(facts: &Facts, change: &Change, notes: &mut Notes) -> Result<Option<OldPods>, Need> {
    let rollout = facts.workload.rollout;
    let last_edit = change.last();
    let old_pods = |version, pods: &[&Pod]| {
        let pods = PodSet::of(pods.iter().copied());
        Some(OldPods { change: change.digest, version, pods, cause: OldPodsCause::Deploy })
    };
    let last_rollout = if rollout.replacement.rolls() { facts.memory.last_rollout } else { None };

    // The rollout started after the edit, so every pod that it creates reads the new values. That can be
    // freshen's own restart for another source, if this source's watch was lagging.
    if let Some(started) = last_rollout {
        if started.earliest > last_edit.version && facts.shares_etcd()? {
            return Ok(old_pods(started.latest, &pods_as_of_or_now(facts, started.latest)?));
        }
        // With a second etcd, the order of the two writes is unknown. Following every pod that existed
        // when the edit was seen is safe whatever it was: if one outlasts the rollout, the restart follows.
        if started.started_by == StartedBy::Deploy
            && started.seen_at >= last_edit.at
            && !facts.shares_etcd()?
        {
            let mut pods = facts.pods()?;
            pods.retain(|pod| pod.created <= last_edit.at + KUBELET_LAG);
            return Ok(old_pods(last_edit.version, &pods));
        }
    }

    // An ordinary restart reads no pods. They are worth reading only if none may be running, or if a
    // deploy came just before the edit.
    let deploy = last_rollout.filter(|started| came_just_before(started, change));
    // For a custom kind, finding no pods may only mean that freshen does not recognise them.
    let recognises_pods =
        facts.workload.id.kind.class != KindClass::Custom && facts.workload.argo_rollout.is_none();
    let worth_reading = recognises_pods && rollout.observed && (rollout.available == 0 || deploy.is_some());
    let already_read = facts.fetched.past_pods.contains_key(&last_edit.version);
    if !(worth_reading || already_read) || facts.memory.needs_restart_for == Some(last_edit.version) {
        return Ok(None);
    }

    let readers = readers_of_old_values(facts, last_edit.version)?;
    // If the deploy has already started a pod on the old values, waiting for it would only lose time.
    let deploy_replaces_them = match deploy {
        Some(deploy) => facts.shares_etcd()? && readers.iter().all(|pod| pod.version < deploy.earliest),
        None => false,
    };
    if readers.is_empty() || deploy_replaces_them {
        return Ok(old_pods(last_edit.version, &readers));
    }
    notes.memory.needs_restart_for = Some(last_edit.version);
    Ok(None)
}

fn came_just_before(started: &ObservedRollout, change: &Change) -> bool {
    let last_edit = change.last();
    started.started_by == StartedBy::Deploy
        && last_edit.at.since(started.seen_at) <= SAME_COMMAND
        && started.completed.is_none_or(|completed| completed > last_edit.version)
}

/// The pods from before the change, for a workload whose pods are replaced one by one or by a person.
pub fn to_be_replaced(facts: &Facts, change: &Change) -> Result<OldPods, Need> {
    let version = change.last().version;
    let pods = PodSet::of(readers_of_old_values(facts, version)?);
    Ok(OldPods { change: change.digest, version, pods, cause: OldPodsCause::Manual })
}

/// Where the past cannot be listed, the present pods stand in for it. They include every stale one.
fn pods_as_of_or_now<'a>(facts: &Facts<'a>, version: ResourceVersion) -> Result<Vec<&'a Pod>, Need> {
    match facts.pods_as_of(version)? {
        Some(pods) => Ok(pods),
        None => facts.pods(),
    }
}

/// The pods that could have read a source before the edit at `version`.
fn readers_of_old_values<'a>(facts: &Facts<'a>, version: ResourceVersion) -> Result<Vec<&'a Pod>, Need> {
    let mut pods = pods_as_of_or_now(facts, version)?;
    pods.retain(|pod| {
        pod.has_started() || (pod.node.is_some() && !was_waiting_for_a_source(facts, pod, version))
    });
    Ok(pods)
}

/// Whether a missing source kept the pod from starting until `version`, which may be the edit that frees it.
fn was_waiting_for_a_source(facts: &Facts, pod: &Pod, version: ResourceVersion) -> bool {
    pod.references.iter().any(|reference| {
        let Some(source) = facts.sources.get(&reference.source) else { return false };
        let Some(before) = source.history.iter().rfind(|snapshot| snapshot.version < version) else {
            return false;
        };
        let data = before.data.as_ref();
        reference.blocks_the_pod(data) || (pod.containers == 1 && reference.is_blocked_by(data))
    })
}

/// What has become of the pods from before a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldPodsState {
    Gone,
    /// A rollout that may replace them is under way.
    BeingReplaced,
    /// They get no traffic any more, and their controller removes them in its own time.
    Retiring,
    Remaining,
}

pub fn state_of(
    facts: &Facts,
    old_pods: &OldPods,
    is_reloaded: impl Fn(&Pod) -> bool,
) -> Result<OldPodsState, Need> {
    if old_pods.pods.is_empty() {
        return Ok(OldPodsState::Gone);
    }
    let rollout = facts.workload.rollout;
    let is_rolling = rollout.replacement.rolls() && rollout.pause.is_none() && !rollout.is_replaced();
    // freshen's own evictions do not wait for a rollout, which may be one that was aborted for good.
    if is_rolling && old_pods.cause != OldPodsCause::Manual {
        return Ok(OldPodsState::BeingReplaced);
    }
    let mut remaining = facts.pods()?;
    remaining.retain(|pod| old_pods.pods.contains(pod) && !is_reloaded(pod));
    if remaining.is_empty() {
        Ok(OldPodsState::Gone)
    } else if remaining.iter().all(|pod| facts.workload.is_retiring(pod)) {
        Ok(OldPodsState::Retiring)
    } else {
        Ok(OldPodsState::Remaining)
    }
}
