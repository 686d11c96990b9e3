//! Lists, of the latest objects or of those at a past resourceVersion.

use kube::api::{ListParams, VersionMatch};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{Cluster, Collection, Error};
use crate::model::{ResourceVersion, or_default};

const PAGE_SIZE: u32 = 100;

/// How much of each object the server is asked for.
#[derive(Clone, Copy)]
enum Content {
    Whole,
    Metadata,
}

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
    /// Calls `each` with every object, page by page, and returns the version that the list describes.
    ///
    /// That version is `at` if the server can give it, and else the latest.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        at: Option<ResourceVersion>,
        mut each: impl FnMut(T),
    ) -> Result<ResourceVersion, Error> {
        if let Some(version) = at
            && let Some(first) = self.first_page_at(collection, version).await?
        {
            return self.read_pages(collection, Content::Whole, first, &mut each).await;
        }
        let first = self.page(collection, Content::Whole, &list_params(collection)).await?;
        self.read_pages(collection, Content::Whole, first, &mut each).await
    }

    /// Lists the objects as they were at `version`. Returns false, without having called `each`, if the
    /// server cannot give that very version.
    pub(super) async fn list_exactly<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        version: ResourceVersion,
        each: impl FnMut(T),
    ) -> Result<bool, Error> {
        let Some(first) = self.first_page_at(collection, version).await? else {
            return Ok(false);
        };
        // A proxy or an aggregated API may ignore the parameter, and answer with the latest objects.
        if ResourceVersion::parse(&first.metadata.resource_version) != version {
            return Ok(false);
        }
        self.read_pages(collection, Content::Whole, first, each).await?;
        Ok(true)
    }

    pub async fn list_metadata<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        each: impl FnMut(T),
    ) -> Result<ResourceVersion, Error> {
        let first = self.page(collection, Content::Metadata, &list_params(collection)).await?;
        self.read_pages(collection, Content::Metadata, first, each).await
    }

    /// Whether the resourceVersions of these collections can be compared with each other.
    ///
    /// They cannot if `--etcd-servers-overrides` keeps one of them in another etcd, which has a counter
    /// of its own. Readings of a single counter never decrease. So this reads each collection's version
    /// in turn and then the first one's again: with two counters, one of those steps goes down.
    pub async fn shares_etcd(&self, collections: &[Collection]) -> Result<bool, Error> {
        let mut previous = ResourceVersion::default();
        for collection in collections.iter().chain(collections.first()) {
            let version = self.current_version(collection).await?;
            let is_a_number = version != ResourceVersion::default();
            if !is_a_number || version < previous {
                return Ok(false);
            }
            previous = version;
        }
        Ok(true)
    }

    /// The current revision of the etcd that stores a collection, from the smallest consistent list.
    pub(super) async fn current_version(&self, collection: &Collection) -> Result<ResourceVersion, Error> {
        // With a label selector, the server might read every object to find one that matches.
        let params = ListParams { label_selector: None, ..list_params(collection) }.limit(1);
        let page: Page<IgnoredAny> = self.page(collection, Content::Metadata, &params).await?;
        Ok(ResourceVersion::parse(&page.metadata.resource_version))
    }

    /// Returns `None` if the server does not have that version.
    async fn first_page_at<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        version: ResourceVersion,
    ) -> Result<Option<Page<T>>, Error> {
        let params = list_params(collection).at(&version.to_string()).matching(VersionMatch::Exact);
        match self.page(collection, Content::Whole, &params).await {
            Ok(page) => Ok(Some(page)),
            Err(error) if is_version_unavailable(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn read_pages<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        content: Content,
        mut page: Page<T>,
        mut each: impl FnMut(T),
    ) -> Result<ResourceVersion, Error> {
        let version = ResourceVersion::parse(&page.metadata.resource_version);
        loop {
            for item in page.items {
                each(item);
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(version);
            }
            let params = list_params(collection).continue_token(&page.metadata.r#continue);
            page = self.page(collection, content, &params).await?;
        }
    }

    async fn page<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        content: Content,
        params: &ListParams,
    ) -> Result<Page<T>, Error> {
        let request = match content {
            Content::Whole => collection.request().list(params),
            Content::Metadata => collection.request().list_metadata(params),
        };
        self.send(&format!("list {collection}"), request).await
    }
}

fn list_params(collection: &Collection) -> ListParams {
    ListParams {
        label_selector: collection.labels.clone(),
        field_selector: collection.fields.clone(),
        limit: Some(PAGE_SIZE),
        ..ListParams::default()
    }
}

/// Whether a list failed because its version was compacted away (410) or lies in the future (504).
/// A version is from the future if it came from another etcd, or from before a restore.
fn is_version_unavailable(error: &Error) -> bool {
    match error {
        Error::Refused { code: 410 | 504, .. } => true,
        // Before Kubernetes 1.34, a future version gives a 500 that only its text tells from any other.
        Error::Refused { code: 500, message, .. } => {
            message.contains("Too large resource version") || message.contains("future revision")
        }
        _ => false,
    }
}
