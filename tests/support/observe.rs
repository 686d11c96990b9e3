//! What happened in a test's namespace, and waits for it to happen.

use std::collections::HashSet;

use serde_json::Value;

use super::RECORD;
use super::api::text;
use super::ledger::{Readiness, Start};
use super::objects::{configmap, deployment, secret};
use super::scope::{Scope, unique};
use super::wait::{wait_for, wait_until};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// `Normal` or `Warning`.
    pub severity: String,
    pub reason: String,
    pub note: String,
    /// More than 1 if repeats were merged into a series.
    pub count: u64,
}

impl Scope {
    pub fn all_starts(&self) -> Vec<Start> {
        self.cluster.nodes.ledger().starts.get(&self.namespace).cloned().unwrap_or_default()
    }

    /// Every start of `app`'s pods, in order.
    pub fn starts(&self, app: &str) -> Vec<Start> {
        self.all_starts().into_iter().filter(|start| start.app == app).collect()
    }

    /// The [`Start::value`] of `key` at each start.
    pub fn started_with(&self, app: &str, key: &str) -> Vec<String> {
        self.starts(app).iter().map(|start| start.value(key).to_owned()).collect()
    }

    /// How many templates `app`'s pods started from, not counting the first.
    pub fn rollouts(&self, app: &str) -> usize {
        self.starts(app)
            .into_iter()
            .map(|start| start.template)
            .collect::<HashSet<_>>()
            .len()
            .saturating_sub(1)
    }

    /// What the nodes know of `app`'s pods. It costs no request.
    pub fn readiness(&self, app: &str) -> Readiness {
        let ledger = self.cluster.nodes.ledger();
        ledger.readiness.get(&(self.namespace.clone(), app.into())).cloned().unwrap_or_default()
    }

    /// Every value that the number of `app`'s Ready pods has had, in order.
    pub fn ready_counts(&self, app: &str) -> Vec<usize> {
        self.readiness(app).counts
    }

    /// The latest start of each of `app`'s Ready pods.
    pub fn serving(&self, app: &str) -> Vec<Start> {
        let ready = self.readiness(app).ready_uids;
        let starts = self.starts(app);
        ready.iter().filter_map(|uid| starts.iter().rfind(|start| start.uid == *uid).cloned()).collect()
    }

    /// Waits until `app` has `count` pods and no more, all of them Ready and with this value of `key`.
    #[track_caller]
    pub fn wait_serving(&self, app: &str, count: usize, key: &str, value: &str) {
        wait_for(&format!("{count} pods of {app} to serve with {key}={value}"), || {
            let values: Vec<_> = self.serving(app).iter().map(|start| start.value(key).to_owned()).collect();
            let pods = self.readiness(app).live_uids.len();
            let done = pods == count && values == vec![value; count];
            done.then_some(()).ok_or_else(|| format!("of {pods} pods, the Ready ones have {values:?}"))
        });
    }

    /// The fewest Ready pods that `app` has had since it first had `full`.
    #[track_caller]
    pub fn lowest_ready(&self, app: &str, full: usize) -> usize {
        let lowest = self.ready_counts(app).into_iter().skip_while(|count| *count < full).min();
        lowest.expect("the app never had that many Ready pods")
    }

    pub fn record(&self, workload: &str) -> Option<String> {
        self.get(workload)["metadata"]["annotations"][RECORD].as_str().map(String::from)
    }

    /// The Events about `target` that have this reason.
    pub fn events(&self, target: &str, reason: &str) -> Vec<Event> {
        let (kind, name) = target.split_once('/').unwrap();
        let is_custom = kind.contains('.');
        self.list(&format!("event/?fieldSelector=regarding.name%3D{name},reason%3D{reason}"))
            .iter()
            .filter(|event| is_custom || text(&event["regarding"]["kind"]).eq_ignore_ascii_case(kind))
            .map(|event| Event {
                severity: text(&event["type"]).into(),
                reason: reason.into(),
                note: text(&event["note"]).into(),
                count: event["series"]["count"].as_u64().unwrap_or(1),
            })
            .collect()
    }

