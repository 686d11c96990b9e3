//! What each dialect tracks. R and W number the cases that were taken from Reloader's and Wave's behaviour.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::{KeyFilter, SourceRef, Strategy, kinds};

/// Expands `r/`, `w/` and `f/` to the domains of Reloader, Wave and freshen.
fn spelt<M: FromIterator<(String, String)>>(annotations: &[(&str, &str)]) -> M {
    let key = |key: &str| {
        key.replace("r/", reloader::DOMAIN).replace("w/", wave::DOMAIN).replace("f/", native::PREFIX)
    };
    annotations.iter().map(|(name, value)| (key(name), value.to_string())).collect()
}

/// A workload that reads `configmap/a`, `configmap/b` (marked `match`), `configmap/off` (marked `ignore`) and `secret/s`.
fn workload(kind: &'static Kind, own: &[(&str, &str)], template: &[(&str, &str)]) -> WorkloadObject {
    let from = json!([{"configMapRef": {"name": "a"}}, {"configMapRef": {"name": "b"}}, {"configMapRef": {"name": "off"}}]);
    let spec = json!({"containers": [{"envFrom": from}], "initContainers": [{"envFrom": [{"secretRef": {"name": "s"}}]}]});
    let template = json!({"metadata": {"annotations": spelt::<Value>(template)}, "spec": spec});
    let object = json!({"metadata": {"namespace": "here", "annotations": spelt::<Value>(own)}, "spec": {"template": template}});
    WorkloadObject::reduce(kind, &serde_json::from_value(object).unwrap())
}

fn tracked_by(policy: &Policy, workload: &WorkloadObject) -> String {
    let existing = || {
        ["a", "b", "app-config", "app-config-x", "other", "x-cfg"]
            .map(|name| (SourceKind::ConfigMap, name))
            .into_iter()
    };
    let settings = |source: &SourceRef| {
        source_settings(&spelt(&[(
            if source.name == "b" { "r/match" } else { "r/ignore" },
            if matches!(&*source.name, "b" | "off") { "true" } else { "" },
        )]))
        .0
    };
    let filters = policy
        .key_filters(&workload.references, existing, settings)
        .into_iter()
        .filter(|(_, filter)| *filter != KeyFilter::NONE && policy.opt_in.is_some());
    filters
        .map(|(source, _)| source.to_string().replace("configmap/", "").replace("secret/", ""))
        .collect::<Vec<_>>()
        .join(" ")
}

fn tracked(own: &[(&str, &str)], template: &[(&str, &str)], all: bool) -> String {
    let workload = workload(&kinds::DEPLOYMENT, own, template);
    tracked_by(&policy(&workload, &Annotations::new(), all, &[]), &workload)
}

#[test]
fn reloaders_opt_ins_add_up() {
    for (case, own, expected) in [
        ("R1 R2 R3 R12", &[("r/auto", "true")][..], "a b s"),
        ("R5", &[], ""),
        ("R5", &[("r/auto", "false")], ""),
        ("R6", &[("configmap.r/auto", "true")], "a b"),
        ("R7", &[("configmap.r/reload", "a, other")], "a other"),
        ("R7", &[("configmap.r/reload", "other,"), ("r/auto", "T")], "a b other s"),
        ("R8", &[("configmap.r/reload", "app-config-.*")], "app-config-x"),
        ("R9", &[("configmap.r/reload", "bad[,app-config")], "app-config"),
        ("R10 R11", &[("r/search", "true")], "b"),
        ("R13", &[("r/auto", "1"), ("configmaps.exclude.r/reload", "a,.*")], "b s"),
        ("R16", &[("r/auto", "false"), ("configmap.r/reload", "a")], "a"),
        (
            "an exclusion beats a list",
            &[("configmap.r/reload", "a,b"), ("configmaps.exclude.r/reload", "a")],
            "b",
        ),
        ("a false typed auto cancels nothing", &[("r/auto", "true"), ("secret.r/auto", "false")], "a b s"),
        ("no grouping", &[("configmap.r/reload", "app|her")], "app-config app-config-x other"),
        ("a leading star", &[("configmap.r/reload", "*-cfg")], "x-cfg"),
        ("no glob", &[("configmap.r/reload", "app-*")], ""),
        ("a dot", &[("configmap.r/reload", "x.cfg")], "x-cfg"),
        ("other spellings", &[("r/auto", "yes"), ("secret.r/auto", " true"), ("r/search", "True")], ""),
    ] {
        assert_eq!(tracked(own, &[], false), expected, "{case}");
    }
}

