//! The controllers of Deployments, StatefulSets and DaemonSets. Each call takes one step.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{
    admission::UnadmittedPod,
    pod::Pod,
    resource::{Key, Resource},
    store::Store,
    workload::{Obstacle, Revision, Workload},
    world::NODES,
};

pub fn sync(workload: &mut Workload, store: &mut Store, reviews_pods: bool) {
    let object = store.get(&workload.key).unwrap().clone();
    let spec = &object["spec"];
    if spec["paused"] != true || workload.revisions.is_empty() {
        adopt_template(workload, &spec["template"]);
        if workload.key.resource == Resource::Deployment {
            sync_replica_set(workload, &object, store);
        }
    }
    let mut controller = Controller { workload, store, spec, reviews_pods };
    let mut status = match controller.workload.key.resource {
        Resource::Deployment => controller.deployment(),
        Resource::StatefulSet => controller.stateful_set(),
        _ => controller.daemon_set(),
    };
    if workload.obstacle == Some(Obstacle::Quota) && workload.key.resource == Resource::Deployment {
        let message = r#"pods "web-1" is forbidden: exceeded quota: compute"#;
        status["conditions"] = json!([{"type": "ReplicaFailure", "status": "True", "message": message}]);
    }
    status["observedGeneration"] = object["metadata"]["generation"].clone();
    if status != object["status"] {
        store.update(&workload.key, |object| object["status"] = status);
    }
}

/// Makes `template` the last revision. One that was used before keeps its hash, and so its pods.
fn adopt_template(workload: &mut Workload, template: &Value) {
    let revision = match workload.revisions.iter().rposition(|revision| revision.template == *template) {
        Some(index) => workload.revisions.remove(index),
        None => {
            Rc::new(Revision { hash: format!("r{}", workload.revisions.len()), template: template.clone() })
        }
    };
    workload.revisions.push(revision);
}

/// A Deployment copies its annotations to its current ReplicaSet, and never removes one from it.
fn sync_replica_set(workload: &Workload, deployment: &Value, store: &mut Store) {
    let revision = workload.revisions.last().unwrap();
    let key = workload.replica_set(revision);
    let annotations = deployment["metadata"]["annotations"].as_object().unwrap();
    let existing = store.get(&key);
    let has_them = |copy: &Value| {
        annotations.iter().all(|(name, value)| copy["metadata"]["annotations"][name] == *value)
    };
    if existing.is_some_and(has_them) {
        return;
    }
    let mut replica_set = existing.cloned().unwrap_or_else(|| {
        json!({
            "metadata": {
                "labels": {"app": workload.key.name, "pod-template-hash": revision.hash},
                "ownerReferences": owned_by(deployment),
            },
            "spec": {"template": revision.template},
        })
    });
    for (name, value) in annotations {
        replica_set["metadata"]["annotations"][name] = value.clone();
    }
    store.put(&key, replica_set);
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

struct Controller<'a> {
    workload: &'a mut Workload,
    store: &'a mut Store,
    spec: &'a Value,
    reviews_pods: bool,
}

