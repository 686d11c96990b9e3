//! Which kinds a cluster serves.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};

use super::{Cluster, Error};
use crate::model::{Kind, Kinds, kinds::KindClass};

impl Cluster {
    /// One row for each kind that is served. Built-in ones always are.
    pub async fn served(&self, kinds: &Kinds) -> Result<Kinds, Error> {
        let groups = self.groups().await?.groups;
        let offered: BTreeSet<_> =
            groups.iter().flat_map(|group| &group.versions).map(|version| &version.group_version).collect();
        let custom = kinds.iter().filter(|kind| kind.class == KindClass::Custom).map(Kind::api_version);
        let wanted: BTreeSet<_> = custom.filter(|version| offered.contains(version)).collect();
        let lists = try_join_all(wanted.iter().map(|version| self.resources(version))).await?;
        let is_served = |kind: &&Kind| {
            let mut resources = lists
                .iter()
                .filter(|list| list.group_version == kind.api_version())
                .flat_map(|list| &list.resources);
            kind.class != KindClass::Custom || resources.any(|resource| resource.name == kind.plural)
        };
        let mut seen = BTreeSet::new();
        Ok(Kinds(kinds.iter().filter(is_served).filter(|kind| seen.insert(*kind)).collect()))
    }

    pub async fn groups(&self) -> Result<APIGroupList, Error> {
        self.discover("/apis").await
    }

    /// Empty if the group has just been removed.
    pub async fn resources(&self, api_version: &str) -> Result<APIResourceList, Error> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        match self.discover(&format!("/{root}/{api_version}")).await {
            Err(error) if error.code() == Some(404) => Ok(APIResourceList::default()),
            other => other,
        }
    }

    async fn discover<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let request =
            http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        self.send(&format!("discover {path}"), request).await
    }
}
