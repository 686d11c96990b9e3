//! Working out what an adoption would do, without writing anything.

use serde_json::Value;

use super::{
    Failure, Findings, Helm, Mode, Request,
    api::Api,
    chart::{self, File},
    check::{self, Checker},
    clean::clean,
    diff::Difference,
    object::{Address, Addressed, find, is_core},
    release::History,
    select::select,
    yaml,
};
use crate::{
    cluster::{Autoscaled, Cluster, allowed},
    manifest,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Adopt,
    /// The chart has it, and the cluster does not.
    Create,
    /// It is in the release already.
    Retain,
}

/// One object of the release to be.
pub struct Step {
    pub address: Address,
    pub action: Action,
    /// Whether the live object gets `helm.sh/resource-policy: keep`.
    pub protect: bool,
    pub(super) wanted: Value,
    pub(super) differences: Vec<Difference>,
    /// The entry of `managedFields` that Helm is to have.
    pub(super) helms_entry: Option<Value>,
    pub(super) is_tracked: bool,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub findings: Findings,
    /// An earlier run has made the release.
    pub is_finished: bool,
    pub(super) request: Request,
    pub(super) helm: Helm,
    pub(super) api: Api,
    pub(super) history: History,
    pub(super) files: Vec<File>,
}

impl Plan {
    pub async fn make(cluster: &Cluster, mut helm: Helm, request: Request) -> Result<Plan, Failure> {
        let (namespace, release) = (cluster.default_namespace(), &request.release);
        let mut findings = Findings::default();
        let api = Api::discover(cluster, &mut findings).await?;
        let selected = select(cluster, &api, &request, &mut findings).await;
        selected.iter().for_each(|object| helm.conceal(&object.value));
        let mut history = History::empty(namespace)?;
        let has_history = findings.unless_problem(history.read(cluster, release).await).is_some();
        history.check_rights(cluster, &mut findings).await;
        let has_helm = findings.unless_problem(helm.check_version()).is_some();

        let mut released = Vec::new();
        if let Some(current) = history.current().filter(|_| has_helm) {
            released = objects(&helm.get(&["manifest"], release, current.revision)?, &api, namespace)?;
            if request.mode == Mode::Into {
                helm.kept_values = Some(helm.get(&["values", "--output=json"], release, current.revision)?);
            }
        }
        let rendered = match request.mode {
            Mode::NewChart => Some(Vec::new()),
            _ if !has_helm => None,
            _ => findings.unless_problem(render(&helm, &request, &history, &api, namespace)),
        };
        let is_rendered = rendered.is_some();
        let mut wanted = rendered.unwrap_or_default();

        let mut files = Vec::new();
        let autoscaled = allowed(cluster.autoscaled(namespace).await)?.unwrap_or_else(|| {
            findings
                .warnings
                .push("you may not list autoscalers; check the replica counts in the chart".into());
            Autoscaled::default()
        });
        for Addressed { address, value } in &selected {
            if find(&wanted, address).is_some() {
                continue;
            }
            if request.mode != Mode::ExistingChart {
                let value =
                    clean(value, autoscaled.includes(&address.collection.resource.kind, &address.name));
                files.push(File::template(&request.chart, address, &value, &files));
                wanted.push(Addressed { address: address.clone(), value });
            } else if is_rendered {
                findings
                    .problems
                    .push(format!("{address} is not in the chart; set values that give it that name"));
            }
        }
        if request.mode == Mode::NewChart {
            files.push(File::chart_yaml(&request.chart, release));
            chart::check_for_strangers(&request.chart, &files, &mut findings);
        }
        chart::check(&files, &mut findings);

        let mut steps = Vec::new();
        let checker = Checker { cluster, request: &request, released: &released, autoscaled: &autoscaled };
        for object in wanted {
            helm.conceal(&object.value);
            let is_selected = find(&selected, &object.address).is_some();
            steps.push(checker.step(object, is_selected, &mut findings).await);
        }
        let is_finished = history.is_deployed()
            && steps.len() == released.len()
            && steps
                .iter()
                .all(|it| it.differences.is_empty() && find(&released, &it.address) == Some(&it.wanted));
        let state = has_history.then(|| findings.unless_problem(history.check_state(&request, is_finished)));
        if is_rendered && state.flatten().is_some() {
            check::nothing_is_deleted(&released, &steps, &mut findings);
        }
        check::nothing_restarts(&request, &steps, &mut findings);
        if !request.overwrite_secrets {
            check::no_secret_is_lost(&steps, &mut findings);
        }
        let adopts = steps.iter().any(|step| step.action == Action::Adopt);
        let selects = request.selector.is_some() || !request.targets.is_empty();
        if findings.problems.is_empty() && if selects { selected.is_empty() } else { !adopts && !is_finished }
        {
            findings
                .problems
                .push(format!("there is nothing to adopt in namespace {namespace}; check the names"));
        }
        Ok(Plan { steps, findings, is_finished, request, helm, api, history, files })
    }

    pub fn revision(&self) -> u32 {
        self.history.next_revision()
    }

    pub fn deletes_pending_record(&self) -> bool {
        self.history.abandoned.is_some()
    }
}

impl Step {
    pub fn changes(&self) -> impl Iterator<Item = String> {
        self.differences.iter().map(|difference| difference.describe(is_core(&self.wanted, "Secret")))
    }

    /// Without the values of a Secret.
    pub fn manifest(&self) -> String {
        let mut shown = self.wanted.clone();
        // Some tools keep a copy of the whole Secret in an annotation.
        for field in ["/data", "/stringData", "/metadata/annotations"]
            .into_iter()
            .filter(|_| is_core(&self.wanted, "Secret"))
        {
            let data = shown.pointer_mut(field).and_then(Value::as_object_mut);
            data.into_iter().flatten().for_each(|(_, value)| *value = "(hidden)".into());
        }
        yaml::document(&shown)
    }
}

pub(super) fn render(
    helm: &Helm,
    request: &Request,
    history: &History,
    api: &Api,
    namespace: &str,
) -> Result<Vec<Addressed>, Failure> {
    // Helm does not even rehearse an upgrade while a record is pending.
    let upgrade = history.current().is_some() && history.abandoned.is_none();
    objects(&helm.render(upgrade, &request.release, &request.chart)?, api, namespace)
}

fn objects(stream: &str, api: &Api, namespace: &str) -> Result<Vec<Addressed>, Failure> {
    let mut all = Vec::new();
    for document in manifest::documents(stream) {
        let entries = document.and_then(|document| manifest::entries(document, namespace));
        for entry in entries.map_err(|error| format!("Helm's manifest, {error}"))? {
            let served = api
                .exactly(&entry.api_version, &entry.kind)
                .ok_or_else(|| format!("{entry}: the cluster does not serve it in {}", entry.api_version))?;
            let address = Address { collection: served.collection(&entry.namespace), name: entry.name };
            all.push(Addressed { address, value: entry.value });
        }
    }
    Ok(all)
}
