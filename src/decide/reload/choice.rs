//! Whether a reload is enough for a change.

use std::collections::BTreeSet;

use super::run_of;
use crate::{
    decide::{Change, Drift, Facts, Need, Phase, Role, decision::Notes, gates::Gates, hold::Hold},
    model::{Pod, References, SmallMap, SourceRef, SourceVersions, WarningReason},
    state::{Record, ReloadRun},
};

/// What becomes of `freshen.dev/reload` for one change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InPlace {
    #[default]
    NotAsked,
    /// A reload is enough. The run has yet to be given its time and its count of pods.
    Reload(Box<ReloadRun>),
    /// The pods have to be restarted, for this reason. It continues "since".
    Restart(String),
}

impl InPlace {
    pub fn is_reload(&self) -> bool {
        matches!(self, InPlace::Reload(_))
    }
}

/// The container in which a recipe runs. An error says why it can run in none.
pub fn container_for<'a>(
    references: &'a References,
    named: Option<&'a str>,
) -> Result<&'a str, &'static str> {
    // There, process 1 and the loopback ports are the node's own.
    if references.shares_host_namespaces {
        return Err("its pods share the node's network or processes, and no recipe runs in such a pod");
    }
    named.or(references.first_file_reader.as_deref()).ok_or("no container mounts a ConfigMap or Secret")
}

pub fn choose(
    facts: &Facts,
    record: &Record,
    phase: &Phase,
    change: Option<&Change>,
    notes: &mut Notes,
) -> Result<InPlace, Need> {
    let Some(name) = &facts.policy.reload else { return Ok(InPlace::NotAsked) };
    if !facts.workload.rollout.replacement.has_lasting_pods() {
        return Ok(InPlace::NotAsked);
    }
    let container = match record.recipe.as_deref() {
        Some(recipe) if recipe.name == *name => {
            container_for(&facts.workload.references, recipe.container.as_deref()).map_err(str::to_owned)
        }
        Some(_) | None => Err(format!("the operator has no recipe named {name}; see --reload-recipes")),
    };
    let container = match container {
        Ok(container) => container,
        Err(why) => {
            // A command cannot tell an unknown recipe from an annotation that the operator has yet to see.
            if facts.rules.role == Role::Operator {
                notes
                    .warnings
                    .push(WarningReason::CannotReload.with(format!("a change restarts it, since {why}")));
            }
            return Ok(InPlace::Restart(why));
        }
    };
    let Some(change) = change else { return Ok(InPlace::NotAsked) };

    if let Some(why) = need_of_earlier_restart(facts, record, phase) {
        return Ok(InPlace::Restart(why.into()));
    }
    if has_pods_behind_partition(facts)? {
        return Ok(InPlace::Restart("its partition keeps some pods on the earlier values".into()));
    }
    let run = run_for(facts, name, change);
    if run.sources.0.len() > ReloadRun::MAX_ENTRIES {
        return Ok(InPlace::Restart(format!("more than {} sources have changed", ReloadRun::MAX_ENTRIES)));
    }
    for source in run.sources.0.keys() {
        if let Some(why) = why_files_are_not_enough(facts, record, container, source, &run)? {
            return Ok(InPlace::Restart(why));
        }
    }
    Ok(InPlace::Reload(Box::new(run)))
}

fn need_of_earlier_restart(facts: &Facts, record: &Record, phase: &Phase) -> Option<&'static str> {
    let rollout = facts.workload.rollout;
    let was_short_by = run_of(facts).map_or(0, |run| run.unready);
    let has_lost_pods = rollout.available.saturating_add(was_short_by) < rollout.desired;
    let was_reload = record.restart.as_ref().is_some_and(|restart| restart.reload.is_some());
    match phase {
        // A crashing container may wait five minutes for its next start, and a new pod does not.
        Phase::Failed(_) if has_lost_pods => Some("some of its pods have failed"),
        Phase::Failed(_) | Phase::Paused(_) | Phase::Blocked(_) | Phase::Superseded { .. } if !was_reload => {
            Some("its last restart has not ended well")
        }
        Phase::Idle
        | Phase::Applying
        | Phase::Baking(_)
        | Phase::Succeeded
        | Phase::Failed(_)
        | Phase::Paused(_)
        | Phase::Blocked(_)
        | Phase::Superseded { .. } => None,
    }
}

fn has_pods_behind_partition(facts: &Facts) -> Result<bool, Need> {
    let rollout = facts.workload.rollout;
    let has_partition = rollout.first_ordinal > Some(0) || rollout.count_partition != Default::default();
    Ok(has_partition && facts.pods()?.into_iter().any(|pod| rollout.keeps(pod)))
}

