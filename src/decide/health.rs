//! Judges pods: which are ill, which were so before a restart, and what else can be in a rollout's way.

use std::time::Duration;

use super::{Change, Facts, Need};
use crate::{
    model::{Pod, Time, kinds::KindClass},
    state::{BakeStart, record::Restart},
};

/// The kubelet forgets a container's crashes once it has run for this long, and so does freshen.
pub const CRASH_MEMORY: Duration = Duration::from_secs(600);
/// A pod's times are in whole seconds, and freshen's clock follows the API server's only to a second.
const TIME_MARGIN: Duration = Duration::from_secs(2);
/// A pod may wait this long for room, an image or its creation before that counts as an obstacle.
pub const OBSTACLE_GRACE: Duration = Duration::from_secs(30);

/// Whether the restart made this pod, or the workload's controller has made it from the same template since.
pub fn is_from_restart(facts: &Facts, restart: &Restart, pod: &Pod) -> bool {
    let has_new_template = restart.pods.is_some() || pod.checksum == facts.workload.checksum;
    has_new_template && !restart.replaces(pod)
}

/// How the pod has crashed since `since`, if it has.
pub fn crash(pod: &Pod, since: Time) -> Option<String> {
    if let Some(exit) = pod.health.last_exit.as_ref().filter(|exit| exit.at > since) {
        let what = if exit.was_out_of_memory { "was killed for lack of memory" } else { "has exited" };
        return Some(format!("container {} of pod {} {what}", exit.container, pod.name));
    }
    pod.failure()
}

/// Which losses of readiness count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    /// Also one that the pod has recovered from.
    AnyLoss,
    /// Only that of a pod that is not Ready now.
    PresentLoss,
    Ignored,
}

/// The first sign of ill health since `start`, beyond what the workload showed before the restart.
pub fn new_symptom(
    restart: &Restart,
    pods: &[&Pod],
    start: BakeStart,
    readiness: Readiness,
) -> Option<String> {
    let mut crashes = Vec::new();
    let mut not_ready = Vec::new();
    for pod in pods {
        if let Some(cause) = crash(pod, start.at) {
            crashes.push(cause);
        } else if existed_at(pod, start) && has_lost_readiness(pod, start.at, readiness) {
            not_ready.push(format!("pod {} has lost its readiness", pod.name));
        }
    }
    let ailing_before = restart.ailing_before as usize;
    if crashes.len() > ailing_before {
        return crashes.pop();
    }
    if crashes.len() + not_ready.len() > ailing_before.max(start.unavailable as usize) {
        return not_ready.pop();
    }
    None
}

/// A pod that was created later, by a scale-up or after an eviction, may simply be starting.
pub fn existed_at(pod: &Pod, start: BakeStart) -> bool {
    pod.created <= start.at && pod.health.obstacle.is_none()
}

fn has_lost_readiness(pod: &Pod, since: Time, readiness: Readiness) -> bool {
    match (readiness, pod.health.ready_at) {
        (Readiness::Ignored, _) | (Readiness::PresentLoss, Some(_)) => false,
        (Readiness::AnyLoss | Readiness::PresentLoss, None) => true,
        (Readiness::AnyLoss, Some(ready_at)) => ready_at > since + TIME_MARGIN,
    }
}

pub fn lately_lost_a_pod(facts: &Facts, now: Time) -> bool {
    facts.memory.dipped_at.is_some_and(|at| now.since(at) < CRASH_MEMORY)
}

/// How many pods have lately been crashing or losing their readiness, on the values from before `change`.
/// As many may do so after the restart without failing it.
pub fn count_ailing(facts: &Facts, change: &Change, now: Time) -> Result<u32, Need> {
    let rollout = facts.workload.rollout;
    let lately = now - CRASH_MEMORY;
    let mut count = 0;
    for pod in facts.pods()? {
        // A pod from after the edit has the new values unless it reads copies, and shows nothing about the old ones.
        if pod.created > change.first.at && pod.copies.is_empty() {
            continue;
        }
        // A deploy is stuck on a crashing image, and every pod of the restart will have that image.
        if pod.failing.is_some() && !rollout.is_replaced() {
            return Ok(rollout.desired);
        }
        let has_flapped =
            pod.health.ready_at.is_some_and(|at| at > lately && at > pod.created + CRASH_MEMORY);
        if has_flapped || crash(pod, lately).is_some() {
            count += 1;
        }
    }
    Ok(count)
}

/// What keeps a rollout that stands still from going on, if it is not the configuration.
pub fn obstacle(facts: &Facts, live_pods: &[&Pod], new_pods: &[&Pod], now: Time) -> Option<String> {
    let workload = facts.workload;
    // While a new pod runs and is not Ready, that pod may be the cause.
    if new_pods.iter().any(|pod| pod.ready_since.is_none() && pod.health.obstacle.is_none()) {
        return None;
    }
    if let Some(explanation) = new_pods.iter().find_map(|pod| pod.obstacle()) {
        return Some(explanation);
    }
    if let Some(cause) = &workload.creation_error {
        return Some(format!("its next pod cannot be created ({cause})"));
    }

    // A StatefulSet or DaemonSet reports a refused pod only in an Event. But if nothing is wrong with any
    // pod that it has, then the one that it does not have is the cause.
    let available_after = OBSTACLE_GRACE + Duration::from_secs(workload.rollout.min_ready_seconds.into());
    let is_well = |pod: &&Pod| {
        let has_stayed_ready = pod.health.ready_at.is_some_and(|at| at + available_after <= now);
        has_stayed_ready && pod.deletion_deadline.is_none()
    };
    let is_built_in = workload.id.kind.class != KindClass::Custom && workload.argo_rollout.is_none();
    if is_built_in && workload.rollout.observed && live_pods.iter().all(is_well) {
        return Some(POD_NOT_CREATED.into());
    }
    None
}

pub const POD_NOT_CREATED: &str = "its next pod has not been created, as when a quota or an admission policy refuses it; see the workload's Events";
