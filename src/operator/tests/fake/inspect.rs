//! What a test asks of the cluster afterwards.

use serde_json::Value;

use super::{RECORD, resource::Resource, world::World};

impl World {
    pub fn restarts(&self, name: &str) -> usize {
        self.workloads[name].restarts
    }

    /// What each of the workload's Ready pods has for `key`, in whichever source.
    pub fn serving(&self, name: &str, key: &str) -> Vec<&str> {
        let suffix = format!(":{key}");
        let mut served = Vec::new();
        for pod in self.workloads[name].pods.iter().filter(|pod| pod.is_ready()) {
            let values = &pod.run.as_ref().unwrap().values;
            served.push(
                values.iter().find(|(name, _)| name.ends_with(&suffix)).map_or("-", |(_, value)| value),
            );
        }
        served
    }

    /// The JSON in one of a workload's annotations, or null.
    pub fn stored(&self, name: &str, annotation: &str) -> Value {
        match self.object(name)["metadata"]["annotations"][annotation].as_str() {
            Some(text) => serde_json::from_str(text).unwrap(),
            None => Value::Null,
        }
    }

    /// The reason for which the workload's record says that it is held. It is empty if there is none.
    pub fn hold(&self, name: &str) -> String {
        self.stored(name, RECORD)["hold"]["reason"].as_str().unwrap_or_default().to_owned()
    }

    /// Every Event, oldest first.
    pub fn events(&self) -> impl Iterator<Item = &Value> {
        self.store.history(Resource::Event).iter().map(|write| &write.object)
    }

    /// The reason and the note of each Warning Event.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.events().filter(|event| event["type"] == "Warning");
        let text = |field: &Value| field.as_str().unwrap().to_owned();
        warnings.map(|event| format!("{}: {}", text(&event["reason"]), text(&event["note"]))).collect()
    }

    /// The notes of the Events that have this reason.
    pub fn notes(&self, reason: &str) -> Vec<&str> {
        let events = self.events().filter(|event| event["reason"] == reason);
        events.map(|event| event["note"].as_str().unwrap()).collect()
    }
}
