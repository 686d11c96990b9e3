{{/*
Every right that freshen has, each with its reason. docs/security.md lists them too.
*/}}

{{/* Where it works. Takes (list ROOT NAMESPACE) for a Role, and (list ROOT "") for the ClusterRole. */}}
{{- define "freshen.rules" -}}
{{- $values := (first .).Values -}}
{{- $namespace := last . -}}
{{- $kinds := include "freshen.kinds" (first .) | splitList "," -}}
{{- $secrets := has "secrets" $values.sources -}}
# Notice a change to a source, and read that very version, which only a list can. Never a write.
- apiGroups: [""]
  resources: [{{ join ", " $values.sources }}]
  verbs: [list, watch]
{{- if $secrets }}
# Notice a rotation by the Secrets Store CSI driver.
- apiGroups: [secrets-store.csi.x-k8s.io]
  resources: [secretproviderclasses, secretproviderclasspodstatuses]
  verbs: [list, watch]
{{- end }}
# Learn which sources each workload reads, and how its rollout is going.
{{- include "freshen.rules.kinds" (list $kinds "list, watch") }}
{{- if and (has "deployments" $kinds) (not (has "replicasets" $kinds)) }}
# Find a Deployment's latest record, in case it was rolled back while no freshen was watching.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list]
{{- end }}
# Tell whether a pod started before or after a change, and whether a new one is failing.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- if not $values.dryRun }}
# Keep the record on a workload and restart it, and read it anew for each step of a restart that takes several.
{{- include "freshen.rules.kinds" (list $kinds "get, patch") }}
{{- if without $kinds "jobs" "cronjobs" }}
# Restart pod by pod, within disruption budgets.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Remove a stale pod that is not Ready, where it blocks a rollout or a budget refuses its eviction.
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
{{- end }}
{{- if or (has "replicasets" $kinds) (has "replicationcontrollers" $kinds) }}
# Add no pod to a ReplicaSet or ReplicationController whose replica count an autoscaler owns.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
{{- end }}
{{- if or (has "jobs" $kinds) (has "cronjobs" $kinds) }}
# Run a Job or CronJob again, under the strategy rerun.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create]
{{- end }}
{{- if and (has "cronjobs" $kinds) (not (has "jobs" $kinds)) }}
# Keep to a CronJob's concurrency policy.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list]
{{- end }}
{{- if has "deploymentconfigs.apps.openshift.io" $kinds }}
# Start the rollout of a DeploymentConfig that a new template does not trigger.
- apiGroups: [apps.openshift.io]
  resources: [deploymentconfigs/instantiate]
  verbs: [create]
{{- end }}
# Give the reason for each restart and hold.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}
{{- include "freshen.rules.reload" (first .) }}
{{- if $namespace }}
{{ include "freshen.rules.namespace" $namespace }}
{{- else }}
# Notice that a node is being drained. They are watched only once a workload asks to surge.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# Surge only where a budget blocks the drain.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
# Do not surge a pod whose volume no second node can mount.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list]
# Follow the Namespaces' annotations and labels.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- if or $secrets (join "," $kinds | contains ".") }}
# Notice that a custom kind was installed or removed. With Roles only, discovery is polled instead.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
{{- end }}
{{- include "freshen.rules.shield" (first .) }}
{{- end }}
{{- end -}}

{{/* What recipes add. A WebSocket is opened with a get, and newer API servers ask for create as well. */}}
{{- define "freshen.rules.reload" -}}
{{- if include "freshen.reloads" . }}
# Annotate a pod, so that its kubelet refreshes the files, and see how it is just before its reload.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, patch]
# Prove that the files have arrived, and run a recipe's commands.
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
{{- $requests := false }}
{{- range include "freshen.recipes" . | fromYamlArray }}
  {{- $requests = or $requests .http }}
{{- end }}
{{- if $requests }}
# Send a recipe's request.
- apiGroups: [""]
  resources: [pods/portforward]
  verbs: [get, create]
{{- end }}
{{- end }}
{{- end -}}

{{/* What the shield adds to the ClusterRole. shield-policy.yaml narrows both rules. */}}
{{- define "freshen.rules.shield" -}}
{{- if include "freshen.shield" . }}
# Keep immutable copies of the values that pods run, and remove those that nothing needs. Never an update or a patch.
- apiGroups: [""]
  resources: [{{ join ", " .Values.shield }}]
  verbs: [create, delete]
{{- end }}
{{- if eq (include "freshen.shield.issuer" .) "freshen" }}
# Add each replica's certificate to the CA bundle of its own webhook, and no other.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "freshen.shield.name" . | quote }}]
  verbs: [get, update]
{{- end }}
{{- end -}}

{{/* One rule for each API group. Takes (list KINDS VERBS). */}}
{{- define "freshen.rules.kinds" -}}
{{- $builtIn := dict "replicationcontrollers" "" "jobs" "batch" "cronjobs" "batch"
  "deployments" "apps" "statefulsets" "apps" "daemonsets" "apps" "replicasets" "apps" -}}
{{- $groups := dict -}}
{{- range first . -}}
  {{- $name := splitn "." 2 . -}}
  {{- $group := $name._1 | default (get $builtIn .) -}}
  {{- $_ := set $groups $group (append (get $groups $group | default list) $name._0) -}}
{{- end -}}
{{- range $group, $resources := $groups }}
- apiGroups: [{{ $group | default `""` }}]
  resources: [{{ join ", " $resources }}]
  verbs: [{{ last $ }}]
{{- end -}}
{{- end -}}

{{/* In the namespace where it runs. May be empty. */}}
{{- define "freshen.rules.self" -}}
{{- if not .Values.dryRun }}
# Create the Lease that elects a leader. Kubernetes cannot limit a create by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
# Take, renew and hand over that Lease, and no other.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "freshen.fullname" . | quote }}]
  verbs: [get, update]
{{- end }}
{{- if and .Values.namespaces (not (has .Release.Namespace .Values.namespaces)) }}
{{ include "freshen.rules.namespace" .Release.Namespace }}
{{- end }}
{{- end -}}

{{- define "freshen.rules.namespace" -}}
# Follow this Namespace's annotations and labels. A Role can grant that for its own Namespace only.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [{{ quote . }}]
  verbs: [get, watch]
{{- end -}}
