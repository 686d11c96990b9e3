//! The shield's copies of sources: their names, their manifests, and the pods that read them.
//!
//! A copy's ID is a salted hash of its data, and its name is a hash of that ID and the source's name. So
//! every replica arrives at the same name, a name is never reused for other data, and no ID that a tenant
//! writes into a record can lead to the copy of another source.

use serde_json::{Value, json};

use super::{
    Digest, Metadata, SmallMap, SourceBody, SourceId, SourceKind, SourceRef, annotation, object::items,
    small_map, truncate,
};

pub const LABEL: &str = "freshen.dev/copy";
pub const COPY_OF: &str = "freshen.dev/copy-of";
pub const COPY_ID: &str = "freshen.dev/copy-id";
pub const COPY_SALT: &str = "freshen.dev/copy-salt";

/// The token controller would fill in, or delete, a copy of such a Secret.
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

/// This leaves room for the suffix within the 253 characters of a name.
const MAX_PREFIX_BYTES: usize = 200;

/// The IDs of the copies that a pod reads, by their sources.
pub type CopyIds = SmallMap<SourceRef, Digest>;

/// One copy of one source, in the namespace of the workload that reads it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyRef {
    pub source: SourceRef,
    pub id: Digest,
}

impl CopyRef {
    pub fn new(source: &SourceRef, id: Digest) -> CopyRef {
        CopyRef { source: source.clone(), id }
    }

    /// The ID of the empty copy that stands for an optional source that does not exist. Without it, a new
    /// pod would read that source as soon as someone created it.
    pub fn id_of_absent() -> Digest {
        SourceBody::default().copy_id()
    }

    /// What an object is a copy of. A label alone is not enough, or labelling a source would get it deleted.
    pub fn of_object(kind: SourceKind, metadata: &Metadata) -> Option<CopyRef> {
        metadata.labels.get(LABEL)?;
        let source = SourceRef::local(kind, metadata.annotations.get(COPY_OF)?);
        let id = Digest::try_from(metadata.annotations.get(COPY_ID)?.clone()).ok()?;
        let copy = CopyRef { source, id };
        if copy.name() == metadata.name { Some(copy) } else { None }
    }

    pub fn name(&self) -> String {
        let prefix = truncate(&self.source.name, MAX_PREFIX_BYTES).trim_end_matches(['.', '-']);
        let suffix = Digest::of([self.source.kind.kind(), &self.source.name, &self.id.to_string()]);
        format!("{prefix}-freshen-{suffix}")
    }

    /// The copy as an object in `namespace`.
    pub fn resolve(&self, namespace: &str) -> SourceId {
        SourceId { kind: self.source.kind, namespace: namespace.into(), name: self.name().into() }
    }

    /// Whether `object` is this copy, with the data that its name stands for, and cannot be changed.
    pub fn is_genuine(&self, object: &SourceBody) -> bool {
        let Some(salt) = object.metadata.annotations.get(COPY_SALT) else { return false };
        CopyRef::of_object(self.source.kind, &object.metadata).as_ref() == Some(self)
            && object.is_immutable()
            && object.salted_hash(salt) == self.id
    }

    /// The object to create. It has none of the source's labels or annotations, since other tools act on
    /// those. An error says why this source cannot be copied.
    pub fn manifest(&self, source: &SourceBody) -> Result<Value, &'static str> {
        if source.secret_type() == Some(TOKEN_TYPE) {
            return Err("it is a service account's token");
        }
        let mut manifest = source.manifest(self.source.kind);
        manifest["immutable"] = true.into();
        manifest["metadata"] = json!({
            "name": self.name(),
            "labels": {LABEL: "true", "app.kubernetes.io/managed-by": "freshen"},
            "annotations": {COPY_OF: &*self.source.name, COPY_ID: self.id, COPY_SALT: source.copy_salt()},
        });
        Ok(manifest)
    }
}

/// One place where a pod spec names a source.
pub struct Mention {
    pub source: SourceRef,
    /// The JSON pointer from the pod spec to the name.
    pub pointer: String,
}

