//! Everything that the operator keeps in memory. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    reconcile_state::ReconcileState,
    sinks::report::Report,
    watches::{WatchScope, Watches},
};
use crate::{
    decide::{
        Activity, Facts, Fetched, OperatorFacts, ReloadOrder, RolloutRequest, Rules, Scheduler, Transition,
    },
    index::{Index, SeenVia},
    model::{Scope, StopSwitch, Time, WorkloadId},
    state::{OperatorSettings, Workload},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Leader,
    /// Keeps its index warm, and decides nothing.
    Follower,
    /// Decides, and keeps in memory what it would have written.
    DryRun,
}

pub struct State {
    pub mode: Mode,
    pub is_stopping: bool,
    /// The shield is on, and its webhook has no certificate yet.
    pub awaits_certificate: bool,
    pub index: Index,
    pub scheduler: Scheduler,
    pub watches: Watches,
    pub stop_switch: StopSwitch,
    /// What the records say of this operator. `None` for a default installation.
    pub settings: Option<Arc<OperatorSettings>>,
    /// The reloads that may go on.
    pub reload_orders: BTreeMap<WorkloadId, Arc<ReloadOrder>>,
    pub has_new_reload_orders: bool,
    /// For each workload, when the last reload began whose end this process has reported.
    pub reported_reloads: BTreeMap<WorkloadId, Time>,
    /// Only the workloads that have such a state, which are few.
    reconcile_states: BTreeMap<WorkloadId, Box<ReconcileState>>,
}

impl State {
    pub fn new(scope: Scope, watch_scope: WatchScope, rules: &Rules, mode: Mode) -> State {
        State {
            mode,
            is_stopping: false,
            awaits_certificate: false,
            index: Index::new(Some(scope)),
            scheduler: Scheduler::new(rules),
            watches: Watches::new(watch_scope),
            stop_switch: StopSwitch::default(),
            settings: None,
            reload_orders: BTreeMap::new(),
            has_new_reload_orders: false,
            reported_reloads: BTreeMap::new(),
            reconcile_states: BTreeMap::new(),
        }
    }

    /// Another leader may have acted meanwhile, so every workload is decided on afresh.
    pub fn set_mode(&mut self, mode: Mode, rules: &Rules) {
        self.mode = mode;
        self.scheduler = Scheduler::new(rules);
        for memory in self.index.memories_mut() {
            memory.last_status = None;
            memory.reports_success = false;
        }
        self.index.mark_all_dirty();
    }

    /// After a restore of etcd, every resourceVersion in memory may lie in the future. So the operator
    /// starts again from the records, as a new leader does.
    pub fn start_over(&mut self, rules: &Rules) {
        self.index.clear();
        self.scheduler = Scheduler::new(rules);
        self.reconcile_states.clear();
        self.reload_orders.clear();
        self.has_new_reload_orders = true;
        self.watches.restart_all();
    }

    /// Links the workload to its sources. Returns whether all lists that it depends on are complete.
    pub fn track(&mut self, id: &WorkloadId, rules: &Rules, now: Time) -> bool {
        let is_listed = self.has_listed_all_for(id);
        if is_listed {
            self.index.track(id, rules, now);
        }
        is_listed
    }

    pub fn has_listed_all_for(&self, id: &WorkloadId) -> bool {
        self.index.workload(id).is_some_and(|workload| self.watches.have_listed_all_for(workload))
    }

