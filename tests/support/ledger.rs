//! What the simulated nodes have witnessed: every container start, and every change in a Ready count.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use serde_json::Value;

use super::api::{items, text};

/// One start of a pod's containers.
#[derive(Clone, Debug)]
pub struct Start {
    pub app: String,
    pub pod: String,
    pub uid: String,
    /// A target, such as `replicaset/web-5d4f`; empty for a bare pod.
    pub owner: String,
    pub image: String,
    /// Equal for pods that were made from the same template.
    pub template: String,
    pub restart_count: u64,
    /// By `kind/name:key`.
    pub values: BTreeMap<String, String>,
    pub at: Instant,
}

impl Start {
    pub(super) fn new(pod: &Value, restart_count: u64, values: BTreeMap<String, String>) -> Self {
        let metadata = &pod["metadata"];
        let labels = &metadata["labels"];
        let owner = items(&metadata["ownerReferences"]).first();
        let owner = owner.map(|it| format!("{}/{}", text(&it["kind"]).to_lowercase(), text(&it["name"])));
        let hash = labels["pod-template-hash"].as_str().or(labels["controller-revision-hash"].as_str());
        let unhashed = || format!("{}{}", metadata["annotations"], pod["spec"]["containers"]);
        Self {
            app: text(&labels["app"]).into(),
            pod: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            owner: owner.unwrap_or_default(),
            image: text(&pod["spec"]["containers"][0]["image"]).into(),
            template: hash.map_or_else(unhashed, String::from),
            restart_count,
            values,
            at: Instant::now(),
        }
    }

    /// The value of `KEY` or `kind/name:KEY`, or `-` if the pod could not see it.
    pub fn value(&self, key: &str) -> &str {
        let found = self.values.iter().find(|(name, _)| *name == key || name.ends_with(&format!(":{key}")));
        found.map_or("-", |(_, value)| value)
    }

    pub fn reads_only_copies(&self) -> bool {
        self.values.keys().all(|name| name.contains("-freshen-"))
    }

    pub(super) fn involves(&self, word: &str) -> bool {
        self.image == word || self.values.values().any(|value| value == word)
    }

    /// The number in a value such as `oom-8`.
    pub(super) fn seconds_in(&self, prefix: &str) -> Option<u64> {
        self.values.values().find_map(|value| value.strip_prefix(prefix)?.parse().ok())
    }

    pub(super) fn has_broken_json(&self) -> bool {
        let mut files = self.values.iter().filter(|(name, _)| name.ends_with(".json"));
        files.any(|(_, content)| serde_json::from_str::<Value>(content).is_err())
    }
}

#[derive(Default)]
pub struct Ledger {
    /// By namespace, in order.
    pub starts: HashMap<String, Vec<Start>>,
    /// By namespace and app.
    pub readiness: HashMap<(String, String), Readiness>,
}

#[derive(Clone, Default)]
pub struct Readiness {
    /// The pods that are not being deleted.
    pub live_uids: HashSet<String>,
    pub ready_uids: HashSet<String>,
    /// Every value that the number of Ready pods has had, in order.
    pub counts: Vec<usize>,
    /// How often a pod has crashed, or could not be given its configuration.
    pub failures: usize,
}

impl Ledger {
    /// A terminating pod does not count as Ready: Services stop sending it traffic.
    pub fn note_readiness(&mut self, pod: &Value, exists: bool) {
        let live = exists && pod["metadata"]["deletionTimestamp"].is_null();
        let conditions = items(&pod["status"]["conditions"]);
        let ready = live && conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
        let uid = text(&pod["metadata"]["uid"]);
        let app = self.app_of(pod);
        set_member(&mut app.live_uids, uid, live);
        if set_member(&mut app.ready_uids, uid, ready) {
            app.counts.push(app.ready_uids.len());
        }
    }

    pub fn note_failure(&mut self, pod: &Value) {
        self.app_of(pod).failures += 1;
    }

    fn app_of(&mut self, pod: &Value) -> &mut Readiness {
        let metadata = &pod["metadata"];
        let app = (text(&metadata["namespace"]).into(), text(&metadata["labels"]["app"]).into());
        self.readiness.entry(app).or_default()
    }
}

/// Returns whether the set changed.
fn set_member(set: &mut HashSet<String>, uid: &str, is_member: bool) -> bool {
    if is_member { set.insert(uid.into()) } else { set.remove(uid) }
}
