//! Working out what an adoption would do, without writing anything.

use serde_json::Value;

use super::{
    Failure, Findings, Helm, Mode, Request,
    chart::{self, File},
    check,
    clean::clean,
    diff::Difference,
    discovery::Discovery,
    dry_run::DryRunner,
    object::{Address, Addressed, find, is_core},
    release::History,
    select::select,
    size, yaml,
};
use crate::{
    cluster::{Autoscaled, Cluster, allowed},
    manifest,
    model::text,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// The cluster has the object, and it joins the release.
    Adopt,
    /// The chart has it, and the cluster does not.
    Create,
    /// It is in the release already.
    Retain,
}

/// What happens to one object of the chart.
pub struct Step {
    pub address: Address,
    pub action: Action,
    /// Whether the live object gets `helm.sh/resource-policy: keep`.
    pub needs_keep_policy: bool,
    /// The object as the chart renders it.
    pub(super) wanted: Value,
    /// What Helm would change in the live object.
    pub(super) differences: Vec<Difference>,
    /// The entry of `managedFields` that Helm is to have.
    pub(super) helms_entry: Option<Value>,
    /// Whether the operator keeps a record on it.
    pub(super) is_tracked: bool,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub findings: Findings,
    /// This is true if an earlier run has made the release, so that Helm need not run again.
    pub is_finished: bool,
    pub(super) request: Request,
    pub(super) helm: Helm,
    pub(super) discovery: Discovery,
    pub(super) history: History,
    pub(super) files: Vec<File>,
}

