//! The kinds that a cluster serves, under every name that kubectl takes.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;

use super::Findings;
use crate::cluster::{Cluster, Collection, Error, GroupVersion};

/// One version of one kind.
pub struct Served {
    group: String,
    version: String,
    resource: APIResource,
}

/// The served kinds, in the server's order of preference.
pub struct Discovery(Vec<Served>);

impl Discovery {
    pub async fn discover(cluster: &Cluster, findings: &mut Findings) -> Result<Discovery, Error> {
        let mut served = Vec::new();
        for GroupVersion { api_version, resources } in cluster.discover(|_| true).await? {
            let resources = match resources {
                Ok(resources) => resources,
                // An aggregated API that is down is common, and must not stop the rest.
                Err(error) if error.code() == Some(503) => {
                    findings.warnings.push(format!("the kinds of {api_version} are left out: {error}"));
                    continue;
                }
                Err(error) => return Err(error),
            };
            let (group, version) = split_api_version(&api_version);
            for resource in resources {
                let is_subresource = resource.name.contains('/');
                if !is_subresource && supports(&resource, "patch") {
                    served.push(Served { group: group.into(), version: version.into(), resource });
                }
            }
        }
        Ok(Discovery(served))
    }

    /// Finds a kind as a user spells it: `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn find_by_name(&self, word: &str) -> Option<&Served> {
        let (name, suffix) = word.split_once('.').unwrap_or((word, ""));
        self.0.iter().find(|Served { group, version, resource }| {
            let mut names =
                [&resource.kind, &resource.name].into_iter().chain(resource.short_names.iter().flatten());
            names.any(|known| known.eq_ignore_ascii_case(name))
                && ["", group, &format!("{version}.{group}")].contains(&suffix)
        })
    }

    /// Finds a kind as a manifest spells it.
    pub fn find_by_type(&self, api_version: &str, kind: &str) -> Option<&Served> {
        let (group, version) = split_api_version(api_version);
        self.0
            .iter()
            .find(|served| served.group == group && served.version == version && served.resource.kind == kind)
    }

    /// The kinds that `-l` searches, in one version each. Cluster-wide kinds are left out, since an object with
    /// the same labels may belong to the same application in another namespace.
    pub fn searched_by_label(&self) -> impl Iterator<Item = &Served> {
        let mut seen = BTreeSet::new();
        self.0.iter().filter(move |Served { group, resource, .. }| {
            let is_searchable =
                resource.namespaced && resource.name != "events" && supports(resource, "list");
            is_searchable && seen.insert((group, &resource.kind))
        })
    }
}

fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

fn supports(resource: &APIResource, verb: &str) -> bool {
    resource.verbs.iter().any(|supported| supported == verb)
}

impl Served {
    pub fn collection(&self, namespace: &str) -> Collection {
        let Served { group, version, resource } = self;
        let collection = Collection::new(group, version, &resource.kind, &resource.name);
        if resource.namespaced { collection.within(namespace) } else { collection }
    }
}
