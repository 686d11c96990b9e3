//! An HTTP request, read as the API server reads it.

use std::time::Duration;

use http::{Method, header::ACCEPT, request::Parts};
use serde_json::Value;

use super::{
    resource::{Key, Resource},
    selector::Selector,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Discover,
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    Evict,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub path: String,
    /// None for discovery, and for a resource that is not served.
    pub resource: Option<Resource>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub selector: Selector,
    pub metadata_only: bool,
    pub body: Value,
    query: Vec<(String, String)>,
}

impl Request {
    pub fn parse(head: &Parts, body: &[u8]) -> Request {
        let pairs = head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let accept = head.headers.get(ACCEPT).map_or("", |accept| accept.to_str().unwrap());
        let mut request = Request {
            verb: Verb::Discover,
            path: head.uri.path().into(),
            resource: None,
            namespace: None,
            name: None,
            selector: Selector::default(),
            metadata_only: accept.contains("as=PartialObjectMetadata"),
            body: if body.is_empty() { Value::Null } else { serde_json::from_slice(body).unwrap() },
            query: pairs.map(|(name, value)| (name.into(), percent_decode(value))).collect(),
        };
        for (name, value) in &request.query {
            match name.as_str() {
                "labelSelector" => request.selector.add_labels(value),
                "fieldSelector" => request.selector.add_fields(value),
                _ => {}
            }
        }

        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (api_version, mut rest) = match &segments[..] {
            ["api", version, rest @ ..] if !rest.is_empty() => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (format!("{group}/{version}"), rest),
            _ => return request,
        };
        if let ["namespaces", namespace, _, ..] = rest {
            request.namespace = Some(namespace.to_string());
            rest = &rest[2..];
        }
        request.resource = Resource::find(&api_version, rest[0]);
        request.name = rest.get(1).map(ToString::to_string);
        request.verb = match head.method {
            Method::GET if request.parameter("watch") == Some("true") => Verb::Watch,
            Method::GET if request.name.is_some() => Verb::Get,
            Method::GET => Verb::List,
            Method::POST if rest.get(2) == Some(&"eviction") => Verb::Evict,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => panic!("the fake cluster does not serve {} {}", head.method, head.uri),
        };
        request
    }

    pub fn is(&self, verb: Verb, resource: Resource) -> bool {
        self.verb == verb && self.resource == Some(resource)
    }

    /// A parameter of the query. If it is given twice, the first counts, as in Kubernetes.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.parameter(name)?.parse().ok().filter(|number| *number > 0)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.number("timeoutSeconds").unwrap_or(1800))
    }

    /// The object that the path names.
    pub fn key(&self, resource: Resource) -> Key {
        Key::new(resource, self.namespace.as_deref().unwrap_or_default(), self.name.as_deref().unwrap())
    }

    /// Whether a list or a watch includes the object.
    pub fn selects(&self, object: &Value) -> bool {
        let in_namespace =
            self.namespace.as_ref().is_none_or(|name| object["metadata"]["namespace"] == *name);
        in_namespace && self.selector.matches(object)
    }

    /// The object as JSON, in the form that was asked for.
    pub fn render(&self, object: &Value) -> String {
        if !self.metadata_only {
            return serde_json::to_string(object).unwrap();
        }
        let metadata = serde_json::to_string(&object["metadata"]).unwrap();
        format!(r#"{{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata","metadata":{metadata}}}"#)
    }
}

/// Selectors are ASCII, so each escape is one character.
fn percent_decode(text: &str) -> String {
    let text = text.replace('+', " ");
    let mut parts = text.split('%');
    let mut decoded = parts.next().unwrap().to_owned();
    for part in parts {
        decoded.push(u8::from_str_radix(&part[..2], 16).unwrap().into());
        decoded.push_str(&part[2..]);
    }
    decoded
}
