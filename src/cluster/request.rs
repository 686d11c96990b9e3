//! Single requests.

use std::time::Duration;

use http::header::RETRY_AFTER;
use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, VersionMatch},
    core::{Status, request},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::{Cluster, Collection, Error, MANAGER};
use crate::model::{Pod, ResourceVersion, or_default};

const TIMEOUT: Duration = Duration::from_secs(15);
const PAGE: u32 = 100;

type Built = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    #[serde(default, deserialize_with = "or_default")]
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

impl Cluster {
    /// Hands over each object, page by page, and returns the version that the list describes.
    ///
    /// That is `at` if the server still has it, and else the latest.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        at: Option<ResourceVersion>,
        each: impl FnMut(T),
    ) -> Result<ResourceVersion, Error> {
        self.pages(collection, at, request::Request::list, each).await
    }

    pub async fn list_metadata<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        each: impl FnMut(T),
    ) -> Result<ResourceVersion, Error> {
        self.pages(collection, None, request::Request::list_metadata, each).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        at: Option<ResourceVersion>,
        list: fn(&request::Request, &ListParams) -> Built,
        mut each: impl FnMut(T),
    ) -> Result<ResourceVersion, Error> {
        let action = format!("list {collection}");
        let latest = ListParams {
            label_selector: collection.labels.clone(),
            field_selector: collection.fields.clone(),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        let page = async |params: &ListParams| {
            self.send::<Page<T>>(&action, list(&collection.request(), params)).await
        };
        let exact = at.map(|at| latest.clone().at(&at.to_string()).matching(VersionMatch::Exact));
        let mut next = match page(exact.as_ref().unwrap_or(&latest)).await {
            // Compacted away, or from another etcd than this kind's.
            Err(error) if exact.is_some() && matches!(error.code(), Some(410 | 504)) => page(&latest).await?,
            first => first?,
        };
        let version = ResourceVersion::parse(&next.metadata.resource_version);
        loop {
            next.items.into_iter().for_each(&mut each);
            if next.metadata.r#continue.is_empty() {
                return Ok(version);
            }
            next = page(&latest.clone().continue_token(&next.metadata.r#continue)).await?;
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, collection: &Collection, name: &str) -> Result<T, Error> {
        self.send(
            &format!("get {}", collection.one(name)),
            collection.request().get(name, &GetParams::default()),
        )
        .await
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        let request = encode(object).and_then(|body| collection.request().create(&posting(), body));
        self.send(&format!("create {collection}"), request).await
    }

    /// Fails with 409 unless the object's version is still the latest.
    pub async fn replace<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
        object: &T,
    ) -> Result<T, Error> {
        let request = encode(object).and_then(|body| collection.request().replace(name, &posting(), body));
        self.send(&format!("update {}", collection.one(name)), request).await
    }

    /// Posts to a subresource.
    pub async fn create_under(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        object: &Value,
    ) -> Result<(), Error> {
        let request = encode(object)
            .and_then(|body| collection.request().create_subresource(subresource, name, &posting(), body));
        self.send(&format!("create the {subresource} of {}", collection.one(name)), request)
            .await
            .map(|IgnoredAny| ())
    }

    /// Only if the pod of that name is still the one with that UID.
    pub async fn evict(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
        grace_seconds: Option<u32>,
    ) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        self.create_under(&Collection::pods().within(namespace), name, "eviction", &eviction).await
    }

    /// Only if the pod is just as it was read, and so still not Ready.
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
        self.send(&format!("delete {}", collection.one(name)), request).await.map(|IgnoredAny| ())
    }

    /// A JSON merge patch, which leaves alone every field that it does not name.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        name: &str,
        patch: &Value,
    ) -> Result<T, Error> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        self.send(
            &format!("patch {}", collection.one(name)),
            collection.request().patch(name, &params, &Patch::Merge(patch)),
        )
        .await
    }

    /// What a forced server-side apply by `manager` would make of an object. Nothing is stored.
    pub async fn rehearse_apply(
        &self,
        collection: &Collection,
        name: &str,
        manager: &str,
        object: &Value,
    ) -> Result<Value, Error> {
        let params = PatchParams::apply(manager).force().dry_run();
        let request = collection.request().patch(name, &params, &Patch::Apply(object));
        self.send(&format!("patch {}", collection.one(name)), request).await
    }

    /// Whether the caller may do `verb` to any object of the collection.
    pub async fn may(&self, verb: &str, collection: &Collection) -> Result<bool, Error> {
        let Collection { resource, namespace, .. } = collection;
        let asked = json!({"verb": verb, "group": resource.group, "resource": resource.plural, "namespace": namespace});
        let reviews = Collection::new(
            "authorization.k8s.io",
            "v1",
            "SelfSubjectAccessReview",
            "selfsubjectaccessreviews",
        );
        let review: Value = self.create(&reviews, &json!({"spec": {"resourceAttributes": asked}})).await?;
        Ok(review["status"]["allowed"] == true)
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, action: &str, request: Built) -> Result<T, Error> {
        let request = request.map_err(|error| Error::failed(action, error))?;
        let exchange = async {
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let (head, body) = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| Error::failed(action, format!("no answer in {} seconds", TIMEOUT.as_secs())))?
            .map_err(|error| Error::from_kube(action, &self.server, &error))?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(|_| Error::undecodable(action));
        }
        let status =
            Status { code: head.status.as_u16(), ..serde_json::from_slice(&body).unwrap_or_default() };
        let mut error = Error::refused(action, &status);
        if let Error::Refused { retry_after, .. } = &mut error {
            let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            *retry_after = seconds.map(Duration::from_secs).or(*retry_after);
        }
        Err(error)
    }
}

fn encode(object: &impl Serialize) -> Result<Vec<u8>, request::Error> {
    serde_json::to_vec(object).map_err(request::Error::SerializeBody)
}

fn posting() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}
