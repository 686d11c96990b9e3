//! A cluster in memory: one namespace, versioned sources, Deployments that roll, and pods that
//! remember what they started with. A pod that reads the value `crash` crashes, and one that
//! reads `unready` runs without becoming Ready.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    cluster::{Error, WatchUpdate},
    model::{
        Annotations, Metadata, Object, Pod, References, ResourceVersion, SourceBody, SourceRef, Time,
        annotation, kinds,
    },
    operator::reach::{Item, Subject},
    state::{Record, Workload, record::Stored},
};

pub const NAMESPACE: &str = "test";

pub type Values = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Source {
    uid: String,
    created: Time,
    written: Time,
    pub values: Values,
}

#[derive(Clone)]
pub struct Instance {
    pub pod: Pod,
    pub template: Value,
    /// By `kind/name:key`.
    pub started_with: Option<Values>,
    pub ready: bool,
}

#[derive(Clone, Default)]
pub struct Deployment {
    uid: String,
    pub version: ResourceVersion,
    generation: i64,
    pub annotations: Annotations,
    pub template: Value,
    pub replicas: usize,
    pub paused: bool,
    status: Value,
    /// As its ReplicaSets keep them, the current one last.
    revisions: Vec<(Value, Annotations)>,
    /// Its pods, after each change to them.
    history: Vec<(ResourceVersion, Vec<Instance>)>,
    pub pods: Vec<Instance>,
    /// How often freshen has set its checksum.
    pub restarts: usize,
}

#[derive(Default)]
pub struct World {
    pub now: Time,
    version: u64,
    pub namespace: Annotations,
    /// A webhook removes the record from every patch.
    pub strips_records: bool,
    sources: BTreeMap<SourceRef, Vec<(ResourceVersion, Option<Source>)>>,
    pub deployments: BTreeMap<String, Deployment>,
    /// What each watch has yet to deliver.
    pub events: BTreeMap<Subject, VecDeque<WatchUpdate<Item>>>,
}

const DEPLOYMENTS: Subject = Subject::Workloads(&kinds::DEPLOYMENT);

fn metadata(name: &str, version: ResourceVersion, annotations: Annotations) -> Metadata {
    let mut metadata = Metadata::named(NAMESPACE, name);
    (metadata.version, metadata.annotations) = (version, annotations);
    metadata
}

impl Deployment {
    pub fn reduce(&self, name: &str) -> Workload {
        let mut metadata = metadata(name, self.version, self.annotations.clone());
        (metadata.uid, metadata.generation) = (self.uid.clone(), Some(self.generation));
        let spec = json!({"replicas": self.replicas, "paused": self.paused, "template": self.template});
        Workload::reduce(&kinds::DEPLOYMENT, &Object { metadata, spec, status: self.status.clone() })
    }

    pub fn pods_at(&self, at: Option<ResourceVersion>) -> Vec<Pod> {
        let then = self.history.iter().rfind(|(version, _)| at.is_none_or(|at| *version <= at));
        then.into_iter().flat_map(|(_, pods)| pods).map(|instance| instance.pod.clone()).collect()
    }

    pub fn copied_record(&self) -> Option<Arc<Record>> {
        let copies = self.revisions.iter().map(|(_, annotations)| {
            Stored::read(annotations.get(annotation::RECORD).map(String::as_str), &self.uid)
        });
        copies.filter_map(|stored| stored.record().cloned()).max_by_key(|record| record.revision)
    }

    fn previous(&self) -> Option<&(Value, Annotations)> {
        self.revisions.iter().rfind(|(template, _)| *template != self.template)
    }

    /// As `kubectl rollout undo` does it, annotations and all.
    pub fn undo(&mut self) {
        if let Some(previous) = self.previous().cloned() {
            (self.template, self.annotations) = previous;
        }
    }

    pub fn undo_keeps_a_record(&self) -> bool {
        self.previous().is_none_or(|(_, annotations)| annotations.contains_key(annotation::RECORD))
    }

    /// As `kubectl replace` does it, from a manifest that has nothing of freshen's writing.
    pub fn replace(&mut self) {
        self.annotations.remove(annotation::RECORD);
        self.template["metadata"] = json!({});
    }
}

impl World {
    fn next_version(&mut self) -> ResourceVersion {
        self.version += 1;
        ResourceVersion(self.version)
    }

    fn tell(&mut self, subject: Subject, event: WatchUpdate<Item>) {
        self.events.entry(subject).or_default().push_back(event);
    }

    pub fn list(&self, subject: Subject) -> Vec<Item> {
        match subject {
            Subject::Namespaces => {
                vec![Item::Namespace(metadata(NAMESPACE, ResourceVersion(0), self.namespace.clone()))]
            }
            Subject::Sources(kind) => {
                let of_kind = self.sources.iter().filter(|(name, _)| name.kind == kind);
                let present = of_kind.filter_map(|(name, versions)| {
                    versions
                        .last()
                        .filter(|(_, source)| source.is_some())
                        .map(|(version, _)| (name, *version))
                });
                present
                    .map(|(name, version)| {
                        Item::Source(kind, metadata(&name.name, version, Annotations::new()))
                    })
                    .collect()
            }
            _ => self
                .deployments
                .iter()
                .map(|(name, deployment)| Item::Workload(Box::new(deployment.reduce(name))))
                .collect(),
        }
    }

