//! The kubelets. A container reads its sources when it starts, and keeps those values.
//!
//! It crashes if its image is `crash` or a value begins so, and never turns Ready with `unready`. With
//! `hang` it does not even exit, so only a new pod gets it out of that. With `exit-35` it is Ready, and exits
//! 35 seconds after each start. With `fade-35` it loses its readiness then.

use std::time::Duration;

use jiff::SignedDuration;

use super::{
    pod::{Outcome, Pod, Run},
    sources::{self, Values},
    store::{Store, timestamp},
};

/// A kubelet reports CrashLoopBackOff from about the third exit.
const RESTARTS_BEFORE_BACK_OFF: u32 = 2;

#[derive(Clone, Copy, Default)]
pub struct Node {
    /// Its kubelet neither starts nor stops pods.
    pub dead: bool,
    /// How far its clock is ahead.
    pub clock_error: SignedDuration,
}

pub fn sync(pods: &mut Vec<Pod>, nodes: &[Node], store: &mut Store) {
    pods.retain_mut(|pod| {
        let node = nodes[pod.node];
        if node.dead {
            if pod.run.is_some() && pod.node_lost.is_none() {
                pod.node_lost = Some(store.now);
                pod.publish(store);
            }
        } else if pod.deleted.is_some() {
            store.delete(&pod.key);
            return false;
        } else if let Some(run) = &mut pod.run
            && let Some((_, outcome)) = run.turns.take_if(|(time, _)| *time <= store.now)
        {
            run.outcome = outcome;
            run.turned_at = Some(timestamp(store.now) + node.clock_error);
            if outcome == Outcome::Exited {
                pod.exited_at = Some(timestamp(store.now) + node.clock_error);
            }
            pod.publish(store);
        } else if !pod.is_ready() && pod.outcome() != Some(Outcome::Hung) && !pod.is_unschedulable {
            try_to_start(pod, node, store);
        }
        true
    });
}

/// A container that is not Ready is restarted all the time. That shows only when it reads other values,
/// so that a cluster with a broken pod still comes to rest.
fn try_to_start(pod: &mut Pod, node: Node, store: &mut Store) {
    pod.accepted_at.get_or_insert(timestamp(store.now) + node.clock_error);
    match sources::read(store, &pod.key.namespace, &pod.manifest["spec"]) {
        Ok(values) => {
            if pod.run.as_ref().is_none_or(|run| run.values != values || run.outcome == Outcome::Exited) {
                start(pod, values, node, store);
            }
        }
        Err(missing) => {
            if pod.run.is_none() && pod.missing_source.is_none() {
                pod.missing_source = Some(missing);
                pod.publish(store);
            }
        }
    }
}

pub fn start(pod: &mut Pod, values: Values, node: Node, store: &mut Store) {
    let reads = |wanted: &str| values.values().any(|value| value.starts_with(wanted));
    let after = |prefix: &str| {
        let seconds =
            values.values().find_map(|value| value.strip_prefix(prefix)?.split('-').next()?.parse().ok())?;
        Some(store.now + Duration::from_secs(seconds))
    };
    let exits_at = after("exit-");
    let turns =
        exits_at.map(|time| (time, Outcome::Exited)).or(after("fade-").map(|time| (time, Outcome::Unready)));
    let is_backed_off = exits_at.is_some() && pod.restart_count >= RESTARTS_BEFORE_BACK_OFF;
    let outcome =
        if reads("crash") || is_backed_off || pod.manifest["spec"]["containers"][0]["image"] == "crash" {
            Outcome::Crashing
        } else if reads("unready") {
            Outcome::Unready
        } else if reads("hang") {
            Outcome::Hung
        } else {
            Outcome::Ready
        };
    if let Some(previous) = &pod.run {
        pod.previous_start = Some(previous.started_at);
        pod.restart_count += 1;
    }
    if outcome == Outcome::Crashing {
        pod.restart_count += RESTARTS_BEFORE_BACK_OFF;
    }
    let turns = if outcome == Outcome::Ready { turns } else { None };
    pod.run = Some(Run {
        started_at: timestamp(store.now) + node.clock_error,
        files: values.clone(),
        values,
        outcome,
        turns,
        turned_at: None,
    });
    pod.publish(store);
}
