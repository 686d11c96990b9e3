//! How freshen grows with the number and size of objects, and with time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    Samples,
    contender::{memory, print_busy, timed_start},
    fleet::{FLEET, fan_outs, plain_fan_outs},
    site::{Load, Site, reader},
    support::*,
};

const RUNS: usize = 3;

pub fn large(freshen: &Path) {
    for scale in [1, 10] {
        let deployments = 500 * scale;
        println!("{deployments} tracked");
        start_and_fan_out(
            freshen,
            &Load {
                namespaces: 190 * scale,
                secrets: 5900 * scale,
                configmaps: 3200 * scale,
                bytes: 100,
                deployments,
                applied: false,
            },
        );
    }
}

pub fn applied(freshen: &Path) {
    for (secrets, configmaps, bytes) in [(FLEET.secrets, FLEET.configmaps, FLEET.bytes), (520, 520, 180_000)]
    {
        println!("{} sources of {bytes} bytes", secrets + configmaps);
        start_and_fan_out(freshen, &Load { secrets, configmaps, bytes, applied: true, ..FLEET });
    }
}

fn start_and_fan_out(freshen: &Path, load: &Load) {
    let (site, mut operator) = (Site::start(load), None);
    let starts = Samples::columns((0..RUNS).map(|_| {
        operator = None;
        let (started, seconds) = timed_start(&site, freshen);
        operator = Some(started);
        seconds
    }));
    site.wait_until_quiet();
    let templates = site.watch_templates();
    print_busy("start to Ready", &starts);
    let operator = operator.unwrap();
    print_busy(
        "one source, every Deployment",
        &fan_outs(&site, &templates, &operator, load.deployments, RUNS),
    );
    site.wait_until_quiet();
    println!("  peak memory: {:.1} MiB", memory(&operator, "VmHWM"));
    drop(operator);
    println!("  all by a plain client: {}", plain_fan_outs(&site, &templates, load.deployments, RUNS));
}

pub fn churn(freshen: &Path, minutes: u64) {
    let cluster = Cluster::start(&[]);
    let mut command = cluster.command(freshen);
    command
        .args(["run", "--settle=0s", "--listen=127.0.0.1:0"])
        .env("KUBECONFIG", cluster.kubeconfig("default"));
    let operator = Process::spawn(&mut command, cluster.temp_path("operator"));
    let (began, mut rounds) = (Instant::now(), 0);
    for minute in 1..=minutes {
        while began.elapsed().as_secs() < minute * 60 {
            short_lived_namespace(&Scope::on(&cluster));
            rounds += 1;
            // The namespace controller is slower than this loop.
            std::thread::sleep(Duration::from_secs(1));
        }
        // The kernel may drop pages of the program's file, which would hide a leak in the total.
        println!(
            "minute {minute}: {rounds} namespaces so far, {:.2} MiB of heap and stack",
            memory(&operator, "RssAnon")
        );
    }
}

/// It ends with one workload fresh, one failing and one held for a missing source.
fn short_lived_namespace(t: &Scope) {
    for n in 0..5 {
        t.create(configmap(&format!("s{n}"), &[("KEY", "0")]));
        t.create(secret(&format!("s{n}"), &[("OTHER", "0")]));
    }
    (0..3).for_each(|n| t.deploy_tracked(reader(n)));
    t.delete("secret/s2");
    for (n, value) in ["1", "crash"].into_iter().enumerate() {
        t.edit(&format!("configmap/s{n}"), "KEY", value);
        t.wait_starts(&format!("d{n}"), 2);
    }
    t.delete(&format!("namespace/{}", t.namespace));
}
