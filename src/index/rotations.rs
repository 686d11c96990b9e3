//! Secrets Store CSI. Each pod reports the versions that it has mounted, and those reports are folded
//! into one value for each SecretProviderClass, which then counts as a source like any other.

use std::collections::{BTreeMap, BTreeSet};

use super::{SeenVia, SourceRead};
use crate::model::{Data, Digest, Object, ResourceVersion, SourceId, SourceKind, items, text};

/// A pod may lag this many rotations behind without being taken for a new one.
const REMEMBERED: usize = 8;

/// One SecretProviderClassPodStatus.
#[derive(Debug)]
pub struct Mount {
    pub class: SourceId,
    name: String,
    version: ResourceVersion,
    /// It has been written since the pod first mounted the volume.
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
                namespace: metadata.namespace,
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
    doubted: BTreeSet<String>,
    objects: BTreeMap<String, String>,
    version: ResourceVersion,
    /// `objects` is the outcome of a rotation, and not just what some pod first mounted.
    rotated: bool,
    /// The latest values, the current one first.
    recent: Vec<Digest>,
}

#[derive(Default)]
pub struct Rotations(BTreeMap<SourceId, Class>);

impl Rotations {
    /// Returns whether the value of the class has changed.
    pub fn put(&mut self, mount: Mount, sight: SeenVia) -> bool {
        if mount.objects.is_empty() {
            return false;
        }
        let class = self.0.entry(mount.class).or_default();
        let digest = Digest::of(mount.objects.iter().flat_map(|(id, version)| [id, version]));
        class.doubted.remove(&mount.name);
        let rotation = match class.mounts.insert(mount.name, digest) {
            Some(before) => {
                before != digest && (class.recent.first() == Some(&before) || !class.recent.contains(&digest))
            }
            None => {
                sight == SeenVia::List && mount.updated && (!class.rotated || mount.version > class.version)
            }
        };
        if !rotation && !class.recent.is_empty() {
            return false;
        }
        class.recent.insert(0, digest);
        class.recent.truncate(REMEMBERED);
        (class.objects, class.version, class.rotated) =
            (mount.objects, class.version.max(mount.version), rotation);
        true
    }

    pub fn remove(&mut self, mount: &Mount) {
        self.0.get_mut(&mount.class).into_iter().for_each(|class| _ = class.mounts.remove(&mount.name));
    }

    /// The UID keys the digests, since some providers' versions are hashes of the secret.
    pub fn put_class(&mut self, id: &SourceId, uid: String) {
        self.0.entry(id.clone()).or_default().uid = uid;
    }

    pub fn remove_class(&mut self, id: &SourceId) {
        self.0.remove(id);
    }

    pub fn doubt(&mut self, namespace: Option<&str>) {
        let within = self.0.iter_mut().filter(|(id, _)| namespace.is_none_or(|name| name == id.namespace));
        within.for_each(|(_, class)| class.doubted = class.mounts.keys().cloned().collect());
    }

    pub fn sweep(&mut self, namespace: Option<&str>) {
        for (_, class) in
            self.0.iter_mut().filter(|(id, _)| namespace.is_none_or(|name| name == id.namespace))
        {
            std::mem::take(&mut class.doubted).iter().for_each(|name| _ = class.mounts.remove(name));
        }
    }

    pub fn read(&self, id: &SourceId) -> SourceRead {
        let class = self.0.get(id);
        let digests = class.iter().flat_map(|class| {
            class
                .objects
                .iter()
                .map(|(id, version)| (id.clone(), Digest::keyed(class.uid.as_bytes(), [id, version])))
        });
        let data = Data {
            digests: digests.collect(),
            tentative: !class.is_some_and(|class| class.rotated),
            ..Data::default()
        };
        let version = class.map(|class| class.version).unwrap_or_default();
        SourceRead { as_of: version, version, data: Some(data), ..SourceRead::default() }
    }
}
