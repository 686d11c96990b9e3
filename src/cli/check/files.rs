//! `freshen check -f`, which reports only what the files themselves show to be wrong.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{ObjectFindings, findings};
use crate::{
    cli::{
        Failure,
        connection::{self, ClusterArgs},
        files::FileEntry,
        output::warn,
    },
    manifest::{self, Entry, RepeatedKey, SourceSet, UNNAMED},
    model::{
        Annotations, KeyFilter, Metadata, Object, Pdb, Place, Scope, SourceId, SourceRef, SourceSettings,
        Time, dialect, text,
        verdict::{Fault, Verdict},
    },
    state::Workload,
    view::MissingInput,
};

pub fn check(objects: &[FileEntry], args: &ClusterArgs) -> Result<Vec<ObjectFindings>, Failure> {
    let kinds = args.kinds()?;
    if objects.is_empty() {
        warn("the files hold no object to check");
    }
    let inventory = Inventory::new(objects, args.namespace().unwrap_or(UNNAMED));

    let now = Time::from(jiff::Timestamp::now());
    let mut faulty = Vec::new();
    for object in objects {
        let entry = &object.entry;
        let mut findings = match entry.workload(&kinds).map_err(|error| object.locate(error))? {
            Some(workload) => inventory.check_workload(&workload, entry),
            None => findings::in_other_object(&entry.value, place_of(entry)),
        };
        findings.extend(invalid_values(entry, now));
        findings.extend(object.repeated_keys.iter().map(describe_repeat));
        if !findings.is_empty() {
            faulty.push(ObjectFindings {
                kind: entry.kind.clone(),
                namespace: entry.namespace.clone(),
                name: entry.name.clone(),
                location: Some(format!("{}:{}", object.file, entry.line)),
                findings,
            });
        }
    }
    Ok(faulty)
}

fn place_of(entry: &Entry) -> Option<Place> {
    if entry.source_id().is_some() {
        Some(Place::Source)
    } else if entry.kind == "Namespace" {
        Some(Place::Namespace)
    } else {
        None
    }
}

/// A file does not show what parsed before, so a value that may be meant not to parse is passed over.
fn invalid_values(entry: &Entry, now: Time) -> Vec<String> {
    let (Some(id), Ok(body)) = (entry.source_id(), entry.source_body()) else { return Vec::new() };
    let Ok(values) = body.plain_values(id.kind) else { return Vec::new() };
    if dialect::source_settings(&body.metadata.annotations).0.without_validation {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (key, verdict) in manifest::value::check_all(&values).iter() {
        let fault = match verdict {
            Verdict::Unparsed(unparsed) if unparsed.may_be_intended => None,
            Verdict::Unparsed(unparsed) => Some(Fault::Unparsed(*unparsed)),
            Verdict::Pem(pem) => pem.mismatch(&KeyFilter::ALL).or(pem.out_of_date(now)),
        };
        if let Some(fault) = fault {
            found.push(format!(
                "key {} {fault}: correct it, or set freshen.dev/validate: \"false\"",
                key.escape_debug()
            ));
        }
    }
    found
}

fn describe_repeat(RepeatedKey { key, annotation, .. }: &RepeatedKey) -> String {
    if key == annotation {
        format!("{key} is given twice, and only the last counts: join the values with commas")
    } else {
        format!("{key} is given twice, and only the last counts, so {annotation} is lost: merge the two")
    }
}

/// What the files hold that a workload in them depends on.
struct Inventory<'a> {
    /// This is `--namespace`, or [`UNNAMED`] without that flag.
    default_namespace: &'a str,
    sources: SourceSet<Source<'a>>,
    budgets_by_namespace: BTreeMap<&'a str, Vec<Pdb>>,
}

struct Source<'a> {
    /// This is `None` if Kubernetes adds keys of its own, as it does to a service account's token.
    keys: Option<BTreeSet<&'a str>>,
    settings: SourceSettings,
}

