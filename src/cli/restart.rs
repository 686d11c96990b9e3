//! `freshen restart`.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    live::{LiveRow, LiveView},
    output::{print_line, say, warn},
    recipes::ReloadArgs,
    scan::{Scanned, scan_selection},
    selection::{SelectionArgs, warn_of_refusals, with_missing_object},
};
use crate::{
    cluster::{Cluster, Error},
    decide::describe_reload,
    execute::{
        LeftAlone, ManualReload, ManualRestart, ReloadStep, RemainingPods, RestartEvent, RestartOptions, Run,
    },
    manifest,
    model::{
        Annotations, Pod, Reason, RestartMethod, State, WorkloadId, join_truncated, parse_duration, recipe,
    },
    state::Workload,
    view::{Roster, Scan, Selection},
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Restart workloads now, one at a time, and wait for each
#[derive(clap::Args)]
#[command(
    after_help = "Targets go in the order given. The workloads of one kind, source, selector or release go by \
    freshen.dev/wave and freshen.dev/after, and then by name.\n\n\
    It needs no operator and no opt-in, stops at the first failure, and resumes when run again.\n\n\
    Example:\n  helm upgrade shop ./chart && freshen restart --release shop"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    /// The pause between pods, where they are replaced one by one
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    update_period: Duration,

    /// How often to look at the pods
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = parse_duration)]
    poll_interval: Duration,

    /// How long each workload may take; 0s for no limit
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = super::timeout)]
    timeout: Duration,

    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// End an interrupted restart where it is, and restore the replica count
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,

    /// Restart only the workloads that freshen scan finds possibly stale; it needs no target
    #[arg(long, conflicts_with = "abort")]
    stale: bool,

    /// Reload the pods in place, by the recipe that freshen.dev/reload names; the shipped recipes are built in
    #[arg(long, conflicts_with = "abort")]
    reload: bool,

    #[command(flatten)]
    recipes: ReloadArgs,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        if !self.stale || self.selection.selector.is_some() {
            self.selection
                .require("name a workload, or give -l or --release, as in: freshen restart deployment/web")?;
        }
        let (cluster, selection) = self.selection.open(cluster).await?;
        if self.stale {
            return self.restart_stale(&cluster, &selection).await;
        }

        let mut selected = selection.read(&cluster).await?;
        warn_of_refusals(&selected);
        selected.workloads.retain(|workload| {
            selection.admits(workload, |source| workload.references.get(source).is_some())
        });
        if selected.workloads.is_empty() {
            return Err(with_missing_object("no such workload was found", &cluster, &selection).await.into());
        }
        exit(self.restart_all(&cluster, &selection, selected.workloads).await?)
    }

    /// It succeeds only if no pod is left that is possibly stale, or that could not be judged.
    async fn restart_stale(&self, cluster: &Cluster, selection: &Selection) -> Outcome {
        let Scanned { scans, mut is_complete } = scan_selection(cluster, selection).await?;
        if !scans.iter().any(Scan::is_possibly_stale) {
            say(if is_complete { "no pod is possibly stale" } else { "you may not read enough to tell" });
            return exit(is_complete);
        }

        let mut workloads = Vec::new();
        for scan in scans.into_iter().filter(Scan::is_possibly_stale) {
            let id = &scan.report.workload.id;
            match scan.operator_status() {
                Some(status) => {
                    is_complete = false;
                    say(format_args!(
                        "{id} is left to the operator, since it is {} ({}); freshen explain {id} -n {} says why",
                        status.state(),
                        status.reason,
                        id.namespace
                    ));
                }
                None => workloads.push(scan.report.workload),
            }
        }
        let none_refused = self.restart_all(cluster, selection, workloads).await?;
        exit(none_refused && is_complete)
    }

    /// Returns false if any workload refused the restart.
    async fn restart_all(
        &self,
        cluster: &Cluster,
        selection: &Selection,
        mut workloads: Vec<Workload>,
    ) -> Result<bool, Failure> {
        let waves = sort_into_turns(cluster, selection, &mut workloads).await?;
        let row = |workload: &Workload| LiveRow {
            wave: waves.get(&workload.id).copied().unwrap_or_default(),
            ..LiveRow::new(self.label(workload), workload.rollout.desired)
        };
        let view = if self.dry_run || self.abort { None } else { LiveView::on_terminal() };
        let mut board = Board { view, rows: workloads.iter().map(row).collect(), current: 0 };

        let mut any_refused = false;
        for (position, workload) in workloads.iter().enumerate() {
            board.current = position;
            board.set_state(State::Rolling);
            match self.restart_one(cluster, workload, &mut board).await {
                Ok(None) => board.set_state(State::Fresh),
                Ok(Some(left_alone)) => {
                    any_refused |= matches!(left_alone, LeftAlone::Refused(..));
                    board.set_state(State::Held);
                    say(left_alone);
                }
                Err(error) => {
                    board.set_state(State::Failed);
                    return Err(error);
                }
            }
        }
        Ok(!any_refused)
    }

    /// Returns why the workload was left alone, if it was.
    async fn restart_one(
        &self,
        cluster: &Cluster,
        workload: &Workload,
        board: &mut Board,
    ) -> Result<Option<LeftAlone>, Failure> {
        if self.abort {
            let was_running = ManualRestart::abort(cluster, workload).await?;
            self.report(
                workload,
                if was_running { "the restart is ended" } else { "no restart is in progress" },
            );
            return Ok(None);
        }
        warn_of_rejected_values(workload);
        let namespace = cluster.namespace_annotations(&workload.id.namespace).await?;
        if self.reload {
            self.reload_in_place(cluster, workload, &namespace, board).await?;
            return Ok(None);
        }
        let restart = match ManualRestart::new(cluster, workload, &namespace) {
            Ok(restart) => restart,
            Err(left_alone) => return Ok(Some(left_alone)),
        };
        if self.dry_run {
            self.report(workload, describe_plan(cluster, workload, restart.method).await?);
        } else {
            let on_event = |event| {
                board.advance(matches!(event, RestartEvent::PodReady(_)).into(), &event);
                if board.view.is_none() {
                    self.report(workload, event);
                }
            };
            let remaining = restart.run(&self.options(), on_event).await?;
            self.report(workload, format_args!("restarted{}", describe_remaining(&remaining)));
        }
        if workload.rollout.one_run_at_a_time {
            warn(format_args!("{}: {}", workload.id, Run::OVERLAP_WARNING));
        }
        Ok(None)
    }

    async fn reload_in_place(
        &self,
        cluster: &Cluster,
        workload: &Workload,
        namespace: &Annotations,
        board: &mut Board,
    ) -> Result<(), String> {
        let id = &workload.id;
        let recipes = self.recipes.read_file()?.map_or_else(|| manifest::recipes(recipe::SHIPPED), Ok)?;
        let Some(name) = workload.recorded_policy(namespace).reload else {
            return Err(format!("{id} names no recipe: annotate it with freshen.dev/reload"));
        };
        let Some(recipe) = recipes.iter().find(|recipe| recipe.name == name) else {
            return Err(format!("{id} names the recipe {name}: give --reload-recipes a file that has it"));
        };
        let kubelet_delay = self.recipes.kubelet_delay;
        let reload = ManualReload {
            cluster,
            workload,
            recipe,
            kubelet_delay,
            poll_interval: self.options().poll_interval,
        };

        if self.dry_run {
            let order =
                reload.order().await.map_err(|why| format!("{id} cannot be reloaded, since {why}"))?;
            let sources = join_truncated(order.values.keys());
            self.report(
                workload,
                format_args!("would be reloaded by the recipe {name}, on the current {sources}"),
            );
            return Ok(());
        }
        let report = |step: &ReloadStep| match step {
            ReloadStep::Moved(pods) => {
                for pod in pods {
                    let message = format!("pod/{pod} is reloaded");
                    board.advance(1, &message);
                    if board.view.is_none() {
                        self.report(workload, message);
                    }
                }
            }
            ReloadStep::Waiting(what) => self.report(workload, format_args!("waiting: {what}")),
            ReloadStep::Done { pods, unproved } => self.report(workload, describe_reload(*pods, *unproved)),
            ReloadStep::Failed(_) | ReloadStep::CannotRun(_) => {}
        };
        reload
            .run(self.timeout, report)
            .await
            .map_err(|why| format!("the reload of {id} has stopped, since {why}"))
    }

    fn options(&self) -> RestartOptions {
        RestartOptions {
            update_period: self.update_period,
            poll_interval: self.poll_interval.max(MIN_POLL_INTERVAL),
            timeout: self.timeout,
        }
    }

    /// A closed pipe must not stop a restart half way, so a failure to print is ignored.
    fn report(&self, workload: &Workload, message: impl Display) {
        _ = print_line(format_args!("{}: {message}", self.label(workload)));
    }

    fn label(&self, workload: &Workload) -> String {
        let id = &workload.id;
        if self.selection.all_namespaces { format!("{id} in {}", id.namespace) } else { id.to_string() }
    }
}

