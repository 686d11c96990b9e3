//! The stored formats: what is read, what is written, and how large it gets.

use proptest::{
    collection::{btree_set, vec},
    prelude::*,
};
use serde_json::{Value, json};

use std::sync::Arc;

use super::{record::*, *};
use crate::model::{Data, Digest, Digests, KeyFilter, ResourceVersion, Time};

const GOLDEN: &str = include_str!("../../tests/golden/record-v1.json");

#[test]
fn format_1_is_read_whole_and_written_the_same() {
    let stored = Stored::read(Some(GOLDEN), "workload-uid");
    let written: Value = serde_json::from_str(&stored.record().unwrap().encode()).unwrap();
    assert_eq!(written, serde_json::from_str::<Value>(GOLDEN).unwrap());
}

#[test]
fn what_is_not_this_workloads_record_is_told_apart() {
    assert_eq!(Stored::read(Some(GOLDEN), "another"), Stored::Foreign);
    assert!(matches!(Stored::read(Some(r#"{"v":2}"#), "uid"), Stored::NotUnderstood(_)));
    for damaged in ["", "{}", r#"{"v":1,"uid":"uid"}"#, r#"{"v":0}"#, &GOLDEN[..100]] {
        assert_eq!(Stored::read(Some(damaged), "uid"), Stored::Damaged, "{damaged}");
    }
}

fn entries() -> impl Strategy<Value = SourceEntries> {
    let key = || "[-._a-zA-Z0-9]{1,200}";
    let filter = (any::<bool>(), btree_set(key(), 0..3))
        .prop_map(|(only, keys)| if only { KeyFilter::Only(keys) } else { KeyFilter::Except(keys) });
    let entry = (any::<u64>(), filter, btree_set(key(), 0..4), 0..40, any::<bool>()).prop_map(
        |(version, filter, keys, copies, awaited)| {
            let keys = keys.iter().flat_map(|key| (0..copies).map(move |copy| format!("{key}{copy}")));
            let keys: Digests = keys.map(|key| (key.clone(), Digest::of([key]))).collect();
            SourceEntry {
                version: ResourceVersion(version),
                values: Values::Keys { filter, digests: keys.into() },
                awaited,
                checked: None,
            }
        },
    );
    // A pod spec may name anything at all.
    let name = "(configmap|secret)(@[a-z]{1,3})?/[a-z/@\"é\\\\]{0,5}".prop_map(|name| name.parse().unwrap());
    vec((name, entry), 0..4).prop_map(SourceEntries::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..crate::model::seeded() })]

    /// A record that read back as another would be written again for ever.
    #[test]
    fn a_record_reads_back_with_every_source_and_its_sum(sources in entries(), parked in entries()) {
        let record = Record { uid: "uid".into(), sources, parked, ..Record::default() };
        let stored = Stored::read(Some(&record.encode()), "uid");
        let read = stored.record().unwrap();
        let sums = |record: &Record| -> Vec<_> {
            let all = record.sources.iter().chain(&record.parked);
            all.map(|(name, entry)| (name.clone(), entry.version, entry.awaited, entry.values.sum())).collect()
        };
        prop_assert_eq!(sums(read), sums(&record));
        prop_assert!(record.says_the_same_as(read));
        prop_assert_eq!(read.encode(), record.encode());
    }

    #[test]
    fn an_edited_record_is_read_or_refused_without_a_panic(
        at in 0..GOLDEN.len(), cut in 0..12usize, new in "(|0|-1|1e99|99999999999999999999|null|\\[\\]|\\{\\}|\"|,|é)",
    ) {
        let edited = [&GOLDEN[..at], &new, GOLDEN.get(at + cut..).unwrap_or_default()].concat();
        if let Some(record) = Stored::read(Some(&edited), "workload-uid").record() {
            let again = Stored::read(Some(&record.encode()), &record.uid);
            prop_assert_eq!(again.record(), Some(record));
        }
    }
}

#[test]
fn the_largest_record_fits_in_an_annotation() {
    let keys: Digests = (0..50).map(|key| (format!("{key:0253}"), Digest::default())).collect();
    let mut entry = SourceEntry::new(
        ResourceVersion(u64::MAX),
        Values::Keys { filter: KeyFilter::ALL, digests: keys.clone().into() },
    );
    let pem = keys.keys().map(|key| (key.clone(), Some(Time::default()))).collect();
    entry.checked =
        Some(Checked { flawed: keys.keys().cloned().collect(), pem, ..Checked::default() }.shared());
    let name = |source| format!("configmap/{source:0253}").parse().unwrap();
    let sources: SourceEntries = (0..MAX_SOURCES).map(|source| (name(source), entry.clone())).collect();
    let mut record = Record::clone(Stored::read(Some(GOLDEN), "workload-uid").record().unwrap());
    record.pending.as_mut().unwrap().sources = sources.keys().cloned().collect();
    Arc::make_mut(record.restart.as_mut().unwrap()).from = sources.clone();
    record.parked = sources.clone().into_iter().take(MAX_PARKED).collect();
    let data = Data { digests: keys.clone().into(), ..Data::default() };
    let canary_keys = &mut record.canary.as_mut().unwrap().keys;
    for source in sources.keys() {
        canary_keys.insert(source, keys.keys().take(30).map(String::as_str), Some(&data));
    }
    record.unbaked = sources.keys().cloned().collect();
    record.shared = sources.keys().cloned().collect();
    let copied = CopiedValues { id: Digest::default(), sum: Digest::default() };
    let shielded = || sources.keys().take(MAX_SHIELDED_SOURCES).cloned();
    let copies = Copies(shielded().map(|name| (name, copied)).collect());
    let with_shield =
        Stored::read(Some(include_str!("../../tests/golden/record-v1-shield.json")), "workload-uid");
    let mut shield = with_shield.record().unwrap().shield.clone().unwrap();
    shield.revisions = vec![Revision { copies: copies.clone(), ..shield.revisions[0].clone() }; 9];
    shield.good = vec![GoodValues { pod_spec: Digest::default(), copies }; 9];
    shield.enforce_limits();
    record.shield = Some(shield);
    let rejected = shielded().map(|name| (name, Digest::default())).collect();
    record.rolled_back =
        Some(Box::new(RolledBack { sources: rejected, cause: "x".repeat(400), failed: true }));
    record.sources = sources;
    assert!(record.encode().len() < 256 * 1024, "{}", record.encode().len());
}

fn read(record: &Value) -> Stored {
    Stored::read(Some(&record.to_string()), "workload-uid")
}

#[test]
fn fields_added_since_the_first_release_are_pinned() {
    for text in [
        include_str!("../../tests/golden/record-v1-additions.json"),
        include_str!("../../tests/golden/record-v1-stages.json"),
        include_str!("../../tests/golden/record-v1-shield.json"),
        include_str!("../../tests/golden/record-v1-reload.json"),
        include_str!("../../tests/golden/record-v1-history.json"),
    ] {
        let golden: Value = serde_json::from_str(text).unwrap();
        let stored = read(&golden);
        let record = stored.record().unwrap();
        assert!(record.unknown.is_empty());
        assert_eq!(serde_json::from_str::<Value>(&record.encode()).unwrap(), golden);
    }
}

#[test]
fn what_the_checks_found_is_pinned() {
    let golden: Value =
        serde_json::from_str(include_str!("../../tests/golden/record-v1-checked.json")).unwrap();
    let stored = read(&golden);
    let record = stored.record().unwrap();
    assert!(record.unknown.is_empty());
    assert_eq!(serde_json::from_str::<Value>(&record.encode()).unwrap(), golden);
}

#[test]
fn unknown_fields_survive_a_write_unless_their_object_is_gone() {
    let mut later: Value = serde_json::from_str(GOLDEN).unwrap();
    for object in [
        "",
        "/scope",
        "/sources/secret~1db",
        "/pending/earlier/pods",
        "/restart",
        "/restart/failure",
        "/trial",
    ] {
        later.pointer_mut(object).unwrap()["future"] = json!({"nested": [object]});
    }
    let mut record = Record::clone(read(&later).record().unwrap());
    assert_eq!(serde_json::from_str::<Value>(&record.encode()).unwrap(), later);

    record.pending = None;
    record.unknown.forget_within("restart");
    let written: Value = serde_json::from_str(&record.encode()).unwrap();
    assert_eq!([&written["pending"], &written["restart"]["future"]], [&Value::Null; 2]);
    assert_eq!([&written["future"], &written["trial"]], [&later["future"], &later["trial"]]);
}

#[test]
fn a_value_that_is_not_understood_is_no_damage_and_the_canary_still_counts() {
    for (field, stage) in
        [("/trial/stage", CanaryStage::Running), ("/pending/earlier/cause", CanaryStage::Failed)]
    {
        let mut later: Value = serde_json::from_str(GOLDEN).unwrap();
        *later.pointer_mut(field).unwrap() = "future".into();
        let Stored::NotUnderstood(found) = read(&later) else { panic!("{:?}", read(&later)) };
        assert!(found.what.contains("future"), "{}", found.what);
        assert_eq!(found.canary.unwrap().stage, stage);
    }
}

#[test]
fn progress_is_read_whole_with_any_unknown_field_and_written_the_same() {
    let golden: Vec<Value> =
        serde_json::from_str(include_str!("../../tests/golden/progress-v1.json")).unwrap();
    for example in golden {
        let mut later = example.clone();
        later["future"] = 1.into();
        later["task"].as_object_mut().unwrap().values_mut().next().unwrap()["future"] = 2.into();
        for stored in [example, later] {
            let written = Progress::read(&stored.to_string(), "workload-uid").unwrap().encode();
            assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), stored);
            assert_eq!(Progress::read(&written, "another"), None);
        }
    }
}

#[test]
fn a_reload_in_progress_is_pinned_and_is_no_new_task() {
    let text = include_str!("../../tests/golden/progress-v1-reload.json");
    let progress = Progress::read(text, "workload-uid").unwrap();
    assert!(matches!(progress.task, Task::Await { .. }));
    assert_eq!(progress.reload.as_ref().unwrap().cannot_run.as_deref(), Some("there is no such program"));
    assert_eq!(
        serde_json::from_str::<Value>(&progress.encode()).unwrap(),
        serde_json::from_str::<Value>(text).unwrap()
    );
}