    pub fn facts<'a>(
        &'a self,
        id: &WorkloadId,
        rules: &'a Rules,
        fetched: &'a Fetched,
        now: Time,
    ) -> Option<Facts<'a>> {
        let reconcile_state = self.reconcile_state(id);
        let workload = self.index.workload(id)?;
        let leaves_record_out =
            reconcile_state.is_some_and(|own| own.record_drops.leaves_record_out(workload, now));
        let operator = OperatorFacts {
            stop_switch: Some(&self.stop_switch),
            settings: self.settings.as_ref(),
            scheduler: Some(&self.scheduler),
            write_error: reconcile_state.and_then(|own| own.failures.as_ref()?.lasting_error()),
            keeps_record_in_memory: self.mode == Mode::DryRun || leaves_record_out,
        };
        self.index.facts(id, rules, operator, fetched, now)
    }

    /// Tells the scheduler what the workload now means for the others.
    pub fn refresh_activity(&mut self, id: &WorkloadId, rules: &Rules) {
        // In a dry run no restart begins, so none may be waited for.
        let activity =
            if self.mode == Mode::Leader { self.index.activity(id, rules) } else { Activity::default() };
        let failures_before = self.scheduler.failures_of(id);
        self.scheduler.set_activity(id, activity);
        // The workloads that have already taken the change have no request, so the scheduler wakes none of them.
        if !rules.shield.is_empty() && self.scheduler.failures_of(id) > failures_before {
            self.index.mark_all_dirty();
        }
    }

    /// Files or withdraws the workload's request. Returns when to try again, if that has to wait.
    pub fn set_request(
        &mut self,
        id: &WorkloadId,
        request: Option<RolloutRequest>,
        now: Time,
    ) -> Option<Time> {
        // If a canary's patch may have been applied, a second canary would spread the value.
        if self.scheduler.is_granted_as_canary(id)
            && let Some(workload) = self.index.workload(id)
            && let Some(until) = self.reconcile_state(id).and_then(|own| own.restart_in_doubt_until(workload))
            && now < until
        {
            return Some(until);
        }
        self.scheduler.set_request(id, request, now);
        None
    }

    /// Puts a version of a workload into the index, and returns what that version gives cause to report.
    pub fn put_workload(&mut self, workload: Workload, seen_via: SeenVia, now: Time) -> Vec<Report> {
        let id = workload.id.clone();
        let restart = workload.record.record().and_then(|record| record.restart.as_ref());
        let mut reports = Vec::new();
        if let Some(restart) = restart {
            reports.extend(self.confirm_restart(&id, restart.at));
        }
        let warning = self.index.put_workload(workload, seen_via, now);
        if let (Some(warning), Some(workload)) = (warning, self.index.workload(&id))
            && self.mode != Mode::Follower
        {
            reports.push(Report::new(workload, Transition::Warning(warning)));
        }
        reports
    }

    /// Like [`State::put_workload`], for the reply to a request. A reply can arrive after the watch has
    /// shown the workload's deletion, and must not bring the workload back.
    pub fn put_reply(&mut self, workload: Workload, seen_via: SeenVia, now: Time) -> Vec<Report> {
        if self.index.workload(&workload.id).is_none_or(|known| known.uid != workload.uid) {
            return Vec::new();
        }
        self.put_workload(workload, seen_via, now)
    }

    /// Returns the report of the restart that began `at`, if this process sent it and has yet to report it.
    pub fn confirm_restart(&mut self, id: &WorkloadId, at: Time) -> Option<Report> {
        self.reconcile_state(id)?;
        let report = self.update_reconcile_state(id, |own| own.confirm_restart(at))?;
        if let Some(memory) = self.index.memory_mut(id) {
            memory.reports_success = true;
        }
        Some(report)
    }

    /// Notes the UIDs of the pods that a surge is moving, so that none is surged for twice.
    pub fn remember_surge(&mut self, id: &WorkloadId, pods: Box<[String]>) {
        if let Some(memory) = self.index.memory_mut(id) {
            memory.surged_pods = pods;
        }
    }

    /// Renews or withdraws the order for the workload's reload.
    pub fn set_reload_order(&mut self, id: &WorkloadId, order: Option<&ReloadOrder>) {
        if self.reload_orders.get(id).map(Arc::as_ref) == order {
            return;
        }
        self.has_new_reload_orders = true;
        match order {
            Some(order) => self.reload_orders.insert(id.clone(), Arc::new(order.clone())),
            None => self.reload_orders.remove(id),
        };
    }

    pub fn forget_deleted(&mut self, id: &WorkloadId) {
        self.scheduler.remove(id);
        self.set_reload_order(id, None);
        self.reported_reloads.remove(id);
        self.reconcile_states.remove(id);
    }

    pub fn reconcile_state(&self, id: &WorkloadId) -> Option<&ReconcileState> {
        self.reconcile_states.get(id).map(Box::as_ref)
    }

    pub fn update_reconcile_state<T>(
        &mut self,
        id: &WorkloadId,
        change: impl FnOnce(&mut ReconcileState) -> T,
    ) -> T {
        let mut own = self.reconcile_states.remove(id).unwrap_or_default();
        let result = change(&mut own);
        if !own.is_empty() && self.index.workload(id).is_some() {
            self.reconcile_states.insert(id.clone(), own);
        }
        result
    }
}
