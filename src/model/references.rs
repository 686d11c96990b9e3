//! The sources that a pod can see, key by key, and those it cannot start without.
//!
//! Pull secrets and volume drivers' credentials never reach a container, so they do not count. The
//! kubelet skips a volume that no container mounts, so such a volume counts only if a sidecar that is
//! injected into the pod mounts it.

use std::collections::BTreeSet;

use compact_str::CompactString;
use serde_json::Value;

use super::{
    Data, Digest, KeyFilter, SourceKind, SourceRef,
    mounts::has_sub_path,
    object::{items, text},
    truncate,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    Env,
    EnvFrom,
    Volume,
    Projected,
    Csi,
}

impl std::fmt::Display for Via {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Via::Env => "env",
            Via::EnvFrom => "envFrom",
            Via::Volume => "volume",
            Via::Projected => "projected",
            Via::Csi => "csi",
        })
    }
}

/// Whether a change reaches a container that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Delivery {
    /// The kubelet keeps the files up to date.
    LiveFiles,
    SubPath,
    /// The container has ended before the program starts.
    InitContainer,
    /// The values are variables, or a driver's files.
    AtStart,
}

/// One place where a container reads a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    pub via: Via,
    pub container: CompactString,
    /// The keys that the container sees, or `None` for all.
    pub keys: Option<Vec<String>>,
    /// The keys that must exist, or none if the source itself is optional. A `subPath` hides the
    /// other `items` of a volume, but the kubelet still demands them.
    needs: Option<Vec<String>>,
    delivery: Delivery,
}

impl Use {
    fn is_blocked_by(&self, data: Option<&Data>) -> bool {
        let Some(needs) = &self.needs else { return false };
        let Some(data) = data else { return true };
        needs.iter().any(|key| !data.digests.contains_key(key))
    }

    fn sees(&self, key: &str) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.iter().any(|seen| seen == key))
    }

    /// How it reads the source, unless that is through files that the kubelet keeps up to date.
    fn how_it_reads_once(&self) -> Option<String> {
        match self.delivery {
            Delivery::LiveFiles => None,
            Delivery::SubPath => Some("through a subPath".into()),
            Delivery::InitContainer => Some(format!("by the init container {}", self.container)),
            Delivery::AtStart => Some(format!("through {}", self.via)),
        }
    }

    fn is_volume(&self) -> bool {
        matches!(self.via, Via::Volume | Via::Projected | Via::Csi)
    }
}

/// Every use of one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub source: SourceRef,
    pub uses: Vec<Use>,
}

impl Reference {
    pub fn key_filter(&self) -> KeyFilter {
        let lists: Option<Vec<_>> = self.uses.iter().map(|used| used.keys.as_ref()).collect();
        lists.map_or(KeyFilter::ALL, |lists| KeyFilter::Only(lists.into_iter().flatten().cloned().collect()))
    }

    pub fn has_live_files_in(&self, container: &str) -> bool {
        self.uses.iter().any(|used| used.delivery == Delivery::LiveFiles && used.container == container)
    }

    pub fn is_optional(&self) -> bool {
        self.uses.iter().all(|used| used.needs.is_none())
    }

    pub fn required_keys(&self) -> BTreeSet<&str> {
        self.uses.iter().flat_map(|used| used.needs.iter().flatten()).map(String::as_str).collect()
    }

    /// Whether a new pod could not become Ready with this data.
    pub fn is_blocked_by(&self, data: Option<&Data>) -> bool {
        self.uses.iter().any(|used| used.is_blocked_by(data))
    }

    /// Whether a volume could not be mounted, which keeps every container of the pod from starting.
    pub fn blocks_the_pod(&self, data: Option<&Data>) -> bool {
        self.uses.iter().any(|used| used.is_volume() && used.is_blocked_by(data))
    }

