//! The filters of `kubectl drain`, which need only the pod and the flags.

use super::{DrainAction, DrainOptions};
use crate::model::{Object, Pod, Time, items, text};

/// Returns `None` for an ordinary pod, whose workload and budgets decide how it leaves.
pub fn apply(options: &DrainOptions, object: &Object, pod: &Pod, now: Time) -> Option<DrainAction> {
    let controller = object.metadata.controller().map(|owner| owner.kind.as_str());
    let has_finished = matches!(text(&object.status["phase"]), "Succeeded" | "Failed");
    let is_daemon = controller == Some("DaemonSet") && !has_finished;

    if controller == Some("Node") {
        return Some(DrainAction::Ignore("it is a static pod"));
    }
    // This holds for a daemon that is being deleted too. On a dead node it would never go.
    if is_daemon && options.ignore_daemonsets {
        return Some(DrainAction::Ignore("it belongs to a DaemonSet"));
    }
    if let Some(deadline) = pod.deletion_deadline {
        if options.skip_wait_for_delete.is_some_and(|limit| now.since(deadline) > limit) {
            return Some(DrainAction::Ignore("its deletion is overdue by --skip-wait-for-delete-timeout"));
        }
        return Some(DrainAction::Terminating);
    }
    if has_finished {
        return Some(DrainAction::Evict(None));
    }

    if is_daemon {
        return Some(DrainAction::NeedsFlag("it belongs to a DaemonSet; give --ignore-daemonsets"));
    }
    let has_empty_dir = items(&object.spec["volumes"]).iter().any(|volume| volume.get("emptyDir").is_some());
    if has_empty_dir && !options.delete_emptydir_data {
        return Some(DrainAction::NeedsFlag(
            "it has an emptyDir, whose data would be lost; give --delete-emptydir-data",
        ));
    }
    if controller.is_none() && !options.force {
        return Some(DrainAction::NeedsFlag("nothing would replace it; give --force"));
    }
    None
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_never_finishes_terminating_is_passed_over_where_kubectl_would() {
        let is_ignored = |owner: &str, options: DrainOptions| {
            let owners = json!([{"kind": owner, "controller": true}]);
            let metadata = json!({"deletionTimestamp": "1970-01-01T00:00:00Z", "ownerReferences": owners});
            let object: Object = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            let now = Time::default() + Duration::from_secs(60);
            matches!(apply(&options, &object, &Pod::reduce(&object), now), Some(DrainAction::Ignore(_)))
        };
        let skipping = |seconds| DrainOptions {
            skip_wait_for_delete: Some(Duration::from_secs(seconds)),
            ..DrainOptions::default()
        };
        assert!(is_ignored("DaemonSet", DrainOptions { ignore_daemonsets: true, ..DrainOptions::default() }));
        assert!(is_ignored("ReplicaSet", skipping(59)));
        assert!(!is_ignored("ReplicaSet", skipping(61)));
        assert!(!is_ignored("ReplicaSet", DrainOptions::default()));
    }
}
