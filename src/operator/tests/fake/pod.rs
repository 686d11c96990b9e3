//! A pod: what is true of it, and what its object in the API says.

use std::{rc::Rc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    resource::Key,
    sources::{Values, items},
    store::{Store, rfc3339, timestamp},
    workload::Revision,
};

const GRACE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Pod {
    pub key: Key,
    pub revision: Rc<Revision>,
    /// Its metadata and spec, as they were admitted.
    pub manifest: Rc<Value>,
    pub node: usize,
    pub is_unschedulable: bool,
    /// When its kubelet first saw it, by the node's clock.
    pub accepted_at: Option<Timestamp>,
    /// The last start of its containers, which all start together.
    pub run: Option<Run>,
    /// The start before that.
    pub previous_start: Option<Timestamp>,
    pub exited_at: Option<Timestamp>,
    pub restart_count: u32,
    /// The source whose absence keeps its containers from starting.
    pub missing_source: Option<Key>,
    /// When it was asked to stop.
    pub deleted: Option<Duration>,
    /// When the node controller marked it as not Ready, because its node stopped answering.
    pub node_lost: Option<Duration>,
}

#[derive(Clone)]
pub struct Run {
    /// By the node's clock, which may be wrong.
    pub started_at: Timestamp,
    pub values: Values,
    /// What its kubelet last wrote to its volumes.
    pub files: Values,
    pub outcome: Outcome,
    /// When a container that started well falls ill, and what it is then.
    pub turns: Option<(Duration, Outcome)>,
    /// When it fell ill, by the node's clock.
    pub turned_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ready,
    Unready,
    /// It is not Ready, and never exits.
    Hung,
    /// It has just exited, and the kubelet is about to start it again.
    Exited,
    Crashing,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.outcome() == Some(Outcome::Ready) && self.deleted.is_none() && self.node_lost.is_none()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.run.as_ref().map(|run| run.outcome)
    }

    /// Begins a graceful deletion, which the kubelet ends.
    pub fn terminate(&mut self, store: &mut Store) {
        if self.deleted.is_none() {
            self.deleted = Some(store.now);
            self.publish(store);
        }
    }

    /// Writes the pod's object.
    pub fn publish(&self, store: &mut Store) {
        let mut object = Value::clone(&self.manifest);
        if let Some(deleted) = self.deleted {
            object["metadata"]["deletionTimestamp"] = rfc3339(timestamp(deleted + GRACE_PERIOD)).into();
            object["metadata"]["deletionGracePeriodSeconds"] = GRACE_PERIOD.as_secs().into();
        }
        if self.is_unschedulable {
            object["spec"]["nodeName"] = Value::Null;
        }
        object["status"] = self.status();
        store.put(&self.key, object);
    }

    fn status(&self) -> Value {
        if self.is_unschedulable {
            let condition =
                json!({"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available"});
            return json!({"phase": "Pending", "conditions": [condition]});
        }
        let scheduled = json!({"type": "PodScheduled", "status": "True"});
        if self.run.is_none() && self.missing_source.is_none() {
            return json!({"phase": "Pending", "conditions": [scheduled]});
        }
        let containers_ready = self.outcome() == Some(Outcome::Ready);
        let since = self.run.as_ref().map(|run| rfc3339(run.turned_at.unwrap_or(run.started_at)));
        let condition = |name: &str, holds: bool, since: &Option<String>| json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since});
        // The node controller changes only the Ready condition.
        let ready = match self.node_lost {
            Some(lost) => condition("Ready", false, &Some(rfc3339(timestamp(lost)))),
            None => condition("Ready", containers_ready, &since),
        };
        let containers = items(&self.manifest["spec"]["containers"]).iter();
        json!({
            "startTime": self.accepted_at.map(rfc3339),
            "phase": if self.run.is_some() { "Running" } else { "Pending" },
            "conditions": [scheduled, condition("ContainersReady", containers_ready, &since), ready],
            "containerStatuses": containers.map(|container| self.container_status(container)).collect::<Value>(),
        })
    }

    fn container_status(&self, container: &Value) -> Value {
        let exited = |start: Timestamp| json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": rfc3339(start), "finishedAt": self.exited_at.map(rfc3339)}});
        let mut status = json!({
            "name": container["name"],
            "ready": self.outcome() == Some(Outcome::Ready),
            "restartCount": self.restart_count,
        });
        match &self.run {
            Some(run) if run.outcome == Outcome::Crashing => {
                status["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
                status["lastState"] = exited(run.started_at);
            }
            Some(run) if run.outcome == Outcome::Exited => status["state"] = exited(run.started_at),
            Some(run) => {
                status["state"] = json!({"running": {"startedAt": rfc3339(run.started_at)}});
                status["lastState"] = self.previous_start.map_or(json!({}), exited);
            }
            None => {
                let source = self.missing_source.as_ref().unwrap();
                let message =
                    format!("{} {:?} not found", source.resource.kind().to_lowercase(), source.name);
                status["state"] =
                    json!({"waiting": {"reason": "CreateContainerConfigError", "message": message}});
            }
        }
        status
    }
}
