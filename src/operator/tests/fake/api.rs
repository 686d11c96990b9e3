//! What the API server does for each request other than a watch.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    PROGRESS, RECORD,
    admission::is_copy,
    audit::Operation,
    request::{Request, Verb},
    resource::{Key, Resource, SERVED},
    world::World,
};

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const MAX_EVENT_NOTE_BYTES: usize = 1024;

/// The JSON of a reply, or why the request is refused.
pub type Reply = Result<String, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Refusal {
        Refusal { code, message: message.into() }
    }

    pub fn to_status(&self) -> Value {
        let reason = match self.code {
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            410 => "Expired",
            422 => "Invalid",
            429 => "TooManyRequests",
            504 => "Timeout",
            _ => "",
        };
        json!({
            "kind": "Status", "apiVersion": "v1", "status": "Failure",
            "code": self.code, "reason": reason, "message": self.message,
        })
    }
}

pub fn handle(world: &mut World, request: &Request) -> Reply {
    if request.verb == Verb::Discover {
        return discover(&request.path);
    }
    let Some(resource) = request.resource else {
        return Err(Refusal::new(404, "the server could not find the requested resource"));
    };
    let only_reads = matches!(request.verb, Verb::Get | Verb::List);
    if resource.is_source() && request.verb == Verb::Delete {
        return delete_copy(world, &request.key(resource), request);
    }
    let makes_a_copy = request.verb == Verb::Create && is_copy(&request.body);
    assert!(only_reads || makes_a_copy || !resource.is_source(), "the operator may never write to a source");
    match request.verb {
        Verb::List => list(world, resource, request),
        Verb::Get => Ok(request.render(find(world, &request.key(resource))?)),
        Verb::Create => create(world, resource, request),
        Verb::Update | Verb::Patch => write(world, &request.key(resource), request),
        Verb::Delete | Verb::Evict => remove_pod(world, &request.key(resource), request),
        Verb::Discover | Verb::Watch => unreachable!(),
    }
}

fn discover(path: &str) -> Reply {
    if path == "/apis" {
        let versions: BTreeSet<_> = SERVED.iter().filter_map(|row| row.1.split_once('/')).collect();
        let groups = versions.iter().map(|(group, version)| {
            json!({"name": group, "versions": [{"groupVersion": format!("{group}/{version}"), "version": version}]})
        });
        return Ok(json!({"groups": groups.collect::<Value>()}).to_string());
    }
    let api_version = path.trim_start_matches("/apis/").trim_start_matches("/api/");
    let mut resources = Vec::new();
    for (resource, _, plural) in SERVED.iter().filter(|row| row.1 == api_version) {
        resources.push(json!({
            "name": plural, "singularName": "", "kind": resource.kind(),
            "namespaced": resource.is_namespaced(), "verbs": ["get", "list", "watch", "patch"],
        }));
    }
    if resources.is_empty() {
        return Err(Refusal::new(404, "the server could not find the requested resource"));
    }
    Ok(json!({"groupVersion": api_version, "resources": resources}).to_string())
}

fn find<'a>(world: &'a World, key: &Key) -> Result<&'a Value, Refusal> {
    world.store.get(key).ok_or_else(|| Refusal::new(404, format!("{:?} not found", key.name)))
}

