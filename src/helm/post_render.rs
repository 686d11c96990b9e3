//! Stamps each workload in a manifest stream with a checksum of the sources that it reads there.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    manifest::{self, Entry, Error, SourceSet, Stamp},
    model::{
        Annotations, Digest, Digests, KeyFilter, Kinds, Metadata, PauseReason, PodReplacement, SourceRef,
        SourceSettings, annotation, dialect,
    },
    state::Workload,
};

pub struct PostRenderer<'a> {
    pub kinds: &'a Kinds,
    /// The namespace of objects that name none, or [`manifest::UNNAMED`]. Helm does not tell a post-renderer.
    pub namespace: &'a str,
    /// With a key, the checksum is an HMAC.
    pub key: Option<&'a [u8]>,
}

pub struct Rendered {
    pub stream: String,
    pub warnings: Vec<String>,
}

/// What the stream holds that bears on a workload's checksum.
#[derive(Default)]
struct Inventory {
    sources: SourceSet<Source>,
    namespace_annotations: BTreeMap<String, Annotations>,
}

struct Source {
    digests: Digests,
    settings: SourceSettings,
}

/// A document that waits for its stamps, since its sources may come later in the stream.
struct PendingDocument<'a> {
    text: &'a str,
    line: usize,
    /// Each workload, after its place within the document.
    workloads: Vec<(Vec<usize>, Workload)>,
}

impl PostRenderer<'_> {
    pub fn render(&self, stream: &str) -> Result<Rendered, Error> {
        let mut inventory = Inventory::default();
        let documents = self.read(stream, &mut inventory)?;

        let mut rendered = Rendered { stream: String::with_capacity(stream.len()), warnings: Vec::new() };
        for PendingDocument { text, line, workloads } in documents {
            let mut stamps = Vec::new();
            for (items, workload) in workloads {
                let Some(checksum) = inventory.checksum(&workload, &mut rendered.warnings) else { continue };
                if let Some(reason) = why_no_pod_restarts(&workload) {
                    rendered.warnings.push(format!("{}: {reason}", workload.id));
                }
                let in_template = ["metadata", "annotations", annotation::RENDERED_CHECKSUM];
                let path = [&["spec"], workload.id.kind.template, &in_template].concat();
                stamps.push(Stamp { items, path, value: checksum.to_string() });
            }
            rendered.stream += &manifest::stamp(text, &stamps).map_err(|message| Error { line, message })?;
        }
        Ok(rendered)
    }

    fn read<'a>(
        &self,
        stream: &'a str,
        inventory: &mut Inventory,
    ) -> Result<Vec<PendingDocument<'a>>, Error> {
        let mut documents = Vec::new();
        let mut object_count = 0;
        for document in manifest::documents(stream) {
            let document = document?;
            let mut pending =
                PendingDocument { text: document.text, line: document.line, workloads: Vec::new() };
            for entry in manifest::entries(document, self.namespace)? {
                object_count += 1;
                manifest::check_object_count(object_count, entry.line)?;
                // Helm 3 keeps hooks from a post-renderer and Helm 4 does not, but both must get the same checksum.
                if is_hook(&entry) {
                    continue;
                }
                inventory.add(&entry, self.key)?;
                if let Some(workload) = entry.workload(self.kinds)?
                    && workload.rollout.replacement.has_lasting_pods()
                {
                    pending.workloads.push((entry.items, workload));
                }
            }
            documents.push(pending);
        }
        Ok(documents)
    }
}

impl Inventory {
    fn add(&mut self, entry: &Entry, key: Option<&[u8]>) -> Result<(), Error> {
        if let Some(id) = entry.source_id() {
            let body = entry.source_body()?;
            let digests = body.digests(id.kind, key).map_err(|cause| entry.error(cause))?;
            let (settings, _) = dialect::source_settings(&body.metadata.annotations);
            self.sources.insert(id, Source { digests, settings });
        } else if entry.kind == "Namespace" {
            let metadata = Metadata::deserialize(&entry.value["metadata"]).unwrap_or_default();
            self.namespace_annotations.insert(entry.name.clone(), metadata.annotations);
        }
        Ok(())
    }

