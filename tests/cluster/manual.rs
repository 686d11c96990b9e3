//! Runs the `sh` blocks of the getting-started page and the recipes, and checks what the pages say will happen.
//!
//! A comment on the line before a block changes how it runs:
//!
//! | Comment | Meaning |
//! |---|---|
//! | `<!-- test: fails -->` | the block has to exit 1 |
//! | `<!-- test: dry -->` | it needs a registry or a kubelet, so it runs under [`DRY_RUN`] |
//!
//! If a `text` block follows, the output has to have that block's first line.

use std::{
    collections::VecDeque,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::commands::{status, wait_status};
use crate::support::*;
use crate::{APP, WEB, app, running_web, web};

const PASSWORD: &str = "Rotate a shared password";
const CA: &str = "Roll a CA through 100 namespaces";
const FREEZE: &str = "Freeze restarts";
const RELOAD: &str = "Reload a proxy";
const PIPELINE: &str = "Gate a pipeline";
const GET_BACK: &str = "Get back to the earlier values";

/// Helm renders the chart, freshen parses its arguments, and the other programs do nothing.
const DRY_RUN: &str = r#"
helm() {
    shift
    for word; do shift; [ "$word" = --reuse-values ] || set -- "$@" "$word"; done
    command helm template "$@"
}
freshen() { command freshen "$@" --help >/dev/null; }
make() { :; }; docker() { :; }; cargo() { :; }; kubectl() { :; }
"#;

struct Block {
    script: String,
    exit_code: i32,
    first_line_of_output: Option<String>,
}

/// Someone who types the blocks of a text in turn. Dropping it fails the test if a block was left out.
struct Reader<'a> {
    t: &'a Scope,
    folder: PathBuf,
    blocks: VecDeque<Block>,
}

fn blocks(markdown: &str) -> VecDeque<Block> {
    let mut blocks = VecDeque::<Block>::new();
    let mut lines = markdown.lines();
    let mut previous = "";
    while let Some(line) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let body: Vec<_> = lines.by_ref().take_while(|line| *line != "```").collect();
            match language {
                "sh" => {
                    let prelude = if previous == "<!-- test: dry -->" { DRY_RUN } else { "" };
                    blocks.push_back(Block {
                        script: format!("{prelude}{}\n", body.join("\n")),
                        exit_code: i32::from(previous == "<!-- test: fails -->"),
                        first_line_of_output: None,
                    });
                }
                "text" => blocks.back_mut().unwrap().first_line_of_output = Some(body[0].into()),
                _ => panic!("a block of {language:?} would not be tested"),
            }
        }
        previous = line;
    }
    blocks
}

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)).unwrap()
}

fn recipe(heading: &str) -> String {
    page("recipes.md").split("\n## ").find(|section| section.starts_with(heading)).unwrap().into()
}

impl<'a> Reader<'a> {
    fn new(t: &'a Scope, markdown: &str) -> Self {
        let folder = t.cluster.temp_path("manual");
        fs::create_dir_all(folder.join("bin")).unwrap();
        for (name, target) in [
            ("bin/freshen", freshen_binary()),
            ("bin/kubectl", tool("kubectl")),
            ("bin/helm", tool("helm4")),
            ("charts", Path::new(env!("CARGO_MANIFEST_DIR")).join("charts")),
        ] {
            symlink(target, folder.join(name)).unwrap();
        }
        Reader { t, folder, blocks: blocks(markdown) }
    }

    fn write(&self, name: &str, content: impl ToString) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// Runs the next block without using it up.
    fn try_next(&self) -> Output {
        let script = &self.blocks.front().expect("the page has no further block").script;
        let mut shell = self.t.command(Path::new("bash"), &["-euo", "pipefail", "-c", script]);
        let path = format!("{}/bin:{}", self.folder.display(), std::env::var("PATH").unwrap());
        let output = self.t.spawn(shell.env("PATH", path).current_dir(&self.folder)).finish();
        if !script.starts_with(DRY_RUN) {
            eprintln!("--- {script}{}{}", output.stdout, output.stderr);
        }
        output
    }

    /// Runs the next block, and returns its standard output.
    #[track_caller]
    fn run_next(&mut self) -> String {
        let output = self.try_next();
        let block = self.blocks.pop_front().unwrap();
        assert_eq!(output.code, Some(block.exit_code), "{}{}", block.script, output.stderr);
        if let Some(shown) = block.first_line_of_output {
            let is_shown = |line: &str| line.split_whitespace().eq(shown.split_whitespace());
            assert!(output.stdout.lines().any(is_shown), "the output lacks the line {shown:?}");
        }
        output.stdout
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if let Some(block) = self.blocks.front()
            && !std::thread::panicking()
        {
            panic!("no test runs this block:\n{}", block.script);
        }
    }
}

