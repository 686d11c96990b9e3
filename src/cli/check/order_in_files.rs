//! The checks of `freshen.dev/after` for `freshen check -f`.
//!
//! The files may be only a part of a namespace. What they show to be wrong is a finding, and what the
//! cluster could put right is a suggestion.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{ObjectFindings, findings, report::ObjectReport, unordered::SecretReaders};
use crate::{
    cli::{Failure, connection::ClusterArgs, files::FileEntry},
    model::{
        Annotations, Kinds, Metadata, Neighbours, OrderProblem, Policy, Scope, SourceId, SourceRef,
        SourceSettings, WorkloadId, dialect,
    },
    state::Workload,
    view::Roster,
};

/// Adds to what the other checks have found to be `faulty`, and keeps the order of the files.
pub fn check(
    objects: &[FileEntry],
    args: &ClusterArgs,
    faulty: Vec<ObjectFindings>,
) -> Result<Vec<ObjectReport>, Failure> {
    let mut by_object = BTreeMap::<_, ObjectReport>::new();
    let in_order = check_workloads(objects, &args.kinds()?)?;
    for mut report in faulty.into_iter().map(ObjectReport::from).chain(in_order) {
        let key = identify(&report.object);
        if let Some(earlier) = by_object.remove(&key) {
            report.object.findings.splice(..0, earlier.object.findings);
        }
        by_object.insert(key, report);
    }

    let mut reports = Vec::new();
    for object in objects {
        reports.extend(by_object.remove(&identify(&empty_report(object).object)));
    }
    reports.extend(by_object.into_values());
    Ok(reports)
}

/// The objects of a `List` can share one location, and two kinds can share one name.
fn identify(object: &ObjectFindings) -> (Option<String>, [String; 3]) {
    (object.location.clone(), [&object.namespace, &object.kind, &object.name].map(String::clone))
}

fn empty_report(FileEntry { file, entry, .. }: &FileEntry) -> ObjectReport {
    ObjectReport::new(&entry.namespace, &entry.kind, &entry.name, Some(format!("{file}:{}", entry.line)))
}

/// Returns a report for each workload that has a finding or a suggestion.
fn check_workloads(objects: &[FileEntry], kinds: &Kinds) -> Result<Vec<ObjectReport>, Failure> {
    let inventory = Inventory::new(objects, kinds)?;
    let mut roster = Roster::default();
    let mut secrets = SecretReaders::default();
    for (workload, _) in inventory.workloads.values() {
        // Files cannot show whether a Namespace or `--all` opts a workload in, so each counts unless it opts out.
        let assumed = dialect::policy(workload, inventory.namespace_of(workload), true, &[]);
        let may_be_tracked = assumed.opt_in.is_some() || workload.workload_ref.is_some();
        roster.add(workload, may_be_tracked.then_some(assumed.order));
        inventory.add_secrets(workload, &mut secrets);
    }

    let mut unordered = secrets.suggestions(&roster);
    let mut all = Vec::new();
    for (id, (_, object)) in &inventory.workloads {
        let mut found = empty_report(object);
        for problem in roster.problems(id) {
            match &problem {
                OrderProblem::NoSuchWorkload(name) if kinds.named(&name.kind).is_some() => {
                    found.suggestions.push(format!(
                        "freshen.dev/after names {name}, which is not in the files: see that the cluster has it"
                    ));
                }
                _ => found.object.findings.push(findings::order_problem(&problem, kinds)),
            }
        }
        found.suggestions.extend(inventory.predecessors_without_opt_in(id, &roster));
        found.suggestions.extend(unordered.remove(id).unwrap_or_default());
        if !found.is_empty() {
            all.push(found);
        }
    }
    Ok(all)
}

/// What the files hold that bears on the order.
#[derive(Default)]
struct Inventory<'a> {
    workloads: BTreeMap<WorkloadId, (Workload, &'a FileEntry)>,
    namespaces: BTreeMap<&'a str, Annotations>,
    /// These stand in for the annotations of a Namespace that is not in the files.
    no_annotations: Annotations,
    sources: BTreeMap<SourceId, SourceSettings>,
}

impl<'a> Inventory<'a> {
    fn new(objects: &'a [FileEntry], kinds: &Kinds) -> Result<Inventory<'a>, Failure> {
        let mut inventory = Inventory::default();
        for object in objects {
            let entry = &object.entry;
            let annotations =
                || Metadata::deserialize(&entry.value["metadata"]).unwrap_or_default().annotations;
            if let Some(workload) = entry.workload(kinds).map_err(|error| object.locate(error))? {
                inventory.workloads.insert(workload.id.clone(), (workload, object));
            } else if let Some(id) = entry.source_id() {
                inventory.sources.insert(id, dialect::source_settings(&annotations()).0);
            } else if entry.kind == "Namespace" {
                inventory.namespaces.insert(&entry.name, annotations());
            }
        }
        inventory.join_rollouts();
        Ok(inventory)
    }

    /// Makes one workload of an Argo Rollout and the one that its `workloadRef` names, if the files have both.
    fn join_rollouts(&mut self) {
        let all = self.workloads.values().map(|(workload, _)| workload);
        let rollouts: Vec<_> = all.filter(|workload| workload.workload_ref.is_some()).cloned().collect();
        for rollout in rollouts {
            if let Some((holder, _)) = rollout.workload_ref.as_deref()
                && let Some((holder, _)) = self.workloads.get_mut(holder)
            {
                *holder = holder.driven_by(&rollout);
                self.workloads.remove(&rollout.id);
            }
        }
    }

    fn namespace_of(&self, workload: &Workload) -> &Annotations {
        self.namespaces.get(workload.id.namespace.as_str()).unwrap_or(&self.no_annotations)
    }

    /// Returns `None` unless the files themselves opt the workload in.
    fn policy_if_opted_in(&self, id: &WorkloadId) -> Option<Policy> {
        let (workload, _) = self.workloads.get(id)?;
        let policy = Scope::default().policy(workload, self.namespace_of(workload));
        policy.opt_in.is_some().then_some(policy)
    }

    fn add_secrets(&self, workload: &Workload, secrets: &mut SecretReaders) {
        let id = &workload.id;
        let Some(policy) = self.policy_if_opted_in(id) else { return };
        let settings =
            |name: &SourceRef| self.sources.get(&name.resolve(&id.namespace)).copied().unwrap_or_default();
        for (source, keys) in policy.key_filters(&workload.references, std::iter::empty, settings) {
            secrets.add(id, &source, keys);
        }
    }

    /// Where a workload has opted in and one that it follows has not, that was probably forgotten.
    fn predecessors_without_opt_in(&self, id: &WorkloadId, roster: &Roster) -> Vec<String> {
        let mut suggestions = Vec::new();
        for other in roster.predecessors(id) {
            let has_opted_out = roster.order_of(&other).is_none();
            let borrows_a_template =
                self.workloads.get(&other).is_some_and(|(workload, _)| workload.workload_ref.is_some());
            if has_opted_out || borrows_a_template {
                continue;
            }
            if self.policy_if_opted_in(id).is_some() && self.policy_if_opted_in(&other).is_none() {
                suggestions.push(format!(
                    "freshen.dev/after names {other}, which nothing in the files opts in: see that it is tracked"
                ));
            }
        }
        suggestions
    }
}
