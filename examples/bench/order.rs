//! How the work of scheduling grows with the readers of one change, with every gate on.

use std::path::Path;

use crate::{
    contender::{print_busy, start_with},
    fleet::fan_outs,
    site::{HOME, Load, Site},
    support::*,
};

const RUNS: usize = 3;
const SCALE: usize = 10;
const WAVES: usize = 5;

/// Compares one edit for `readers` with one for ten times as many.
pub fn run(freshen: &Path, readers: usize) {
    let [few, many] = [readers, readers * SCALE].map(|count| processor_time_of_an_edit(freshen, count));
    let n_log_n = |n: usize| n as f64 * (n as f64).ln();
    let (growth, limit) = (many / few, n_log_n(readers * SCALE) / n_log_n(readers));
    let verdict = if growth <= limit { "within" } else { "ABOVE" };
    println!(
        "{SCALE} times the readers take {growth:.1} times the operator's time: {verdict} n log n, {limit:.1}"
    );
}

/// The median of the seconds that the operator is busy with one edit.
///
/// No controller writes a status here, so each restart counts as done at once and nothing bakes.
/// What is left is the operator's own work.
fn processor_time_of_an_edit(freshen: &Path, readers: usize) -> f64 {
    println!("{readers} readers in {WAVES} waves, half of each wave in a chain");
    let site = Site::start(&Load {
        namespaces: 1,
        secrets: readers,
        configmaps: readers,
        bytes: 100,
        deployments: readers,
        applied: false,
    });
    site.each(readers, |n| {
        let patch = json!({"metadata": {"annotations": place_of(n, readers)}});
        site.call("PATCH", &format!("/apis/apps/v1{HOME}/deployments/d{n}"), patch);
    });
    // The canary and the limit on concurrent rollouts keep their defaults.
    let operator = start_with(&site, freshen, &[]);
    let samples = fan_outs(&site, &site.watch_templates(), &operator, readers, RUNS);
    print_busy("one source, every Deployment", &samples);
    let [_, own, ..] = samples;
    own.median()
}

/// The waves and the chains grow with the readers. Both run against the order of creation.
fn place_of(n: usize, readers: usize) -> Value {
    let wave_of = |n: usize| WAVES - 1 - n * WAVES / readers;
    let mut annotations = json!({"freshen.dev/wave": wave_of(n).to_string()});
    let next = n + 2;
    if n.is_multiple_of(2) && next < readers && wave_of(next) == wave_of(n) {
        annotations["freshen.dev/after"] = format!("deployment/d{next}").into();
    }
    annotations
}
