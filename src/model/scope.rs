//! The operator's flags that decide what is tracked. Each record stores them, so that a command
//! arrives at the same policy without knowing how the operator was started.

use serde::{Deserialize, Serialize};

use super::{
    Annotations, Policy, SourceKind, WorkloadObject,
    dialect::{self, Dialect},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// `--all`: track workloads that have not opted in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// The one kind of source that is tracked, if not both. SecretProviderClasses go with Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<SourceKind>,
    /// The dialects whose annotations are not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<Dialect>,
}

impl Scope {
    pub fn is_default(&self) -> bool {
        *self == Scope::default()
    }

    /// Whether sources of this kind can be tracked.
    pub fn covers(&self, kind: SourceKind) -> bool {
        match self.only {
            None => true,
            Some(SourceKind::ConfigMap) => kind == SourceKind::ConfigMap,
            Some(SourceKind::Secret | SourceKind::ProviderClass) => kind != SourceKind::ConfigMap,
        }
    }

    /// The policy of a workload, given the annotations of its Namespace.
    pub fn policy(&self, workload: &WorkloadObject, namespace: &Annotations) -> Policy {
        let is_exempt_from_all = workload.id.namespace == "kube-system" || workload.is_freshen;
        self.restrict(dialect::policy(workload, namespace, self.all && !is_exempt_from_all, &self.without))
    }

    /// The policy of a workload that is known to be tracked, even if its opt-in cannot be seen, as
    /// when it is on a Namespace that the caller may not read.
    pub fn policy_of_tracked(&self, workload: &WorkloadObject, namespace: &Annotations) -> Policy {
        let policy = self.policy(workload, namespace);
        if policy.opt_in.is_some() {
            return policy;
        }
        let tracked = self.restrict(dialect::policy(workload, namespace, true, &self.without));
        Policy { scope: self.clone(), ..tracked }
    }

    /// Drops the kinds of source that are out of scope, and notes the scope in the policy.
    fn restrict(&self, mut policy: Policy) -> Policy {
        policy.marked.retain(|kind| self.covers(*kind));
        policy.auto.retain(|kind| self.covers(*kind));
        policy.watch.retain(|pattern| self.covers(pattern.kind()));
        // `all` is noted only where it made a difference, so that turning it on rewrites no other record.
        policy.scope = Scope { all: policy.scope.all, ..self.clone() };
        policy
    }
}
