//! What a reload does next. It follows from the pods alone, so any process can go on with a run.

use std::time::Duration;

use crate::{
    model::{Pod, PodSet, Time},
    state::ReloadRun,
};

/// A reloaded pod has to stay healthy for this long before the next ones follow. A kubelet reports an
/// exit within about two seconds.
const OBSERVATION: Duration = Duration::from_secs(3);
/// Each pod of a batch takes a connection to the API server.
const MAX_BATCH: usize = 32;

#[derive(Debug)]
pub enum ReloadMove<'a> {
    /// Reload these at the same time.
    Reload(Vec<&'a Pod>),
    /// The pods that were reloaded last are being watched until this time.
    Observe(Time),
    /// A pod is in the way, and may come back by itself.
    Wait(String),
    Fail(String),
    /// Every pod that needs it has been reloaded. These are still there.
    Finish(Vec<&'a Pod>),
}

/// `old_pods` are those from before the change. A pod that started after it needs nothing.
pub fn next_reload_move<'a>(
    run: &ReloadRun,
    old_pods: &PodSet,
    pods: &'a [Pod],
    now: Time,
) -> ReloadMove<'a> {
    let live = || pods.iter().filter(|pod| !pod.terminating);
    let old = || live().filter(|pod| old_pods.contains(pod));
    let (done, mut remaining): (Vec<_>, Vec<_>) = old().partition(|pod| run.has_reloaded(pod));
    let excused = run.unready as usize;

    if let Some(cause) = done.iter().find_map(|pod| harm_of_reload(pod)) {
        return ReloadMove::Fail(cause);
    }
    // A container that has started on the new files and keeps crashing says as much as a refusal.
    // One of a later deploy says nothing about them.
    let has_old_template = |pod: &&Pod| old().any(|old| old.revision() == pod.revision());
    let mut crashes: Vec<_> = live()
        .filter(|pod| pod.failing.is_some())
        .filter(has_old_template)
        .filter_map(Pod::failure)
        .collect();
    if crashes.len() > excused
        && let Some(cause) = crashes.pop()
    {
        return ReloadMove::Fail(cause);
    }
    // A time in the future is forged, and would hold the run up for ever.
    let times = done.iter().filter_map(|pod| Some(pod.reloaded.as_ref()?.at));
    if let Some(last) = times.filter(|at| *at <= now + OBSERVATION).max()
        && now < last + OBSERVATION
    {
        return ReloadMove::Observe(last + OBSERVATION);
    }
    let unready: Vec<_> = old().filter(|pod| pod.ready_since.is_none() && pod.kubelet_answers).collect();
    if unready.len() > excused
        && let Some(pod) = unready.last()
    {
        return ReloadMove::Wait(format!("pod {} is not Ready", pod.name));
    }

    // Unlike an evicted pod, one on a dead node would come back with the old values.
    let dead_node = remaining.iter().find_map(|pod| pod.dead_node_message(now));
    remaining.retain(|pod| !pod.is_on_dead_node(now));
    if remaining.is_empty() {
        return dead_node.map_or(ReloadMove::Finish(done), ReloadMove::Wait);
    }
    // Only a Ready pod can show that the files do harm, so the first is one of those.
    remaining.sort_by_key(|pod| (pod.ready_since.is_none(), &pod.name));
    remaining.truncate((done.len() + 1).min(MAX_BATCH));
    ReloadMove::Reload(remaining)
}

fn harm_of_reload(pod: &Pod) -> Option<String> {
    let before = pod.reloaded.as_ref()?;
    if !before.ready || !pod.kubelet_answers {
        return None;
    }
    if pod.health.restarts > before.restarts {
        // A container that restarts later has another cause, and shows whether it can start on the new files.
        let exit = pod.health.last_exit.as_ref().filter(|exit| exit.at <= before.at + 2 * OBSERVATION)?;
        return Some(format!("container {} of pod {} exited after its reload", exit.container, pod.name));
    }
    // A readiness probe can take half a minute to fail, so this counts for as long as the run lasts.
    let has_exited_later =
        pod.health.last_exit.as_ref().is_some_and(|exit| exit.at > before.at + 2 * OBSERVATION);
    if pod.ready_since.is_none() && !has_exited_later {
        return Some(format!("pod {} lost its readiness after its reload", pod.name));
    }
    None
}
