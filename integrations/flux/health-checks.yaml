# Flux health checks that know about freshen. This is a patch for a Kustomization that has `wait: true` or
# `healthChecks`; docs/gitops.md explains it.
#
# The record is compact JSON. A search for `"hold":{` cannot match inside a message, where quotes are escaped, nor a
# ConfigMap's key, whose value is a string. A record with another workload's UID counts as none.
#
# An expression replaces Flux's own check of its kind, so the second half of each one reproduces that check. Flux
# compares observedGeneration by itself, and takes a workload that is neither failed nor current to be in progress.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: any
spec:
  healthCheckExprs:
    - apiVersion: apps/v1
      kind: Deployment
      # The pattern steps over the members that come before the reason, whatever their order.
      failed: &failed |
        [metadata.?annotations[?'freshen.dev/record'].orValue('')].exists(record,
          record.contains('"uid":"' + metadata.uid + '"') && (
            record.contains('"failure":{') ||
            record.matches(
              r'"hold":\{("(\\.|[^"\\])*"|[^"{}]|\{("(\\.|[^"\\])*"|[^"{}])*\})*"reason":' +
              r'"(Halted|Invalid|RolledBack|Undone|RolloutFailed|ReloadFailed|SourceMissing)"')))
        ||
        kind == 'Deployment' &&
        status.?conditions.orValue([]).exists(c,
          c.type == 'Progressing' && c.?reason.orValue('') == 'ProgressDeadlineExceeded')
      # The last test of the record is for a bake. It never ends if the restart was undone, which empties `from`.
      current: &current |
        ![metadata.?annotations[?'freshen.dev/record'].orValue('')].exists(record,
          record.contains('"uid":"' + metadata.uid + '"') && (
            record.contains('"pending":{') ||
            record.contains('"hold":{') ||
            [metadata.annotations[?'freshen.dev/progress'].orValue('')].exists(progress,
              progress.contains('"uid":"' + metadata.uid + '"') && progress.contains('"by":"operator"')) ||
            record.matches(r'"bake":\{[^{}]*"seconds":[^{}]*"start":\{') &&
              !record.contains('"passed":true') && !record.contains('"from":{}')))
        &&
        !has(metadata.deletionTimestamp) && (
          kind == 'Deployment' ? (
            status.?replicas.orValue(0) == spec.replicas &&
            status.?updatedReplicas.orValue(0) >= spec.replicas &&
            status.?readyReplicas.orValue(0) >= spec.replicas &&
            status.?availableReplicas.orValue(0) >= status.?updatedReplicas.orValue(0) &&
            status.?conditions.orValue([]).exists(c, c.type == 'Available' && c.status == 'True') && (
              spec.?progressDeadlineSeconds.orValue(2147483647) == 2147483647 ||
              status.conditions.exists(c,
                c.type == 'Progressing' && c.status == 'True' && c.?reason.orValue('') == 'NewReplicaSetAvailable'))
          ) : kind == 'StatefulSet' ? (
            spec.updateStrategy.type == 'OnDelete' ||
            status.?replicas.orValue(0) == spec.replicas &&
            status.?readyReplicas.orValue(0) >= spec.replicas && (
              spec.updateStrategy.?rollingUpdate.?partition.hasValue()
                ? status.?updatedReplicas.orValue(0) >= spec.replicas - spec.updateStrategy.rollingUpdate.partition
                : status.?currentReplicas.orValue(0) >= spec.replicas &&
                  status.?currentRevision.orValue('') == status.?updateRevision.orValue(''))
          ) : (
            has(status.observedGeneration) &&
            ['currentNumberScheduled', 'updatedNumberScheduled', 'numberAvailable', 'numberReady'].all(count,
              status[?count].orValue(0) >= status.desiredNumberScheduled)
          ))
    - apiVersion: apps/v1
      kind: StatefulSet
      failed: *failed
      current: *current
    - apiVersion: apps/v1
      kind: DaemonSet
      failed: *failed
      current: *current