/// Every place through which a container can read a ConfigMap or Secret, in init containers too.
pub fn mentions(pod_spec: &Value) -> Vec<Mention> {
    use SourceKind::{ConfigMap, Secret};

    let mut found = Vec::new();
    let mut look_in = |list: &str, fields: [(SourceKind, &str); 2]| {
        let entries = pod_spec.pointer(list).map(items).unwrap_or_default();
        for (index, entry) in entries.iter().enumerate() {
            for (kind, field) in fields {
                if let Some(Value::String(name)) = entry.pointer(field) {
                    let source = SourceRef::local(kind, name);
                    found.push(Mention { source, pointer: format!("{list}/{index}{field}") });
                }
            }
        }
    };
    for group in ["initContainers", "containers", "ephemeralContainers"] {
        for index in 0..items(&pod_spec[group]).len() {
            look_in(
                &format!("/{group}/{index}/env"),
                [(ConfigMap, "/valueFrom/configMapKeyRef/name"), (Secret, "/valueFrom/secretKeyRef/name")],
            );
            look_in(
                &format!("/{group}/{index}/envFrom"),
                [(ConfigMap, "/configMapRef/name"), (Secret, "/secretRef/name")],
            );
        }
    }
    look_in("/volumes", [(ConfigMap, "/configMap/name"), (Secret, "/secret/secretName")]);
    for index in 0..items(&pod_spec["volumes"]).len() {
        look_in(
            &format!("/volumes/{index}/projected/sources"),
            [(ConfigMap, "/configMap/name"), (Secret, "/secret/name")],
        );
    }
    found
}

