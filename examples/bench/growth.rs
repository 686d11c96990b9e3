//! How freshen grows with the number of objects, and with time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    Samples,
    contender::{memory, print_starts, timed_start},
    site::{Load, Site, reader},
    support::*,
};

pub fn large(freshen: &Path) {
    for scale in [1, 10] {
        let deployments = 500 * scale;
        let site = Site::start(&Load {
            namespaces: 190 * scale,
            secrets: 5900 * scale,
            configmaps: 3200 * scale,
            bytes: 100,
            deployments,
        });
        let mut operator = None;
        let starts = Samples::columns((0..3).map(|_| {
            operator = None;
            let (started, seconds) = timed_start(&site, freshen);
            operator = Some(started);
            seconds
        }));
        site.wait_until_quiet();
        let templates = site.watch_templates();
        let all = Samples::take(3, |_| {
            site.wait_until_quiet();
            templates.wait_until_quiet();
            templates.after(deployments, || site.edit("configmaps/shared", "SHARED"))
        });
        println!("{deployments} tracked");
        print_starts(&starts);
        println!("  one source, every Deployment: {all}");
        println!("  peak memory: {:.1} MiB", memory(&operator.unwrap(), "VmHWM"));
    }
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
        println!(
            "minute {minute}: {rounds} namespaces so far, {:.2} MiB resident",
            memory(&operator, "VmRSS")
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
