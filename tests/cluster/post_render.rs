//! The post-renderer, under real Helm.

use std::{fs, path::PathBuf};

use crate::files::offline;
use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// One major version of Helm, with the post-renderer set up as the docs say.
struct Helm<'a> {
    t: &'a Scope,
    major: u8,
    data_home: PathBuf,
}

impl<'a> Helm<'a> {
    fn new(t: &'a Scope, major: u8) -> Helm<'a> {
        let helm = Helm { t, major, data_home: t.cluster.temp_path("helm-data") };
        if major == 4 {
            helm.run(&["plugin", "install", &format!("{ROOT}/plugins/post-render")]).success();
        }
        helm
    }

    fn run(&self, arguments: &[&str]) -> Output {
        let mut command = self.t.command(&tool(&format!("helm{}", self.major)), arguments);
        command.env("HELM_DATA_HOME", &self.data_home).env("PATH", freshen_binary().parent().unwrap());
        self.t.spawn(&mut command).finish()
    }

    fn run_with_post_renderer(&self, arguments: &[&str]) -> Output {
        let mut arguments = [arguments, &["--post-renderer", "freshen"]].concat();
        if self.major == 3 {
            arguments.insert(1, "--post-renderer-args=post-render");
        }
        self.run(&arguments)
    }
}

fn upgrades_and_rollbacks_roll_once(major: u8, with_operator: bool) {
    let t = Scope::new();
    let _operator = with_operator.then(|| t.operator().flag("--settle", "2s").start());
    let helm = Helm::new(&t, major);
    let chart = format!("{ROOT}/tests/cluster/chart");
    let upgrade = |level: &str| {
        let value = format!("--set-string=level={level}");
        let arguments =
            ["upgrade", "--install", "shop", &chart, &value, "--post-renderer-args=--namespace=shop"];
        helm.run_with_post_renderer(&arguments).success();
    };
    let assert_levels = |levels: &[&str]| {
        t.wait_starts("web", levels.len());
        t.wait_rolled_out("deployment/web");
        if with_operator {
            t.barrier();
        }
        assert_eq!(t.started_with("web", "LEVEL"), levels);
    };
    upgrade("1");
    assert_levels(&["1"]);
    upgrade("2");
    assert_levels(&["1", "2"]);
    upgrade("2");
    helm.run(&["rollback", "shop", "1"]).success();
    assert_levels(&["1", "2", "1"]);
    assert_eq!(t.get("deployment/web")["spec"]["template"]["metadata"]["annotations"][CHECKSUM], Value::Null);
}

#[test]
fn helm_3_alone() {
    upgrades_and_rollbacks_roll_once(3, false);
}

#[test]
fn helm_3_with_the_operator() {
    upgrades_and_rollbacks_roll_once(3, true);
}

#[test]
fn helm_4_with_the_operator() {
    upgrades_and_rollbacks_roll_once(4, true);
}

fn chart_of(t: &Scope, objects: &[Object]) -> String {
    let chart = t.cluster.temp_path("chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 0.1.0}").unwrap();
    for (number, object) in objects.iter().enumerate() {
        fs::write(
            chart.join(format!("templates/{number}.yaml")),
            serde_saphyr::to_string(&object.0).unwrap(),
        )
        .unwrap();
    }
    chart.display().to_string()
}

/// Elsewhere the messages go to the terminal, which a test does not have.
#[cfg(target_os = "linux")]
#[test]
fn warnings_and_errors_reach_whoever_runs_helm_once() {
    for major in [3, 4] {
        let t = Scope::new();
        let helm = Helm::new(&t, major);
        let app = || configmap("app", &[("LEVEL", "1")]).set("/metadata/namespace", &*t.namespace);
        let chart = chart_of(&t, &[app(), statefulset("db").replicas(0).on_delete().env_from(crate::APP)]);
        let warning = "a new template does not restart its pods";

        let strict =
            helm.run_with_post_renderer(&["install", "shop", &chart, "--post-renderer-args=--strict"]);
        assert!(strict.code == Some(1) && strict.stderr.matches(warning).count() == 1, "{strict:?}");
        assert!(t.list("statefulset").is_empty());

        let output = helm.run_with_post_renderer(&["install", "shop", &chart]);
        assert!(output.code == Some(0) && output.stderr.matches(warning).count() == 1, "{output:?}");
        // Only the ConfigMap names the namespace, and the post-renderer was not told it.
        let annotations = &t.get("statefulset/db")["spec"]["template"]["metadata"]["annotations"];
        assert!(annotations["freshen.dev/rendered-checksum"].is_string());

        // Helm's own error follows the warning into the same file.
        let failed = helm.run_with_post_renderer(&["install", "other", &chart]);
        let whole = format!("freshen: warning: statefulset/db: {warning}");
        assert!(failed.code == Some(1) && failed.stderr.contains(&whole), "{failed:?}");

        let misused = helm.run_with_post_renderer(&["template", &chart, "--post-renderer-args=--nonsense"]);
        assert!(misused.stderr.contains("unexpected argument '--nonsense'"), "{misused:?}");
    }
}

#[test]
fn bad_input_gives_its_line_and_no_output() {
    for bad in [&b"a: b: c\n"[..], b"\xff\n", b"{apiVersion: v1, kind: Secret, data: {a: not base64}}\n"] {
        let (code, out, error) =
            offline(&["post-render"], &[b"apiVersion: v1\nkind: Service\n---\n", bad].concat());
        assert!(code == 1 && out.is_empty() && error.contains("line 4"), "{error}");
    }
}
