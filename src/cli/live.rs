//! The live view that `status --watch`, `wait`, `restart` and `drain` draw on a terminal.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output::{escape, uses_colour};
use crate::{
    model::{Digest, State, join_truncated},
    view::{PodCounts, WorkloadReport},
};

/// With more workloads than this, those that are done are only counted.
const MAX_ROWS: usize = 20;

/// Everything that is printed goes through this, so that it appears above the view.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// Once a view has ended, printing through [`SCREEN`] would erase its last picture.
static IS_LIVE: AtomicBool = AtomicBool::new(false);

pub fn above_view<T>(print: impl FnOnce() -> T) -> T {
    if IS_LIVE.load(Ordering::Relaxed) { SCREEN.suspend(print) } else { print() }
}

#[derive(Clone)]
pub struct LiveRow {
    pub label: String,
    pub wave: i32,
    pub state: State,
    pub change: String,
    /// The bar starts again from zero only if this changes.
    pub change_id: Digest,
    pub done: u32,
    pub total: u32,
    pub note: String,
}

impl LiveRow {
    pub fn new(label: String, total: u32) -> LiveRow {
        LiveRow {
            label,
            wave: 0,
            state: State::Waiting,
            change: String::new(),
            change_id: Digest::default(),
            done: 0,
            total,
            note: String::new(),
        }
    }

    /// `None` if the workload is not tracked.
    pub fn of(report: &WorkloadReport, counts: &PodCounts, shows_namespace: bool) -> Option<LiveRow> {
        let (id, status) = (&report.workload.id, report.status.as_ref()?);
        let label = if shows_namespace { format!("{id} in {}", id.namespace) } else { id.to_string() };
        let change = report.last_change().unwrap_or_default();
        let mut note = format!("{} ({}), {} Ready", status.state(), status.reason, counts.ready);
        if status.state().is_stopped() {
            note = format!("{note}: {}", status.message);
        }
        Some(LiveRow {
            wave: report.policy.order.wave,
            state: status.state(),
            change: change.describe_edits(),
            change_id: change.id,
            // A new pod counts once it is Ready, and the old ones are Ready too.
            done: counts.updated.unwrap_or_default().min(ready_new_pods(report, counts)),
            note,
            ..LiveRow::new(label, counts.desired)
        })
    }
}

fn ready_new_pods(report: &WorkloadReport, counts: &PodCounts) -> u32 {
    let old = report.workload.rollout.total.saturating_sub(counts.updated.unwrap_or_default());
    counts.ready.saturating_sub(old)
}

#[derive(Debug, PartialEq, Eq)]
enum Line {
    Heading(String),
    Bar { label: String, state: State, done: u32, total: u32, note: String },
}

#[derive(Default)]
pub struct LiveView {
    lines: Vec<ProgressBar>,
    /// How far each row has ever been, and for which change. Pods come and go, and a bar must not go back.
    furthest: BTreeMap<String, (Digest, u32)>,
}

impl LiveView {
    /// `None` if the output goes to a pipe or a file, which gets plain lines.
    pub fn on_terminal() -> Option<LiveView> {
        if io::stdout().is_terminal() && !SCREEN.is_hidden() { Some(LiveView::default()) } else { None }
    }

    /// `title` heads the view, unless the rows name a change.
    pub fn show(&mut self, title: &str, rows: &[LiveRow]) {
        IS_LIVE.store(true, Ordering::Relaxed);
        let lines = self.lay_out(title, rows);
        for surplus in self.lines.drain(lines.len().min(self.lines.len())..) {
            surplus.finish_and_clear();
            SCREEN.remove(&surplus);
        }
        self.lines.resize_with(lines.len(), || SCREEN.add(ProgressBar::new(0)));
        for (bar, line) in self.lines.iter().zip(lines) {
            draw(bar, line);
        }
        // indicatif limits how often it draws, and may have skipped the last lines.
        if let Some(last) = self.lines.last() {
            last.force_draw();
        }
    }

