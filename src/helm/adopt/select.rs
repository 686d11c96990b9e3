//! Finding the objects that the user named or labelled.

use std::str::FromStr;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Findings, Request,
    api::Api,
    object::{Address, Addressed, find, is_core, merge},
    ownership::Owners,
};
use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    model::{helm, items, join_truncated, text},
};

const LISTS_AT_ONCE: usize = 8;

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

pub async fn select(
    cluster: &Cluster,
    api: &Api,
    request: &Request,
    findings: &mut Findings,
) -> Vec<Addressed> {
    let mut found = Vec::new();
    for Target { kind, name } in &request.targets {
        let Some(served) = api.called(kind) else {
            findings
                .problems
                .push(format!("{kind}/{name}: the cluster has no such kind; see kubectl api-resources"));
            continue;
        };
        let address =
            Address { collection: served.collection(cluster.default_namespace()), name: name.clone() };
        match findings.unless_problem(address.read(cluster).await) {
            Some(Some(value)) => found.push(Addressed { address, value }),
            Some(None) if request.ignore_missing => {
                findings.left_out.push((address.to_string(), "it does not exist"))
            }
            Some(None) => findings.problems.push(format!(
                "{address} is not among the {}; correct the name, or give --ignore-missing",
                address.collection
            )),
            None => {}
        }
    }
    if let Some(selector) = &request.selector {
        let labelled = labelled(cluster, api, selector, findings).await;
        if labelled.as_ref().is_ok_and(Vec::is_empty) {
            let namespace = cluster.default_namespace();
            findings
                .problems
                .push(format!("nothing in namespace {namespace} matches {selector}; check -l and -n"));
        }
        found.extend(findings.unless_problem(labelled).into_iter().flatten());
    }
    let mut selected = Vec::new();
    for object in found {
        match reason_to_leave_out(&object.value) {
            Some(reason) => findings.left_out.push((object.address.to_string(), reason)),
            None if find(&selected, &object.address).is_none() => selected.push(object),
            None => {}
        }
    }
    selected
}

async fn labelled(
    cluster: &Cluster,
    api: &Api,
    selector: &str,
    findings: &mut Findings,
) -> Result<Vec<Addressed>, Error> {
    let lists = api.searched_by_label().map(async |served| {
        let collection = served.collection(cluster.default_namespace());
        let objects = list(cluster, &collection.clone().labelled(selector)).await;
        (collection, objects)
    });
    let (mut found, mut forbidden) = (Vec::new(), Vec::new());
    for (collection, objects) in stream::iter(lists).buffered(LISTS_AT_ONCE).collect::<Vec<_>>().await {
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
    } else if secret_type == helm::RELEASE_TYPE {
        Some("it is Helm's record of a release")
    } else if secret_type == "kubernetes.io/service-account-token"
        || Owners::of(object).is_made_by_kubernetes()
    {
        Some("Kubernetes generates it")
    } else {
        metadata["deletionTimestamp"].is_string().then_some("it is being deleted")
    }
}
