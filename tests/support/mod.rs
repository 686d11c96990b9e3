//! A real control plane with simulated nodes, for the cluster tests and the demo.
//!
//! ```text
//! test ── Scope ───────────────┐
//!   └──── Operator ── Proxy ── kube-apiserver ── etcd
//!         Nodes ───────────────┴─ kube-controller-manager
//! ```
//!
//! Everything blocks, so tests are plain `#[test]`s:
//!
//! ```ignore
//! let t = Scope::new();
//! let _operator = t.operator().start();
//! t.create(configmap("app", &[("LEVEL", "1")]));
//! t.deploy_tracked(deployment("web").auto().env_from("configmap/app"));
//! t.edit("configmap/app", "LEVEL", "2");
//! t.assert_started_with("web", "LEVEL", &["1", "2"]);
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | a namespace | [`Scope::new`]; for a cluster of its own, [`Cluster::start`] and [`Scope::on`] |
//! | objects | [`configmap`], [`secret`], [`deployment`], [`statefulset`], [`daemonset`], or any `json!` |
//! | writes | [`Scope::create`], `deploy`, `deploy_tracked`, `edit`, `patch`, `annotate`, `set_image`, `scale`, `evict`, `delete` |
//! | reads | [`Scope::get`], `list`, `pods`, `record`, `events` |
//! | what pods saw | [`Scope::starts`], `started_with`, `assert_started_with`, `serving`, `rollouts`, `lowest_ready` |
//! | waiting | [`wait_until`], [`wait_for`], [`Scope::wait_rolled_out`], `wait_record`, `wait_starts`, `wait_serving`, `wait_event` |
//! | "nothing happened" | [`Scope::barrier`]; [`assert_stays`] where time itself is the subject |
//! | the operator | [`Scope::operator`] gives a [`Launch`], which starts an [`Operator`] |
//! | the shield | [`Launch::shield`], [`Scope::wait_shielded`], `wait_good_values`, `copies` |
//! | faults, requests | [`Proxy`], as `launch.proxy` and `operator.proxy` |
//! | a webhook, an issuer | [`MockServer`] |
//! | command lines | [`Scope::freshen`], `kubectl`, `helm`, `command`, `manifest` |
//! | RBAC | [`Scope::grant`], [`Proxy::act_as`], [`Cluster::kubeconfig_as`] |
//! | nodes | [`Scope::add_node`], `restart_container` |
//!
//! A *target* is `kind/name`, as in `deployment/web`; a custom kind is written `plural.version.group/name`.
//! An *app* is the value of the pods' `app` label, which the builders set to the workload's name.
//!
//! A pod turns Ready at once, unless its image or a value that it reads is `crash` (CrashLoopBackOff) or
//! `unready` (Running, never Ready), or it has the annotation `test/ready-after-ms`. On `oom-8` it is killed
//! for memory once, after 8 seconds, and on `crash-8` it exits after 8 seconds. It crashes too on a key
//! `*.json` that does not parse. With the annotation `test/back-off: "true"`, a container that has exited is
//! started again after a kubelet's pauses, and reads its values anew.

// Each program that includes this module uses a different part of it.
#![allow(dead_code, unused_imports)]

mod api;
mod cluster;
mod commands;
mod ledger;
mod mock_server;
mod nodes;
mod objects;
mod observe;
mod operator;
mod process;
mod proxy;
mod scheduler;
mod scope;
mod shield;
mod visible;
mod wait;

pub use api::{ApiError, items, text};
pub use cluster::{Cluster, SecondEtcd, kubeconfig};
pub use commands::{Output, Run};
pub use ledger::Start;
pub use mock_server::{MockServer, Received};
pub use objects::{
    Object, budget, configmap, daemonset, deployment, job, pod, replicaset, replication_controller, secret,
    statefulset,
};
pub use observe::Event;
pub use operator::{Launch, Operator, http_get};
pub use process::{Process, free_port, freshen_binary, tool};
pub use proxy::{Fault, Proxy, Request, assert_backed_off};
pub use scope::Scope;
pub use serde_json::{Value, json};
pub use shield::register_webhook;
pub use wait::{assert_stays, wait_for, wait_for_long, wait_until};

/// The annotation in which freshen keeps its record.
pub const RECORD: &str = "freshen.dev/record";
/// The template annotation through which freshen restarts a workload.
pub const CHECKSUM: &str = "freshen.dev/checksum";
/// The annotation in which freshen keeps a restart that takes several writes.
pub const PROGRESS: &str = "freshen.dev/progress";
