//! Stamps each workload in a manifest stream with a checksum of the sources that it reads there.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    manifest::{self, Entry, Error, Stamp},
    model::{
        Annotations, Digest, Digests, KeyFilter, Kinds, Metadata, PauseReason, PodReplacement, SourceId,
        SourceKind, SourceSettings, annotation, dialect,
    },
    state::Workload,
};

pub struct PostRenderer<'a> {
    pub kinds: &'a Kinds,
    /// For objects that name none. Empty if it is not known.
    pub namespace: &'a str,
    pub key: Option<&'a [u8]>,
}

pub struct Rendered {
    pub stream: String,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Namespace {
    annotations: Annotations,
    sources: BTreeMap<(SourceKind, String), (Digests, SourceSettings)>,
}

impl PostRenderer<'_> {
    pub fn render(&self, stream: &str) -> Result<Rendered, Error> {
        let (mut namespaces, mut documents) = (BTreeMap::new(), Vec::new());
        for document in manifest::documents(stream) {
            let document = document?;
            let (text, line, mut workloads) = (document.text, document.line, Vec::new());
            // Helm 3 keeps hooks from a post-renderer and Helm 4 does not, and both must come to the same.
            for entry in
                manifest::entries(document, self.namespace)?.into_iter().filter(|entry| !is_hook(entry))
            {
                self.note(&entry, &mut namespaces)?;
                let workload = entry
                    .workload(self.kinds)?
                    .filter(|workload| workload.rollout.replacement.has_lasting_pods());
                workloads.extend(workload.map(|workload| (entry.items, workload)));
            }
            documents.push((text, line, workloads));
        }

        let mut rendered = Rendered { stream: String::with_capacity(stream.len()), warnings: Vec::new() };
        for (text, line, workloads) in documents {
            let stamps = workloads.into_iter().filter_map(|(items, workload)| {
                let value = checksum(&workload, &namespaces, &mut rendered.warnings)?.to_string();
                rendered.warnings.extend(futility(&workload).map(|why| format!("{}: {why}", workload.id)));
                let path = [
                    &["spec"],
                    workload.id.kind.template,
                    &["metadata", "annotations", annotation::RENDERED_CHECKSUM],
                ]
                .concat();
                Some(Stamp { items, path, value })
            });
            let stamps: Vec<_> = stamps.collect();
            rendered.stream += &manifest::stamp(text, &stamps).map_err(|message| Error { line, message })?;
        }
        Ok(rendered)
    }

    fn note(&self, entry: &Entry, namespaces: &mut BTreeMap<String, Namespace>) -> Result<(), Error> {
        if let Some(SourceId { kind, namespace, name }) = entry.source_id() {
            let body = entry.source_body()?;
            let digests = body.digests(kind, self.key).map_err(|cause| entry.error(cause))?;
            namespaces
                .entry(namespace)
                .or_default()
                .sources
                .insert((kind, name), (digests, dialect::marks(&body.metadata.annotations).0));
        } else if entry.kind == "Namespace" {
            let metadata = Metadata::deserialize(&entry.value["metadata"]).unwrap_or_default();
            namespaces.entry(entry.name.clone()).or_default().annotations = metadata.annotations;
        }
        Ok(())
    }
}

fn is_hook(entry: &Entry) -> bool {
    entry.value["metadata"]["annotations"].get("helm.sh/hook").is_some()
}

/// Why a changed stamp will not restart its pods.
fn futility(workload: &Workload) -> Option<&'static str> {
    let rollout = workload.rollout;
    match (rollout.replacement, rollout.pause) {
        (_, Some(PauseReason::Pinned)) => {
            Some("it names its revision, so change that name along with its sources")
        }
        (PodReplacement::Template | PodReplacement::Instantiate, _) => None,
        _ => Some("a new template does not restart its pods; run freshen restart --release after an upgrade"),
    }
}

