{{- if eq (include "freshen.shield.issuer" .) "cert-manager" }}
{{- $name := include "freshen.shield.name" . }}
{{- $issuer := .Values.shieldWebhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (printf "%s-ca" $name) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  selfSigned: {}
---
# A renewal reaches the API server at once, and the pods' files a minute later. Under one CA, both certificates are trusted meanwhile.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  isCA: true
  commonName: freshen shield CA
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  secretName: {{ $name }}-ca
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  ca:
    secretName: {{ $name }}-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "freshen.labels" (list .) | nindent 4 }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, key encipherment, server auth]
  secretName: {{ $name }}-tls
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
