{{- if include "freshen.shield" . }}
{{- $name := include "freshen.shield.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  type: ClusterIP
  # Every replica answers, whether or not it leads.
  selector:
    {{- include "freshen.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
  {{- if eq (include "freshen.shield.issuer" .) "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: shield.freshen.dev
    admissionReviewVersions: [v1]
    # Whoever issues the certificate adds the CA bundle. A tool that applies this leaves alone a field that it never named.
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ .Release.Namespace | quote }}
        port: 443
        path: /pods
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    # With freshen down or slow, a pod starts on the sources themselves.
    failurePolicy: Ignore
    # freshen may wait a second on the first pod of a new revision.
    timeoutSeconds: 3
    # It may create a copy, but not for a dry run.
    sideEffects: NoneOnDryRun
    # Only the references of the pod's template are rewritten, so what a later webhook adds changes nothing.
    reinvocationPolicy: Never
    namespaceSelector:
      matchExpressions:
        {{- include "freshen.shield.namespaces" . | nindent 8 }}
    # freshen's own pods must not wait for freshen.
    objectSelector:
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values: [freshen]
    {{- if semverCompare ">=1.28.0-0" .Capabilities.KubeVersion.Version }}
    # A pod without an owner belongs to no workload.
    matchConditions:
      - name: has-an-owner
        expression: has(object.metadata.ownerReferences)
    {{- end }}
{{- end }}