impl Plan {
    /// Runs every check that it can, so that the plan's findings list all problems at once.
    pub async fn make(cluster: &Cluster, mut helm: Helm, request: Request) -> Result<Plan, Failure> {
        let namespace = cluster.default_namespace();
        let release = &request.release;
        let mut findings = Findings::default();

        // Read the selected objects, and the release as it is.
        let discovery = Discovery::discover(cluster, &mut findings).await?;
        let selected = select(cluster, &discovery, &request, &mut findings).await;
        for object in &selected {
            helm.redact_values_of(&object.value);
        }
        let mut history = History::empty(namespace)?;
        let has_history = findings.ok_or_record(history.read(cluster, release).await).is_some();
        let has_helm = findings.ok_or_record(helm.check_version()).is_some();
        let mut released = Vec::new();
        if has_helm && let Some(current) = history.current() {
            released =
                parse_manifest(&helm.get(&["manifest"], release, current.revision)?, &discovery, namespace)?;
            if request.mode == Mode::Into {
                helm.kept_values = Some(helm.get(&["values", "--output=json"], release, current.revision)?);
            }
        }

        // Work out the chart: what it renders today, and a template for each selected object that it lacks.
        let rendered = if request.mode == Mode::NewChart {
            Some(Rendered::default())
        } else if has_helm {
            findings.ok_or_record(render(&helm, &request, &history, &discovery, namespace))
        } else {
            None
        };
        let is_rendered = rendered.is_some();
        let Rendered { objects: mut wanted, release: rendered_release } = rendered.unwrap_or_default();
        let autoscaled = read_autoscaled(cluster, &mut findings).await?;
        let mut files = Vec::new();
        if request.mode != Mode::ExistingChart {
            files = plan_files(&request, &selected, &autoscaled, &mut wanted, &mut findings);
        } else if is_rendered {
            check::chart_has_all(&selected, &wanted, &mut findings);
        }

        // Try each object against the API server.
        let mut steps = Vec::new();
        let runner = DryRunner { cluster, request: &request, released: &released, autoscaled: &autoscaled };
        for object in wanted {
            helm.redact_values_of(&object.value);
            let is_selected = find(&selected, &object.address).is_some();
            steps.push(runner.step(object, is_selected, &mut findings).await);
        }
        let is_finished = history.is_deployed() && changes_nothing(&steps, &released);

        // Check the plan as a whole.
        history.check_rights(cluster, &mut findings).await;
        if !is_finished {
            size::check(&rendered_release, &files, &mut findings);
            history.check_admission(cluster, release, &mut findings).await;
        }
        let is_release_usable =
            has_history && findings.ok_or_record(history.check_state(&request, is_finished)).is_some();
        if is_rendered && is_release_usable {
            check::nothing_is_deleted(&released, &steps, &mut findings);
        }
        check::nothing_restarts(&request, &steps, &mut findings);
        if !request.overwrite_secrets {
            check::no_secret_is_lost(&steps, &mut findings);
        }
        let has_objects = if request.selector.is_some() || !request.targets.is_empty() {
            !selected.is_empty()
        } else {
            is_finished || steps.iter().any(|step| step.action == Action::Adopt)
        };
        if !has_objects && findings.problems.is_empty() {
            findings
                .problems
                .push(format!("there is nothing to adopt in namespace {namespace}; check the names"));
        }
        Ok(Plan { steps, findings, is_finished, request, helm, discovery, history, files })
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

    /// The object as YAML, without the values of a Secret.
    pub fn manifest(&self) -> String {
        let mut shown = self.wanted.clone();
        if is_core(&shown, "Secret") {
            // Some tools keep a copy of the whole Secret in an annotation.
            for pointer in ["/data", "/stringData", "/metadata/annotations"] {
                let Some(Value::Object(map)) = shown.pointer_mut(pointer) else { continue };
                for value in map.values_mut() {
                    *value = "(hidden)".into();
                }
            }
        }
        yaml::document(&shown)
    }
}

async fn read_autoscaled(cluster: &Cluster, findings: &mut Findings) -> Result<Autoscaled, Failure> {
    let autoscaled = allowed(cluster.autoscaled(cluster.default_namespace()).await)?;
    if autoscaled.is_none() {
        findings.warnings.push("you may not list autoscalers; check the replica counts in the chart".into());
    }
    Ok(autoscaled.unwrap_or_default())
}

/// The files to write. Each selected object that is not in `wanted` yet gets a template, and is added there.
fn plan_files(
    request: &Request,
    selected: &[Addressed],
    autoscaled: &Autoscaled,
    wanted: &mut Vec<Addressed>,
    findings: &mut Findings,
) -> Vec<File> {
    let mut files = Vec::new();
    for Addressed { address, value } in selected {
        if find(wanted, address).is_none() {
            let value = clean(value, autoscaled.includes(&address.collection.resource.kind, &address.name));
            files.push(File::template(&request.chart, address, &value, &files));
            wanted.push(Addressed { address: address.clone(), value });
        }
    }
    if request.mode == Mode::NewChart {
        files.push(File::chart_yaml(&request.chart, &request.release));
        chart::check_for_other_templates(&request.chart, &files, findings);
    }
    chart::check(&files, findings);
    files
}

/// Whether both the release's manifest and the live objects are as planned already.
fn changes_nothing(steps: &[Step], released: &[Addressed]) -> bool {
    let is_in_place =
        |step: &Step| step.differences.is_empty() && find(released, &step.address) == Some(&step.wanted);
    steps.len() == released.len() && steps.iter().all(is_in_place)
}

/// The result of Helm's dry run. It has no `Debug`, as it may hold Secrets.
#[derive(Default)]
pub(super) struct Rendered {
    pub objects: Vec<Addressed>,
    /// The release as Helm would store it.
    release: Value,
}

pub(super) fn render(
    helm: &Helm,
    request: &Request,
    history: &History,
    discovery: &Discovery,
    namespace: &str,
) -> Result<Rendered, Failure> {
    // While a record is pending, Helm refuses even the dry run of an upgrade, but not that of an install.
    let upgrade = history.current().is_some() && history.abandoned.is_none();
    let release = helm.dry_run(upgrade, &request.release, &request.chart)?;
    Ok(Rendered { objects: parse_manifest(text(&release["manifest"]), discovery, namespace)?, release })
}

fn parse_manifest(stream: &str, discovery: &Discovery, namespace: &str) -> Result<Vec<Addressed>, Failure> {
    let mut all = Vec::new();
    for document in manifest::documents(stream) {
        let entries = document.and_then(|document| manifest::entries(document, namespace));
        for entry in entries.map_err(|error| format!("Helm's manifest, {error}"))? {
            let served = discovery
                .find_by_type(&entry.api_version, &entry.kind)
                .ok_or_else(|| format!("{entry}: the cluster does not serve it in {}", entry.api_version))?;
            let address = Address { collection: served.collection(&entry.namespace), name: entry.name };
            all.push(Addressed { address, value: entry.value });
        }
    }
    Ok(all)
}
