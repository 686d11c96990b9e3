//! What the record keeps of the last changes, and pauses that end by themselves.

use serde_json::{Value, json};

use super::{
    fake::{RECORD, timestamp},
    rig::Rig,
    shield::shielded_web,
    staleness::APP,
};

fn web() -> Rig {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    rig.create("web", 2, &[APP]);
    rig.pass(10);
    rig
}

fn history(rig: &Rig) -> Vec<Value> {
    rig.stored("web", RECORD)["history"].as_array().cloned().unwrap_or_default()
}

/// The action and the result of each entry.
fn outcomes(rig: &Rig) -> Vec<String> {
    let text = |entry: &Value, field: &str| entry[field].as_str().unwrap_or("-").to_owned();
    history(rig).iter().map(|entry| format!("{} {}", text(entry, "action"), text(entry, "result"))).collect()
}

#[test]
fn good_restarts_cost_one_write_each_and_the_last_five_are_kept() {
    let mut rig = web();
    let patches = rig.patches();
    for level in 2..9 {
        rig.edit(APP, "LEVEL", &level.to_string());
        rig.pass(180);
    }
    assert_eq!(rig.patches() - patches, 7);
    assert_eq!(outcomes(&rig), [vec!["restart succeeded"; 4], vec!["restart -"]].concat());
}

#[test]
fn each_key_names_its_own_writer_even_within_one_second() {
    let mut rig = web();
    let entry = |manager, key: &str| json!({"manager": manager, "time": "2026-01-05T12:00:00Z", "fieldsV1": {"f:data": {".": {}, format!("f:{key}"): {}}}});
    let managers = [entry("helm", "LEVEL"), entry("kubectl-edit", "MODE"), entry("flux", "OTHER")];
    rig.put_source(
        APP,
        json!({"metadata": {"managedFields": managers}, "data": {"LEVEL": "1", "MODE": "x"}}),
    );
    rig.pass(10);
    assert_eq!(history(&rig)[0]["edits"], json!([{"source": APP, "keys": ["MODE"], "by": ["kubectl-edit"]}]));
}

#[test]
fn a_failure_an_undo_a_held_edit_and_a_deploy_each_leave_their_result() {
    let mut rig = web();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(30);
    assert_eq!(outcomes(&rig), ["restart failed"]);
    rig.undo("web");
    rig.pass(30);
    rig.annotate("web", "paused", "true");
    for level in ["2", "3", "1", "4"] {
        rig.edit(APP, "LEVEL", level);
        rig.pass(30);
    }
    rig.set_image("web", "2");
    rig.pass(30);
    assert_eq!(outcomes(&rig), ["restart undone", "- superseded", "- reverted", "- landed"]);
    assert_eq!(history(&rig)[2]["detail"], "Paused");
}

#[test]
fn a_rollback_is_the_result_of_its_change_and_no_entry_of_its_own() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(outcomes(&rig), ["restart rolledBack", "restart -"]);
}

#[test]
fn a_restart_by_hand_is_noted_once() {
    let mut rig = web();
    let now = timestamp(rig.store.now).to_string();
    rig.update("web", |object| {
        object["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] =
            now.into();
    });
    rig.pass(30);
    rig.set_image("web", "2");
    rig.pass(30);
    assert_eq!(outcomes(&rig), ["restartByHand -"]);
}

#[test]
fn a_damaged_history_holds_nothing_and_a_later_releases_is_kept() {
    let mut rig = web();
    rig.kill_operator();
    let later = json!({"id": "0000000000000001", "at": "2026-01-01T00:00:00Z", "action": "teleport", "result": "gone", "far": 1});
    rig.update_record("web", |record| record["history"] = json!([7, later]));
    rig.start_operator();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(30);
    assert_eq!((rig.restarts("web"), &history(&rig)[0]), (1, &later));
}

fn in_an_hour(rig: &Rig) -> String {
    timestamp(std::time::Duration::from_secs(rig.store.now.as_secs() + 3600)).to_string()
}

#[test]
fn a_pause_ends_by_itself_wherever_it_is_set_and_is_not_overdue_meanwhile() {
    let places: [fn(&mut Rig, &str, &str); 3] = [
        |rig, key, value| rig.annotate("web", key, value),
        |rig, key, value| rig.annotate_namespace("test", key, value),
        |rig, key, value| rig.annotate_namespace("freshen", key, value),
    ];
    for annotate in places {
        let mut rig = web();
        let end = in_an_hour(&rig);
        annotate(&mut rig, "paused", &end);
        annotate(&mut rig, "paused-reason", "stocktaking");
        rig.edit(APP, "LEVEL", "unready");
        rig.pass(3590);
        let hold = &rig.stored("web", RECORD)["hold"];
        assert_eq!((hold["until"].as_str(), rig.restarts("web")), (Some(end.as_str()), 0));
        assert!(hold["message"].as_str().unwrap().contains("(stocktaking)"), "{hold}");
        let metrics = rig.metrics();
        assert!(metrics.get("freshen_oldest_stale_seconds") > Some(3000.0));
        assert_eq!(metrics.get("freshen_oldest_overdue_seconds"), Some(0.0));

        rig.pass(70);
        assert_eq!(rig.restarts("web"), 1);
        assert!((50.0..70.0).contains(&rig.metrics().get("freshen_oldest_overdue_seconds").unwrap()));
    }
}

#[test]
fn a_pause_that_has_ended_does_not_lift_the_namespaces() {
    let mut rig = web();
    rig.annotate("web", "paused", "2020-01-01");
    rig.annotate_namespace("test", "paused", "true");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(30);
    assert_eq!(rig.hold("web"), "Paused");
}

#[test]
fn a_held_workload_that_loses_a_pod_for_long_raises_one_warning() {
    let mut rig = web();
    rig.annotate("web", "paused", "true");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(10);
    rig.lose_pod("web");
    rig.pass(60);
    assert_eq!(rig.warnings(), [""; 0]);

    rig.edit(APP, "LEVEL", "crash");
    rig.pass(10);
    rig.lose_pod("web");
    rig.pass(60);
    let notes = rig.notes("LosingPods");
    assert!(matches!(notes[..], [note] if note.starts_with("only 1 of its 2 pods")), "{notes:?}");
}