    /// Whether no container that reads the source could even start. A missing variable stops its
    /// own container, and a missing volume stops them all.
    pub fn blocks_every_reader(&self, data: Option<&Data>) -> bool {
        let blocked = || self.uses.iter().filter(|used| used.is_blocked_by(data));
        let stops = |blocked: &Use, used: &Use| blocked.is_volume() || blocked.container == used.container;
        self.uses.iter().all(|used| blocked().any(|blocked| stops(blocked, used)))
    }
}

/// All references of one pod spec, in the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct References {
    mounted: Vec<Reference>,
    /// The sources of the volumes that no container of this spec mounts.
    unmounted: Vec<Reference>,
    /// The first container that has files which the kubelet keeps up to date. Sidecars come last.
    pub first_file_reader: Option<CompactString>,
    pub shares_host_namespaces: bool,
}

impl References {
    pub fn of(pod_spec: &Value) -> References {
        let mut found = References::default();
        let (init, main) = (items(&pod_spec["initContainers"]), items(&pod_spec["containers"]));
        for (position, container) in init.iter().chain(main).enumerate() {
            found.add_environment(container);
            for mount in items(&container["volumeMounts"]) {
                let delivery = if position < init.len() && container["restartPolicy"] != "Always" {
                    Delivery::InitContainer
                } else if has_sub_path(mount) {
                    Delivery::SubPath
                } else {
                    Delivery::LiveFiles
                };
                let volumes = items(&pod_spec["volumes"]).iter();
                for volume in volumes.filter(|volume| volume["name"] == mount["name"]) {
                    found.add_volume(text(&container["name"]), volume, sub_path(mount), delivery);
                }
            }
        }
        found.mounted.shrink_to_fit();
        for reference in &mut found.mounted {
            reference.uses.shrink_to_fit();
        }
        found.unmounted = unmounted_volumes(pod_spec);
        let mut names = main.iter().chain(init).map(|container| text(&container["name"]));
        let reader = names.find(|name| found.iter().any(|reference| reference.has_live_files_in(name)));
        found.first_file_reader = reader.map(CompactString::from);
        found.shares_host_namespaces = pod_spec["hostNetwork"] == true || pod_spec["hostPID"] == true;
        found
    }

    /// Why new values of `keys` would not reach the pod through the files of `container` alone. `None` for
    /// `keys` stands for any key.
    pub fn why_not_live(
        &self,
        source: &SourceRef,
        keys: Option<&[String]>,
        container: &str,
    ) -> Option<String> {
        let uses = self.get(source).map(|reference| reference.uses.as_slice()).unwrap_or_default();
        let check = |subject: String, uses: Vec<&Use>| {
            if let Some(how) = uses.iter().find_map(|used| used.how_it_reads_once()) {
                return Some(format!("{subject} is read {how}, which a reload does not update"));
            }
            if uses.iter().all(|used| used.container != container) {
                return Some(format!(
                    "container {container}, which would be reloaded, does not mount {subject}"
                ));
            }
            None
        };
        let Some(keys) = keys else { return check(source.to_string(), uses.iter().collect()) };
        let check_key = |key: &String| {
            check(format!("key {key} of {source}"), uses.iter().filter(|used| used.sees(key)).collect())
        };
        keys.iter().find_map(check_key)
    }

    /// These references and those of the unmounted volumes, or `None` if there is no such volume.
    pub fn with_unmounted_volumes(&self) -> Option<References> {
        if self.unmounted.is_empty() {
            return None;
        }
        let mut all = References { unmounted: Vec::new(), ..self.clone() };
        for Reference { source, uses } in &self.unmounted {
            for used in uses {
                all.insert(source.clone(), used.clone());
            }
        }
        Some(all)
    }

