//! Applies what the watches report to the operator's state.

use super::{
    health::WatchRun,
    scope::{Subject, Watch},
};
use crate::{
    cluster::{Error, WatchUpdate},
    index::{Index, Mount, SeenVia},
    model::{Kinds, Metadata, Node, SourceId, SourceKind, StopSwitch, Time, dialect, escape_controls},
    operator::{Context, state::State},
    state::Workload,
};

/// An object, as its watch has reduced it.
#[derive(Debug)]
pub enum Item {
    Namespace(Metadata),
    OwnNamespace(Metadata),
    ServedKinds(Kinds),
    Node(Node),
    Source(SourceKind, Metadata),
    Mount(Mount),
    Workload(Box<Workload>),
}

pub fn apply(context: &Context, run: &WatchRun, update: WatchUpdate<Item>) {
    let now = context.cluster.now();
    context.update(|state| {
        if state.watches.health_mut(run).is_none() {
            return;
        }
        match update {
            WatchUpdate::Found(item) => put(context, state, item, SeenVia::List, now),
            WatchUpdate::Changed(item) => put(context, state, item, SeenVia::Watch, now),
            WatchUpdate::Deleted(item) => remove(state, item, now),
            WatchUpdate::Listing => begin_list(&mut state.index, &run.watch),
            WatchUpdate::Listed => {
                context.metrics.listed(run.watch.subject);
                end_list(&mut state.index, &run.watch, now);
                change_health(state, run, |state| {
                    if let Some(health) = state.watches.health_mut(run) {
                        health.is_listed = true;
                    }
                });
            }
            WatchUpdate::Failed(error) => fail(context, state, run, error),
            WatchUpdate::Recovered => change_health(state, run, |state| state.watches.clear_error(run)),
            WatchUpdate::VersionsReset => {
                tracing::warn!(
                    "resourceVersions have gone back, as after a restore of etcd: reading everything again"
                );
                state.start_over(&context.rules);
                context.wake_watches.notify_one();
            }
        }
    });
}

/// Stops making every workload wait for the first list of this watch, if it is not essential.
pub fn end_grace(context: &Context, run: &WatchRun) {
    context.update(|state| {
        change_health(state, run, |state| {
            if let Some(health) = state.watches.health_mut(run) {
                health.is_overdue = true;
            }
        });
    });
}

/// Returns the watches that should be running. What an ended watch had shown is removed from the index.
pub fn align_watches(state: &mut State, now: Time) -> Vec<WatchRun> {
    for ended in state.watches.align() {
        begin_list(&mut state.index, &ended);
        end_list(&mut state.index, &ended, now);
        // Some workloads may have been waiting for its list.
        state.index.mark_all_dirty();
        check_readiness(state);
    }
    state.watches.runs()
}

/// Makes a `change` to one watch's health, and wakes the workloads that were waiting for that watch.
fn change_health(state: &mut State, run: &WatchRun, change: impl FnOnce(&mut State)) {
    let awaited_before = state.watches.awaited(&run.watch);
    change(state);
    check_readiness(state);
    if state.watches.is_ready() && state.watches.awaited(&run.watch) != awaited_before {
        state.index.mark_all_dirty();
    }
}

fn check_readiness(state: &mut State) {
    if state.watches.check_readiness() {
        tracing::info!("ready: every list is complete");
    }
}

fn fail(context: &Context, state: &mut State, run: &WatchRun, error: Error) {
    if run.watch.subject == Subject::Nodes && state.watches.give_up_on_nodes(&error) {
        tracing::warn!("no workload is surged on drain, since nodes may not be watched in this form");
        context.wake_watches.notify_one();
        return;
    }
    context.metrics.api_error(&error);
    change_health(state, run, |state| state.watches.set_error(run, error));
}

fn put(context: &Context, state: &mut State, item: Item, seen_via: SeenVia, now: Time) {
    match item {
        Item::Namespace(metadata) => state.index.put_namespace(metadata),
        Item::OwnNamespace(metadata) => set_stop_switch(state, dialect::stop_switch(&metadata), now),
        Item::ServedKinds(served) => {
            // The new watches are registered at once, so that no workload is decided on before their lists.
            state.watches.set_served(served);
            align_watches(state, now);
            context.wake_watches.notify_one();
        }
        Item::Node(node) => state.index.put_node(node),
        Item::Source(kind, metadata) => state.index.put_source(kind, metadata, seen_via, now),
        Item::Mount(mount) => state.index.put_mount(mount, seen_via, now),
        // A ReplicaSet that a Deployment has adopted was a workload of its own until now.
        Item::Workload(workload) if workload.is_owned => remove(state, Item::Workload(workload), now),
        Item::Workload(workload) => {
            for report in state.put_workload(*workload, seen_via, now) {
                context.publish(&report);
            }
        }
    }
}

fn remove(state: &mut State, item: Item, now: Time) {
    match item {
        Item::Namespace(metadata) => state.index.remove_namespace(&metadata.name),
        Item::OwnNamespace(_) => set_stop_switch(state, StopSwitch::default(), now),
        Item::ServedKinds(_) => {}
        Item::Node(node) => state.index.put_node(Node { draining: None, ..node }),
        Item::Source(kind, metadata) => {
            let id = SourceId { kind, namespace: metadata.namespace.into(), name: metadata.name.into() };
            state.index.remove_source(&id, Some(metadata.version), now);
        }
        Item::Mount(mount) => state.index.remove_mount(&mount),
        Item::Workload(gone) => {
            // A read may already have brought a successor of the same name.
            if state.index.workload(&gone.id).is_some_and(|known| known.uid == gone.uid) {
                state.index.remove_workload(&gone.id, now);
            }
        }
    }
}

fn set_stop_switch(state: &mut State, stop_switch: StopSwitch, now: Time) {
    let (before, after) = (state.stop_switch.at(now), stop_switch.at(now));
    state.stop_switch = stop_switch;
    if before == after {
        return;
    }
    match after {
        Some(pause) => tracing::warn!("{}", escape_controls(&pause.message)),
        None => tracing::warn!("all restarts are resumed"),
    }
    state.index.mark_all_dirty();
}

fn begin_list(index: &mut Index, watch: &Watch) {
    let within = watch.namespace.as_deref();
    match watch.subject {
        Subject::Namespaces => index.begin_namespace_list(within),
        Subject::Sources(kind) => index.begin_source_list(kind, within),
        Subject::Workloads(kind) => index.begin_workload_list(kind, within),
        Subject::Mounts => index.begin_mount_list(within),
        Subject::Nodes => index.begin_node_list(),
        Subject::OwnNamespace | Subject::Definitions => {}
    }
}

fn end_list(index: &mut Index, watch: &Watch, now: Time) {
    let within = watch.namespace.as_deref();
    match watch.subject {
        Subject::Namespaces => index.end_namespace_list(within),
        Subject::Sources(kind) => index.end_source_list(kind, within, now),
        Subject::Workloads(kind) => index.end_workload_list(kind, within, now),
        Subject::Mounts => index.end_mount_list(within),
        Subject::Nodes => index.end_node_list(),
        Subject::OwnNamespace | Subject::Definitions => {}
    }
}
