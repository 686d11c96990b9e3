//! The commands whose speed is promised.

use std::{
    fs::File,
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    Samples,
    site::{Load, Site},
    support::*,
    timed,
};

pub fn all(freshen: &Path) {
    post_render(freshen);
    let site = Site::start(&Load {
        namespaces: 1,
        secrets: 1000,
        configmaps: 1000,
        bytes: 1000,
        deployments: 1000,
        applied: false,
    });
    let mut command = site.cluster.command(freshen);
    let operator = Process::spawn(
        command.args(["run", "--listen=127.0.0.1:0"]).env("KUBECONFIG", &site.kubeconfig),
        site.cluster.temp_path("operator"),
    );
    site.wait_until_quiet();
    drop(operator);
    let run =
        |program: &Path, arguments: &[&str]| Samples::take(5, |_| timed(|| site.run(program, arguments)));
    let kubectl = run(&tool("kubectl"), &["get", "deployments,configmaps,secrets", "-A"]);
    let status = run(freshen, &["status", "-A", "--check"]);
    println!("kubectl's tables of 1,000 workloads and their sources: {kubectl}");
    println!("status -A: {status}, {:.2} times that", status.median() / kubectl.median());
}

fn post_render(freshen: &Path) {
    let filler = "a line of configuration\n".repeat(40);
    let pair = |n: usize| {
        let objects = [
            configmap(&format!("s{n}"), &[("file", &filler)]),
            deployment(&format!("d{n}")).env_from(&format!("configmap/s{n}")),
        ];
        objects.map(|object| format!("---\n{}", serde_saphyr::to_string(&object.0).unwrap())).concat()
    };
    let (template, file) = (pair(999_999), tempfile::NamedTempFile::new().unwrap());
    for megabytes in [5, 50] {
        let count = megabytes * 1_000_000 / template.len();
        std::fs::write(
            &file,
            (0..count).map(|n| template.replace("999999", &format!("{n:06}"))).collect::<String>(),
        )
        .unwrap();
        let run = || {
            Command::new(freshen)
                .arg("post-render")
                .stdin(File::open(&file).unwrap())
                .stdout(Stdio::null())
                .status()
        };
        println!(
            "post-render, {megabytes} MB with {count} workloads: {}",
            Samples::take(3, |_| timed(|| assert!(run().unwrap().success())))
        );
    }
}
