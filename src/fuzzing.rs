//! The entry points of the targets in `fuzz/`, one for each reader of untrusted text.
//!
//! Each panics if the reader does, or if its result breaks a rule that the rest of freshen relies on.
//! The tests below run the seeds through them, so that they keep compiling and stay true.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    helm::PostRenderer,
    manifest,
    model::{
        Kinds, MaintenanceWindows, Object, Place, Scope, SourceKind, Time, annotation, dialect, kinds,
        parse_duration, show_duration,
        verdict::{Unparsed, Verdict},
    },
    state::{Progress, Workload},
};

/// The UID that the seeds' records name.
const UID: &str = "workload-uid";

/// Reads `KEY=VALUE` lines as the annotations of a workload, its template, its Namespace and a source.
pub fn annotations(text: &str) {
    let annotations: Value = text.lines().filter_map(|line| line.split_once('=')).collect();
    let metadata = json!({"namespace": "shop", "uid": UID, "annotations": annotations});
    let pod_spec = json!({"containers": [{"envFrom": [{"configMapRef": {"name": "app"}}]}]});
    let object =
        object(json!({"metadata": metadata, "spec": {"template": {"metadata": metadata, "spec": pod_spec}}}));
    let workload = Workload::reduce(&kinds::DEPLOYMENT, &object);

    let policy = Scope::default().policy(&workload, &object.metadata.annotations);
    let (settings, source_problems) = dialect::source_settings(&object.metadata.annotations);
    let longest_name = "a".repeat(253);
    let existing =
        || [(SourceKind::ConfigMap, "app-config"), (SourceKind::Secret, &*longest_name)].into_iter();
    for source in policy.key_filters(&workload.references, existing, |_| settings).keys() {
        assert_printable(&source.to_string());
    }
    for pattern in &policy.watch {
        assert_printable(&pattern.to_string());
    }
    for problem in policy.problems.iter().chain(&source_problems) {
        assert_printable(&problem.to_string());
    }
    for finding in dialect::lint(&metadata, Some(Place::Workload)) {
        assert_printable(&finding);
    }
    for duration in policy.settle.into_iter().chain(policy.delay) {
        assert_eq!(parse_duration(&show_duration(duration)), Ok(duration));
    }
}

/// Reads maintenance windows, and asks when they open, `minutes` after 1970 began.
pub fn window(text: &str, minutes: u32) {
    let windows = match text.parse::<MaintenanceWindows>() {
        Ok(windows) => windows,
        Err(message) => return assert_printable(&message),
    };
    assert_printable(&windows.to_string());
    const MINUTES_IN_200_YEARS: u32 = 200 * 365 * 24 * 60;
    let now = Time::default() + Duration::from_mins((minutes % MINUTES_IN_200_YEARS).into());
    let opens = windows.next_open(now).expect("every window opens");
    assert!(opens >= now);
    assert_eq!(windows.next_open(opens), Some(opens));
}

/// Reads a record. What freshen would write back must be read as the same record.
pub fn record(text: &str) {
    let read = |text: &str| workload_with(annotation::RECORD, text).record.record().cloned();
    let Some(record) = read(text) else { return };
    let encoded = record.encode();
    assert_eq!(read(&encoded).map(|again| again.encode()), Some(encoded));
}

/// Reads a restart's progress. What freshen would write back must be read as the same progress.
pub fn progress(text: &str) {
    let Some(progress) = workload_with(annotation::PROGRESS, text).progress else { return };
    let encoded = progress.encode();
    assert_eq!(Progress::read(&encoded, UID).map(|again| again.encode()), Some(encoded));
}

/// Reads a stream of manifests, as `check -f` and the post-renderer do.
pub fn manifests(text: &str) {
    for document in manifest::documents(text).flatten() {
        manifest::repeated_keys(document.text);
    }
    let renderer = PostRenderer { kinds: &Kinds::default(), namespace: "shop", key: None };
    let Ok(once) = renderer.render(text) else { return };
    // Stamping must leave a stream that can be read, and that has the same checksums.
    let twice = renderer.render(&once.stream).expect("the stamped stream can be read");
    assert_eq!(once.stream, twice.stream);
}

/// Checks `value` under a key of each format, and as both halves of a certificate's pair.
pub fn values(value: &[u8]) {
    let keys = ["a.json", "a.yaml", "a.toml", "a.xml", "tls.crt", "tls.key"];
    let values = keys.into_iter().map(|key| (key, value.into())).collect();
    let verdicts = manifest::value::check_all(&values);
    // The operator and the commands must come to the same result.
    assert_eq!(verdicts, manifest::value::check_all(&values));
    for (_, verdict) in verdicts.iter() {
        if let Verdict::Unparsed(Unparsed { line: Some(line), .. }) = verdict {
            assert!((1..=value.len() + 2).contains(line), "{line}");
        }
    }
}

fn object(json: Value) -> Object {
    serde_json::from_value(json).expect("any annotations make an object")
}

fn workload_with(key: &str, value: &str) -> Workload {
    Workload::reduce(
        &kinds::DEPLOYMENT,
        &object(json!({"metadata": {"uid": UID, "annotations": {key: value}}})),
    )
}

/// Text that reaches a log or an Event is short, and has no control characters.
fn assert_printable(message: &str) {
    assert!(message.len() <= 4096 && !message.contains(char::is_control), "{message:?}");
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn run_seeds(target: &str, run: fn(&str)) {
        let folder = format!("{}/fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"));
        let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!seeds.is_empty(), "{target}");
        for seed in seeds {
            println!("{}", seed.display());
            run(&fs::read_to_string(seed).unwrap());
        }
    }

    #[test]
    fn every_seed_passes_its_target() {
        run_seeds("annotations", annotations);
        run_seeds("window", |text| window(text, 29_000_000));
        run_seeds("record", record);
        run_seeds("progress", progress);
        run_seeds("manifests", manifests);
        run_seeds("values", |text| values(text.as_bytes()));
    }
}
