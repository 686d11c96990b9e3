//! The API server's call to the shield's webhook. A controller waits for it, and creates no other pod meanwhile.

use std::rc::Rc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{audit::Operation, pod::Pod, resource::Resource, sources, world::World};

/// A pod that its controller has asked for, and that does not exist yet.
#[derive(Clone)]
pub struct UnadmittedPod {
    pub pod: Pod,
    pub is_under_review: bool,
}

pub fn review_of(namespace: &str, pod: &Value) -> Value {
    let request = json!({"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": namespace, "object": pod});
    json!({"request": request})
}

/// Applies the webhook's answer to the pod.
pub fn apply(answer: &Value, pod: &mut Value) {
    assert_eq!(answer["response"]["allowed"], true, "the webhook may never refuse a pod");
    if let Some(patch) = answer["response"]["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(pod, &patch).unwrap();
    }
}

impl World {
    /// The reviews that have yet to be sent, each with the name of its workload.
    pub fn take_reviews(&mut self) -> Vec<(String, Value)> {
        let mut reviews = Vec::new();
        for (name, workload) in &mut self.workloads {
            if let Some(unadmitted) = &mut workload.unadmitted
                && !unadmitted.is_under_review
            {
                unadmitted.is_under_review = true;
                reviews.push((name.clone(), review_of(&workload.key.namespace, &unadmitted.pod.manifest)));
            }
        }
        reviews
    }

    /// Creates the workload's pod. Without an `answer`, the webhook has failed and is ignored.
    pub fn admit(&mut self, name: &str, answer: Option<Value>) {
        let Some(unadmitted) = self.workloads.get_mut(name).and_then(|it| it.unadmitted.take()) else {
            return;
        };
        let mut pod = unadmitted.pod;
        if let Some(answer) = &answer {
            apply(answer, Rc::make_mut(&mut pod.manifest));
        }
        let values = sources::read(&self.store, &pod.key.namespace, &pod.manifest["spec"]).ok();
        if let (Some(values), Some(_)) = (values, answer) {
            let workload = self.object(name).clone();
            self.note(name, || Operation::Admit { workload, values });
        }
        pod.publish(&mut self.store);
        self.workloads.get_mut(name).unwrap().pods.push(pod);
    }

    /// The shield's copies, in every namespace.
    pub fn copies(&self) -> Vec<&Value> {
        let sources =
            [Resource::ConfigMap, Resource::Secret].map(|kind| self.store.list(kind, None, u64::MAX));
        sources.into_iter().flatten().filter(|object| is_copy(object)).collect()
    }

    /// How many of the workload's pods read copies.
    pub fn shielded_pods(&self, name: &str) -> usize {
        let pods = self.workloads[name].pods.iter();
        pods.filter(|pod| pod.manifest["spec"].to_string().contains(sources::COPY_INFIX)).count()
    }
}

pub fn is_copy(object: &Value) -> bool {
    object["metadata"]["labels"]["freshen.dev/copy"] == "true" && object["immutable"] == true
}
