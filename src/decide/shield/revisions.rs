//! Notices what others do to the pod template: a deploy takes the current values, and an undo the earlier ones.

use super::{DEPLOY_GRACE, applies_to, binding, read_copies, rollback, shielded_sources};
use crate::{
    decide::{Facts, Need, Role, Source, StartedBy, decision::Notes},
    model::{CopyRef, ResourceVersion, SourceRef, Time},
    state::{
        CopiedValues, Copies, GoodValues, Record, Revision, Shield, SourceEntry, TemplateState, Values,
        record::OldPodsCause,
    },
};

/// Brings the record's revisions in line with the template. After an undo, it turns the record back too.
pub fn follow_template(
    facts: &Facts,
    mut record: Record,
    notes: &mut Notes,
    now: Time,
) -> Result<Record, Need> {
    if facts.rules.role == Role::Observer {
        return Ok(record);
    }
    if !applies_to(facts.rules, facts.workload, facts.policy) {
        record.shield = None;
        return Ok(record);
    }

    let mut shield = record.shield.take().unwrap_or_default();
    shield.enforce_limits();
    match shield.state_of(facts.workload) {
        TemplateState::New if shield.revisions.is_empty() && !is_being_deployed(facts) => {
            *shield = baseline(facts, &record, notes, now)?;
        }
        TemplateState::New => {
            let deployed_at = facts.memory.last_rollout.map(|rollout| rollout.seen_at);
            let bind_at = Some(deployed_at.unwrap_or_default() + DEPLOY_GRACE);
            let unbound = Revision::new(facts.workload, facts.workload.checksum.clone(), Copies::default());
            shield.push(Revision { bind_at, ..unbound });
        }
        TemplateState::Undone(earlier) => {
            let earlier = Revision { confirmed: None, ..earlier.clone() };
            go_back_to(facts, earlier, &mut shield, &mut record)?;
        }
        TemplateState::Present(present) => {
            if let Some(copies) = copies_before_aborted_run(&shield, present, &record) {
                let earlier = Revision { confirmed: None, copies, ..present.clone() };
                go_back_to(facts, earlier, &mut shield, &mut record)?;
            }
        }
    }
    record.shield = Some(shield);
    Ok(record)
}

fn is_being_deployed(facts: &Facts) -> bool {
    let last = facts.memory.last_rollout;
    last.is_some_and(|last| last.started_by == StartedBy::Deploy && last.completed.is_none())
}

/// The shield has just been turned on. New pods get what the record says that their siblings have.
fn baseline(facts: &Facts, record: &Record, notes: &mut Notes, now: Time) -> Result<Shield, Need> {
    let mut wanted = Copies::default();
    for (name, source) in shielded_sources(facts) {
        let Some(entry) = record.sources.get(name) else { continue };
        let mut usable = source.history.iter().filter(|past| !source.blocks(past));
        if let Some(recorded) = usable.rfind(|past| !entry.values.differ_from(past.data.as_ref())) {
            wanted.0.insert(name.clone(), source.copied_values(recorded));
        } else if let Some(copied) = copy_of_pods(facts, name, source, entry)? {
            wanted.0.insert(name.clone(), copied);
        }
    }
    let copies = binding::available(facts, wanted, notes, now)?;

    let mut shield = Shield::default();
    let rollout = facts.workload.rollout;
    let has_failed = record.restart.as_ref().is_some_and(|restart| restart.failure.is_some());
    if rollout.is_replaced() && rollout.available > 0 && !has_failed {
        shield.add_good(GoodValues { pod_spec: facts.workload.pod_spec, copies: copies.clone() });
    }
    shield.push(Revision::new(facts.workload, facts.workload.checksum.clone(), copies));
    Ok(shield)
}

/// The shield was on before, and a change has been held since. The pods may still read a copy of the recorded values.
fn copy_of_pods(
    facts: &Facts,
    name: &SourceRef,
    source: &Source,
    entry: &SourceEntry,
) -> Result<Option<CopiedValues>, Need> {
    let Some(id) = facts.pods()?.iter().find_map(|pod| pod.copies.get(name)).copied() else {
        return Ok(None);
    };
    match read_copies(facts, &[CopyRef::new(name, id)])?.pop().flatten() {
        Some(data) if !entry.values.differ_from(Some(data)) => {
            Ok(Some(CopiedValues { id, sum: Values::of(Some(data), &source.filter).sum() }))
        }
        Some(_) | None => Ok(None),
    }
}

/// A restart by eviction has no earlier template to go back to. When someone aborts one, the record is
/// turned back, and this finds the copies of the values that it then names.
fn copies_before_aborted_run(shield: &Shield, present: &Revision, record: &Record) -> Option<Copies> {
    let old_pods = record.pending.as_ref()?.old_pods.as_ref()?;
    if old_pods.cause != OldPodsCause::Undone || record.restart.as_ref()?.pods.is_none() {
        return None;
    }
    let good = shield.last_good()?;
    let is_recorded = |name| {
        let recorded = record.sources.get(name).map(|entry| entry.values.sum());
        good.copies.0.get(name).map(|copied| copied.sum) == recorded
    };
    if good.copies.differing_from(&present.copies).all(is_recorded) {
        Some(good.copies.clone())
    } else {
        None
    }
}

/// Makes `earlier` the present revision, and has the record name its values.
fn go_back_to(
    facts: &Facts,
    earlier: Revision,
    shield: &mut Shield,
    record: &mut Record,
) -> Result<(), Need> {
    let left = shield.present().map(|present| present.copies.clone()).unwrap_or_default();
    let differing: Vec<_> = earlier.copies.differing_from(&left).cloned().collect();
    let copies: Vec<CopyRef> =
        earlier.copies.references().filter(|copy| differing.contains(&copy.source)).collect();

    for (copy, data) in copies.iter().zip(read_copies(facts, &copies)?) {
        // Without the copy, the pods read the source itself, as they do without the shield.
        if let (Some(data), Some(source)) = (data, facts.sources.get(&copy.source))
            && let Some(entry) = record.sources.get_mut(&copy.source)
        {
            // The version that was left has to count as an edit, even if the source is reverted in the same
            // moment. Otherwise the workload would be called fresh while pods still run that version.
            let before_edit = ResourceVersion(entry.version.0.saturating_sub(1));
            *entry = SourceEntry::of(before_edit, Some(data), &source.filter);
        }
    }

    // Undoing a deploy is no objection to the values that came with it, which now have to pass the gates.
    let was_restart = shield.present().is_some_and(|present| present.template == earlier.template);
    // Nor is undoing a rollback one to the good values, which `freshen rollback` must still find.
    let was_rollback = record.restart.as_ref().is_some_and(|restart| restart.is_rollback);
    if was_restart && !was_rollback && !differing.is_empty() {
        let failed = record.restart.as_ref().is_some_and(|restart| restart.rejected);
        rollback::reject(record, &left, &differing, "someone undid its restart".into(), failed);
        shield.forget_good(&left);
    }
    shield.push(earlier);
    Ok(())
}
