//! Requests for one object.

use kube::{
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::request,
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::{Cluster, Collection, Error, MANAGER};
use crate::model::Pod;

impl Cluster {
    pub async fn get<T: DeserializeOwned>(&self, collection: &Collection, name: &str) -> Result<T, Error> {
        let request = collection.request().get(name, &GetParams::default());
        self.send(&format!("get {}", collection.describe(name)), request).await
    }

    /// `None` if the object does not exist.
    pub async fn get_opt<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<Option<T>, Error> {
        match self.get(collection, name).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        let request = encode(object).and_then(|body| collection.request().create(&post_params(), body));
        self.send(&format!("create {collection}"), request).await
    }

    /// Returns the object as admission would leave it, and stores nothing.
    pub async fn dry_run_create<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        object: &Value,
    ) -> Result<T, Error> {
        let params = PostParams { dry_run: true, ..post_params() };
        let request = encode(object).and_then(|body| collection.request().create(&params, body));
        self.send(&format!("create {collection}"), request).await
    }

    /// Fails with 409 unless the object's version is still the latest.
    pub async fn replace<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
        object: &T,
    ) -> Result<T, Error> {
        let request =
            encode(object).and_then(|body| collection.request().replace(name, &post_params(), body));
        self.send(&format!("update {}", collection.describe(name)), request).await
    }

    /// Posts to a subresource.
    pub async fn create_subresource(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        object: &Value,
    ) -> Result<(), Error> {
        let request = encode(object).and_then(|body| {
            collection.request().create_subresource(subresource, name, &post_params(), body)
        });
        self.send(&format!("create the {subresource} of {}", collection.describe(name)), request)
            .await
            .map(|IgnoredAny| ())
    }

    /// Evicts a pod, unless another pod has taken its name since, as happens in a StatefulSet.
    pub async fn evict(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
        grace_seconds: Option<u32>,
    ) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds});
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": options,
        });
        self.create_subresource(&Collection::pods().within(namespace), name, "eviction", &eviction).await
    }

    /// Deletes a pod, unless it has changed since it was read. It may have turned Ready meanwhile.
    pub async fn delete_pod(&self, namespace: &str, pod: &Pod) -> Result<(), Error> {
        let unchanged =
            Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(pod.version.to_string()) };
        self.delete(&Collection::pods().within(namespace), &pod.name, unchanged).await
    }

    pub async fn delete(
        &self,
        collection: &Collection,
        name: &str,
        only_if: Preconditions,
    ) -> Result<(), Error> {
        let request = collection.request().delete(name, &DeleteParams::default().preconditions(only_if));
        self.send(&format!("delete {}", collection.describe(name)), request).await.map(|IgnoredAny| ())
    }

    /// Sends a JSON merge patch, which leaves alone every field that it does not name.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
        patch: &Value,
    ) -> Result<T, Error> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let request = collection.request().patch(name, &params, &Patch::Merge(patch));
        self.send(&format!("patch {}", collection.describe(name)), request).await
    }

    /// Returns the result of a forced server-side apply by `manager`, as a dry run.
    pub async fn dry_run_apply(
        &self,
        collection: &Collection,
        name: &str,
        manager: &str,
        object: &Value,
    ) -> Result<Value, Error> {
        let params = PatchParams::apply(manager).force().dry_run();
        let request = collection.request().patch(name, &params, &Patch::Apply(object));
        self.send(&format!("patch {}", collection.describe(name)), request).await
    }

    /// Whether the caller may do `verb` to any object of the collection.
    pub async fn may(&self, verb: &str, collection: &Collection) -> Result<bool, Error> {
        let Collection { resource, namespace, .. } = collection;
        let attributes = json!({
            "verb": verb,
            "group": resource.group,
            "resource": resource.plural,
            "namespace": namespace,
        });
        let reviews = Collection::new(
            "authorization.k8s.io",
            "v1",
            "SelfSubjectAccessReview",
            "selfsubjectaccessreviews",
        );
        let review: Value =
            self.create(&reviews, &json!({"spec": {"resourceAttributes": attributes}})).await?;
        Ok(review["status"]["allowed"] == true)
    }
}

fn encode(object: &impl Serialize) -> Result<Vec<u8>, request::Error> {
    serde_json::to_vec(object).map_err(request::Error::SerializeBody)
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}
