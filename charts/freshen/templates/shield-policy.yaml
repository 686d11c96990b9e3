{{- if and (include "freshen.shield" .) (include "freshen.hasPolicies" .) }}
{{- $name := include "freshen.shield.name" . -}}
# RBAC cannot limit a create by name, a delete by label, or an update to one field. This does, for freshen's account alone.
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
        resources: [configmaps, secrets]
        operations: [CREATE, DELETE]
        scope: Namespaced
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
        scope: Cluster
  matchConditions:
    - name: by-freshen
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "freshen.serviceAccount" . }}'
  variables:
    - name: isWebhook
      expression: request.resource.resource == 'mutatingwebhookconfigurations'
    - name: subject
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
    - name: before
      expression: dyn(oldObject)
  validations:
    - message: freshen may create and delete only its copies, which are immutable, named NAME-freshen-ID and labelled freshen.dev/copy=true
      reason: Forbidden
      expression: >-
        variables.isWebhook || (
          variables.subject.metadata.name.matches('^.{1,200}-freshen-[0-9a-f]{16}$') &&
          variables.subject.metadata.?labels[?'freshen.dev/copy'].orValue('') == 'true' &&
          variables.subject.?immutable.orValue(false)
        )
    # Kubernetes would fill such a Secret with the token of any service account that it names.
    - message: freshen may not create or delete a service account's token
      reason: Forbidden
      expression: variables.subject.?type.orValue('') != 'kubernetes.io/service-account-token'
    # Fields are compared by key, so that those of a later Kubernetes are covered too.
    - message: freshen may change nothing in a webhook configuration but the CA bundle
      reason: Forbidden
      expression: >-
        !variables.isWebhook || (
          ['labels', 'annotations', 'ownerReferences', 'finalizers'].all(key,
            variables.subject.metadata[?key] == variables.before.metadata[?key]) &&
          variables.subject.?webhooks.orValue([]).map(hook, hook.name) == variables.before.webhooks.map(hook, hook.name) &&
          variables.subject.webhooks.all(now, variables.before.webhooks.exists(was,
            size(now) == size(was) &&
            now.all(key, key == 'clientConfig' || now[?key] == was[?key]) &&
            [now, was].all(hook, hook.clientConfig.all(key,
              key == 'caBundle' || now.clientConfig[?key] == was.clientConfig[?key]))))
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
