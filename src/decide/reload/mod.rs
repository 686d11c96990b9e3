//! Reloading in place: a change that pods read only through mounted files needs no restart.
//!
//! A reload passes the same gates as a restart, and is recorded as one. [`choice`] says whether it is enough,
//! [`moves`] which pods come next, and [`fallback`] begins a restart if the recipe cannot run.

mod choice;
mod fallback;
mod moves;

pub use choice::{InPlace, choose, container_for, hold_after_refusal, is_reloaded_by_hand};
pub use fallback::{consider as consider_fallback, obstacle};
pub use moves::{ReloadMove, next_reload_move};

use super::{Change, Facts, Rules, decision::BRIEF_WAIT, decision::Notes};
use crate::{
    model::{CopyIds, CopyRef, PodSet, Policy, Recipe, SourceRef, Time, WorkloadObject},
    state::{KnownRecipe, ReloadRun, Task},
};

/// Lets a reload go on. It does so beside the reconciles, since a pod can take minutes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReloadOrder {
    /// `None` if the run has failed, and only waits for its pods to be replaced or reloaded by hand.
    pub recipe: Option<Recipe>,
    pub run: ReloadRun,
    pub pods: PodSet,
    /// A hash of the values of each mounted source, as they have passed the gates. No pod is reloaded on any others.
    pub values: CopyIds,
}

fn recipe_of<'a>(rules: &'a Rules, policy: &Policy) -> Option<&'a Recipe> {
    rules.recipes.iter().find(|recipe| Some(&recipe.name) == policy.reload.as_ref())
}

pub fn known_recipe(facts: &Facts) -> Option<Box<KnownRecipe>> {
    let Recipe { name, container, .. } = recipe_of(facts.rules, facts.policy)?;
    Some(Box::new(KnownRecipe { name: name.clone(), container: container.clone() }))
}

/// Whether the kubelet has to keep the workload's files of this source up to date.
pub fn needs_live_files(
    rules: &Rules,
    workload: &WorkloadObject,
    policy: &Policy,
    source: &SourceRef,
) -> bool {
    let Some(recipe) = recipe_of(rules, policy) else { return false };
    let Ok(container) = container_for(&workload.references, recipe.container.as_deref()) else {
        return false;
    };
    workload.references.get(source).is_some_and(|reference| reference.has_live_files_in(container))
}

/// The reload that the operator has under way.
pub fn run_of<'a>(facts: &Facts<'a>) -> Option<&'a ReloadRun> {
    facts.workload.operator_progress()?.reload.as_deref()
}

/// A run stops for a later change, which the kubelet delivers whatever the gates say. Normally that change
/// begins a new run within seconds. Only if it does not is the old run reported as blocked.
pub fn awaits_later_change(facts: &Facts, change: &Change, notes: &mut Notes, now: Time) -> Option<String> {
    let overdue_at = change.debounce_ends(facts) + BRIEF_WAIT;
    if now < overdue_at {
        notes.requeue_by(overdue_at);
        return None;
    }
    Some("the reload has stopped, since its pods would get a later change too".into())
}

/// It is for the caller to see that no later change is pending.
pub fn order(facts: &Facts) -> Option<ReloadOrder> {
    let progress = facts.workload.operator_progress()?;
    let run = progress.reload.as_deref()?;
    let Task::Await { pods } = &progress.task else { return None };
    let is_stopped = progress.failure.is_some() || fallback::cause(facts).is_some();
    let recipe = if is_stopped { None } else { recipe_of(facts.rules, facts.policy).cloned() };
    let mut values = CopyIds::new();
    // A refresh brings every volume up to date, and the program then reads them all.
    let is_read = |name| {
        run.sources.0.contains_key(name) || needs_live_files(facts.rules, facts.workload, facts.policy, name)
    };
    for (name, source) in facts.sources.iter().filter(|(name, _)| is_read(name)) {
        let id = source.latest.data.as_ref().map_or_else(CopyRef::id_of_absent, |data| data.copy_id);
        values.insert(name.clone(), id);
    }
    Some(ReloadOrder { recipe, run: run.clone(), pods: pods.clone(), values })
}
