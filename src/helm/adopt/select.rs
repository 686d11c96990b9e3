//! Finding the objects that the user named or labelled.

use std::str::FromStr;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Findings, Request,
    discovery::Discovery,
    object::{Address, Addressed, find, is_core, merge},
    ownership::Owners,
};
use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    model::{helm, items, join_truncated, text},
};

const MAX_CONCURRENT_LISTS: usize = 8;

/// An object that the user named, such as `deployment:web`.
#[derive(Clone)]
pub struct Target {
    kind: String,
    name: String,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Target, Self::Err> {
        // The first separator counts: a Role's name may have colons.
        let (kind, name) = word.split_once([':', '/']).unwrap_or_default();
        if kind.is_empty() || ["", ".", ".."].contains(&name) || name.contains(['/', '%', '?', '#']) {
            return Err("write KIND:NAME or KIND/NAME, as in deployment:web");
        }
        Ok(Target { kind: kind.into(), name: name.into() })
    }
}

/// The objects to adopt, each once. What is missing or left out is recorded in `findings`.
pub async fn select(
    cluster: &Cluster,
    discovery: &Discovery,
    request: &Request,
    findings: &mut Findings,
) -> Vec<Addressed> {
    let mut found = Vec::new();
    for target in &request.targets {
        found.extend(read_target(cluster, discovery, target, request, findings).await);
    }
    if let Some(selector) = &request.selector {
        match list_by_label(cluster, discovery, selector, findings).await {
            Ok(objects) if objects.is_empty() => findings.problems.push(format!(
                "nothing in namespace {} matches {selector}; check -l and -n",
                cluster.default_namespace()
            )),
            Ok(objects) => found.extend(objects),
            Err(error) => findings.problems.push(error.to_string()),
        }
    }

    let mut selected = Vec::new();
    for object in found {
        if let Some(reason) = reason_to_leave_out(&object.value) {
            findings.left_out.push((object.address.to_string(), reason));
        } else if find(&selected, &object.address).is_none() {
            selected.push(object);
        }
    }
    selected
}

async fn read_target(
    cluster: &Cluster,
    discovery: &Discovery,
    Target { kind, name }: &Target,
    request: &Request,
    findings: &mut Findings,
) -> Option<Addressed> {
    let Some(served) = discovery.find_by_name(kind) else {
        findings
            .problems
            .push(format!("{kind}/{name}: the cluster has no such kind; see kubectl api-resources"));
        return None;
    };
    let address = Address { collection: served.collection(cluster.default_namespace()), name: name.clone() };
    if let Some(value) = findings.ok_or_record(address.read(cluster).await)? {
        return Some(Addressed { address, value });
    }
    if request.ignore_missing {
        findings.left_out.push((address.to_string(), "it does not exist"));
    } else {
        findings.problems.push(format!(
            "{address} is not among the {}; correct the name, or give --ignore-missing",
            address.collection
        ));
    }
    None
}

async fn list_by_label(
    cluster: &Cluster,
    discovery: &Discovery,
    selector: &str,
    findings: &mut Findings,
) -> Result<Vec<Addressed>, Error> {
    let lists = discovery.searched_by_label().map(async |served| {
        let collection = served.collection(cluster.default_namespace());
        let objects = list(cluster, &collection.clone().labelled(selector)).await;
        (collection, objects)
    });
    let mut found = Vec::new();
    let mut forbidden = Vec::new();
    for (collection, objects) in stream::iter(lists).buffered(MAX_CONCURRENT_LISTS).collect::<Vec<_>>().await
    {
        let Some(objects) = allowed(objects)? else {
            forbidden.push(collection.resource.plural);
            continue;
        };
        for mut value in objects {
            // The items of a list do not say what they are.
            let resource = &collection.resource;
            merge(&mut value, &json!({"apiVersion": resource.api_version, "kind": resource.kind}));
            let name = text(&value["metadata"]["name"]).into();
            found.push(Addressed { address: Address { collection: collection.clone(), name }, value });
        }
    }
    if !forbidden.is_empty() {
        findings
            .warnings
            .push(format!("-l did not search what you may not list: {}", join_truncated(forbidden)));
    }
    Ok(found)
}

async fn list(cluster: &Cluster, collection: &Collection) -> Result<Vec<Value>, Error> {
    let mut all = Vec::new();
    cluster.list(collection, None, |object| all.push(object)).await?;
    Ok(all)
}

fn reason_to_leave_out(object: &Value) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let secret_type = if is_core(object, "Secret") { text(&object["type"]) } else { "" };
    if items(&metadata["ownerReferences"]).iter().any(|owner| owner["controller"] == true) {
        Some("a controller owns it")
    } else if metadata["labels"][crate::model::copy::LABEL].is_string() {
        Some("it is one of the shield's copies")
    } else if secret_type == helm::RELEASE_TYPE {
        Some("it is Helm's record of a release")
    } else if secret_type == "kubernetes.io/service-account-token"
        || Owners::of(object).is_made_by_kubernetes()
    {
        Some("Kubernetes generates it")
    } else if metadata["deletionTimestamp"].is_string() {
        Some("it is being deleted")
    } else {
        None
    }
}
