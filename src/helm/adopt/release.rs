//! The records that Helm keeps of a release, read by their labels alone.

use kube::api::Preconditions;
use serde_json::{Value, json};

use super::{Failure, Findings, Mode, Request, ownership::HELM};
use crate::{
    cluster::{Cluster, Collection, Error},
    model::{helm, text},
};

/// This label marks a record as an adoption's. Its value is the revision, because later revisions inherit labels.
const ADOPTION_LABEL: &str = "freshen.dev/adoption";

/// One revision of a release.
pub struct Record {
    name: String,
    /// These hold for as long as nobody has written the record since it was read.
    preconditions: Preconditions,
    pub revision: u32,
    status: String,
    is_adoption: bool,
}

impl Record {
    fn from_metadata(metadata: &Value) -> Record {
        let labels = &metadata["labels"];
        let field = |name: &str| Some(text(&metadata[name]).to_owned());
        Record {
            name: text(&metadata["name"]).into(),
            preconditions: Preconditions { uid: field("uid"), resource_version: field("resourceVersion") },
            revision: text(&labels["version"]).parse().unwrap_or_default(),
            status: text(&labels["status"]).into(),
            is_adoption: labels[ADOPTION_LABEL] == labels["version"],
        }
    }
}

pub struct History {
    storage: Collection,
    /// The oldest comes first.
    records: Vec<Record>,
    /// The record that an adoption left pending when it was killed. It is not among `records`.
    pub abandoned: Option<Record>,
}

impl History {
    pub fn empty(namespace: &str) -> Result<History, Failure> {
        let storage = match std::env::var("HELM_DRIVER").unwrap_or_default().as_str() {
            "" | "secret" | "secrets" => Collection::new("", "v1", "Secret", "secrets"),
            "configmap" | "configmaps" => Collection::new("", "v1", "ConfigMap", "configmaps"),
            other => return Err(format!("HELM_DRIVER is {other}; use secret or configmap").into()),
        };
        Ok(History { storage: storage.within(namespace), records: Vec::new(), abandoned: None })
    }

    pub async fn read(&mut self, cluster: &Cluster, release: &str) -> Result<(), Error> {
        let stored = self.storage.clone().labelled(&*format!("owner=helm,name={release}"));
        cluster
            .list_metadata(&stored, |object: Value| {
                self.records.push(Record::from_metadata(&object["metadata"]))
            })
            .await?;
        self.records.sort_by_key(|record| record.revision);
        self.abandoned = self.records.pop_if(|last| last.is_adoption && last.status.starts_with("pending"));
        Ok(())
    }

    /// The revision that Helm would upgrade from.
    pub fn current(&self) -> Option<&Record> {
        self.records.iter().rfind(|record| record.status == "deployed").or(self.records.last())
    }

    pub fn is_deployed(&self) -> bool {
        self.records.last().is_some_and(|last| last.status == "deployed")
    }

    pub fn next_revision(&self) -> u32 {
        self.records.last().map_or(1, |last| last.revision.saturating_add(1))
    }

    pub fn label_flag(&self) -> String {
        format!("--labels={ADOPTION_LABEL}={}", self.next_revision())
    }

    /// `is_finished` says that the release already is what the request asks for.
    pub fn check_state(&self, request: &Request, is_finished: bool) -> Result<(), String> {
        let release = &request.release;
        let is_into = request.mode == Mode::Into;
        let Some(last) = self.records.last() else {
            if is_into {
                return Err(format!("there is no release {release} in this namespace; --name makes one"));
            }
            return Ok(());
        };
        let status = &last.status;
        if status != "deployed" && status != "failed" {
            return Err(format!(
                "release {release} is {status}, and not through an adoption; see helm history {release}"
            ));
        }
        let is_retry = last.is_adoption && status == "failed";
        if is_into || is_finished || is_retry {
            return Ok(());
        }
        Err(format!("release {release} exists; add to it with --into, or choose another --name"))
    }

    pub async fn check_rights(&self, cluster: &Cluster, findings: &mut Findings) {
        let storage = &self.storage;
        let mut verbs = vec!["create", "update"];
        if self.abandoned.is_some() {
            verbs.push("delete");
        }
        for verb in verbs {
            if findings.ok_or_record(cluster.may(verb, storage).await) == Some(false) {
                findings
                    .problems
                    .push(format!("cannot {verb} {storage}, where Helm keeps releases; grant that right"));
            }
        }
    }

    /// A quota on Secrets, or an admission policy, would refuse Helm's record only after the objects were marked
    /// as Helm's. So an empty record is tried in a server-side dry run.
    pub async fn check_admission(&self, cluster: &Cluster, release: &str, findings: &mut Findings) {
        // The dry run is an apply, and so needs the right to patch, which Helm itself does not.
        for verb in ["create", "patch"] {
            if cluster.may(verb, &self.storage).await != Ok(true) {
                return;
            }
        }
        let revision = self.next_revision().to_string();
        let name = format!("sh.helm.release.v1.{release}.v{revision}");
        let labels =
            json!({"owner": "helm", "name": release, "version": revision, "status": "pending-install"});
        let kind = &self.storage.resource.kind;
        let mut record =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}});
        if kind == "Secret" {
            record["type"] = helm::RELEASE_TYPE.into();
        }
        let cause = match cluster.dry_run_apply(&self.storage, &name, HELM, &record).await {
            Ok(_) => return,
            Err(Error::Refused { message, .. }) => message,
            Err(other) => other.to_string(),
        };
        findings.problems.push(format!("Helm could not store the release: {cause}"));
    }

    /// This is the one deletion that adoption makes. It fails if Helm has gone on with the record meanwhile.
    pub async fn delete_abandoned(&self, cluster: &Cluster) -> Result<(), Error> {
        let Some(record) = &self.abandoned else { return Ok(()) };
        cluster.delete(&self.storage, &record.name, record.preconditions.clone()).await
    }
}