    /// Returns `None` if the workload has opted out, or reads no source of the stream.
    fn checksum(&self, workload: &Workload, warnings: &mut Vec<String>) -> Option<Digest> {
        let id = &workload.id;
        let inherited = self.namespace_annotations.get(&id.namespace).cloned().unwrap_or_default();
        // Whoever uses the post-renderer has opted in, so workloads are tracked by default.
        let policy = dialect::policy(workload, &inherited, true, &[]);
        warnings.extend(policy.problems.iter().map(|problem| format!("{id}: {problem}")));
        if policy.auto.is_empty() {
            return None;
        }

        let candidates = |source: &SourceRef| self.sources.candidates(&source.resolve(&id.namespace));
        let settings = |source: &SourceRef| match candidates(source)[..] {
            [only] => only.settings,
            _ => SourceSettings::default(),
        };
        let mut sums = Vec::new();
        for (source, filter) in
            policy.key_filters(&workload.references, || self.sources.names_in(&id.namespace), settings)
        {
            if filter == KeyFilter::NONE {
                continue;
            }
            // An extra restart is better than a stale pod, so every source that may be the one counts.
            let candidates = candidates(&source);
            if candidates.len() > 1 {
                warnings.push(format!(
                    "{id} names no namespace and {source} is in several, so a change to any restarts it; give --namespace"
                ));
            }
            for candidate in candidates {
                let visible = candidate.digests.iter().filter(|(key, _)| filter.covers(key));
                sums.push((source.to_string(), Digest::sum(visible.map(|(key, digest)| (key, *digest)))));
            }
        }
        if sums.is_empty() { None } else { Some(Digest::sum(sums)) }
    }
}

fn is_hook(entry: &Entry) -> bool {
    entry.value["metadata"]["annotations"].get("helm.sh/hook").is_some()
}

/// Returns `None` if a changed stamp restarts the workload's pods, as it is meant to.
fn why_no_pod_restarts(workload: &Workload) -> Option<&'static str> {
    if workload.rollout.pause == Some(PauseReason::Pinned) {
        return Some("it names its revision, so change that name along with its sources");
    }
    if matches!(workload.rollout.replacement, PodReplacement::Template | PodReplacement::Instantiate) {
        return None;
    }
    Some("a new template does not restart its pods; run freshen restart --release after an upgrade")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::UNNAMED;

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

    fn render_without_namespace(workload: &str, secret_namespaces: &[(&str, &str)]) -> Rendered {
        let mut stream = workload.to_owned();
        for (namespace, value) in secret_namespaces {
            let metadata = format!("{{name: db, namespace: '{namespace}'}}");
            stream += &format!(
                "---\n{{apiVersion: v1, kind: Secret, metadata: {metadata}, stringData: {{a: {value}}}}}\n"
            );
        }
        PostRenderer { kinds: &Kinds::default(), namespace: UNNAMED, key: None }.render(&stream).unwrap()
    }

    #[test]
    fn where_only_some_objects_name_the_namespace_the_stamp_is_that_of_the_flag() {
        let in_shop = WEB.replace("{name: web}", "{name: web, namespace: shop}");
        for (workload, secrets) in [
            (WEB, &[("shop", "x")][..]),
            (WEB, &[("", "x"), ("other", "z")]),
            (&in_shop, &[("", "x")]),
            (&in_shop, &[("", "x"), ("other", "z")]),
        ] {
            let rendered = render_without_namespace(workload, secrets);
            assert!(rendered.stream.contains("9399340c621ffeb9"), "{}", rendered.stream);
            assert_eq!(rendered.warnings, [""; 0]);
        }
        assert!(!render_without_namespace(&in_shop, &[("other", "x")]).stream.contains("rendered-checksum"));
    }

    #[test]
    fn where_several_namespaces_have_the_source_each_counts_and_it_warns() {
        let render = |first, second| render_without_namespace(WEB, &[("a", first), ("b", second)]);
        let checksum =
            |rendered: Rendered| rendered.stream.split_once("checksum: ").unwrap().1[..18].to_owned();
        assert!(render("p", "q").warnings[0].contains("give --namespace"));
        assert_ne!(checksum(render("p", "q")), checksum(render("r", "q")));
        assert_ne!(checksum(render("p", "q")), checksum(render("p", "r")));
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