/// None if the workload has opted out, or reads no source of the stream.
fn checksum(
    workload: &Workload,
    namespaces: &BTreeMap<String, Namespace>,
    warnings: &mut Vec<String>,
) -> Option<Digest> {
    let (id, empty) = (&workload.id, Namespace::default());
    let here = namespaces.get(&id.namespace).unwrap_or(&empty);
    let policy = dialect::policy(workload, &here.annotations, true, &[]);
    warnings.extend(policy.problems.iter().map(|problem| format!("{id}: {problem}")));
    if policy.auto.is_empty() {
        return None;
    }
    let find =
        |namespace: &str, kind, name: &str| namespaces.get(namespace)?.sources.get(&(kind, name.to_owned()));
    let existing = || here.sources.keys().map(|(kind, name)| (*kind, name.as_str()));
    let views = policy.views(&workload.references, existing, |source| {
        find(&id.namespace, source.kind, &source.name).map(|found| found.1).unwrap_or_default()
    });
    let sums = views.iter().filter(|(_, view)| **view != KeyFilter::NONE).filter_map(|(source, view)| {
        let SourceId { kind, namespace, name } = source.resolve(&id.namespace);
        let Some((digests, _)) = find(&namespace, kind, &name) else {
            let mut others = namespaces.keys().filter(|other| other.is_empty() != namespace.is_empty());
            if (namespaces.contains_key("") || namespace.is_empty()) && others.any(|other| find(other, kind, &name).is_some()) {
                warnings.push(format!("{id}: {source} does not count, as only one of the two names a namespace; give --namespace"));
            }
            return None;
        };
        Some((source.to_string(), Digest::sum(digests.iter().filter(|(key, _)| view.covers(key)).map(|(key, digest)| (key, *digest)))))
    });
    Some(sums.collect::<Vec<_>>()).filter(|sums| !sums.is_empty()).map(Digest::sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  template:\n    spec:\n      containers:\n      \
        - env: [{valueFrom: {secretKeyRef: {name: db, key: a}}}]\n";

    fn stamp(secret: &str, workload: &str, key: Option<&[u8]>) -> Option<String> {
        let stream = format!("{workload}---\n{{apiVersion: v1, kind: Secret, {secret}}}\n");
        let rendered =
            PostRenderer { kinds: &Kinds::default(), namespace: "here", key }.render(&stream).unwrap().stream;
        rendered.split_once("rendered-checksum: \"").map(|(_, rest)| rest[..16].to_owned())
    }

    /// A different value would roll every workload at the next upgrade of its chart.
    #[test]
    fn the_checksum_is_pinned_and_follows_visible_values_alone() {
        let plain = stamp("metadata: {name: db}, stringData: {a: x}", WEB, None);
        assert_eq!(plain.as_deref(), Some("9399340c621ffeb9"));
        assert_eq!(
            stamp(
                "metadata: {name: db, namespace: here, labels: {chart: v2}}, data: {a: eA==, b: eA==}",
                WEB,
                None
            ),
            plain
        );
        assert_ne!(stamp("metadata: {name: db}, stringData: {a: z}", WEB, None), plain);
        assert_ne!(stamp("metadata: {name: db}, stringData: {a: x}", WEB, Some(b"key")), plain);
    }

    #[test]
    fn a_stamp_that_restarts_nothing_comes_with_a_warning() {
        let warnings = |workload: &str| {
            let stream = format!("{workload}---\n{{apiVersion: v1, kind: Secret, metadata: {{name: db}}}}\n");
            PostRenderer { kinds: &Kinds::default(), namespace: "", key: None }
                .render(&stream)
                .unwrap()
                .warnings
        };
        assert_eq!(warnings(WEB), [""; 0]);
        let controller = WEB.replace("apps/v1\nkind: Deployment", "v1\nkind: ReplicationController");
        assert!(warnings(&controller)[0].contains("freshen restart --release"));
    }

    #[test]
    fn what_has_opted_out_or_runs_once_passes_through() {
        let annotated = |annotation: &str| {
            WEB.replace("{name: web}", &format!("{{name: web, annotations: {{{annotation}}}}}"))
        };
        for workload in [
            annotated("freshen.dev/auto: 'false'"),
            annotated("freshen.dev/ignore: 'secret/db:a'"),
            annotated("helm.sh/hook: test"),
            WEB.replace("apps/v1\nkind: Deployment", "batch/v1\nkind: Job"),
        ] {
            assert_eq!(
                stamp("metadata: {name: db}, stringData: {a: x}", &workload, None),
                None,
                "{workload}"
            );
        }
        for metadata in [
            "namespace: there",
            "annotations: {freshen.dev/ignore: true}",
            "annotations: {helm.sh/hook: pre-install}",
        ] {
            assert_eq!(
                stamp(&format!("metadata: {{name: db, {metadata}}}, stringData: {{a: x}}"), WEB, None),
                None,
                "{metadata}"
            );
        }
    }
}