    /// How often an Event was published, merged repeats included.
    pub fn event_count(&self, target: &str, reason: &str) -> u64 {
        self.events(target, reason).iter().map(|event| event.count).sum()
    }

    #[track_caller]
    pub fn wait_event(&self, target: &str, reason: &str) -> Event {
        let what = format!("a {reason} Event on {target}");
        wait_for(&what, || self.events(target, reason).pop().ok_or("there is none".into()))
    }

    /// Waits for a record that names the workload's own UID.
    #[track_caller]
    pub fn wait_record(&self, workload: &str) -> Value {
        wait_for(&format!("a record on {workload}"), || {
            let metadata = &self.get(workload)["metadata"];
            let record = serde_json::from_str::<Value>(text(&metadata["annotations"][RECORD]));
            let own = record.ok().filter(|record| record["uid"] == metadata["uid"]);
            own.ok_or_else(|| format!("its annotations are {}", metadata["annotations"]))
        })
    }

    /// Waits for at least `count` starts.
    #[track_caller]
    pub fn wait_starts(&self, app: &str, count: usize) -> Vec<Start> {
        wait_for(&format!("{count} starts of {app}"), || match self.starts(app) {
            starts if starts.len() >= count => Ok(starts),
            starts => Err(format!("there were {}", starts.len())),
        })
    }

    /// Waits until all pods of a built-in workload are of its current template, and Ready.
    #[track_caller]
    pub fn wait_rolled_out(&self, workload: &str) {
        wait_for(&format!("{workload} to roll out"), || {
            let object = self.get(workload);
            let status = &object["status"];
            let replicas = &object["spec"]["replicas"];
            let (wanted, counts): (_, &[&str]) = match text(&object["kind"]) {
                "DaemonSet" => {
                    (&status["desiredNumberScheduled"], &["updatedNumberScheduled", "numberReady"])
                }
                "ReplicaSet" | "ReplicationController" => (replicas, &["replicas", "readyReplicas"]),
                _ => (replicas, &["replicas", "updatedReplicas", "readyReplicas"]),
            };
            let done = status["observedGeneration"] == object["metadata"]["generation"]
                && counts.iter().all(|count| status[count].as_u64().unwrap_or(0) == *wanted);
            done.then_some(()).ok_or_else(|| format!("its status is {status}"))
        });
    }

    /// Returns once the operator has acted on everything before this call, so that a test can assert
    /// that nothing else happened.
    ///
    /// A new workload is recorded, changed and restarted. That passes through the Deployment, ConfigMap
    /// and Secret watches, and takes one quiet time: whatever was due earlier has been done by then.
    #[track_caller]
    pub fn barrier(&self) {
        let name = unique("sentinel");
        let sources =
            [self.create(configmap(&name, &[("A", "old")])), self.create(secret(&name, &[("B", "old")]))];
        self.deploy_tracked(deployment(&name).auto().env_from(&sources[0]).env_from(&sources[1]));
        self.edit(&sources[0], "A", "new");
        self.edit(&sources[1], "B", "new");
        wait_until("the operator to restart the barrier's workload", || {
            self.starts(&name).iter().any(|start| start.value("A") == "new" && start.value("B") == "new")
        });
        self.wait_rolled_out(&format!("deployment/{name}"));
    }

    /// Waits for as many starts as `expected` has and for a [`Scope::barrier`], then asserts that those
    /// were all the starts there ever were, and that they had these values of `key`.
    #[track_caller]
    pub fn assert_started_with(&self, app: &str, key: &str, expected: &[&str]) {
        self.wait_starts(app, expected.len());
        self.barrier();
        assert_eq!(self.started_with(app, key), expected, "{key} at each start of {app}");
    }
}
