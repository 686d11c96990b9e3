//! Workloads, and what a person with kubectl does to them.
//!
//! A test names one as `web`, whatever its kind, and in another namespace as `shop:web`.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{
    PROGRESS, RECORD,
    admission::UnadmittedPod,
    containers::Image,
    kubelet,
    pod::Pod,
    resource::{Key, Resource, split_namespace},
    sources::{self, source_key},
    world::World,
};

/// What the cluster knows of a workload beyond its object.
#[derive(Clone)]
pub struct Workload {
    pub key: Key,
    /// Every template that its controller has seen, the current one last.
    pub revisions: Vec<Rc<Revision>>,
    pub pods: Vec<Pod>,
    pub unadmitted: Option<UnadmittedPod>,
    /// How many restarts the operator has begun.
    pub restarts: usize,
    /// The pods and the time of the last pod-by-pod restart.
    pub last_run: Option<(Value, Value)>,
    /// A mutating webhook for its new pods.
    pub pod_webhook: Option<fn(&mut Value)>,
    /// Another operator, which puts the object back as it wants it, just after the controller has seen it.
    pub owner: Option<fn(&mut Value)>,
    pub obstacle: Option<Obstacle>,
    /// A quota lets it have no more pods than this.
    pub pod_limit: Option<usize>,
    pub image: Image,
}

/// What is in the way of a workload's new pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Quota,
    NoRoom,
}

pub struct Revision {
    pub hash: String,
    pub template: Value,
}

impl Workload {
    pub fn replica_set(&self, revision: &Revision) -> Key {
        Key::new(Resource::ReplicaSet, &self.key.namespace, &format!("{}-{}", self.key.name, revision.hash))
    }
}

impl World {
    /// Creates a Deployment that has opted in, and reads all of each source. A source whose name ends in
    /// `?` is optional.
    pub fn create(&mut self, name: &str, replicas: usize, sources: &[&str]) {
        let strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        self.create_workload(
            Resource::Deployment,
            name,
            sources,
            json!({"replicas": replicas, "strategy": strategy}),
        );
    }

    pub fn create_stateful_set(&mut self, name: &str, replicas: usize, sources: &[&str]) {
        let spec = json!({"replicas": replicas, "updateStrategy": {"type": "RollingUpdate"}});
        self.create_workload(Resource::StatefulSet, name, sources, spec);
    }

    pub fn create_daemon_set(&mut self, name: &str, max_unavailable: usize, sources: &[&str]) {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": max_unavailable}});
        self.create_workload(Resource::DaemonSet, name, sources, json!({"updateStrategy": strategy}));
    }

    /// Creates a PodDisruptionBudget for the workload's pods.
    pub fn create_budget(&mut self, name: &str, min_available: usize) {
        let key = Key { resource: Resource::PodDisruptionBudget, ..self.workloads[name].key.clone() };
        let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": key.name}}});
        self.store.put(&key, json!({"spec": spec}));
    }

    fn create_workload(&mut self, resource: Resource, name: &str, sources: &[&str], mut spec: Value) {
        let (namespace, short_name) = split_namespace(name);
        let mut env_from = Vec::new();
        for source in sources {
            let key = source_key(source.trim_end_matches('?'));
            let field = if key.resource == Resource::Secret { "secretRef" } else { "configMapRef" };
            env_from.push(json!({field: {"name": key.name, "optional": source.ends_with('?')}}));
        }
        spec["selector"] = json!({"matchLabels": {"app": short_name}});
        spec["template"] = json!({
            "metadata": {"labels": {"app": short_name}},
            "spec": {"containers": [{"name": "app", "image": "1", "envFrom": env_from}]},
        });
        let metadata = json!({"generation": 1, "annotations": {"freshen.dev/auto": "true"}});
        let key = Key::new(resource, namespace, short_name);
        self.create_namespace(namespace);
        self.store.put(&key, json!({"metadata": metadata, "spec": spec, "status": {}}));
        let workload = Workload {
            key,
            revisions: Vec::new(),
            pods: Vec::new(),
            unadmitted: None,
            restarts: 0,
            last_run: None,
            pod_webhook: None,
            owner: None,
            obstacle: None,
            pod_limit: None,
            image: Image::default(),
        };
        self.workloads.insert(name.into(), workload);
    }

