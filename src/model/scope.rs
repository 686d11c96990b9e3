//! The operator's flags that bear on what is tracked. A record keeps them, so that the command line
//! comes to the same policy without knowing how the operator was started.

use serde::{Deserialize, Serialize};

use super::{
    Annotations, Policy, SourceKind, WorkloadObject,
    dialect::{self, Dialect},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// Track workloads that have not opted in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// The one kind of source that is tracked, if not both. SecretProviderClasses go with Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<SourceKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<Dialect>,
}

impl Scope {
    pub fn is_default(&self) -> bool {
        *self == Scope::default()
    }

    pub fn covers(&self, kind: SourceKind) -> bool {
        self.only.is_none_or(|only| (only == SourceKind::ConfigMap) == (kind == SourceKind::ConfigMap))
    }

    pub fn policy(&self, workload: &WorkloadObject, namespace: &Annotations) -> Policy {
        let by_default = self.all && workload.id.namespace != "kube-system" && !workload.is_freshen;
        self.apply(workload, namespace, by_default)
    }

    /// The policy of a workload that is known to be tracked, whatever opted it in.
    pub fn policy_of_tracked(&self, workload: &WorkloadObject, namespace: &Annotations) -> Policy {
        let policy = self.policy(workload, namespace);
        if policy.opt_in.is_some() {
            return policy;
        }
        Policy { scope: self.clone(), ..self.apply(workload, namespace, true) }
    }

    fn apply(&self, workload: &WorkloadObject, namespace: &Annotations, by_default: bool) -> Policy {
        let mut policy = dialect::policy(workload, namespace, by_default, &self.without);
        policy.marked.retain(|kind| self.covers(*kind));
        policy.auto.retain(|kind| self.covers(*kind));
        policy.watch.retain(|pattern| self.covers(pattern.kind()));
        // Where `all` makes no difference it is not noted, so that setting it rewrites no record.
        Policy { scope: Scope { all: policy.scope.all, ..self.clone() }, ..policy }
    }
}
