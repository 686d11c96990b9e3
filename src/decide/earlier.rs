//! Changes that reach the pods without freshen, or fail to despite it. Each such case comes down to
//! one question: is any pod from before the change left?

use std::{sync::Arc, time::Duration};

use super::{Change, Deploy, Facts, Need, Phase};
use crate::{
    model::{
        Pod, PodSet, ResourceVersion,
        kinds::{self, KindClass},
    },
    state::{
        CanaryStage, Record,
        record::{Cause, Earlier, Entry, Pending, Restart, Stored},
    },
};

/// One `kubectl apply` may write the workload first and its source just after.
const SAME_COMMAND: Duration = Duration::from_secs(5);

/// An undo that no one saw may have put an older record back. That can only matter where a source
/// has moved on from the record.
pub fn recall(facts: &Facts, record: &Record) -> Result<(), Need> {
    let moved = |(name, entry): (_, &Entry)| {
        facts
            .sources
            .get(name)
            .is_some_and(|source| source.latest.unseen && source.latest.version > entry.version)
    };
    let copied = *facts.workload.id.kind == kinds::DEPLOYMENT;
    if copied && !facts.memory.recalled && record.sources.iter().any(moved) {
        Err(Need::CopiedRecord)
    } else {
        Ok(())
    }
}

/// If freshen's last restart was undone while earlier pods remained, its change is pending again.
pub fn notice_undo(facts: &Facts, record: &mut Record) -> Result<(), Need> {
    let workload = facts.workload;
    let ended = |restart: &Restart| restart.evicting && workload.progress.is_none();
    let Some(restart) =
        record.restart.as_mut().filter(|restart| restart.checksum != workload.checksum || ended(restart))
    else {
        return Ok(());
    };
    let restart = Arc::make_mut(restart);
    if restart.pods.is_some() && !ended(restart) {
        // The template plays no part in a pod-by-pod restart.
        restart.checksum.clone_from(&workload.checksum);
        return Ok(());
    }
    let cut_short = restart.evicting || facts.memory.restart <= Phase::Replacing && !restart.from.is_empty();
    restart.evicting = false;
    let remaining: Vec<_> =
        if cut_short { facts.pods()?.filter(|pod| restart.came_after(pod)).collect() } else { Vec::new() };
    if let Some(trial) = record.trial.as_mut().filter(|trial| trial.is_open() && !remaining.is_empty()) {
        trial.stage = CanaryStage::Failed;
    }
    if !remaining.is_empty() {
        let pods = PodSet::of(remaining.clone());
        let cause = if restart.pods.is_some() && remaining.iter().all(|pod| workload.rollout.keeps(pod)) {
            Cause::Partition
        } else if workload.record == Stored::Absent && !restart.repeat {
            Cause::Replaced
        } else {
            Cause::Undone
        };
        let later = record.pending.take().into_iter().flat_map(|pending| pending.sources);
        record.pending = Some(Pending {
            change: restart.change,
            onset: restart.onset,
            sources: restart.from.keys().cloned().chain(later).collect(),
            earlier: Some(Earlier { change: restart.change, version: workload.version, pods, cause }),
        });
        record.sources.extend(std::mem::take(&mut restart.from));
    }
    restart.from.clear();
    restart.checksum.clone_from(&workload.checksum);
    Ok(())
}

/// The pods from before the change, if something other than a restart may do away with them.
pub fn to_follow(facts: &Facts, change: &Change) -> Result<Option<Earlier>, Need> {
    let rollout = facts.workload.rollout;
    let last = change.last();
    let earlier = |version, pods| Earlier { change: change.digest, version, pods, cause: Cause::Deploy };
    let deploy = facts.memory.deploy.filter(|_| rollout.replacement.rolls());
    if let Some(deploy) = deploy.filter(|deploy| deploy.at_least > last.version) {
        return Ok(Some(earlier(deploy.at_most, PodSet::of(facts.pods_at(deploy.at_most)?))));
    }

    let just_before = |deploy: &Deploy| {
        last.at.since(deploy.at) <= SAME_COMMAND && deploy.completed.is_none_or(|done| done > last.version)
    };
    let deploy = deploy.filter(just_before);
    // Of a custom kind, finding no pods may only mean that they were not recognised.
    let known = facts.workload.id.kind.class != KindClass::Custom && facts.workload.argo_rollout.is_none();
    let worth_asking = known && rollout.observed && (rollout.available == 0 || deploy.is_some());
    if !worth_asking && facts.pods_at(last.version).is_err() {
        return Ok(None);
    }
    let mut readers = facts.pods_at(last.version)?.filter(|pod| could_have_read(facts, pod, last.version));
    let pods = PodSet::of(readers.clone());
    // Once the rollout has started a pod on the old values, waiting for it would only lose time.
    let carried = deploy.is_some_and(|deploy| readers.all(|pod| pod.version < deploy.at_least));
    Ok((pods.is_empty() || carried).then(|| earlier(last.version, pods)))
}

/// The pods from before the change, for when no rollout is going to replace them.
pub fn to_leave(facts: &Facts, change: &Change) -> Result<Earlier, Need> {
    let version = change.last().version;
    let pods = PodSet::of(facts.pods_at(version)?.filter(|pod| could_have_read(facts, pod, version)));
    Ok(Earlier { change: change.digest, version, pods, cause: Cause::Manual })
}

pub enum Fate {
    Gone,
    /// A rollout that may replace them is under way.
    Leaving,
    Remaining,
}

pub fn fate(facts: &Facts, earlier: &Earlier) -> Result<Fate, Need> {
    let rollout = facts.workload.rollout;
    let rolling = rollout.replacement.rolls() && rollout.pause.is_none() && !rollout.is_replaced();
    Ok(match earlier.pods.is_empty() {
        true => Fate::Gone,
        false if rolling => Fate::Leaving,
        false if facts.pods()?.any(|pod| earlier.pods.contains(pod)) => Fate::Remaining,
        false => Fate::Gone,
    })
}

/// False for a pod that had no node yet, or that a missing source was still holding back.
fn could_have_read(facts: &Facts, pod: &Pod, at: ResourceVersion) -> bool {
    let held_back = pod.references.iter().any(|reference| {
        let history = facts.sources.get(&reference.source).map_or(&[][..], |source| source.history);
        // The edit at `at` itself may be the one that sets the pod free.
        history.iter().rfind(|snapshot| snapshot.version < at).is_some_and(|snapshot| {
            let data = snapshot.data.as_ref();
            reference.blocks_the_pod(data) || pod.containers == 1 && reference.is_blocked_by(data)
        })
    });
    pod.has_started() || pod.node.is_some() && !held_back
}
