{{- with include "freshen.recipes" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "freshen.fullname" $ }}-recipes
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "freshen.labels" (list $) | nindent 4 }}
data:
  {{- dict "recipes.yaml" . | toYaml | nindent 2 }}
{{- end }}