fn operator(t: &Scope) -> Launch {
    t.operator().flag("--bake", "500ms").flag("--log-level", "info")
}

/// Waits until the shield has seen `workload` healthy on this many sets of values.
fn wait_good_values(t: &Scope, workload: &str, count: usize) {
    wait_until("good values", || items(&t.wait_record(workload)["shield"]["good"]).len() == count);
}

#[track_caller]
fn assert_restarted_before(first: (&Scope, &str), second: (&Scope, &str)) {
    let [first, second] = [first, second].map(|(t, app)| t.wait_starts(app, 2)[1].at);
    assert!(first < second, "the restarts came in the wrong order");
}

#[test]
fn every_recipe_has_a_test() {
    let recipes = page("recipes.md");
    let headings: Vec<_> = recipes.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(headings, [PASSWORD, CA, FREEZE, RELOAD, PIPELINE, GET_BACK]);
}

#[test]
fn a_bad_edit_is_contained_as_getting_started_says() {
    let t = Scope::existing(&Cluster::shared(), "demo");
    let apps = ["api", "web", "worker"];
    let mut reader = Reader::new(&t, &page("getting-started.md"));
    assert!(reader.run_next().contains("kind: MutatingWebhookConfiguration"));

    // Deploy, and opt in.
    reader.run_next();
    let _operator = operator(&t).shield("configmaps").start();
    assert_eq!(reader.run_next().matches("UpToDate").count(), 3);
    assert_eq!(t.all_starts().len(), 6);
    for app in apps {
        wait_good_values(&t, &format!("deployment/{app}"), 1);
    }

    // The good edit.
    reader.run_next();
    for app in apps {
        t.wait_serving(app, 2, "LEVEL", "debug");
        wait_good_values(&t, &format!("deployment/{app}"), 2);
    }

    // The bad edit, the status, and the scale-up.
    reader.run_next();
    wait_status(&t, "deployment/api", "held/RolledBack");
    wait_status(&t, WEB, "held/Halted");
    wait_status(&t, "deployment/worker", "held/Halted");
    t.wait_rolled_out("deployment/api");
    assert_eq!(reader.run_next().matches("configmap/app (LEVEL)").count(), 3);
    reader.run_next();
    t.wait_serving("web", 3, "LEVEL", "debug");
    assert_eq!(apps.map(|app| t.lowest_ready(app, 2)), [2, 2, 2]);

    // What happened, and the way back.
    let history = reader.run_next();
    assert!(history.contains("kubectl-patch") && history.contains("rolled back"));
    assert!(reader.run_next().contains("Way back:"));
    assert!(reader.run_next().contains("-debug\n+crash"));
    let starts = t.all_starts().len();
    reader.run_next();
    assert_eq!(t.get(APP)["data"]["LEVEL"], "debug");
    assert_eq!(t.all_starts().len(), starts);
    reader.run_next();
}

#[test]
fn a_password_reaches_the_database_before_its_clients() {
    let t = Scope::new();
    let _operator = operator(&t).start();
    t.create(secret("db", &[("PASSWORD", "old")]));
    for workload in [deployment("api"), deployment("worker"), statefulset("db")] {
        t.deploy_tracked(workload.auto().env("secret/db", "PASSWORD"));
    }
    let mut reader = Reader::new(&t, &recipe(PASSWORD));
    reader.write("password.txt", "new");

    assert!(reader.run_next().contains("statefulset/db"));
    reader.run_next();
    for client in ["api", "worker"] {
        assert_eq!(t.started_with(client, "PASSWORD"), ["old", "new"]);
        assert_restarted_before((&t, "db"), (&t, client));
    }
}

#[test]
fn a_ca_reaches_production_last() {
    let [prod, dev] = [Scope::new(), Scope::new()];
    let _operator = operator(&dev)
        .flag("--namespaces", &format!("{},{}", prod.namespace, dev.namespace))
        .flag("--shared-sources", "configmap/ca-bundle")
        .start();
    let (old, new) = (include_str!("../pem/ca.crt"), include_str!("../pem/ec.crt"));
    prod.patch(&format!("namespace/{}", prod.namespace), json!({"metadata": {"labels": {"stage": "prod"}}}));
    for t in [&prod, &dev] {
        t.create(configmap("ca-bundle", &[("ca.crt", old)]));
        t.deploy_tracked(deployment("web").auto().mount("configmap/ca-bundle", &[]));
    }
    let mut reader = Reader::new(&dev, &recipe(CA));
    reader.write("old-ca.crt", old);
    reader.write("new-ca.crt", new);

    assert!(reader.run_next().contains("--shared-sources=configmap/ca-bundle"));
    reader.run_next();
    reader.run_next();
    for t in [&prod, &dev] {
        assert_eq!(t.started_with("web", "ca.crt"), [old.to_owned(), format!("{old}{new}")]);
    }
    assert_restarted_before((&dev, "web"), (&prod, "web"));
}