    pub fn source(&self, name: &SourceRef) -> Option<&Source> {
        self.sources.get(name)?.last()?.1.as_ref()
    }

    /// Sets one key, and creates the source if need be.
    pub fn edit(&mut self, name: &str, key: &str, value: &str) {
        let name: SourceRef = name.parse().unwrap();
        let version = self.next_version();
        let new = || Source {
            uid: format!("uid-{version}"),
            created: self.now,
            written: self.now,
            values: Values::new(),
        };
        let mut source = Source { written: self.now, ..self.source(&name).cloned().unwrap_or_else(new) };
        source.values.insert(key.into(), value.into());
        let item = Item::Source(name.kind, metadata(&name.name, version, Annotations::new()));
        self.tell(Subject::Sources(name.kind), WatchUpdate::Changed(item));
        self.sources.entry(name).or_default().push((version, Some(source)));
    }

    pub fn delete(&mut self, name: &str) {
        let name: SourceRef = name.parse().unwrap();
        if self.source(&name).is_some() {
            let version = self.next_version();
            let item = Item::Source(name.kind, metadata(&name.name, version, Annotations::new()));
            self.tell(Subject::Sources(name.kind), WatchUpdate::Deleted(item));
            self.sources.entry(name).or_default().push((version, None));
        }
    }

    pub fn read(
        &self,
        name: &SourceRef,
        at: Option<ResourceVersion>,
    ) -> (ResourceVersion, Option<SourceBody>) {
        let as_of = at.unwrap_or(ResourceVersion(self.version));
        let then = self
            .sources
            .get(name)
            .and_then(|versions| versions.iter().rfind(|(version, _)| *version <= as_of));
        let body = then.and_then(|(version, source)| {
            let source = source.as_ref()?;
            let encoded: Values = source
                .values
                .iter()
                .map(|(key, value)| (key.clone(), BASE64_STANDARD.encode(value)))
                .collect();
            let metadata = json!({
                "uid": source.uid,
                "resourceVersion": version.to_string(),
                "creationTimestamp": source.created,
                "managedFields": [{"time": source.written}],
            });
            serde_json::from_value(json!({"metadata": metadata, "data": encoded, "binaryData": encoded})).ok()
        });
        (as_of, body)
    }

    /// Creates a Deployment that has opted in, and reads all of each source. A name that ends in
    /// `?` is optional.
    pub fn create(&mut self, name: &str, replicas: usize, sources: &[&str]) {
        let from = sources.iter().map(|written| {
            let source: SourceRef = written.trim_end_matches('?').parse().unwrap();
            let field = if written.starts_with("secret") { "secretRef" } else { "configMapRef" };
            json!({field: {"name": source.name, "optional": written.ends_with('?')}})
        });
        let template = json!({"metadata": {}, "spec": {"containers": [{"image": "1", "envFrom": from.collect::<Vec<_>>()}]}});
        let annotations = Annotations::from_iter([("freshen.dev/auto".into(), "true".into())]);
        let uid = format!("{name}-{}", self.version);
        self.deployments.insert(
            name.into(),
            Deployment { uid, annotations, template, replicas, ..Deployment::default() },
        );
        self.update(name, |_| ());
    }

    pub fn update(&mut self, name: &str, change: impl FnOnce(&mut Deployment)) {
        let deployment = self.deployments.get_mut(name).unwrap();
        change(deployment);
        deployment.generation += 1;
        self.publish(name);
    }

    pub fn set_image(&mut self, name: &str, image: &str) {
        self.update(name, |deployment| deployment.template["spec"]["containers"][0]["image"] = image.into());
    }

    pub fn annotate(&mut self, name: &str, key: &str, value: &str) {
        self.update(name, |deployment| {
            _ = deployment.annotations.insert(format!("freshen.dev/{key}"), value.into())
        });
    }

    fn publish(&mut self, name: &str) {
        let version = self.next_version();
        let deployment = self.deployments.get_mut(name).unwrap();
        deployment.version = version;
        let item = Item::Workload(Box::new(deployment.reduce(name)));
        self.tell(DEPLOYMENTS, WatchUpdate::Changed(item));
    }

    pub fn patch(&mut self, name: &str, patch: &Value) -> Result<Workload, Error> {
        if patch["metadata"]["resourceVersion"] != self.deployments[name].version.to_string() {
            return Err(Error::Refused {
                action: "patch".into(),
                code: 409,
                message: "conflict".into(),
                retry_after: None,
            });
        }
        let stripped = self.strips_records;
        self.update(name, |deployment| {
            for (key, value) in patch["metadata"]["annotations"].as_object().unwrap() {
                match value.as_str().filter(|_| !stripped) {
                    Some(value) => deployment.annotations.insert(key.clone(), value.into()),
                    None => deployment.annotations.remove(key),
                };
            }
            if let Some(metadata) = patch.pointer("/spec/template/metadata") {
                deployment.template["metadata"] = metadata.clone();
                deployment.restarts += 1;
            }
        });
        Ok(self.deployments[name].reduce(name))
    }

