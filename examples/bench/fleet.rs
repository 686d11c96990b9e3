//! Many large sources, and the same work for freshen and its peers.

use std::{path::Path, time::Duration};

use crate::{
    Samples,
    contender::{busy_during, memory, print_busy, start, start_peer, timed_start},
    site::{HOME, Load, Site, Templates},
    support::*,
    timed,
};

pub const FLEET: Load = Load {
    namespaces: 190,
    secrets: 5900,
    configmaps: 3200,
    bytes: 23_000,
    deployments: 520,
    applied: false,
};
const EDITS: usize = 500;
const RUNS: usize = 5;
/// Peers limit their own rate of requests, so that one fan-out takes minutes.
const PEER_FAN_OUTS: usize = 3;

/// What it takes without an operator.
struct Plain {
    one: Samples,
    all: Samples,
}

pub fn run(freshen: &Path, peers: &[String], annotations: &[(String, String)]) {
    let site = Site::start(&FLEET);
    for (key, value) in annotations {
        site.each(FLEET.deployments, |n| {
            let patch = json!({"metadata": {"annotations": {key: value}}});
            site.call("PATCH", &format!("/apis/apps/v1{HOME}/deployments/d{n}"), patch);
        });
    }
    // From here on the Deployments carry records, for the plain client as for freshen.
    let first = start(&site, freshen);
    site.wait_until_quiet();
    let first_peak = memory(&first, "VmHWM");
    drop(first);
    ready(&site, freshen);
    let plain = plain(&site);

    println!("\nfreshen\n  peak memory of its first start: {first_peak:.1} MiB");
    let (operator, templates) = (start(&site, freshen), site.watch_templates());
    requests(&site, &templates);
    let lists = site.lists_of_secrets();
    measure(&site, templates, &operator, &plain, RUNS);
    assert!(site.lists_of_secrets() > lists, "there was no relist");
    drop(operator);

    for peer in peers {
        println!("\n{peer}");
        let (templates, operator) = (site.watch_templates(), start_peer(&site.cluster, peer));
        wait_until_working(&site, &templates);
        measure(&site, templates, &operator, &plain, PEER_FAN_OUTS);
    }
}

fn ready(site: &Site, freshen: &Path) {
    let list = |plural| site.run(&tool("kubectl"), &["get", "--raw", &format!("/api/v1/{plural}")]);
    let by_turns = (0..RUNS).map(|_| {
        let full = timed(|| ["secrets", "configmaps"].into_iter().for_each(list));
        let (_, [ready, own, api_server, etcd]) = timed_start(site, freshen);
        site.wait_until_quiet();
        [full, ready, own, api_server, etcd]
    });
    let [full, starts @ ..] = Samples::columns(by_turns);
    println!("a plain full list: {full}\nfreshen, in {:.2} of that time", starts[0].median() / full.median());
    print_busy("start to Ready", &starts);
}

fn plain(site: &Site) -> Plain {
    let templates = site.watch_templates();
    templates.wait_until_quiet();
    let one = Samples::take(EDITS, |n| after_a_rest(&templates, || site.plain_patch(n)));
    let all = plain_fan_outs(site, &templates, FLEET.deployments, RUNS);
    println!(
        "one plain patch: {one}, p99 {:.1} ms\nall by a plain client: {all}",
        one.quantile(0.99) * 1000.0
    );
    Plain { one, all }
}

/// The pause lets each request meet an idle server and an idle operator.
fn after_a_rest(templates: &Templates, cause: impl FnOnce()) -> f64 {
    std::thread::sleep(Duration::from_millis(20));
    templates.after(1, cause)
}

fn requests(site: &Site, templates: &Templates) {
    let before = site.wait_until_quiet();
    site.each(FLEET.deployments, |n| {
        let untracked = FLEET.deployments + n;
        site.call(
            "PATCH",
            &format!("/api/v1/namespaces/n{}/configmaps/s{untracked}", untracked % FLEET.namespaces),
            json!({"data": {"KEY": "1"}}),
        );
        site.call(
            "PATCH",
            &format!("/apis/apps/v1{HOME}/deployments/d{n}/status"),
            json!({"status": {"collisionCount": 1}}),
        );
    });
    let idle = site.wait_until_quiet();
    templates.after(FLEET.deployments, || site.edit("configmaps/shared", "SHARED"));
    let each = (site.wait_until_quiet() - idle) as f64 / FLEET.deployments as f64;
    println!(
        "  requests for untracked edits and status updates: {}\n  requests for each restart: {each:.3}",
        idle - before
    );
}

/// No sign of readiness is common to them all, but a restart for each kind of source is.
fn wait_until_working(site: &Site, templates: &Templates) {
    for source in ["configmaps/s0", "secrets/s0"] {
        wait_for_long("a first restart", Duration::from_secs(300), || {
            site.edit(source, "KEY");
            templates.changes.recv_timeout(Duration::from_secs(2)).map_err(|error| error.to_string())
        });
        templates.wait_until_quiet();
    }
}

fn measure(site: &Site, templates: Templates, operator: &Process, plain: &Plain, runs: usize) {
    let edits = (0..EDITS).map(|n| {
        let mut edit = 0.0;
        let all = after_a_rest(&templates, || edit = timed(|| site.edit(&format!("configmaps/s{n}"), "KEY")));
        [all, all - edit]
    });
    for (from, one) in ["sending", "the reply to"].into_iter().zip(Samples::columns(edits)) {
        let [median, p99] = [0.5, 0.99].map(|share| one.quantile(share) / plain.one.quantile(share));
        let slowest = one.quantile(0.99) * 1000.0;
        println!(
            "  from {from} one edit to the patch: {one}, p99 {slowest:.1} ms; {median:.2} and {p99:.2} times plain"
        );
    }
    let all = fan_outs(site, &templates, operator, FLEET.deployments, runs);
    print_busy("one source, every Deployment", &all);
    println!("    {:.2} times plain", all[0].median() / plain.all.median());
    // A new API server has no history, so every watch has to list again.
    drop(templates);
    site.cluster.restart_api_server();
    wait_until_working(site, &site.watch_templates());
    println!(
        "  peak memory, a relist included: {:.1} MiB, of which {:.1} is the program's file",
        memory(operator, "VmHWM"),
        memory(operator, "RssFile")
    );
}

pub fn fan_outs(
    site: &Site,
    templates: &Templates,
    operator: &Process,
    readers: usize,
    runs: usize,
) -> [Samples; 4] {
    Samples::columns((0..runs).map(|_| {
        site.wait_until_quiet();
        templates.wait_until_quiet();
        busy_during(site, operator, || templates.after(readers, || site.edit("configmaps/shared", "SHARED")))
    }))
}

pub fn plain_fan_outs(site: &Site, templates: &Templates, readers: usize, runs: usize) -> Samples {
    Samples::take(runs, |_| {
        templates.wait_until_quiet();
        templates.after(readers, || site.each(readers, |n| site.plain_patch(n)))
    })
}