/// A restart by hand passes every gate, and so brings in a change that the operator has found to be bad.
fn warn_of_rejected_values(workload: &Workload) {
    let hold = workload.record.record().and_then(|record| record.hold.as_deref());
    if let Some(hold) = hold
        && matches!(hold.reason, Reason::Halted | Reason::RolledBack | Reason::Invalid)
    {
        warn(format_args!(
            "{} is held as {}, and this gives its pods the held values",
            workload.id, hold.reason
        ));
    }
}

/// A row of the live view for each workload, of which one is being restarted.
struct Board {
    view: Option<LiveView>,
    rows: Vec<LiveRow>,
    current: usize,
}

impl Board {
    fn set_state(&mut self, state: State) {
        if let Some(row) = self.rows.get_mut(self.current) {
            row.state = state;
        }
        self.advance(0, if state == State::Fresh { "done".into() } else { state.to_string() });
    }

    fn advance(&mut self, pods: u32, note: impl Display) {
        if let Some(row) = self.rows.get_mut(self.current) {
            row.done += pods;
            row.note = note.to_string();
        }
        if let Some(view) = &mut self.view {
            view.show("restarts", &self.rows);
        }
    }
}

/// Puts the targets in the order typed, and the workloads of each by wave and `after`. Ties stay in order of name.
/// Returns the wave of each.
async fn sort_into_turns(
    cluster: &Cluster,
    selection: &Selection,
    workloads: &mut [Workload],
) -> Result<BTreeMap<WorkloadId, i32>, Error> {
    let mut waves = BTreeMap::new();
    let mut namespaces = BTreeMap::new();
    let mut by_target = BTreeMap::<_, Roster>::new();
    for workload in &*workloads {
        let name = &workload.id.namespace;
        if !namespaces.contains_key(name) {
            namespaces.insert(name.clone(), cluster.namespace_annotations(name).await?);
        }
        // The order counts whether or not the workload has opted in, since this command needs no opt-in.
        let order = namespaces.get(name).map(|namespace| workload.recorded_policy(namespace).order);
        waves.extend(order.as_ref().map(|order| (workload.id.clone(), order.wave)));
        let target = selection.first_target_of(workload, |source| workload.references.get(source).is_some());
        by_target.entry(target).or_default().add(workload, order);
    }

    let mut turns = BTreeMap::new();
    for (target, roster) in by_target {
        for (id, stage) in roster.stages() {
            for problem in roster.problems(&id).iter().filter(|problem| problem.is_deadlock()) {
                warn(format_args!("{id} is restarted all the same, though {problem}"));
            }
            turns.insert(id, (target, stage));
        }
    }
    workloads.sort_by_key(|workload| turns.get(&workload.id));
    Ok(waves)
}