    /// What a pod would read now, or none if it could not start.
    pub fn visible(&self, references: &References) -> Option<Values> {
        let mut seen = Values::new();
        for reference in references.iter() {
            match self.source(&reference.source) {
                Some(source) => seen.extend(
                    source
                        .values
                        .iter()
                        .map(|(key, value)| (format!("{}:{key}", reference.source), value.clone())),
                ),
                None if reference.is_optional() => {}
                None => return None,
            }
        }
        Some(seen)
    }

    /// Changes a Deployment's pods, as anyone but its controller might.
    pub fn alter_pods(&mut self, name: &str, change: impl FnOnce(&mut Vec<Instance>)) {
        let version = self.next_version();
        let deployment = self.deployments.get_mut(name).unwrap();
        change(&mut deployment.pods);
        deployment
            .pods
            .iter_mut()
            .filter(|instance| instance.pod.version == ResourceVersion(0))
            .for_each(|instance| instance.pod.version = version);
        deployment.history.push((version, deployment.pods.clone()));
    }

    /// One step of the controller and the kubelets. Returns whether anything happened.
    pub fn tick(&mut self) -> bool {
        let before = self.version;
        for name in Vec::from_iter(self.deployments.keys().cloned()) {
            self.start_pods(&name);
            self.roll(&name);
        }
        self.version != before
    }

    fn start_pods(&mut self, name: &str) {
        for index in 0..self.deployments[name].pods.len() {
            let instance = &self.deployments[name].pods[index];
            let seen = self.visible(&instance.pod.references);
            let Some(seen) =
                seen.filter(|seen| !instance.ready && instance.started_with.as_ref() != Some(seen))
            else {
                continue;
            };
            let started = self.whole_second();
            self.alter_pods(name, |pods| {
                let instance = &mut pods[index];
                instance.ready = !seen.values().any(|value| value == "crash" || value == "unready")
                    && instance.template["spec"]["containers"][0]["image"] != "crash";
                instance.pod.failing = (!instance.ready && !seen.values().any(|value| value == "unready"))
                    .then_some("CrashLoopBackOff");
                instance.pod.ready_since = instance.ready.then_some(started);
                (instance.pod.starts, instance.pod.version, instance.started_with) =
                    (vec![started], ResourceVersion(0), Some(seen));
            });
        }
    }

    fn whole_second(&self) -> Time {
        Time::default() + std::time::Duration::from_secs(self.now.since(Time::default()).as_secs())
    }

    /// A rolling update that surges by one pod and lets none be unavailable.
    fn roll(&mut self, name: &str) {
        let (created, uid) = (self.whole_second(), format!("pod-{}", self.version));
        let deployment = self.deployments.get_mut(name).unwrap();
        if !deployment.paused || deployment.revisions.is_empty() {
            deployment.revisions.retain(|(template, _)| *template != deployment.template);
            deployment.revisions.push((deployment.template.clone(), deployment.annotations.clone()));
        }
        let (template, wanted, pods) =
            (deployment.revisions.last().unwrap().0.clone(), deployment.replicas, &deployment.pods);
        let updated = pods.iter().filter(|instance| instance.template == template).count();
        let ready = pods.iter().filter(|instance| instance.ready).count();
        let rolling = !deployment.paused;
        let old = |instance: &Instance| rolling && instance.template != template;
        let surplus = (pods.iter().position(|instance| old(instance) && !instance.ready))
            .or_else(|| pods.iter().position(|instance| old(instance) && ready > wanted))
            .or_else(|| pods.iter().rposition(|instance| instance.template == template && updated > wanted));
        if let Some(index) = surplus {
            self.alter_pods(name, |pods| _ = pods.remove(index));
        } else if updated < wanted && pods.len() < wanted + usize::from(rolling) {
            let references = References::of(&template["spec"]);
            let checksum =
                template["metadata"]["annotations"][annotation::CHECKSUM].as_str().map(str::to_owned);
            let pod = Pod {
                name: uid.clone(),
                uid,
                checksum,
                created,
                node: Some("node".into()),
                containers: 1,
                references,
                ..Pod::default()
            };
            self.alter_pods(name, |pods| {
                pods.push(Instance { pod, template, started_with: None, ready: false })
            });
        }

        let deployment = self.deployments.get_mut(name).unwrap();
        let status = json!({
            "observedGeneration": deployment.generation,
            "replicas": deployment.pods.len(),
            "updatedReplicas": deployment.pods.iter().filter(|instance| instance.template == deployment.template).count(),
            "availableReplicas": deployment.pods.iter().filter(|instance| instance.ready).count(),
        });
        if std::mem::replace(&mut deployment.status, status) != deployment.status {
            self.publish(name);
        }
    }
}