impl Controller<'_> {
    /// A rolling update that adds one pod at a time and lets none be unavailable, or else `Recreate`.
    fn deployment(&mut self) -> Value {
        let wanted = self.replicas();
        let paused = self.spec["paused"] == true;
        let recreates = self.spec["strategy"]["type"] == "Recreate";
        let live = self.count(|pod| pod.deleted.is_none());
        let ready = self.count(Pod::is_ready);
        let updated = self.count(|pod| pod.deleted.is_none() && self.is_updated(pod));
        let is_old = |pod: &Pod| !paused && !self.is_updated(pod);

        let mut surplus = self.find(|pod| is_old(pod) && !pod.is_ready());
        if surplus.is_none() && (ready > wanted || recreates) {
            surplus = self.find(is_old);
        }
        if surplus.is_none() && updated > wanted {
            let unready = self.find(|pod| self.is_updated(pod) && !pod.is_ready());
            surplus = unready.or(self.find(|pod| self.is_updated(pod)));
        }
        let has_room = if recreates { self.count(is_old) == 0 } else { live < wanted + usize::from(!paused) };
        if let Some(index) = surplus {
            self.terminate(index);
        } else if updated < wanted && has_room {
            let serial = self.store.writes;
            self.create_pod(&serial.to_string(), serial as usize % NODES);
        }

        // While it is paused, the template may be one that has no ReplicaSet yet.
        let is_adopted = self.revision().template == self.spec["template"];
        json!({
            "replicas": self.count(|pod| pod.deleted.is_none()),
            "updatedReplicas": self.count(|pod| is_adopted && pod.deleted.is_none() && self.is_updated(pod)),
            "readyReplicas": self.count(Pod::is_ready),
            "availableReplicas": self.count(Pod::is_ready),
        })
    }

    /// With `OrderedReady`, which goes no further while any pod is not Ready.
    fn stateful_set(&mut self) -> Value {
        self.step_stateful_set();
        json!({
            "replicas": self.workload.pods.len(),
            "updatedReplicas": self.count(|pod| pod.deleted.is_none() && self.is_updated(pod)),
            "readyReplicas": self.count(Pod::is_ready),
            "availableReplicas": self.count(Pod::is_ready),
            "updateRevision": self.revision().hash,
        })
    }

    fn step_stateful_set(&mut self) {
        let ordinal_of = |pod: &Pod| pod.key.name.rsplit('-').next().unwrap().parse::<usize>().unwrap();
        self.workload.pods.sort_by_key(ordinal_of);
        for ordinal in 0..self.replicas() {
            match self.workload.pods.iter().find(|pod| ordinal_of(pod) == ordinal) {
                None => return self.create_pod(&ordinal.to_string(), ordinal % NODES),
                Some(pod) if !pod.is_ready() => return,
                Some(_) => {}
            }
        }
        let pods = &self.workload.pods;
        if pods.len() > self.replicas() {
            self.terminate(pods.len() - 1);
        } else if self.rolls()
            && let Some(index) = pods.iter().rposition(|pod| !self.is_updated(pod))
        {
            self.terminate(index);
        }
    }

    /// One pod on each node, replaced within `maxUnavailable`.
    fn daemon_set(&mut self) -> Value {
        for node in 0..NODES {
            if self.count(|pod| pod.node == node) == 0 {
                self.create_pod(&self.store.writes.to_string(), node);
            }
        }
        if self.rolls() {
            let max_unavailable =
                self.spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"].as_u64().unwrap();
            if let Some(index) = self.find(|pod| !self.is_updated(pod) && !pod.is_ready()) {
                self.terminate(index);
            } else if NODES - self.count(Pod::is_ready) < max_unavailable as usize
                && let Some(index) = self.find(|pod| !self.is_updated(pod))
            {
                self.terminate(index);
            }
        }
        json!({
            "desiredNumberScheduled": NODES,
            "currentNumberScheduled": self.workload.pods.len(),
            "updatedNumberScheduled": self.count(|pod| self.is_updated(pod)),
            "numberReady": self.count(Pod::is_ready),
            "numberAvailable": self.count(Pod::is_ready),
            "numberUnavailable": NODES - self.count(Pod::is_ready),
        })
    }

    fn replicas(&self) -> usize {
        self.spec["replicas"].as_u64().unwrap() as usize
    }

    fn rolls(&self) -> bool {
        self.spec["updateStrategy"]["type"] != "OnDelete"
    }

    fn revision(&self) -> &Rc<Revision> {
        self.workload.revisions.last().unwrap()
    }

    fn is_updated(&self, pod: &Pod) -> bool {
        Rc::ptr_eq(&pod.revision, self.revision())
    }

    fn count(&self, counts: impl Fn(&Pod) -> bool) -> usize {
        self.workload.pods.iter().filter(|pod| counts(pod)).count()
    }

    /// The index of the first such pod that is not already being deleted.
    fn find(&self, wanted: impl Fn(&Pod) -> bool) -> Option<usize> {
        self.workload.pods.iter().position(|pod| pod.deleted.is_none() && wanted(pod))
    }

    fn terminate(&mut self, index: usize) {
        self.workload.pods[index].terminate(self.store);
    }

    fn create_pod(&mut self, suffix: &str, node: usize) {
        let is_at_limit = self.workload.pod_limit.is_some_and(|limit| self.workload.pods.len() >= limit);
        if is_at_limit
            || self.workload.unadmitted.is_some()
            || self.workload.obstacle == Some(Obstacle::Quota)
        {
            return;
        }
        let revision = Rc::clone(self.revision());
        let (owner, hash_label) = match self.workload.key.resource {
            Resource::Deployment => (self.workload.replica_set(&revision), "pod-template-hash"),
            _ => (self.workload.key.clone(), "controller-revision-hash"),
        };
        let mut manifest = revision.template.clone();
        manifest["metadata"]["labels"][hash_label] = revision.hash.as_str().into();
        manifest["metadata"]["ownerReferences"] = owned_by(self.store.get(&owner).unwrap());
        manifest["spec"]["nodeName"] = format!("node-{node}").into();
        if let Some(webhook) = self.workload.pod_webhook {
            webhook(&mut manifest);
        }
        let pod = Pod {
            key: Key::new(Resource::Pod, &owner.namespace, &format!("{}-{suffix}", owner.name)),
            revision,
            manifest: Rc::new(manifest),
            node,
            is_unschedulable: self.workload.obstacle == Some(Obstacle::NoRoom),
            exited_at: None,
            accepted_at: None,
            run: None,
            previous_start: None,
            restart_count: 0,
            missing_source: None,
            deleted: None,
            node_lost: None,
        };
        if self.reviews_pods {
            self.workload.unadmitted = Some(UnadmittedPod { pod, is_under_review: false });
            return;
        }
        pod.publish(self.store);
        self.workload.pods.push(pod);
    }
}
