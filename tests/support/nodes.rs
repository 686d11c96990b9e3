//! The simulated nodes: they stand in for the scheduler and the kubelets, and run no containers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::api::{Api, RUNTIME, items, path_of, text};
use super::ledger::{Ledger, Start};
use super::scheduler;
use super::visible::{self, Blocked};

const RETRY: Duration = Duration::from_millis(250);
/// The pause before each restart of a container that has exited, in seconds. The last one repeats.
const BACK_OFF: [u64; 7] = [1, 10, 20, 40, 80, 160, 300];
/// How often a pod that backs off looks for a missing source. Dozens at [`RETRY`] would load the API server.
const SLOW_RETRY: Duration = Duration::from_secs(2);

/// What became of containers that were started.
#[derive(PartialEq)]
enum Outcome {
    Running,
    Exited,
}

/// A background task that ends when it is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub struct Nodes {
    kubelet: Kubelet,
    pod_watch: Task,
}

impl Nodes {
    pub fn start(api: Api) -> Self {
        let kubelet = Kubelet { api, ledger: Arc::default(), placed: Arc::default() };
        Self { pod_watch: Task::spawn(kubelet.clone().watch_pods()), kubelet }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.kubelet.ledger.lock().unwrap()
    }

    /// Registers a Ready node.
    pub fn add(&self, name: &str, mut labels: Value, taints: Value) {
        labels["kubernetes.io/hostname"] = name.into();
        labels["kubernetes.io/os"] = "linux".into();
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints},
            "status": {"conditions": [condition("Ready", true)]},
        });
        self.kubelet.api.call("POST", "/api/v1/nodes", &node).unwrap();
    }

    /// Starts the pod's containers again in place, as after a crash.
    pub fn restart_container(&self, pod: &Value) {
        let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0);
        RUNTIME.block_on(self.kubelet.start_containers(pod, restarts + 1));
    }
}

#[derive(Clone)]
struct Kubelet {
    api: Api,
    ledger: Arc<Mutex<Ledger>>,
    /// How many pods each node has been given, to spread them.
    placed: Arc<Mutex<HashMap<String, usize>>>,
}

