//! Which kinds a cluster serves.
//!
//! kube's `Discovery` fails as a whole when one aggregated API is down, and drops the short names that
//! `adopt` needs.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use serde::de::DeserializeOwned;

use super::{Cluster, Error};
use crate::model::{Kind, Kinds, kinds::KindClass};

/// One version of one API group, such as `apps/v1`.
pub struct GroupVersion {
    pub api_version: String,
    /// This can fail for one group alone, as when its aggregated API server is down.
    pub resources: Result<Vec<APIResource>, Error>,
}

impl Cluster {
    /// Returns those of `kinds` that are served, each in one version. Built-in kinds always are.
    pub async fn served(&self, kinds: &Kinds) -> Result<Kinds, Error> {
        let custom_versions: BTreeSet<_> =
            kinds.iter().filter(|kind| kind.class == KindClass::Custom).map(Kind::api_version).collect();
        let mut offered = BTreeSet::new();
        for group in self.discover(|api_version| custom_versions.contains(api_version)).await? {
            for resource in group.resources? {
                offered.insert((group.api_version.clone(), resource.name));
            }
        }

        let mut served = Vec::new();
        for kind in kinds.iter() {
            let is_built_in = kind.class != KindClass::Custom;
            let is_offered = offered.contains(&(kind.api_version(), kind.plural.to_owned()));
            // The versions of a kind compare as equal, so the first one that is served wins.
            if (is_built_in || is_offered) && !served.contains(&kind) {
                served.push(kind);
            }
        }
        Ok(Kinds(served))
    }

    /// Returns the resources of each `wanted` API version, in the server's order of preference.
    pub async fn discover(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<GroupVersion>, Error> {
        let mut api_versions = vec!["v1".to_owned()];
        for group in self.get_path::<APIGroupList>("/apis").await?.groups {
            api_versions.extend(group.versions.into_iter().map(|version| version.group_version));
        }
        api_versions.retain(|api_version| wanted(api_version));
        let requests = api_versions.into_iter().map(async |api_version| {
            let resources = self.resources(&api_version).await.map(|list| list.resources);
            GroupVersion { api_version, resources }
        });
        Ok(join_all(requests).await)
    }

    /// The list is empty if the group has just been removed.
    async fn resources(&self, api_version: &str) -> Result<APIResourceList, Error> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        match self.get_path(&format!("/{root}/{api_version}")).await {
            Err(error) if error.code() == Some(404) => Ok(APIResourceList::default()),
            other => other,
        }
    }

    async fn get_path<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let request =
            http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        self.send(&format!("discover {path}"), request).await
    }
}
