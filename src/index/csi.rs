//! Secrets Store CSI. Each pod reports the versions that it has mounted, and those reports are folded
//! into one value for each SecretProviderClass, which then counts as a source like any other.

use std::collections::{BTreeMap, BTreeSet};

use super::{SeenVia, SourceRead, lists::includes};
use crate::model::{Data, Digest, Digests, Object, ResourceVersion, SourceId, SourceKind, items, text};

/// A pod may lag this many rotations behind without being taken for a new one.
const MAX_RECENT: usize = 8;

/// One SecretProviderClassPodStatus.
#[derive(Debug)]
pub struct Mount {
    pub class: SourceId,
    name: String,
    version: ResourceVersion,
    /// The report has been written again since the pod first mounted the volume.
    updated: bool,
    objects: BTreeMap<String, String>,
}

impl From<Object> for Mount {
    fn from(Object { metadata, status, .. }: Object) -> Mount {
        let objects = items(&status["objects"])
            .iter()
            .map(|object| (text(&object["id"]).into(), text(&object["version"]).into()));
        Mount {
            class: SourceId {
                kind: SourceKind::ProviderClass,
                namespace: metadata.namespace.into(),
                name: text(&status["secretProviderClassName"]).into(),
            },
            name: metadata.name,
            version: metadata.version,
            updated: metadata.generation > Some(1),
            objects: objects.collect(),
        }
    }
}

#[derive(Default)]
struct Class {
    uid: String,
    /// What each pod last reported.
    mounts: BTreeMap<String, Digest>,
    unlisted: BTreeSet<String>,
    objects: BTreeMap<String, String>,
    version: ResourceVersion,
    /// `objects` is the outcome of a rotation, and not just what some pod first mounted.
    rotated: bool,
    /// The latest values, the current one first.
    recent: Vec<Digest>,
}

#[derive(Default)]
pub struct CsiVersions(BTreeMap<SourceId, Class>);

impl CsiVersions {
    /// Returns whether the value of the class has changed.
    pub fn put(&mut self, mount: Mount, seen_via: SeenVia) -> bool {
        if mount.objects.is_empty() {
            return false;
        }
        let class = self.0.entry(mount.class).or_default();
        let digest = Digest::of(mount.objects.iter().flat_map(|(id, version)| [id, version]));
        class.unlisted.remove(&mount.name);
        let is_rotation = match class.mounts.insert(mount.name, digest) {
            // A pod that only catches up with values that others have had already is no new rotation.
            Some(before) => {
                let was_current = class.recent.first() == Some(&before);
                before != digest && (was_current || !class.recent.contains(&digest))
            }
            // A list shows a rotation that happened while no one watched only by the report's generation.
            None => {
                let is_latest = !class.rotated || mount.version > class.version;
                seen_via == SeenVia::List && mount.updated && is_latest
            }
        };
        if !is_rotation && !class.recent.is_empty() {
            return false;
        }
        class.recent.insert(0, digest);
        class.recent.truncate(MAX_RECENT);
        class.objects = mount.objects;
        class.version = class.version.max(mount.version);
        class.rotated = is_rotation;
        true
    }

    pub fn remove(&mut self, mount: &Mount) {
        if let Some(class) = self.0.get_mut(&mount.class) {
            class.mounts.remove(&mount.name);
        }
    }

    /// The UID keys the digests, since some providers' versions are hashes of the secret.
    pub fn put_class(&mut self, id: &SourceId, uid: String) {
        self.0.entry(id.clone()).or_default().uid = uid;
    }

    pub fn remove_class(&mut self, id: &SourceId) {
        self.0.remove(id);
    }

    pub fn begin_list(&mut self, within: Option<&str>) {
        for (id, class) in &mut self.0 {
            if includes(within, &id.namespace) {
                class.unlisted = class.mounts.keys().cloned().collect();
            }
        }
    }

    pub fn end_list(&mut self, within: Option<&str>) {
        for (id, class) in &mut self.0 {
            if includes(within, &id.namespace) {
                let gone = std::mem::take(&mut class.unlisted);
                class.mounts.retain(|name, _| !gone.contains(name));
            }
        }
    }

    /// The class as a source: each mounted object is a key, and its version is the value.
    pub fn read(&self, id: &SourceId) -> SourceRead {
        let unknown = Class::default();
        let class = self.0.get(id).unwrap_or(&unknown);
        let mut digests = Digests::new();
        for (object, version) in &class.objects {
            digests.insert(object.clone(), Digest::keyed(class.uid.as_bytes(), [object, version]));
        }
        let data = Data { digests: digests.into(), tentative: !class.rotated, ..Data::default() };
        SourceRead { as_of: class.version, version: class.version, data: Some(data), ..SourceRead::default() }
    }
}
