//! Records that a tenant has forged, that a later release wrote, or that would be too large.

use serde_json::{Value, json};

use super::{
    fake::{PROGRESS, RECORD},
    gates::{fleet, restarts},
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};

#[test]
fn a_forged_canary_halts_no_one_in_another_namespace() {
    for watches_the_source in [false, true] {
        let mut rig = fleet(3);
        rig.create("x:forger", 1, &[]);
        if watches_the_source {
            rig.update("x:forger", |forger| {
 let annotations = json!({"wave.pusher.com/update-on-config-change": "true", "wave.pusher.com/extra-configmaps": "test/app"});
 forger["metadata"]["annotations"] = annotations;
});
        }
        rig.pass(60);
        rig.update_record("x:forger", |record| {
            record["trial"] = json!({"stage": "failed", "keys": {"configmap@test/app": {"*": "0"}}});
        });
        rig.scale("x:forger", 0);
        rig.start_operator();
        rig.pass(10);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        assert_eq!(restarts(&rig)[..3], [1, 1, 1]);
    }
}

#[test]
fn a_forged_canary_halts_no_one_on_a_source_that_it_does_not_track() {
    let mut rig = fleet(3);
    rig.create("x", 0, &[]);
    rig.pass(60);
    rig.update_record("x", |record| record["trial"] = json!({"stage": "failed", "keys": {APP: {"*": "0"}}}));
    rig.start_operator();
    rig.pass(10);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(restarts(&rig), [1, 1, 1, 0]);
}

#[test]
fn a_time_in_the_future_holds_nothing() {
    const FUTURE: &str = "9999-01-01T00:00:00Z";
    let forgeries: [fn(&mut Value); 3] = [
        |record| record["pending"]["onset"]["at"] = FUTURE.into(),
        |record| record["restart"]["at"] = FUTURE.into(),
        |record| record["restart"]["before"] = json!([FUTURE, FUTURE, FUTURE, FUTURE, FUTURE]),
    ];
    for forge in forgeries {
        let mut rig = running_web();
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        rig.annotate("web", "paused", "true");
        rig.edit(APP, "LEVEL", "3");
        rig.pass(60);
        rig.kill_operator();
        rig.update_record("web", forge);
        rig.annotate("web", "paused", "false");
        rig.start_operator();
        rig.edit(APP, "LEVEL", "4");
        // Forged restarts may count as recent ones, but only for one period of the limit.
        rig.pass(600);
        assert_ends(&mut rig, 2, "4");
    }
}

#[test]
fn a_change_to_hundreds_of_sources_fits_in_the_record_and_its_events_keep_their_cause() {
    let set_all = |rig: &mut Rig, value: &str| {
        let data: Value = (0..30).map(|key| (format!("A_RATHER_LONG_NAME_FOR_KEY_{key}"), value)).collect();
        for part in 0..250 {
            rig.set_data(&format!("configmap/part-{part}-{}", "of-a-long-name".repeat(4)), data.clone());
        }
    };
    let mut rig = Rig::new();
    set_all(&mut rig, "1");
    for name in ["w0", "w1", "w2", "w3"] {
        rig.create(name, 1, &[]);
        rig.annotate(name, "watch", "configmap/part-*");
    }
    rig.annotate("w3", "window", "Sun");
    rig.pass(10);
    set_all(&mut rig, "2");
    rig.pass(5);
    assert_eq!(restarts(&rig), [1, 0, 0, 0]);
    rig.pass(20);
    assert_eq!((restarts(&rig), rig.warnings()), (vec![1, 1, 1, 0], vec![]));
    assert!(rig.notes("Restarted")[0].ends_with("as the canary"), "{:?}", rig.notes("Restarted"));
    assert!(rig.notes("Window")[0].contains("opens at"), "{:?}", rig.notes("Window"));
}

#[test]
fn fields_of_a_later_release_survive_every_write() {
    let mut rig = running_web();
    rig.kill_operator();
    rig.update_record("web", |record| {
        record["forecast"] = json!([{"wave": 2}]);
        record["sources"][APP]["copy"] = "app-1".into();
    });
    rig.start_operator();
    rig.annotate("web", "paused", "true");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(rig.hold("web"), "Paused");
    assert_eq!(rig.stored("web", RECORD)["sources"][APP]["copy"], "app-1");
    rig.annotate("web", "paused", "false");
    assert_ends(&mut rig, 1, "2");
    assert_eq!(rig.stored("web", RECORD)["forecast"], json!([{"wave": 2}]));
}

#[test]
fn a_value_that_is_not_understood_holds_the_workload_and_is_not_written_over() {
    let later_releases: [fn(&mut Rig); 3] = [
        |rig| rig.update_record("web", |record| record["v"] = 2.into()),
        |rig| rig.update_record("web", |record| record["trial"] = json!({"stage": "baking", "keys": {}})),
        |rig| {
            let uid = &rig.object("web")["metadata"]["uid"];
            let task = json!({"reload": {"recipe": "nginx"}});
            let progress =
                json!({"v": 1, "uid": uid, "by": "operator", "since": "2026-01-05T12:00:00Z", "task": task});
            rig.annotate("web", "progress", &progress.to_string());
        },
    ];
    for write in later_releases {
        for operator_is_new in [false, true] {
            let mut rig = running_web();
            let understood = rig.object("web")["metadata"]["annotations"].clone();
            write(&mut rig);
            let written = (rig.stored("web", RECORD), rig.stored("web", PROGRESS));
            if operator_is_new {
                rig.start_operator();
            }
            rig.edit(APP, "LEVEL", "2");
            assert_ends(&mut rig, 0, "1");
            assert_eq!((rig.stored("web", RECORD), rig.stored("web", PROGRESS)), written);
            assert_eq!((rig.metrics().workloads("held"), rig.notes("BadRecord").len()), (1, 1));

            rig.update("web", |web| web["metadata"]["annotations"] = understood);
            assert_ends(&mut rig, 1, "2");
        }
    }
}