#[test]
fn reloader_falls_back_to_the_template_for_each_kind() {
    assert_eq!(tracked(&[], &[("r/auto", "true")], false), "a b s", "R14");
    assert_eq!(tracked(&[], &[("r/search", "true"), ("secret.r/reload", "s")], false), "b s", "R14");
    assert_eq!(
        tracked(&[], &[("r/auto", "true"), ("configmaps.exclude.r/reload", "a")], false),
        "a b s",
        "R15"
    );
    assert_eq!(tracked(&[("secret.r/reload", "t")], &[("r/auto", "true")], false), "a b t");
    assert_eq!(tracked(&[("r/auto", "")], &[("r/auto", "true")], false), "");
}

#[test]
fn a_false_auto_opts_out_of_all_and_of_the_namespace() {
    assert_eq!(tracked(&[], &[], true), "a b s", "R17");
    assert_eq!(tracked(&[("r/auto", "false")], &[], true), "", "R17");
    assert_eq!(tracked(&[("secret.r/auto", "false")], &[], true), "a b");
    let (declined, asked) = (
        workload(&kinds::DEPLOYMENT, &[("r/auto", "false")], &[]),
        workload(&kinds::DEPLOYMENT, &[("r/auto", "true")], &[]),
    );
    assert_eq!(policy(&declined, &spelt(&[("f/auto", "true")]), false, &[]).opt_in, None);
    assert_eq!(tracked_by(&policy(&asked, &spelt(&[("f/auto", "false")]), false, &[]), &asked), "a b s");
}

#[test]
fn wave_is_read_on_the_workload_alone() {
    const ON: (&str, &str) = ("w/update-on-config-change", "true");
    assert_eq!(tracked(&[(ON.0, "True"), ("w/extra-secrets", "t")], &[ON], false), "", "W1");
    assert_eq!(tracked(&[ON], &[], false), "a b s", "W3");
    assert_eq!(
        tracked(&[ON, ("w/extra-configmaps", "ns1/a, here/c,x/y/z")], &[], false),
        "a b c ns1/a s",
        "W7"
    );
}

#[test]
fn freshens_own_annotations_win_key_by_key_and_dialects_can_be_left_out() {
    assert_eq!(tracked(&[("r/auto", "true"), ("f/window", "Sun")], &[], false), "a b s");
    assert_eq!(
        tracked(&[("r/auto", "true"), ("w/update-on-config-change", "true"), ("f/auto", "false")], &[], true),
        ""
    );
    assert_eq!(tracked(&[("r/auto", "false"), ("f/auto", "true")], &[], false), "a b s");
    assert_eq!(tracked(&[("configmap.r/reload", "a"), ("f/watch", "cm/other")], &[], false), "other");
    let both =
        workload(&kinds::DEPLOYMENT, &[("r/search", "true"), ("w/update-on-config-change", "true")], &[]);
    let without = |list| {
        tracked_by(&policy(&both, &Annotations::new(), false, &Dialect::left_out_by(list).unwrap()), &both)
    };
    assert_eq!([without("none"), without("reloader"), without("wave")], ["", "b", "a b off s"]);
}

