//! What the shield adds to freshen's peak memory on the fleet.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use crate::{
    contender::{memory, start, start_with_shield},
    fleet::FLEET,
    site::{HOME, Site},
    support::*,
};

pub fn run(freshen: &Path) {
    let site = Site::start(&FLEET);
    let (without, _) = measure(&site, start(&site, freshen));
    println!("peak memory without the shield: {without:.1} MiB");

    let (with, on_copies) = measure(&site, start_with_shield(&site, freshen));
    println!("with it: {with:.1} MiB, which is {:.1} MiB more", with - without);
    // A webhook that fails open is small too.
    println!("{on_copies} of {} pods were pointed at copies", FLEET.deployments);
}

/// Returns the peak through start-up, a fan-out and a new pod of each Deployment, and how many of those
/// pods read copies.
fn measure(site: &Site, operator: Process) -> (f64, usize) {
    site.wait_until_quiet();
    let templates = site.watch_templates();
    templates.wait_until_quiet();
    templates.after(FLEET.deployments, || site.edit("configmaps/shared", "SHARED"));
    site.wait_until_quiet();

    // No controller runs here, so the pods are asked for as the ReplicaSets would, but in a dry run.
    let on_copies = AtomicUsize::new(0);
    site.each(FLEET.deployments, |n| {
        let made = site.cluster.api.call("POST", &format!("/api/v1{HOME}/pods?dryRun=All"), &pod_of(site, n));
        if made.unwrap()["spec"].to_string().contains("-freshen-") {
            on_copies.fetch_add(1, Ordering::Relaxed);
        }
    });
    (memory(&operator, "VmHWM"), on_copies.into_inner())
}

fn pod_of(site: &Site, n: usize) -> Value {
    let path = format!("/apis/apps/v1{HOME}/deployments/d{n}");
    let mut pod = site.cluster.api.call("GET", &path, &Value::Null).unwrap()["spec"]["template"].take();
    let replica_set = format!("d{n}-hash");
    pod["metadata"]["generateName"] = format!("{replica_set}-").into();
    pod["metadata"]["labels"]["pod-template-hash"] = "hash".into();
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": replica_set, "controller": true,
    }]);
    pod
}