fn list(world: &World, resource: Resource, request: &Request) -> Reply {
    let mut version = world.store.version_of(resource);
    if let Some(asked) = request.number("resourceVersion") {
        let exact = request.parameter("resourceVersionMatch") == Some("Exact");
        if asked > version && exact && world.answers_future_versions_with_500 {
            return Err(Refusal::new(500, "etcdserver: mvcc: required revision is a future revision"));
        }
        if asked > version {
            let message = format!("Timeout: Too large resource version: {asked}, current: {version}");
            return Err(Refusal::new(504, message));
        }
        if exact {
            version = asked;
        }
    }
    // A continue token is the list's version and the number of objects already sent.
    let mut skip = 0;
    if let Some((listed_at, sent)) = request.parameter("continue").and_then(|token| token.split_once('-')) {
        version = listed_at.parse().unwrap();
        skip = sent.parse().unwrap();
    }
    if world.store.is_compacted(resource, version) {
        return Err(Refusal::new(410, "The resourceVersion for the provided list is too old."));
    }

    let mut objects = world.store.list(resource, request.namespace.as_deref(), version);
    objects.retain(|object| request.selects(object));
    let limit = request.number("limit").map_or(usize::MAX, |limit| limit as usize);
    let page: Vec<_> = objects.iter().skip(skip).take(limit).map(|object| request.render(object)).collect();
    let sent = skip + page.len();
    let token = if sent < objects.len() { format!("{version}-{sent}") } else { String::new() };
    let items = page.join(",");
    Ok(format!(r#"{{"metadata":{{"resourceVersion":"{version}","continue":"{token}"}},"items":[{items}]}}"#))
}

fn create(world: &mut World, resource: Resource, request: &Request) -> Reply {
    let metadata = &request.body["metadata"];
    let name = match metadata["generateName"].as_str() {
        Some(prefix) => format!("{prefix}{}", world.store.writes),
        None => metadata["name"].as_str().unwrap().to_owned(),
    };
    let key = Key::new(resource, request.namespace.as_deref().unwrap_or_default(), &name);
    if world.store.get(&key).is_some() {
        return Err(Refusal::new(409, format!("{name:?} already exists")));
    }
    validate(&request.body)?;
    world.store.put(&key, request.body.clone());
    Ok(request.render(find(world, &key)?))
}

/// Replaces an object, or applies a JSON merge patch to it.
fn write(world: &mut World, key: &Key, request: &Request) -> Reply {
    let before = find(world, key)?.clone();
    check_preconditions(&before, &request.body["metadata"])?;
    let mut after = request.body.clone();
    if request.verb == Verb::Patch {
        after = before.clone();
        merge(&mut after, &request.body);
        // The API server stores no empty map.
        if let Some(Value::Object(metadata)) = after.pointer_mut("/spec/template/metadata") {
            metadata.retain(|_, field| *field != json!({}));
        }
    }
    validate(&after)?;
    if let Some((name, workload)) = world.workloads.iter_mut().find(|(_, workload)| workload.key == *key) {
        if let Some(webhook) = world.workload_webhook {
            webhook(&mut after);
        }
        let begins_a_restart = begins_a_restart(&before, &after, &mut workload.last_run);
        workload.restarts += usize::from(begins_a_restart);
        let name = name.clone();
        world.note(&name, || Operation::Write { before, after: after.clone(), begins_a_restart });
    }
    if key.resource == Resource::Pod {
        world.annotate_pod(key, &after["metadata"]["annotations"]);
        let (name, index) = world.locate_pod(key);
        world.workloads[&name].pods[index].publish(&mut world.store);
    } else {
        world.store.put(key, after);
    }
    Ok(request.render(find(world, key)?))
}

fn validate(object: &Value) -> Result<(), Refusal> {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let bytes: usize = annotations.map(|(name, value)| name.len() + value.as_str().unwrap().len()).sum();
    if bytes > MAX_ANNOTATION_BYTES {
        return Err(Refusal::new(422, "metadata.annotations: Too long: may not be more than 262144 bytes"));
    }
    if object["note"].as_str().is_some_and(|note| note.len() > MAX_EVENT_NOTE_BYTES) {
        return Err(Refusal::new(422, "message: Invalid value: can have at most 1024 characters"));
    }
    Ok(())
}

/// A restart is a new template, or a pod-by-pod run over another set of pods. Writing back the run that
/// someone has just removed is none.
fn begins_a_restart(before: &Value, after: &Value, last_run: &mut Option<(Value, Value)>) -> bool {
    let field = |workload: &Value, annotation: &str, pointer: &str| {
        let stored: Value =
            serde_json::from_str(workload["metadata"]["annotations"][annotation].as_str()?).ok()?;
        stored.pointer(pointer).cloned()
    };
    let mut begins_a_run = false;
    if let Some(pods) = field(after, PROGRESS, "/task/evict/pods")
        && Some(&pods) != field(before, PROGRESS, "/task/evict/pods").as_ref()
    {
        let run = Some((pods, field(after, RECORD, "/restart/at").unwrap_or_default()));
        begins_a_run = run != *last_run;
        *last_run = run;
    }
    begins_a_run || before["spec"]["template"] != after["spec"]["template"]
}

fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(name);
        } else {
            merge(&mut target[name], value);
        }
    }
}

fn check_preconditions(object: &Value, expected: &Value) -> Result<(), Refusal> {
    let differs = |field: &str| !expected[field].is_null() && expected[field] != object["metadata"][field];
    if differs("uid") {
        return Err(Refusal::new(409, "Precondition failed: the UID in the precondition does not match"));
    }
    if differs("resourceVersion") {
        return Err(Refusal::new(
            409,
            "the object has been modified; please apply your changes and try again",
        ));
    }
    Ok(())
}

fn delete_copy(world: &mut World, key: &Key, request: &Request) -> Reply {
    let object = find(world, key)?;
    check_preconditions(object, &request.body["preconditions"])?;
    assert!(is_copy(object), "the operator may never delete a source");
    for pod in world.workloads.values().flat_map(|workload| &workload.pods) {
        let is_in_use =
            pod.key.namespace == key.namespace && pod.manifest["spec"].to_string().contains(&key.name);
        assert!(!is_in_use, "the operator has deleted {}, which pod {} reads", key.name, pod.key.name);
    }
    world.store.delete(key);
    Ok(json!({"kind": "Status", "apiVersion": "v1", "status": "Success"}).to_string())
}

fn remove_pod(world: &mut World, key: &Key, request: &Request) -> Reply {
    assert_eq!(key.resource, Resource::Pod, "the operator may delete nothing but pods");
    let pod = find(world, key)?;
    if request.verb == Verb::Evict {
        check_preconditions(pod, &request.body["deleteOptions"]["preconditions"])?;
        check_budgets(world, key, pod)?;
    } else {
        check_preconditions(pod, &request.body["preconditions"])?;
    }
    let (name, index) = world.locate_pod(key);
    let pod = world.workloads[&name].pods[index].clone();
    world.note(&name, || {
        if request.verb == Verb::Evict { Operation::Evict(pod) } else { Operation::Delete(pod) }
    });
    world.workloads.get_mut(&name).unwrap().pods[index].terminate(&mut world.store);
    Ok(json!({"kind": "Status", "apiVersion": "v1", "status": "Success"}).to_string())
}

/// As in Kubernetes, a budget that is not met refuses even a pod that is not Ready.
fn check_budgets(world: &World, key: &Key, pod: &Value) -> Result<(), Refusal> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    for budget in world.store.list(Resource::PodDisruptionBudget, Some(&key.namespace), u64::MAX) {
        let app = &budget["spec"]["selector"]["matchLabels"]["app"];
        if *app != pod["metadata"]["labels"]["app"] {
            continue;
        }
        let (owner, _) = world.locate_pod(key);
        let left =
            world.workloads[&owner].pods.iter().filter(|pod| pod.is_ready() && pod.key != *key).count();
        if (left as u64) < budget["spec"]["minAvailable"].as_u64().unwrap() {
            return Err(Refusal::new(
                429,
                "Cannot evict pod as it would violate the pod's disruption budget.",
            ));
        }
    }
    Ok(())
}
