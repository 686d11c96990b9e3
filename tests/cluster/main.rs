//! Black-box tests of the `freshen` binary on a real control plane. See `support` for the harness.

#[path = "../support/mod.rs"]
mod support;

mod adopt;
mod alerts;
mod commands;
mod controllers;
mod drain;
mod edits;
mod evidence;
mod failover;
mod faults;
mod files;
mod gates;
mod harness;
mod helm;
mod kinds;
mod kubeconfig;
mod kubectl;
mod lifecycle;
mod manual;
mod migration;
mod missing;
mod monitoring;
mod notifications;
mod on_call;
mod opt_in;
mod order_commands;
mod pod_by_pod;
mod post_render;
mod process;
mod records;
mod references;
mod reports;
mod restart;
mod scope;
mod settle;
mod shield;
mod stages;
mod tenants;
mod validation;
mod walk;
mod watches;

use support::{Object, Operator, Scope, configmap, deployment};

const APP: &str = "configmap/app";
const WEB: &str = "deployment/web";

/// A quiet time that several requests fit into, even on a busy machine.
const LONG_SETTLE: &str = "3s";

fn app(level: &str) -> Object {
    configmap("app", &[("LEVEL", level)])
}

/// A tracked Deployment that reads all of [`APP`].
fn web() -> Object {
    deployment("web").auto().env_from(APP)
}

/// The usual starting point: an operator that has recorded [`WEB`], whose pod started with `LEVEL=1`.
fn running_web() -> (Scope, Operator) {
    running_web_with(&[])
}

fn running_web_with(flags: &[(&str, &str)]) -> (Scope, Operator) {
    let t = Scope::new();
    let operator = flags.iter().fold(t.operator(), |launch, (name, value)| launch.flag(name, value)).start();
    t.create(app("1"));
    t.deploy_tracked(web());
    (t, operator)
}
