//! Whether a reload is enough for a change.

use super::run_of;
use crate::{
    decide::{Change, Drift, Facts, Need, Phase, Role, decision::Notes, gates::Gates, hold::Hold},
    model::{Pod, References, SmallMap, SourceRef, SourceVersions, Time, WarningReason},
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
    let was_reload = record.restart.as_ref().is_some_and(|restart| restart.reload.is_some());
    match phase {
        // A crashing container may wait five minutes for its next start, and a new pod does not.
        Phase::Failed(_) if rollout.available < rollout.desired => Some("some of its pods have failed"),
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

/// The run covers the change, and whatever an unfinished run has yet to bring to some pods.
fn run_for(facts: &Facts, recipe: &str, change: &Change) -> ReloadRun {
    let unfinished = run_of(facts);
    let mut sources = SourceVersions::default();
    let mut keys = SmallMap::new();
    let mut room = ReloadRun::MAX_ENTRIES;
    for (name, source) in &facts.sources {
        // There is a list for each of the two that has the source. An empty one stands for unknown keys.
        let mut lists = Vec::new();
        if let Some(drift) = change.drifts.iter().find(|drift| drift.source == *name) {
            lists.push(drift.keys.clone().unwrap_or_default());
        }
        if let Some(run) = unfinished.filter(|run| run.sources.0.contains_key(name)) {
            lists.push(run.keys.get(name).cloned().unwrap_or_default());
        }
        if lists.is_empty() {
            continue;
        }
        sources.0.insert(name.clone(), source.latest.version);

        let mut changed = lists.concat();
        changed.sort();
        changed.dedup();
        if !lists.iter().any(Vec::is_empty) && changed.len() <= room {
            room -= changed.len();
            keys.insert(name.clone(), changed);
        }
    }
    ReloadRun { recipe: recipe.into(), began: Time::default(), sources, keys, unready: 0, cannot_run: None }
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

/// A program has refused some files. A restart for another source would start its pods on those very files.
pub fn hold_after_refusal(gates: &Gates) -> Option<Hold> {
    let Gates { facts, change, in_place, .. } = *gates;
    let cause = facts.workload.operator_progress()?.failure.as_ref()?;
    let may_be_corrected = run_of(facts)?.sources.0.keys().any(|source| change.includes(source));
    if in_place.is_reload() || may_be_corrected { None } else { Some(Hold::ReloadFailed(cause.clone())) }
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