impl<'a> Source<'a> {
    fn of(entry: &'a Entry) -> Source<'a> {
        let annotations = Metadata::deserialize(&entry.value["metadata"]).unwrap_or_default().annotations;
        let (settings, _) = dialect::source_settings(&annotations);
        if entry.value["type"] == "kubernetes.io/service-account-token" {
            return Source { keys: None, settings };
        }
        let maps = ["data", "binaryData", "stringData"]
            .into_iter()
            .filter_map(|field| entry.value[field].as_object());
        Source { keys: Some(maps.flat_map(|map| map.keys()).map(String::as_str).collect()), settings }
    }
}

impl<'a> Inventory<'a> {
    fn new(objects: &'a [FileEntry], default_namespace: &'a str) -> Inventory<'a> {
        let mut inventory = Inventory {
            default_namespace,
            sources: SourceSet::default(),
            budgets_by_namespace: BTreeMap::new(),
        };
        for FileEntry { entry, .. } in objects {
            if let Some(id) = entry.source_id() {
                let id = SourceId { namespace: inventory.namespace_of(entry).into(), ..id };
                inventory.sources.insert(id, Source::of(entry));
            } else if entry.kind == "PodDisruptionBudget"
                && let Ok(budget) = Object::deserialize(&entry.value)
            {
                inventory.budgets_by_namespace.entry(&entry.namespace).or_default().push(Pdb::from(&budget));
            }
        }
        inventory
    }

    /// Unlike `entry.namespace`, this does not guess that an object which names none is for `default`.
    fn namespace_of(&self, entry: &'a Entry) -> &'a str {
        match text(&entry.value["metadata"]["namespace"]) {
            "" => self.default_namespace,
            named => named,
        }
    }

    fn check_workload(&self, workload: &Workload, entry: &'a Entry) -> Vec<String> {
        let mut found = findings::in_workload(workload, &entry.value);
        if Scope::default().policy(workload, &Annotations::new()).surge_on_drain == Some(true) {
            let budgets = self.budgets_by_namespace.get(&*entry.namespace).map_or(&[][..], Vec::as_slice);
            found.extend(findings::useless_surge(
                workload,
                &findings::pod_labels(workload, &entry.value),
                budgets,
            ));
        }
        found.extend(self.missing_inputs(workload, self.namespace_of(entry)));
        found
    }

    /// The required sources and keys that cannot be there. A source that is merely not in the files may be in the cluster.
    fn missing_inputs(&self, workload: &Workload, namespace: &str) -> Vec<String> {
        let find = |name: &SourceRef| match self.sources.candidates(&name.resolve(namespace))[..] {
            [only] => Some(only),
            _ => None,
        };
        // Files cannot show whether a Namespace or `--all` opts a workload in, so each counts unless it opts out.
        let policy = dialect::policy(workload, &Annotations::new(), true, &[]);
        let settings = |name: &SourceRef| find(name).map(|source| source.settings).unwrap_or_default();
        let tracked = policy.key_filters(&workload.references, std::iter::empty, settings);

        let mut found = Vec::new();
        for reference in workload.references.iter() {
            let name = &reference.source;
            let is_ignored = tracked.get(name).is_none_or(|keys| *keys == KeyFilter::NONE);
            if is_ignored || reference.is_optional() {
                continue;
            }
            if let Err(rule) = connection::name(&name.name) {
                found.push(format!("{name} cannot exist, so new pods cannot start: {rule}"));
            } else if let Some(Source { keys: Some(keys), .. }) = find(name) {
                let required = reference.required_keys().into_iter();
                let lacking: Vec<_> = required.filter(|key| !keys.contains(key)).map(str::to_owned).collect();
                if !lacking.is_empty() {
                    found.push(findings::missing_input(&MissingInput::Keys(name, &lacking)));
                }
            }
        }
        found
    }
}
