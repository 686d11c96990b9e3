//! Argo CD and owning operators, replayed by the writes that they make.

use crate::commands::wait_status;
use crate::pod_by_pod::progress;
use crate::support::*;
use crate::{APP, WEB, app, web};

/// Argo CD syncs with a client-side apply, and compares as `kubectl diff` does.
#[test]
fn a_template_with_empty_annotations_rolls_once_and_a_client_side_apply_finds_no_drift() {
    let t = Scope::new();
    let _operator = t.operator().start();
    t.create(app("1"));
    t.annotate(APP, "freshen.dev/canary", "false");
    let cases = [("nothing", Value::Null), ("braces", json!({}))];
    let file = t.manifest(cases.clone().map(|(name, annotations)| {
        deployment(name).auto().env_from(APP).set("/spec/template/metadata/annotations", annotations)
    }));
    let targets = cases.map(|(name, _)| format!("deployment/{name}"));
    let sync_changes_no_template = || {
        let templates = || targets.each_ref().map(|target| t.get(target)["spec"]["template"].take());
        let before = templates();
        t.kubectl(&["apply", "-f", &file]).success();
        assert_eq!(templates(), before);
    };
    t.kubectl(&["apply", "-f", &file]).success();
    for target in &targets {
        t.wait_rolled_out(target);
        t.wait_record(target);
    }

    t.edit(APP, "LEVEL", "2");
    for name in ["nothing", "braces"] {
        t.wait_starts(name, 2);
        wait_status(&t, &format!("deployment/{name}"), "fresh/UpToDate");
    }
    sync_changes_no_template();
    t.freshen(&["restart", &targets[0], &targets[1], "--poll-interval", "50ms"]).success();
    sync_changes_no_template();

    t.assert_started_with("nothing", "LEVEL", &["1", "2", "2"]);
    assert_eq!(t.started_with("braces", "LEVEL"), ["1", "2", "2"]);
    for target in &targets {
        // Argo CD reports any annotation under `annotations: {}` as a difference.
        assert_eq!(t.get(target)["spec"]["template"]["metadata"]["annotations"], Value::Null);
    }
}

#[test]
fn restart_fails_if_an_owner_reverts_the_template() {
    let t = Scope::new();
    t.create(app("1"));
    t.deploy(web());
    let old_pod = t.starts("web").remove(0).pod;
    // The new pod never turns Ready, so the owner is sure to come first.
    t.edit(APP, "LEVEL", "unready");
    let run = t.spawn(&mut t.command(&freshen_binary(), &["restart", WEB, "--poll-interval", "50ms"]));
    t.wait_starts("web", 2);
    let reverted = json!({"metadata": {"annotations": null}});
    t.patch(WEB, json!({"metadata": {"annotations": {PROGRESS: null}}, "spec": {"template": reverted}}));

    let output = run.finish();
    assert!(output.code == Some(1) && !output.stdout.contains("restarted"), "{output:?}");
    for part in ["reverted its pod template", &old_pod, "freshen.dev/strategy: evict"] {
        assert!(output.stderr.contains(part), "{output:?}");
    }
}

#[test]
fn restart_evicts_every_pod_under_an_owner_that_removes_its_annotation() {
    let t = Scope::new();
    t.create(app("1"));
    t.deploy(web().strategy("evict").replicas(3));
    t.edit(APP, "LEVEL", "2");
    // The budget holds the run until the owner has acted.
    let budget = t.create(budget("web", 3));
    let run = t.spawn(&mut t.command(&freshen_binary(), &["restart", WEB, "--poll-interval", "50ms"]));
    wait_until("the run to begin", || progress(&t, WEB).is_object());
    t.annotate(WEB, PROGRESS, None);
    t.delete(&budget);

    run.finish().success();
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "1", "1", "2", "2", "2"]);
    assert_eq!(t.lowest_ready("web", 3), 2);
}

/// Argo CD's `Replace=true` drops the record and the progress in one write.
#[test]
fn a_run_whose_workload_is_replaced_is_not_taken_for_undone() {
    let t = Scope::new();
    let operator = t.operator().start();
    t.create(app("1"));
    t.deploy(web().strategy("evict").replicas(2));
    t.wait_record(WEB);
    let budget = t.create(budget("web", 2));
    t.edit(APP, "LEVEL", "2");
    wait_until("the budget to block the run", || progress(&t, WEB)["blocked"].is_string());

    t.patch(WEB, json!({"metadata": {"annotations": {RECORD: null, PROGRESS: null}}}));
    t.wait_record(WEB);
    assert!(progress(&t, WEB).is_object());

    // The next operator has only the annotations to go by.
    drop(operator);
    let _operator = t.operator().start();
    t.delete(&budget);
    t.assert_started_with("web", "LEVEL", &["1", "1", "2", "2"]);
}