/// The run covers the change, and whatever an unfinished run has yet to bring to some pods.
fn run_for(facts: &Facts, recipe: &str, change: &Change) -> ReloadRun {
    let unfinished = run_of(facts);
    let mut sources = SourceVersions::default();
    let mut keys = SmallMap::new();
    let mut room = ReloadRun::MAX_ENTRIES;
    for (name, source) in &facts.sources {
        let drift = change.drifts.iter().find(|drift| drift.source == *name);
        let earlier = unfinished.filter(|run| run.sources.0.contains_key(name));
        if drift.is_none() && earlier.is_none() {
            continue;
        }
        sources.0.insert(name.clone(), source.latest.version);

        // A key that is unknown to either the change or the earlier run is unknown to this run.
        let lists = drift.map(known_keys).into_iter().chain(earlier.map(|run| run.keys.get(name)));
        let Some(lists) = lists.collect::<Option<Vec<_>>>() else { continue };
        let changed: BTreeSet<_> = lists.into_iter().flatten().cloned().collect();
        if changed.len() <= room {
            room -= changed.len();
            keys.insert(name.clone(), Vec::from_iter(changed));
        }
    }
    let has_refused_files = uncorrected_refusal(facts, change).is_some()
        || unfinished.is_some_and(|run| run.has_refused_files && !may_correct(change, run));
    ReloadRun { recipe: recipe.into(), sources, keys, has_refused_files, ..ReloadRun::default() }
}

/// `None` if the drift was reverted, or the record has only a sum.
fn known_keys(drift: &Drift) -> Option<&Vec<String>> {
    drift.keys.as_ref().filter(|keys| !keys.is_empty())
}

/// Whether the change touches any of the files that the run is for.
fn may_correct(change: &Change, run: &ReloadRun) -> bool {
    let mut drifts = change.drifts.iter().filter(|drift| run.sources.0.contains_key(&drift.source));
    drifts.any(|drift| match (known_keys(drift), run.keys.get(&drift.source)) {
        (Some(changed), Some(reloaded)) => changed.iter().any(|key| reloaded.contains(key)),
        (None, _) | (_, None) => true,
    })
}

/// Why the last reload has failed, if it has, and the change leaves its files as they were.
fn uncorrected_refusal<'a>(facts: &Facts<'a>, change: &Change) -> Option<&'a String> {
    let cause = facts.workload.operator_progress()?.failure.as_ref()?;
    if may_correct(change, run_of(facts)?) { None } else { Some(cause) }
}

fn why_files_are_not_enough(
    facts: &Facts,
    record: &Record,
    container: &str,
    name: &SourceRef,
    run: &ReloadRun,
) -> Result<Option<String>, Need> {
    let keys = run.keys.get(name).map(Vec::as_slice);
    if let Some(why) = facts.workload.references.why_not_live(name, keys, container) {
        return Ok(Some(why));
    }
    let history = facts.sources.get(name).map(|source| source.history).unwrap_or_default();
    if history.iter().any(|past| past.data.as_ref().is_some_and(|data| data.immutable)) {
        return Ok(Some(format!("{name} is immutable, so no kubelet updates its files")));
    }
    if record.shield.is_some()
        && let Some(pod) = facts.pods()?.into_iter().find(|pod| pod.copies.contains_key(name))
    {
        return Ok(Some(format!("pod {} still reads the shield's copy of {name}", pod.name)));
    }
    Ok(None)
}

/// A program has refused some files. A restart for another key would start its pods on those very files.
pub fn hold_after_refusal(gates: &Gates) -> Option<Hold> {
    if gates.in_place.is_reload() {
        return None;
    }
    uncorrected_refusal(gates.facts, gates.change).cloned().map(Hold::ReloadFailed)
}

/// Whether `freshen restart --reload` has brought the whole change to this pod.
pub fn is_reloaded_by_hand(gates: &Gates, pod: &Pod) -> bool {
    let Some(reloaded) = &pod.reloaded else { return false };
    let has_drift = |drift: &Drift| {
        let (Some(version), Some(source)) =
            (reloaded.sources.0.get(&drift.source), gates.facts.sources.get(&drift.source))
        else {
            return false;
        };
        // A version beyond the source's own is from before a restore of etcd.
        (drift.last.version..=source.read_up_to).contains(version)
    };
    gates.in_place.is_reload() && gates.change.drifts.iter().all(has_drift)
}