#[test]
fn a_freeze_holds_changes_and_the_stop_switch_allows_no_exemption() {
    let [t, own] = [Scope::new(), Scope::new()];
    let _operator = operator(&t).flag("--namespace", &own.namespace).start();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.deploy_tracked(deployment("api").auto().env_from(APP));
    // The cluster is shared, and the page's date will pass.
    let text = recipe(FREEZE)
        .replace("shop", &t.namespace)
        .replace("namespace freshen", &format!("namespace {}", own.namespace))
        .replace("=2027-", "=2999-");
    let mut reader = Reader::new(&t, &text);

    reader.run_next();
    t.edit(APP, "LEVEL", "2");
    assert!(t.wait_event(WEB, "Paused").note.contains("year-end sale"));
    reader.run_next();
    t.wait_serving("web", 1, "LEVEL", "2");
    assert_eq!(status(&t, "deployment/api"), "held/Paused");
    reader.run_next();
    t.wait_serving("api", 1, "LEVEL", "2");

    reader.run_next();
    t.edit(APP, "LEVEL", "3");
    wait_until("the stop switch to hold it", || t.event_count(WEB, "Paused") == 2);
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "2"]);
}

#[test]
fn an_edit_of_a_proxys_file_is_planned_as_a_reload() {
    let t = Scope::new();
    let recipes = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/freshen/recipes.yaml");
    let _operator = operator(&t).flag("--reload-recipes", recipes).start();
    t.create(configmap("proxy", &[("nginx.conf", "old")]));
    t.deploy_tracked(deployment("proxy").auto().mount("configmap/proxy", &[]));
    let mut reader = Reader::new(&t, &recipe(RELOAD));
    reader.write("proxy-config.yaml", configmap("proxy", &[("nginx.conf", "new")]).0);

    assert!(reader.run_next().contains("--reload-recipes"));
    reader.run_next();
    wait_until("the recipe to be recorded", || !t.wait_record("deployment/proxy")["recipe"].is_null());
    assert!(reader.run_next().contains(" reload "));
    reader.run_next();
}

#[test]
fn a_pipeline_stops_before_a_bad_apply_and_waits_for_a_good_one() {
    let (t, _operator) = running_web();
    t.patch(APP, json!({"data": {"app.json": "{}"}}));
    t.wait_serving("web", 1, "app.json", "{}");
    let mut reader = Reader::new(&t, &recipe(PIPELINE));
    let manifest = |json| configmap("app", &[("LEVEL", "1"), ("app.json", json)]).0;

    // `check -f` lets an empty value pass, so it is `plan --check` that stops this one.
    reader.write("manifests/app.yaml", manifest(""));
    let stopped = reader.try_next();
    assert!(stopped.code == Some(1) && stopped.stdout.contains("held (Invalid)"));
    assert_eq!(t.get(APP)["data"]["app.json"], "{}");

    reader.write("manifests/app.yaml", manifest("[]"));
    reader.run_next();
    assert_eq!(t.started_with("web", "app.json"), ["-", "{}", "[]"]);
}

#[test]
fn a_rollback_returns_the_pods_and_the_manifest_corrects_the_source() {
    let t = Scope::new();
    let _operator = operator(&t).shield("configmaps").start();
    t.create(app("right"));
    t.deploy_tracked(web());
    t.wait_shielded(WEB);
    t.patch(&format!("{APP}?fieldManager=flux"), json!({"data": {"LEVEL": "wrong"}}));
    wait_good_values(&t, WEB, 2);
    let mut reader = Reader::new(&t, &recipe(GET_BACK));

    assert!(reader.run_next().contains("flux"));
    reader.run_next();
    t.wait_serving("web", 1, "LEVEL", "right");
    wait_status(&t, WEB, "held/RolledBack");

    let starts = t.all_starts().len();
    reader.run_next();
    assert_eq!(t.get(APP)["data"]["LEVEL"], "right");
    assert_eq!(t.all_starts().len(), starts);
}