impl Kubelet {
    /// Keeps one task for each pod: first to run it, then to finish its deletion.
    async fn watch_pods(self) {
        let pods =
            kube::Api::<DynamicObject>::all_with(self.api.client.clone(), &ApiResource::erase::<Pod>(&()));
        let mut events = watcher::watcher(pods, watcher::Config::default()).boxed();
        let mut known = HashMap::<String, (Value, Task)>::new();
        let mut listed = HashSet::new();
        let deleting = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                    let pod = json!(pod);
                    let uid = text(&pod["metadata"]["uid"]).to_owned();
                    self.ledger.lock().unwrap().note_readiness(&pod, true);
                    if known.get(&uid).is_none_or(|(earlier, _)| deleting(earlier) != deleting(&pod)) {
                        let task = match deleting(&pod) {
                            true => Task::spawn(self.clone().finish_deletion(pod.clone())),
                            false => Task::spawn(self.clone().run(pod.clone())),
                        };
                        known.insert(uid.clone(), (pod, task));
                    }
                    listed.insert(uid);
                }
                Ok(Event::Delete(pod)) => {
                    known.remove(pod.metadata.uid.as_deref().unwrap_or_default());
                    self.ledger.lock().unwrap().note_readiness(&json!(pod), false);
                }
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitDone) => {
                    for (_, (pod, _)) in known.extract_if(|uid, _| !listed.contains(uid)) {
                        self.ledger.lock().unwrap().note_readiness(&pod, false);
                    }
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn run(self, pod: Value) {
        if pod["spec"]["nodeName"].is_null() {
            self.bind(&pod).await;
        }
        let mut outcome = self.start_containers(&pod, 0).await;
        let mut restarts = 0;
        while outcome == Outcome::Exited && backs_off(&pod) {
            sleep(Duration::from_secs(BACK_OFF[restarts.min(BACK_OFF.len() - 1)])).await;
            let Some(pod) = self.send("GET", &pod_path(&pod, ""), &Value::Null).await else { return };
            restarts += 1;
            outcome = self.start_containers(&pod, restarts as u64).await;
        }
    }

    async fn finish_deletion(self, pod: Value) {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
        self.send("DELETE", &pod_path(&pod, ""), &options).await;
    }

    async fn bind(&self, pod: &Value) {
        let mut reported = false;
        loop {
            if let Some(node) = self.choose_node(pod).await {
                let metadata = json!({"name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
                let binding = json!({"metadata": metadata, "target": {"kind": "Node", "name": node}});
                self.send("POST", &pod_path(pod, "/binding"), &binding).await;
                return;
            }
            if !std::mem::replace(&mut reported, true) {
                let mut unscheduled = condition("PodScheduled", false);
                unscheduled["reason"] = "Unschedulable".into();
                unscheduled["message"] = "no node is available".into();
                self.report(pod, json!({"conditions": [unscheduled]})).await;
            }
            sleep(RETRY).await;
        }
    }

    async fn choose_node(&self, pod: &Value) -> Option<String> {
        // A watch could miss a cordon that the test made a moment ago.
        let nodes = self.send("GET", "/api/v1/nodes", &Value::Null).await?;
        let mut placed = self.placed.lock().unwrap();
        let fitting = items(&nodes["items"]).iter().filter(|node| scheduler::fits(&pod["spec"], node));
        let name =
            fitting.map(|node| text(&node["metadata"]["name"])).min_by_key(|name| placed.get(*name))?;
        *placed.entry(name.into()).or_default() += 1;
        Some(name.into())
    }

    async fn start_containers(&self, pod: &Value, restarts: u64) -> Outcome {
        let start = Start::new(pod, restarts, self.wait_for_values(pod).await);
        let crashes = start.involves("crash") || start.has_broken_json();
        let never_ready = start.involves("unready");
        let crashes_after = start.seconds_in("crash-");
        let killed_after = start.seconds_in("oom-");
        let namespace = text(&pod["metadata"]["namespace"]);
        self.ledger.lock().unwrap().starts.entry(namespace.into()).or_default().push(start);

        if crashes {
            self.report_failure(pod, "Running", crash_looping(restarts + 1)).await;
            return Outcome::Exited;
        }
        let container = json!({
            "state": {"running": {"startedAt": now()}},
            "lastState": pod["status"]["containerStatuses"][0]["lastState"],
            "restartCount": restarts,
        });
        let delay = text(&pod["metadata"]["annotations"]["test/ready-after-ms"]).parse().ok();
        if never_ready || delay.is_some() {
            self.report(pod, status(pod, "Running", false, container.clone())).await;
        }
        if !never_ready {
            sleep(Duration::from_millis(delay.unwrap_or(0))).await;
            self.report(pod, status(pod, "Running", true, container)).await;
        }
        if let Some(seconds) = killed_after {
            sleep(Duration::from_secs(seconds)).await;
            self.kill_for_memory(pod, restarts).await;
        }
        if let Some(seconds) = crashes_after {
            sleep(Duration::from_secs(seconds)).await;
            self.crash_late(pod, restarts).await;
            return Outcome::Exited;
        }
        Outcome::Running
    }

    /// A kubelet shows no `CrashLoopBackOff` for the first exit, since it starts the container again at once.
    async fn crash_late(&self, pod: &Value, restarts: u64) {
        let Some(pod) = self.send("GET", &pod_path(pod, ""), &Value::Null).await else { return };
        let container = match restarts {
            0 => json!({"state": exited(), "lastState": exited(), "restartCount": 0}),
            _ => crash_looping(restarts),
        };
        self.report_failure(&pod, "Running", container).await;
    }

    /// The pod is Ready again a moment later, and only its containers' statuses tell of the kill.
    async fn kill_for_memory(&self, pod: &Value, restarts: u64) {
        let Some(pod) = self.send("GET", &pod_path(pod, ""), &Value::Null).await else { return };
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": now()}});
        self.report(&pod, status(&pod, "Running", false, json!({"state": killed, "restartCount": restarts})))
            .await;
        sleep(Duration::from_secs(1)).await;
        let running = json!({"running": {"startedAt": now()}});
        let container = json!({"state": running, "lastState": killed, "restartCount": restarts + 1});
        self.report(&pod, status(&pod, "Running", true, container)).await;
    }

    async fn wait_for_values(&self, pod: &Value) -> BTreeMap<String, String> {
        let uses = visible::uses(&pod["spec"]);
        let mut reported = None;
        loop {
            let mut sources = BTreeMap::new();
            for source in visible::sources(&uses) {
                let path = path_of(text(&pod["metadata"]["namespace"]), source);
                sources
                    .extend(self.send("GET", &path, &Value::Null).await.map(|found| (source.into(), found)));
            }
            let blocked = match visible::values(&uses, &sources) {
                Ok(values) => return values,
                Err(blocked) => blocked,
            };
            if reported.replace(blocked.clone()).as_ref() != Some(&blocked) {
                let Blocked { reason, message } = blocked;
                let container = json!({"state": {"waiting": {"reason": reason, "message": message}}});
                self.report_failure(pod, "Pending", container).await;
            }
            sleep(if backs_off(pod) { SLOW_RETRY } else { RETRY }).await;
        }
    }

    async fn report_failure(&self, pod: &Value, phase: &str, container: Value) {
        self.ledger.lock().unwrap().note_failure(pod);
        self.report(pod, status(pod, phase, false, container)).await;
    }

    /// The UID keeps the patch off a successor of the same name.
    async fn report(&self, pod: &Value, status: Value) {
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        self.send("STRATEGIC", &pod_path(pod, "/status"), &patch).await;
    }

    /// Outlasts an API server restart. `None` means that the object is gone or was replaced.
    async fn send(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        loop {
            match self.api.send(method, path, body).await {
                Ok(reply) => return Some(reply),
                Err(error) if matches!(error.code, 404 | 409) || error.message.contains("metadata.uid") => {
                    return None;
                }
                Err(error) if matches!(error.code, 400 | 422) => panic!("{method} {path}: {}", error.message),
                Err(_) => sleep(RETRY).await,
            }
        }
    }
}

/// Most tests count starts, so a container that has exited is started again only if its pod asks for that.
fn backs_off(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["test/back-off"] == "true"
}

fn exited() -> Value {
    json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": now(), "finishedAt": now()}})
}

fn crash_looping(restart_count: u64) -> Value {
    json!({
        "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting container"}},
        "lastState": exited(),
        "restartCount": restart_count,
    })
}

fn pod_path(pod: &Value, subresource: &str) -> String {
    let metadata = &pod["metadata"];
    path_of(text(&metadata["namespace"]), &format!("pod/{}{subresource}", text(&metadata["name"])))
}

/// A pod's status, with every container in the state that `container` gives.
fn status(pod: &Value, phase: &str, ready: bool, container: Value) -> Value {
    let container_status = |spec: &Value| {
        let mut status = container.clone();
        status["name"] = spec["name"].clone();
        status["image"] = spec["image"].clone();
        status["ready"] = ready.into();
        status["started"] = container["state"]["running"].is_object().into();
        status
    };
    json!({
        "phase": phase,
        "startTime": pod["status"]["startTime"].as_str().map_or_else(now, String::from),
        "conditions": [condition("Initialized", true), condition("ContainersReady", ready), condition("Ready", ready)],
        "containerStatuses": items(&pod["spec"]["containers"]).iter().map(container_status).collect::<Value>(),
    })
}

fn condition(name: &str, holds: bool) -> Value {
    json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()})
}

/// In whole seconds, as Kubernetes keeps its times.
fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
