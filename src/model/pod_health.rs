//! What a pod's status shows of its containers' health, and of what keeps it from running at all.

use serde::Deserialize;
use serde_json::Value;

use super::{
    Object, Time,
    object::{items, text},
    truncate,
};

const MAX_MESSAGE_BYTES: usize = 300;

/// The times are by the API server's clock, whatever the node's says.
#[derive(Clone, Debug, Default)]
pub struct PodHealth {
    /// The last time that a container ended, or was started again.
    pub last_exit: Option<ContainerExit>,
    /// How often its containers have restarted, all together.
    pub restarts: u32,
    /// When the pod last turned Ready, if it is Ready.
    pub ready_at: Option<Time>,
    /// Since when the pod has not been Ready, if it is not.
    pub unready_at: Option<Time>,
    /// Why the pod cannot run, if no configuration can be the cause. It continues "pod NAME".
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ContainerExit {
    pub container: String,
    pub at: Time,
    pub was_out_of_memory: bool,
}

impl PodHealth {
    /// `on_node_since` is when the API server bound the pod, and `ready_since` is by the node's clock.
    pub(super) fn of(pod: &Object, on_node_since: Time, ready_since: Option<Time>) -> PodHealth {
        // The kubelet stamps `startTime` as it accepts the pod, which shows how far its clock is off.
        let accepted = time(&pod.status["startTime"]);
        let to_api_clock = |at: Time| accepted.map_or(at, |accepted| on_node_since + at.since(accepted));

        // An init container ends by design, so it counts only if it was started again, as a sidecar is.
        let restarted_init =
            items(&pod.status["initContainerStatuses"]).iter().filter(|it| has_restarted(it));
        let statuses = items(&pod.status["containerStatuses"]).iter().chain(restarted_init);
        let counts = statuses.clone().filter_map(|status| u32::deserialize(&status["restartCount"]).ok());
        let restarts = counts.fold(0, u32::saturating_add);
        let last_exit = statuses.filter_map(last_exit).max_by_key(|exit| exit.at);
        let ready = pod.condition("Ready");
        let unready_since = if ready_since.is_none() { time(&ready["lastTransitionTime"]) } else { None };
        PodHealth {
            last_exit: last_exit.map(|exit| ContainerExit { at: to_api_clock(exit.at), ..exit }),
            restarts,
            ready_at: ready_since.map(to_api_clock),
            unready_at: unready_since.map(to_api_clock),
            obstacle: obstacle(pod),
        }
    }
}

fn time(value: &Value) -> Option<Time> {
    Time::deserialize(value).ok()
}

fn has_restarted(container_status: &Value) -> bool {
    container_status["restartCount"].as_u64().is_some_and(|count| count > 0)
}

fn last_exit(container_status: &Value) -> Option<ContainerExit> {
    let state = &container_status["state"];
    let ended = state.get("terminated").unwrap_or(&container_status["lastState"]["terminated"]);
    let mut at = time(&ended["finishedAt"]);
    if has_restarted(container_status) {
        at = at.max(time(&state["running"]["startedAt"]));
    }
    Some(ContainerExit {
        container: text(&container_status["name"]).to_owned(),
        at: at?,
        was_out_of_memory: ended["reason"] == "OOMKilled",
    })
}

fn obstacle(pod: &Object) -> Option<String> {
    let scheduled = pod.condition("PodScheduled");
    if scheduled["status"] == "False" {
        let message = truncate(text(&scheduled["message"]), MAX_MESSAGE_BYTES);
        return Some(format!("cannot be scheduled ({message})"));
    }
    let mut statuses =
        items(&pod.status["initContainerStatuses"]).iter().chain(items(&pod.status["containerStatuses"]));
    let lacks_image = |status: &Value| {
        matches!(text(&status["state"]["waiting"]["reason"]), "ErrImagePull" | "ImagePullBackOff")
    };
    if statuses.any(lacks_image) {
        return Some("cannot pull its image".into());
    }
    None
}

/// Why the workload's controller cannot create a pod, as when a quota is used up. Only some kinds say.
pub(super) fn creation_error(workload: &Object) -> Option<Box<str>> {
    // The second is OpenKruise's name for the same condition.
    let conditions = ["ReplicaFailure", "FailedScale"].map(|name| workload.condition(name));
    let failure = conditions.into_iter().find(|condition| condition["status"] == "True")?;
    let message = text(&failure["message"]);
    // Each try names another pod, and a message that changes would be reported again.
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    Some(truncate(cause, MAX_MESSAGE_BYTES).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(clock: &str) -> Time {
        time(&json!(format!("2026-01-05T{clock}Z"))).unwrap()
    }

    #[test]
    fn a_restart_is_dated_by_the_api_servers_clock_whatever_the_nodes_says() {
        let container = json!({
            "name": "app", "restartCount": 1,
            "state": {"running": {"startedAt": "2026-01-05T12:02:36Z"}},
            "lastState": {"terminated": {"reason": "OOMKilled", "finishedAt": "2026-01-05T12:02:35Z"}},
        });
        let finished_init = json!({"state": {"terminated": {"finishedAt": "2026-01-05T12:09:00Z"}}});
        let status = json!({
            "startTime": "2026-01-05T12:02:00Z",
            "containerStatuses": [container], "initContainerStatuses": [finished_init],
        });
        let health =
            PodHealth::of(&Object { status, ..Object::default() }, at("12:00:00"), Some(at("12:02:37")));
        let exit = health.last_exit.unwrap();
        assert_eq!((exit.container.as_str(), exit.at, exit.was_out_of_memory), ("app", at("12:00:36"), true));
        assert_eq!(health.ready_at, Some(at("12:00:37")));
    }
}