    fn lay_out(&mut self, title: &str, rows: &[LiveRow]) -> Vec<Line> {
        let unfinished = || rows.iter().filter(|row| row.state != State::Fresh);
        let changes = unfinished().map(|row| &row.change).filter(|change| !change.is_empty());
        let changes = join_truncated(changes.collect::<BTreeSet<_>>());
        let subject = if changes.is_empty() { title } else { &changes };
        let done = rows.len() - unfinished().count();
        let mut lines = vec![Line::Heading(format!("{subject}: {done} of {} done", rows.len()))];

        let mut shown: Vec<_> =
            if rows.len() > MAX_ROWS { unfinished().collect() } else { rows.iter().collect() };
        shown.sort_by_key(|row| row.wave);
        shown.truncate(MAX_ROWS);
        let has_waves = rows.iter().any(|row| row.wave != 0);
        let width = shown.iter().map(|row| row.label.len()).max().unwrap_or_default();
        for wave in shown.chunk_by(|one, next| one.wave == next.wave) {
            if has_waves && let Some(first) = wave.first() {
                lines.push(Line::Heading(format!("wave {}", first.wave)));
            }
            for row in wave {
                let (label, note) = (format!("{:width$}", row.label), row.note.clone());
                lines.push(Line::Bar {
                    label,
                    state: row.state,
                    done: self.furthest_of(row),
                    total: row.total,
                    note,
                });
            }
        }
        lines
    }

    fn furthest_of(&mut self, row: &LiveRow) -> u32 {
        let (change, furthest) = self.furthest.entry(row.label.clone()).or_default();
        if *change != row.change_id {
            *change = row.change_id;
            *furthest = 0;
        }
        *furthest = row.done.max(*furthest);
        row.total.min(*furthest)
    }
}

/// The last picture stays on the screen, above whatever the command prints next.
impl Drop for LiveView {
    fn drop(&mut self) {
        for line in self.lines.drain(..) {
            line.abandon();
        }
        IS_LIVE.store(false, Ordering::Relaxed);
    }
}

fn draw(bar: &ProgressBar, line: Line) {
    // Each of these calls may draw, so the style comes first.
    let set_template = |template: &str| {
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
    };
    match line {
        Line::Heading(text) => {
            set_template("{wide_msg}");
            bar.set_message(escape(&text));
        }
        Line::Bar { label, state, done, total, note } => {
            let colour = if uses_colour() { colour_of(state) } else { "" };
            set_template(&format!(
                "  {{prefix}}  {{bar:20{colour}}} {{pos:>3}}/{{len:3}} {{wide_msg:{colour}}}"
            ));
            bar.update(|progress| {
                progress.set_len(total.into());
                progress.set_pos(done.into());
            });
            bar.set_prefix(escape(&label));
            bar.set_message(escape(&note));
        }
    }
}

fn colour_of(state: State) -> &'static str {
    match state {
        State::Fresh => ".green",
        State::Failed => ".red",
        State::Held | State::Unknown => ".yellow",
        State::Waiting | State::Rolling => ".cyan",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(label: &str, wave: i32, change: &str, done: u32) -> LiveRow {
        LiveRow {
            wave,
            change: "configmap/app".into(),
            change_id: Digest::of([change]),
            done,
            ..LiveRow::new(label.into(), 3)
        }
    }

    fn text(lines: Vec<Line>) -> Vec<String> {
        let text = |line| match line {
            Line::Heading(text) => text,
            Line::Bar { label, done, total, .. } => format!("{label} {done}/{total}"),
        };
        lines.into_iter().map(text).collect()
    }

    #[test]
    fn the_view_names_the_change_and_goes_by_waves() {
        let lines = LiveView::default().lay_out("", &[row("web", 1, "a", 0), row("db", 0, "a", 2)]);
        assert_eq!(text(lines), ["configmap/app: 0 of 2 done", "wave 0", "db  2/3", "wave 1", "web 0/3"]);
    }

    #[test]
    fn a_bar_goes_back_only_for_another_change() {
        let mut view = LiveView::default();
        let mut shown = |change, done| text(view.lay_out("", &[row("web", 0, change, done)])).remove(1);
        assert_eq!(
            [shown("a", 2), shown("a", 1), shown("a", 4), shown("b", 0)],
            ["web 2/3", "web 2/3", "web 3/3", "web 0/3"]
        );
    }
}
