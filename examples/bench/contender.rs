//! An operator under measurement, and the kernel's account of it.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{Samples, site::Site, support::*};

const NO_WAITING: [&str; 2] = ["--settle=0s", "--max-restarts=0"];
const NO_GATES: [&str; 2] = ["--canary=false", "--max-concurrent=0"];

/// freshen with no quiet time and no gate, once it is Ready.
pub fn start(site: &Site, freshen: &Path) -> Process {
    start_with(site, freshen, &NO_GATES)
}

/// The same with the shield on in every namespace.
pub fn start_with_shield(site: &Site, freshen: &Path) -> Process {
    start_shielded(&site.cluster, freshen, &[NO_WAITING, NO_GATES].concat(), &[])
}

/// freshen with no quiet time and no limit on how often it restarts a workload, once it is Ready.
pub fn start_with(site: &Site, freshen: &Path, flags: &[&str]) -> Process {
    start_on(&site.cluster, freshen, &[&NO_WAITING, flags].concat())
}

/// freshen with its defaults and `flags`, once it is Ready.
pub fn start_on(cluster: &Cluster, freshen: &Path, flags: &[&str]) -> Process {
    let mut command = cluster.command(freshen);
    command
        .args(["run", "--listen=127.0.0.1:0"])
        .args(flags)
        .env("KUBECONFIG", cluster.kubeconfig("default"));
    let process = Process::spawn(&mut command, cluster.temp_path("operator"));
    while !process.stderr().contains("ready: every list") {
        assert!(!process.stderr().contains("ERROR"), "{}", process.stderr());
        std::thread::sleep(Duration::from_millis(5));
    }
    process
}

/// The same with the shield on, for ConfigMaps and Secrets in these namespaces, or in all if none is named.
pub fn start_shielded(cluster: &Cluster, freshen: &Path, flags: &[&str], namespaces: &[&str]) -> Process {
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = cluster.command(freshen);
    command.args(["run", "--listen", &address, "--shield=configmaps,secrets"]).args(flags);
    command.args(register_webhook(cluster, namespaces)).env("KUBECONFIG", cluster.kubeconfig("default"));
    let process = Process::spawn(&mut command, cluster.temp_path("operator"));
    // The webhook has its certificate only once this answers, which may be after the lists are complete.
    wait_for("the operator to be ready", || match http_get(&address, "/readyz") {
        Some((200, _)) => Ok(()),
        _ => Err(process.stderr_tail(20)),
    });
    process
}

/// Starts freshen. The seconds are those to Ready, and those that it, the API server and etcd were busy.
pub fn timed_start(site: &Site, freshen: &Path) -> (Process, [f64; 4]) {
    let (before, began) = (site.cluster.servers(processor_time), Instant::now());
    let operator = start(site, freshen);
    let (ready, after) = (began.elapsed().as_secs_f64(), site.cluster.servers(processor_time));
    let seconds = [ready, processor_time(&operator), after[0] - before[0], after[1] - before[1]];
    (operator, seconds)
}

/// The seconds that `work` returns, and those that the operator, the API server and etcd were busy.
pub fn busy_during(site: &Site, operator: &Process, work: impl FnOnce() -> f64) -> [f64; 4] {
    let (own, before) = (processor_time(operator), site.cluster.servers(processor_time));
    let (took, after) = (work(), site.cluster.servers(processor_time));
    [took, processor_time(operator) - own, after[0] - before[0], after[1] - before[1]]
}

pub fn print_busy(work: &str, [took, own, api_server, etcd]: &[Samples; 4]) {
    println!("  {work}: {took}\n    busy: the operator {own}, the API server {api_server}, etcd {etcd}");
}

pub fn start_peer(cluster: &Cluster, command: &str) -> Process {
    let mut shell = cluster.command(Path::new("/bin/sh"));
    shell.args(["-c", &format!("exec {command}")]).env("KUBECONFIG", cluster.kubeconfig("default"));
    Process::spawn(&mut shell, cluster.temp_path("peer"))
}

/// A field of the kernel's account of the process, in MiB.
pub fn memory(process: &Process, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix(field)?.trim_matches([':', '\t', ' ', 'k', 'B']).parse::<f64>().ok()
        })
        .unwrap()
        / 1024.0
}

/// The seconds that all threads of a process have spent on a processor, to the kernel's tick.
fn processor_time(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
