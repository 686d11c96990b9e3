//! An [`Object`] in the shape that kube's watcher asks for.

use std::borrow::Cow;

use kube::{
    Resource,
    api::ObjectMeta,
    core::{ApiResource, DynamicResourceScope},
};
use serde::Deserialize;

use crate::model::Object;

/// With `METADATA`, kube asks the server for the objects' metadata only.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
pub struct Slim<const METADATA: bool> {
    /// Holds only the resourceVersion, from which the watcher resumes.
    meta: ObjectMeta,
    pub object: Object,
}

impl<const METADATA: bool> From<Object> for Slim<METADATA> {
    fn from(object: Object) -> Self {
        let meta = ObjectMeta {
            resource_version: Some(object.metadata.version.to_string()),
            ..ObjectMeta::default()
        };
        Slim { meta, object }
    }
}

impl<const METADATA: bool> Resource for Slim<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.kind).into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.group).into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.version).into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.plural).into()
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
