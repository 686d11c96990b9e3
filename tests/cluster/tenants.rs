//! A tenant's input is bounded, and affects no other tenant.

use crate::support::*;
use crate::{APP, WEB, app, web};

/// The most memory that the operator has used so far, in MiB.
fn peak_memory(operator: &Operator) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", operator.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[test]
fn an_overflowing_duration_and_costly_patterns_give_warnings_and_stop_no_one_else() {
    let t = Scope::new();
    t.create(app("1"));
    let overflow = "18446744073709551615s 999999999ns 1ns";
    t.create(deployment("slow").replicas(0).auto().annotation("freshen.dev/settle", overflow));
    for workload in 0..10 {
        let patterns: Vec<_> = (0..256).map(|n| format!("[ab]*a[ab]{{200}}{workload}x{n}")).collect();
        let greedy = deployment(&format!("greedy-{workload}")).replicas(0);
        t.create(greedy.annotation("configmap.reloader.stakater.com/reload", &patterns.join(",")));
    }
    let operator = t.operator().start();

    assert!(t.wait_event("deployment/slow", "BadAnnotation").note.contains("at most a year"));
    for workload in 0..10 {
        let warning = t.wait_event(&format!("deployment/greedy-{workload}"), "BadAnnotation");
        assert!(warning.note.contains("too large"), "{warning:?}");
    }
    t.deploy(web());
    t.wait_record(WEB);
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    if cfg!(target_os = "linux") {
        let peak = peak_memory(&operator);
        println!("peak memory: {peak} MiB");
        assert!(peak < 64, "{peak} MiB");
    }
}
