//! Where the keys of a source appear as files in a container.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    SourceKind, SourceRef,
    object::{items, text},
};

/// The path of each of `keys` in every mount that the kubelet keeps up to date, with its key.
pub fn paths_of<'a>(
    pod_spec: &Value,
    container: &str,
    source: &SourceRef,
    keys: &[&'a str],
) -> BTreeMap<String, &'a str> {
    let containers = items(&pod_spec["initContainers"]).iter().chain(items(&pod_spec["containers"]));
    let mounts = containers.filter(|it| it["name"] == container).flat_map(|it| items(&it["volumeMounts"]));

    let mut paths = BTreeMap::new();
    for mount in mounts.filter(|mount| !has_sub_path(mount)) {
        let folder = text(&mount["mountPath"]).trim_matches('/');
        let volumes = items(&pod_spec["volumes"]).iter().filter(|volume| volume["name"] == mount["name"]);
        for projection in volumes.flat_map(|volume| projections_of(volume, source)) {
            let listed = items(&projection["items"]);
            for &key in keys {
                if listed.is_empty() {
                    paths.insert(format!("/{folder}/{key}"), key);
                }
                for item in listed.iter().filter(|item| item["key"] == key) {
                    paths.insert(format!("/{folder}/{}", text(&item["path"])), key);
                }
            }
        }
    }
    paths
}

pub(super) fn has_sub_path(mount: &Value) -> bool {
    !text(&mount["subPath"]).is_empty() || !text(&mount["subPathExpr"]).is_empty()
}

/// The parts of a volume that name `source`.
fn projections_of<'a>(volume: &'a Value, source: &SourceRef) -> Vec<&'a Value> {
    let (field, name_field) = match source.kind {
        SourceKind::ConfigMap => ("configMap", "name"),
        SourceKind::Secret => ("secret", "secretName"),
        SourceKind::ProviderClass => return Vec::new(),
    };
    let projected =
        items(&volume["projected"]["sources"]).iter().map(|projection| (&projection[field], "name"));
    let all = projected.chain([(&volume[field], name_field)]);
    all.filter(|(files, name)| files[name] == source.name.as_str()).map(|(files, _)| files).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_has_a_path_in_each_mount_that_updates() {
        let mounts = json!([
            {"name": "whole", "mountPath": "/etc/tls/"},
            {"name": "whole", "mountPath": "/once.crt", "subPath": "tls.crt"},
            {"name": "listed", "mountPath": "/run"},
        ]);
        let listed = json!({"name": "tls", "items": [{"key": "tls.crt", "path": "pki/a.pem"}]});
        let spec = json!({
            "containers": [
                {"name": "app", "volumeMounts": mounts},
                {"name": "other", "volumeMounts": [{"name": "whole", "mountPath": "/other"}]},
            ],
            "volumes": [
                {"name": "whole", "secret": {"secretName": "tls"}},
                {"name": "listed", "projected": {"sources": [{"configMap": {"name": "tls"}}, {"secret": listed}]}},
            ],
        });
        let paths = paths_of(&spec, "app", &"secret/tls".parse().unwrap(), &["tls.crt", "tls.key"]);
        assert_eq!(Vec::from_iter(paths.keys()), ["/etc/tls/tls.crt", "/etc/tls/tls.key", "/run/pki/a.pem"]);
    }
}
