//! Follows a pod to its workload.

use super::{Selection, Target};
use crate::{
    cluster::{Cluster, Collection, Error},
    model::{Object, Pod, WorkloadId, kinds},
    state::Workload,
};

/// A pod is at most three owners away from its workload. A tenant can make a circle of them.
const MAX_OWNERS: usize = 4;

impl Selection {
    /// Replaces each target that names a pod by that pod's workload, and returns those pods. A bare pod stays.
    pub async fn follow_pods(&mut self, cluster: &Cluster) -> Result<Vec<(WorkloadId, Pod)>, Error> {
        let Some(namespace) = self.namespace.clone() else { return Ok(Vec::new()) };
        let mut followed = Vec::new();
        for target in &mut self.targets {
            let Target::Workload(kind, name) = target else { continue };
            if **kind != kinds::POD {
                continue;
            }
            let mut id = WorkloadId::new(&namespace, kind, name);
            let mut object: Object = cluster.get(&Collection::pods().within(&*namespace), name).await?;
            let pod = Pod::reduce(&object);
            for _ in 0..MAX_OWNERS {
                let Some(owner) = object.metadata.controller() else { break };
                let Some(kind) = self.kinds.of(&owner.api_version, &owner.kind) else { break };
                if !Workload::reduce(id.kind, &object).is_owned {
                    break;
                }
                id = WorkloadId::new(&namespace, kind, &owner.name);
                object = cluster.get(&Collection::workloads(kind).within(&*namespace), &id.name).await?;
            }
            *target = Target::Workload(id.kind, id.name.clone());
            followed.push((id, pod));
        }
        Ok(followed)
    }
}