/// The JSON patch that points a pod at `copies`. It is empty if the pod reads none of their sources.
pub fn pod_patch(pod: &Value, copies: &CopyIds) -> Vec<Value> {
    let mut operations = Vec::new();
    let mut used = serde_json::Map::new();
    for Mention { source, pointer } in mentions(&pod["spec"]) {
        let Some(id) = copies.get(&source) else { continue };
        let name = CopyRef::new(&source, *id).name();
        operations.push(json!({"op": "replace", "path": format!("/spec{pointer}"), "value": name}));
        used.insert(source.into(), id.to_string().into());
    }
    if operations.is_empty() {
        return operations;
    }
    if !pod["metadata"]["annotations"].is_object() {
        operations.push(json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
    }
    let path = format!("/metadata/annotations/{}", annotation::COPIES.replace('/', "~1"));
    operations.push(json!({"op": "add", "path": path, "value": Value::Object(used).to_string()}));
    operations
}

/// Puts the sources' names back into the spec of a pod that reads copies, and returns those copies. The
/// annotation is believed only where the spec does name the copy.
pub fn restore_names(pod_spec: &mut Value, annotation: &str) -> CopyIds {
    let claimed: CopyIds =
        small_map::deserialize(&mut serde_json::Deserializer::from_str(annotation)).unwrap_or_default();
    let mut by_name = SmallMap::new();
    for (source, id) in claimed {
        let copy = CopyRef { source, id };
        by_name.insert(SourceRef::local(copy.source.kind, &copy.name()), copy);
    }

    let mut read = CopyIds::new();
    for mention in mentions(pod_spec) {
        if let Some(copy) = by_name.get(&mention.source)
            && let Some(name) = pod_spec.pointer_mut(&mention.pointer)
        {
            *name = copy.source.name.as_str().into();
            read.insert(copy.source.clone(), copy.id);
        }
    }
    read
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::model::References;

    fn secret(uid: &str, password: &str) -> SourceBody {
        let metadata = json!({"name": "db", "uid": uid, "labels": {"team": "a"}, "annotations": {"b": "c"}});
        SourceBody::deserialize(
            json!({"metadata": metadata, "type": "Opaque", "data": {"password": password}}),
        )
        .unwrap()
    }

    fn copy_of(source: &SourceBody) -> CopyRef {
        CopyRef { source: "secret/db".parse().unwrap(), id: source.copy_id() }
    }

    /// Records and pods hold the ID, and later releases have to arrive at the same name.
    #[test]
    fn the_name_of_a_copy_is_pinned() {
        let copy = copy_of(&secret("uid-1", "b25l"));
        assert_eq!(
            (copy.id.to_string(), copy.name()),
            ("f05f2d8e1d1171d6".into(), "db-freshen-2e1feb0ba604dfc7".into())
        );
    }

    #[test]
    fn a_name_depends_on_the_data_and_on_the_uid_and_is_valid() {
        let names = [("uid-1", "b25l"), ("uid-1", "dHdv"), ("uid-2", "b25l")]
            .map(|(uid, password)| copy_of(&secret(uid, password)).name());
        assert!(names[0] != names[1] && names[0] != names[2]);

        let long = |end: &str| {
            let name = format!("{}.{end}", "a".repeat(199));
            CopyRef::new(&SourceRef::local(SourceKind::Secret, &name), Digest::default()).name()
        };
        assert_ne!(long("one"), long("two"));
        assert!(long("one").len() <= 253 && !long("one").contains(".-"));
    }

    #[test]
    fn only_an_immutable_object_with_the_very_data_is_genuine() {
        let source = secret("uid-1", "b25l");
        let copy = copy_of(&source);
        let manifest = copy.manifest(&source).unwrap();
        assert_eq!(
            (&manifest["type"], &manifest["metadata"]["labels"]["team"]),
            (&json!("Opaque"), &Value::Null)
        );
        assert!(!manifest.to_string().contains("uid-1"));

        let is_genuine = |pointer: &str, value: Value| {
            let mut object = manifest.clone();
            *object.pointer_mut(pointer).unwrap() = value;
            copy.is_genuine(&SourceBody::deserialize(object).unwrap())
        };
        assert!(is_genuine("/immutable", true.into()));
        assert!(!is_genuine("/immutable", false.into()));
        assert!(!is_genuine("/data/password", "dHdv".into()));
        assert!(!is_genuine("/metadata/labels", json!({})));
        assert!(!is_genuine("/metadata/name", "db".into()));
    }

    #[test]
    fn every_reference_is_rewritten_and_restored_but_a_pull_secret() {
        let container = json!({
            "env": [{"name": "A", "value": "db"}, {"valueFrom": {"secretKeyRef": {"name": "db", "key": "k"}}}],
            "envFrom": [{"configMapRef": {"name": "db"}}, {"secretRef": {"name": "db"}}],
            "volumeMounts": [{"name": "one"}, {"name": "two"}],
        });
        let spec = json!({
            "initContainers": [container],
            "containers": [container],
            "imagePullSecrets": [{"name": "db"}],
            "volumes": [
                {"name": "one", "secret": {"secretName": "db"}},
                {"name": "two", "projected": {"sources": [{"secret": {"name": "db"}}]}},
            ],
        });
        let copy = copy_of(&secret("uid-1", "b25l"));
        let copies = CopyIds::from_iter([(copy.source.clone(), copy.id)]);
        let mut pod = json!({"metadata": {}, "spec": spec});
        let patch: json_patch::Patch = serde_json::from_value(pod_patch(&pod, &copies).into()).unwrap();
        json_patch::patch(&mut pod, &patch).unwrap();

        let read: Vec<_> = References::of(&pod["spec"]).iter().map(|it| it.source.to_string()).collect();
        assert_eq!(read, ["configmap/db".to_owned(), format!("secret/{}", copy.name())]);
        assert_eq!(pod["spec"]["imagePullSecrets"], spec["imagePullSecrets"]);

        let annotation = pod["metadata"]["annotations"][annotation::COPIES].as_str().unwrap().to_owned();
        assert_eq!(restore_names(&mut pod["spec"], &annotation), copies);
        assert_eq!(pod["spec"], spec);
        // The spec no longer names the copy, so the annotation is as good as forged.
        assert!(restore_names(&mut pod["spec"], &annotation).is_empty());
    }
}
