{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "freshen.metadata" (list .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "freshen.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: {{ include "freshen.port" . }}
          protocol: TCP
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if include "freshen.shield" . }}
    - ports:
        - port: {{ include "freshen.shield.port" . }}
          protocol: TCP
      {{- with .Values.networkPolicy.shieldFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  egress:
    {{- $egress := .Values.networkPolicy.egress | default list }}
    {{- if or .Values.prometheusUrl (.Values.prometheusUrlFrom).existingSecret }}
      {{- $usual := list (include "freshen.prometheusEgress" . | fromYaml) }}
      {{- $egress = concat $egress (.Values.networkPolicy.prometheusEgress | default $usual) }}
    {{- end }}
    {{- toYaml $egress | nindent 4 }}
{{- end }}