async fn describe_plan(
    cluster: &Cluster,
    workload: &Workload,
    method: RestartMethod,
) -> Result<String, Error> {
    let action = match method {
        RestartMethod::Rerun => return Ok("would be run again".into()),
        RestartMethod::Template => "would get a new template, replacing",
        RestartMethod::Evict | RestartMethod::EvictOnRequest | RestartMethod::RestartAt => {
            "would be replaced pod by pod:"
        }
    };
    let pods = cluster.pods(workload, None).await?;
    let (kept, replaced) = workload.rollout.split_at_partition(pods.iter().filter(|pod| !pod.terminating));
    let remaining = RemainingPods { kept: kept.into_iter().cloned().collect(), ..RemainingPods::default() };
    Ok(format!("{action}{}{}", list_pods(replaced), describe_remaining(&remaining)))
}

/// The clauses that follow "restarted". Empty if no old pod is left.
fn describe_remaining(remaining: &RemainingPods) -> String {
    let mut text = String::new();
    if !remaining.kept.is_empty() {
        text += &format!("; its partition keeps{}", list_pods(&remaining.kept));
    }
    for message in &remaining.on_dead_nodes {
        text += &format!("; {message}");
    }
    text
}

/// Each name has a space before it.
fn list_pods<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> String {
    let mut names: Vec<_> = pods.into_iter().map(|pod| format!(" pod/{}", pod.name)).collect();
    names.sort();
    names.concat()
}
