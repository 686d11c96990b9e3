{{- if include "freshen.reloads.confined" . }}
{{- $name := printf "%s-reload" (include "freshen.fullname" .) }}
{{- $commands := list }}
{{- range include "freshen.recipes" . | fromYamlArray }}
  {{- $commands = concat $commands (list .check .exec | compact) }}
{{- end -}}
# RBAC cannot limit a patch to two annotations, or an exec to some commands. This does, for freshen's account alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # The defaults are spelt out, since the API server takes this block as a whole.
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
        scope: Namespaced
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/exec]
        operations: [CONNECT]
        scope: Namespaced
  matchConditions:
    - name: by-freshen
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "freshen.serviceAccount" . }}'
  variables:
    - name: isExec
      expression: request.operation == 'CONNECT'
    - name: now
      expression: dyn(object)
    - name: was
      expression: dyn(oldObject)
    - name: commands
      expression: {{ toJson $commands | quote }}
  validations:
    - message: freshen may change nothing in a pod but the annotations freshen.dev/refresh and freshen.dev/reloaded
      reason: Forbidden
      expression: >-
        variables.isExec || (
          variables.now.spec == variables.was.spec &&
          ['labels', 'ownerReferences', 'finalizers', 'generateName'].all(key,
            variables.now.metadata[?key] == variables.was.metadata[?key]) &&
          [variables.now, variables.was].all(pod, pod.metadata.?annotations.orValue({}).all(key,
            key in ['freshen.dev/refresh', 'freshen.dev/reloaded'] ||
            variables.now.metadata.?annotations[?key] == variables.was.metadata.?annotations[?key]))
        )
    - message: freshen may run only sha256sum and the commands of its recipes, with no input
      reason: Forbidden
      expression: >-
        !variables.isExec || (
          !variables.now.?stdin.orValue(false) &&
          (variables.now.command[0] == 'sha256sum' || variables.now.command in variables.commands)
        )
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