    pub fn has_unmounted_volume(&self, source: &SourceRef) -> bool {
        self.unmounted.iter().any(|reference| reference.source == *source)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reference> {
        self.mounted.iter()
    }

    pub fn get(&self, source: &SourceRef) -> Option<&Reference> {
        self.position(source).ok().and_then(|index| self.mounted.get(index))
    }

    /// Records hold this hash, so it must stay the same from release to release.
    pub fn digest(&self) -> Digest {
        Digest::of(
            self.iter()
                .map(|reference| serde_json::json!([reference.source, reference.key_filter()]).to_string()),
        )
    }

    fn position(&self, source: &SourceRef) -> Result<usize, usize> {
        self.mounted.binary_search_by(|reference| reference.source.cmp(source))
    }

    fn add_environment(&mut self, container: &Value) {
        let name = text(&container["name"]);
        for (kind, one, all) in [
            (SourceKind::ConfigMap, "configMapKeyRef", "configMapRef"),
            (SourceKind::Secret, "secretKeyRef", "secretRef"),
        ] {
            for selector in items(&container["env"]).iter().map(|env| &env["valueFrom"][one]) {
                let key = vec![text(&selector["key"]).to_owned()];
                let needs = required(selector, key.clone());
                self.add(
                    kind,
                    &selector["name"],
                    Use {
                        via: Via::Env,
                        container: name.into(),
                        keys: Some(key),
                        needs,
                        delivery: Delivery::AtStart,
                    },
                );
            }
            for selector in items(&container["envFrom"]).iter().map(|from| &from[all]) {
                let needs = required(selector, Vec::new());
                self.add(
                    kind,
                    &selector["name"],
                    Use {
                        via: Via::EnvFrom,
                        container: name.into(),
                        keys: None,
                        needs,
                        delivery: Delivery::AtStart,
                    },
                );
            }
        }
    }

    fn add_volume(
        &mut self,
        container: &str,
        volume: &Value,
        sub_path: Option<Vec<&str>>,
        delivery: Delivery,
    ) {
        let mut add = |via, kind, files: &Value, name: &str| {
            let listed = items(&files["items"]);
            let key = |item: &Value| text(&item["key"]).to_owned();
            let keys = match &sub_path {
                None if listed.is_empty() => None,
                None => Some(listed.iter().map(key).collect()),
                Some(path) if listed.is_empty() => {
                    Some(path.iter().take(1).map(|&key| key.to_owned()).collect())
                }
                Some(path) => {
                    let visible = |item: &&Value| segments(text(&item["path"])).starts_with(path);
                    Some(listed.iter().filter(visible).map(key).collect())
                }
            };
            let needs = required(files, listed.iter().map(key).collect());
            self.add(kind, &files[name], Use { via, container: container.into(), keys, needs, delivery });
        };
        add(Via::Volume, SourceKind::ConfigMap, &volume["configMap"], "name");
        add(Via::Volume, SourceKind::Secret, &volume["secret"], "secretName");
        for projection in items(&volume["projected"]["sources"]) {
            add(Via::Projected, SourceKind::ConfigMap, &projection["configMap"], "name");
            add(Via::Projected, SourceKind::Secret, &projection["secret"], "name");
        }
        if volume["csi"]["driver"] == "secrets-store.csi.k8s.io" {
            let used = Use {
                via: Via::Csi,
                container: container.into(),
                keys: None,
                needs: None,
                delivery: Delivery::AtStart,
            };
            self.add(
                SourceKind::ProviderClass,
                &volume["csi"]["volumeAttributes"]["secretProviderClass"],
                used,
            );
        }
    }

    fn add(&mut self, kind: SourceKind, name: &Value, used: Use) {
        if text(name).is_empty() {
            return;
        }
        // No source has a name of more than 253 characters, so cutting one beyond that changes no outcome.
        let source = SourceRef::local(kind, truncate(text(name), 260));
        self.insert(source, used);
    }

    fn insert(&mut self, source: SourceRef, used: Use) {
        match self.position(&source) {
            Ok(index) => self.mounted[index].uses.push(used),
            Err(index) => self.mounted.insert(index, Reference { source, uses: vec![used] }),
        }
    }
}

fn unmounted_volumes(pod_spec: &Value) -> Vec<Reference> {
    let containers = items(&pod_spec["initContainers"]).iter().chain(items(&pod_spec["containers"]));
    let mounts = containers.flat_map(|container| items(&container["volumeMounts"]));
    let mounted: BTreeSet<_> = mounts.map(|mount| text(&mount["name"])).collect();
    let mut found = References::default();
    for volume in items(&pod_spec["volumes"]) {
        if !mounted.contains(text(&volume["name"])) {
            found.add_volume("", volume, None, Delivery::LiveFiles);
        }
    }
    found.mounted
}

fn required(selector: &Value, keys: Vec<String>) -> Option<Vec<String>> {
    (selector["optional"] != true).then_some(keys)
}

/// The part of its volume that a mount shows, or none for all of it, or for a part not yet known.
fn sub_path(mount: &Value) -> Option<Vec<&str>> {
    let expression = text(&mount["subPathExpr"]);
    let path = segments(if expression.is_empty() { text(&mount["subPath"]) } else { expression });
    (!path.is_empty() && !expression.contains('$')).then_some(path)
}

/// `..data` is the kubelet's link to the whole of a volume's content.
fn segments(path: &str) -> Vec<&str> {
    path.split('/').filter(|segment| !matches!(*segment, "" | "." | "..data")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn only(keys: &[&str]) -> KeyFilter {
        KeyFilter::Only(keys.iter().map(|&key| key.to_owned()).collect())
    }

    fn mounted(files: Value, mount: Value) -> Reference {
        let spec = json!({"containers": [{"volumeMounts": [mount]}], "volumes": [{"name": "v", "configMap": files}]});
        References::of(&spec).mounted.remove(0)
    }

    #[test]
    fn a_mount_narrows_what_is_seen_but_not_what_is_needed() {
        let listed =
            json!({"name": "c", "items": [{"key": "a", "path": "dir/a"}, {"key": "b", "path": "dirt"}]});
        for (files, mount, filter) in [
            (json!({"name": "c"}), json!({"name": "v"}), KeyFilter::ALL),
            (json!({"name": "c", "items": []}), json!({"name": "v", "subPath": "./"}), KeyFilter::ALL),
            (json!({"name": "c"}), json!({"name": "v", "subPath": "a"}), only(&["a"])),
            (json!({"name": "c"}), json!({"name": "v", "subPath": "..data/a"}), only(&["a"])),
            (json!({"name": "c"}), json!({"name": "v", "subPathExpr": "$(POD)"}), KeyFilter::ALL),
            (listed.clone(), json!({"name": "v"}), only(&["a", "b"])),
            (listed.clone(), json!({"name": "v", "subPath": "dir/"}), only(&["a"])),
        ] {
            assert_eq!(mounted(files, mount.clone()).key_filter(), filter, "{mount}");
        }
        assert_eq!(
            mounted(listed, json!({"name": "v", "subPath": "dir"})).required_keys(),
            ["a", "b"].into()
        );
        assert!(
            mounted(json!({"name": "c"}), json!({"name": "v", "subPath": "a"})).required_keys().is_empty()
        );
    }

    #[test]
    fn credentials_and_unmounted_volumes_do_not_count() {
        let spec = json!({
            "imagePullSecrets": [{"name": "pull"}],
            "initContainers": [{"envFrom": [{"secretRef": {"name": "init"}}, {"secretRef": {"name": ""}}]}],
            "containers": [{"volumeMounts": [{"name": "disk"}], "env": null}],
            "volumes": [
                {"name": "disk", "csi": {"nodePublishSecretRef": {"name": "driver"}}},
                {"name": "unused", "secret": {"secretName": "unused"}},
            ],
        });
        let names: Vec<_> = References::of(&spec).iter().map(|found| found.source.to_string()).collect();
        assert_eq!(names, ["secret/init"]);
    }

    #[test]
    fn a_missing_variable_stops_only_its_own_container() {
        let container = |name, optional| json!({"name": name, "envFrom": [{"secretRef": {"name": "s", "optional": optional}}]});
        let blocks = |containers| {
            References::of(&json!({"containers": containers})).mounted[0].blocks_every_reader(None)
        };
        assert!(blocks(json!([container("a", false), container("b", false)])));
        assert!(!blocks(json!([container("a", false), container("b", true)])));
    }
}