#[test]
fn reloaders_settings_count_on_their_own_kinds() {
    let of = |kind, key, value| {
        policy(&workload(kind, &[("r/auto", "true"), (key, value)], &[]), &Annotations::new(), false, &[])
    };
    assert_eq!(of(&kinds::ARGO_ROLLOUT, "r/rollout-strategy", "restart").strategy, Strategy::Evict, "R25");
    assert_eq!(of(&kinds::ARGO_ROLLOUT, "r/rollout-strategy", "Restart").strategy, Strategy::Rollout, "R25");
    assert_eq!(of(&kinds::DEPLOYMENT, "r/rollout-strategy", "restart").strategy, Strategy::Rollout);
    assert_eq!(of(&kinds::DEPLOYMENT, "deployment.r/pause-period", "1.5m").delay.unwrap().as_secs(), 90);
    assert_eq!(of(&kinds::DEPLOYMENT, "deployment.r/pause-period", "1d").problems.len(), 1);
    assert_eq!(of(&kinds::STATEFUL_SET, "deployment.r/pause-period", "1m").delay, None);
    assert!(of(&kinds::JOB, "r/search", "false").expects_rerun, "R24");
    assert!(of(&kinds::DEPLOYMENT, "r/search", "false").auto.contains(&SourceKind::ProviderClass), "R26");
    assert_eq!(
        of(&kinds::DEPLOYMENT, "secretproviderclass.r/reload", "vault").watch[0].to_string(),
        "secretproviderclass/vault",
        "R26"
    );
}

#[test]
fn common_mistakes_are_named() {
    for (name, place, fix) in [
        ("reloader.stakater.com/reload", Place::Workload, "reloader.stakater.com/reload"),
        ("secret.reloader.stakater.com/match", Place::Source, "write reloader.stakater.com/match"),
        ("reloader.stakater.io/auto", Place::Workload, "write reloader.stakater.com/auto"),
        ("reloader.stakater.com/auto", Place::Source, "move it to the workload"),
        ("secrets.exclude.reloader.stakater.com/reload", Place::Template, "move it to the workload"),
        ("wave.pusher.com/update-on-config-change", Place::Template, "move it to the workload"),
    ] {
        let found = lint(&json!({"annotations": {name: "true"}}), Some(place));
        assert!(found.len() == 1 && found[0].contains(fix), "{name}: {found:?}");
    }
    let boolean = workload(&kinds::DEPLOYMENT, &[("secret.r/reload", "true")], &[]);
    assert!(
        policy(&boolean, &Annotations::new(), false, &[]).problems[0]
            .fix
            .contains("secret.reloader.stakater.com/auto")
    );
}

#[test]
fn reloaders_lists_share_one_budget_and_names_count_beyond_it() {
    let list: Vec<_> = (0..255).map(|n| format!("[ab]*a[ab]{{200}}0x{n}")).chain(["other".into()]).collect();
    let list = list.join(",");
    let greedy =
        workload(&kinds::DEPLOYMENT, &[("configmap.r/reload", &list), ("secret.r/reload", &list)], &[]);
    let policy = policy(&greedy, &Annotations::new(), false, &[]);
    assert_eq!(policy.watch.iter().filter(|pattern| pattern.is_wildcard()).count(), 4);
    assert_eq!(tracked_by(&policy, &greedy), "other other");
    assert!(policy.problems.len() == 2 && policy.problems[0].fix.contains("too large"), "{policy:?}");
}

#[test]
fn an_entry_that_no_source_could_be_called_is_a_problem() {
    let long = "a".repeat(100_000);
    for key in ["configmap.r/reload", "w/extra-configmaps"] {
        for entry in ["a\x1b[2J", "\x07", &long] {
            let own = [("w/update-on-config-change", "true"), (key, entry)];
            let policy = policy(&workload(&kinds::DEPLOYMENT, &own, &[]), &Annotations::new(), false, &[]);
            assert_eq!((policy.watch.len(), policy.problems.len()), (0, 1), "{key}");
            let message = policy.problems[0].to_string();
            assert!(message.len() < 500 && !message.contains(char::is_control), "{message}");
        }
    }
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn any_value_of_any_key_gives_a_policy_and_at_most_one_problem(key in 0..100usize, value in "(true|cm|secret|/|a|:|,| |\n|\\*|\\(|é|[0-9]s|-){0,8}") {
        let key = keys().nth(key % keys().count()).unwrap().name;
        let workload = workload(&kinds::DEPLOYMENT, &[(key, &value)], &[]);
        let policy = policy(&workload, &Annotations::new(), false, &[]);
        prop_assert!(policy.problems.len() <= 1 && policy.problems.iter().all(|problem| problem.key == key));
        prop_assert_eq!(policy.opt_in.is_some(), policy.tracks_anything());
    }
}