    pub fn object(&self, name: &str) -> &Value {
        self.store.get(&self.workloads[name].key).unwrap()
    }

    pub fn update(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        self.store.update(&self.workloads[name].key, change);
    }

    /// Deletes the workload and its pods.
    pub fn delete_workload(&mut self, name: &str) {
        let workload = self.workloads.remove(name).unwrap();
        self.store.delete(&workload.key);
        for pod in &workload.pods {
            self.store.delete(&pod.key);
        }
    }

    /// Changes the JSON in the workload's record, as a tenant or another release could.
    pub fn update_record(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut record = self.stored(name, RECORD);
        change(&mut record);
        self.annotate(name, "record", &record.to_string());
    }

    pub fn set_image(&mut self, name: &str, image: &str) {
        self.update(name, |object| {
            object["spec"]["template"]["spec"]["containers"][0]["image"] = image.into()
        });
    }

    pub fn set_obstacle(&mut self, name: &str, obstacle: Option<Obstacle>) {
        let workload = self.workloads.get_mut(name).unwrap();
        workload.obstacle = obstacle;
        for pod in workload.pods.iter_mut().filter(|_| obstacle.is_none()) {
            pod.is_unschedulable = false;
        }
        self.tick();
    }

    pub fn scale(&mut self, name: &str, replicas: usize) {
        self.update(name, |object| object["spec"]["replicas"] = replicas.into());
    }

    /// Sets the annotation `freshen.dev/KEY`.
    pub fn annotate(&mut self, name: &str, key: &str, value: &str) {
        self.update(name, |object| {
            object["metadata"]["annotations"][format!("freshen.dev/{key}")] = value.into()
        });
    }

    /// As `kubectl rollout undo` does it. A Deployment gets its earlier annotations back too.
    pub fn undo(&mut self, name: &str) {
        if let Some(undone) = self.undone(name) {
            self.update(name, |object| *object = undone);
        }
    }

    /// What [`World::undo`] would make of a workload, if it has an earlier revision.
    pub fn undone(&self, name: &str) -> Option<Value> {
        let workload = &self.workloads[name];
        let mut object = self.object(name).clone();
        let previous =
            workload.revisions.iter().rfind(|revision| revision.template != object["spec"]["template"])?;
        object["spec"]["template"] = previous.template.clone();
        if let Some(replica_set) = self.store.get(&workload.replica_set(previous)) {
            object["metadata"]["annotations"] = replica_set["metadata"]["annotations"].clone();
        }
        Some(object)
    }

    /// As `kubectl replace` does it, from a manifest that has nothing of freshen's writing.
    pub fn replace(&mut self, name: &str) {
        self.update(name, revert_everything);
    }

    /// Removes the workload's last pod at once, as a forced deletion does.
    pub fn lose_pod(&mut self, name: &str) {
        if let Some(pod) = self.workloads.get_mut(name).unwrap().pods.pop() {
            self.store.delete(&pod.key);
        }
    }

    /// Restarts the containers of the workload's first pod in place, so that they read their sources anew.
    pub fn restart_containers(&mut self, name: &str) {
        let Some(pod) = self.workloads[name].pods.first().filter(|pod| pod.is_ready()) else { return };
        let Ok(values) = sources::read(&self.store, &pod.key.namespace, &pod.manifest["spec"]) else {
            return;
        };
        let pod = &mut self.workloads.get_mut(name).unwrap().pods[0];
        kubelet::start(pod, values, self.nodes[pod.node], &mut self.store);
    }
}

/// Removes what freshen wrote to the pod template.
pub fn revert_template(object: &mut Value) {
    let metadata = &mut object["spec"]["template"]["metadata"];
    *metadata = json!({"labels": {"app": metadata["labels"]["app"]}});
}

/// Removes all that freshen wrote.
pub fn revert_everything(object: &mut Value) {
    remove_annotation(object, RECORD);
    remove_annotation(object, PROGRESS);
    revert_template(object);
}

pub fn remove_annotation(object: &mut Value, name: &str) {
    object["metadata"]["annotations"].as_object_mut().unwrap().remove(name);
}
