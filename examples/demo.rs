//! Shows freshen at work on a throwaway cluster: a real control plane with simulated nodes.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{IsTerminal, stdin};

use support::{Scope, Start, configmap, deployment, freshen_binary, items, tool, wait_until};

const REPLICAS: usize = 3;
const APP: &str = "configmap/app";
const WEB: &str = "deployment/web";
const WORKER: &str = "deployment/worker";

fn main() {
    println!("Starting etcd, kube-apiserver and kube-controller-manager on loopback ports...");
    let cluster = support::Cluster::start(&[]);
    let scope = Scope::existing(&cluster, "default");
    println!("Starting `freshen run --shield=configmaps`...");
    let launch = scope.operator().without("--namespaces").without("--log-level").flag("--settle", "1s");
    let operator = launch.shield("configmaps").start();

    good_edit(&scope);
    println!("\nThe operator's log:\n  {}", operator.wait_log(&["restarted", WEB]));
    bad_edit(&scope);

    println!("\nTo try more, in another terminal:");
    println!("  export KUBECONFIG='{}'", scope.kubeconfig.display());
    let [kubectl, freshen] = [tool("kubectl"), freshen_binary()].map(|mut program| {
        program.pop();
        program
    });
    println!("  export PATH='{}':'{}':\"$PATH\"", kubectl.display(), freshen.display());
    println!(
        r#"  kubectl patch configmap app -p '{{"data":{{"LOG_LEVEL":"warn"}}}}'   # the fix: one rollout each"#
    );
    println!("  kubectl label configmap app team=blue                            # no rollout");
    println!("  freshen rollback configmap/app                                   # back to debug");
    println!("  kubectl get pods");
    println!("  kubectl events --for deployment/web");

    if stdin().is_terminal() {
        println!("\nPress Enter to end the demo and remove the cluster.");
        let _ = stdin().read_line(&mut String::new());
    } else {
        println!("\nRemoving the cluster now. Run the demo in a terminal to keep it until you press Enter.");
    }
}

fn good_edit(scope: &Scope) {
    println!("\nCreating configmap/app, and deployment/web with the annotation freshen.dev/auto=true:");
    scope.create(configmap("app", &[("LOG_LEVEL", "info")]));
    scope.create(deployment("web").replicas(REPLICAS as u32).auto().env_from(APP));
    scope.wait_shielded(WEB);
    scope.serving("web").iter().for_each(show);

    println!("\nSetting LOG_LEVEL=debug in configmap/app:");
    let (starts, counts) = (scope.starts("web").len(), scope.ready_counts("web").len());
    scope.edit(APP, "LOG_LEVEL", "debug");
    for index in starts..starts + REPLICAS {
        show(&scope.wait_starts("web", index + 1)[index]);
    }
    scope.wait_rolled_out(WEB);
    println!(
        "  The old pods are gone. At least {} were Ready throughout.",
        lowest_ready_since(scope, counts)
    );
    println!("\nThe Event:");
    show_event(scope, WEB, "Restarted");
    // The shield can return to these values once the pods have stayed healthy on them for the bake.
    wait_until("the bake to end", || items(&scope.wait_record(WEB)["shield"]["good"]).len() == 2);
}

fn bad_edit(scope: &Scope) {
    println!("\nAdding deployment/worker, which reads configmap/app too, with freshen.dev/canary=true:");
    scope.create(deployment("worker").auto().annotation("freshen.dev/canary", "true").env_from(APP));
    scope.wait_shielded(WORKER);
    scope.serving("worker").iter().for_each(show);

    println!("\nA bad edit: setting LOG_LEVEL=crash, on which the program exits. The canary tries it:");
    let (starts, counts) = (scope.starts("worker").len(), scope.ready_counts("web").len());
    scope.edit(APP, "LOG_LEVEL", "crash");
    show(&scope.wait_starts("worker", starts + 1)[starts]);
    show_event(scope, WORKER, "RolledBack");
    show_event(scope, WEB, "Halted");
    scope.wait_serving("worker", 1, "LOG_LEVEL", "debug");

    println!("\nScaling deployment/web up, while configmap/app still has the bad value:");
    let starts = scope.starts("web").len();
    scope.scale(WEB, REPLICAS + 1);
    show(&scope.wait_starts("web", starts + 1)[starts]);
    scope.wait_serving("web", REPLICAS + 1, "LOG_LEVEL", "debug");

    show_command(scope, &["status"]);
    show_command(scope, &["diff", APP]);
    println!(
        "\nThe bad edit was contained and taken back. deployment/web had at least {} Ready pods throughout.",
        lowest_ready_since(scope, counts)
    );
}

/// The fewest Ready pods that `web` has had since that number had changed `changes` times.
fn lowest_ready_since(scope: &Scope, changes: usize) -> usize {
    scope.ready_counts("web")[changes - 1..].iter().copied().min().unwrap()
}

fn show_event(scope: &Scope, workload: &str, reason: &str) {
    let event = scope.wait_event(workload, reason);
    println!("  {workload}: {} {reason}: {}", event.severity, event.note);
}

fn show_command(scope: &Scope, arguments: &[&str]) {
    println!("\n$ freshen {}", arguments.join(" "));
    for line in scope.freshen(arguments).success().lines() {
        println!("  {line}");
    }
}

fn show(start: &Start) {
    println!("  pod/{} started with LOG_LEVEL={}", start.pod, start.value("LOG_LEVEL"));
}
