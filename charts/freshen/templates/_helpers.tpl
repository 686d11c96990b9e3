{{- define "freshen.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "freshen.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "freshen.fullname" .) -}}
{{- else -}}
{{- .Values.serviceAccount.name | required "serviceAccount.name is required when serviceAccount.create is false" -}}
{{- end -}}
{{- end -}}

{{- define "freshen.image" -}}
{{- if .Values.image.digest -}}
{{- .Values.image.repository }}@{{ .Values.image.digest -}}
{{- else -}}
{{- .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- end -}}
{{- end -}}

{{/* Every kind that is watched, as PLURAL or PLURAL.GROUP, joined by commas. */}}
{{- define "freshen.kinds" -}}
{{- $kinds := .Values.kinds | default list -}}
{{- range .Values.extraKinds -}}
{{- $kinds = append $kinds (printf "%s.%s" .plural .group) -}}
{{- end -}}
{{- uniq $kinds | join "," | required "kinds and extraKinds are both empty, which leaves nothing to watch" -}}
{{- end -}}

{{- define "freshen.port" -}}
{{- splitList ":" .Values.listen | last -}}
{{- end -}}

{{/* Not empty if the cluster has ValidatingAdmissionPolicy. This goes by the version, since `helm template` knows no kinds. */}}
{{- define "freshen.hasPolicies" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end -}}

{{/* `freshen run --all` knows freshen by this name, so no value changes it. */}}
{{- define "freshen.selector" -}}
app.kubernetes.io/name: freshen
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list ROOT MORE_LABELS...). The chart's own labels win. */}}
{{- define "freshen.labels" -}}
{{- $root := first . -}}
{{- $labels := include "freshen.selector" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ = set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63) -}}
{{- range append (rest .) $root.Values.commonLabels -}}
{{- $labels = merge $labels (. | default dict) -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* The metadata of an object in the release's namespace. Takes (list ROOT MORE_LABELS...). */}}
{{- define "freshen.metadata" -}}
name: {{ include "freshen.fullname" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "freshen.labels" . | nindent 2 }}
{{- end -}}

{{/* An egress rule for the usual port of Prometheus's pods, and for the port that prometheusUrl names or implies. */}}
{{- define "freshen.prometheusEgress" -}}
{{- $ports := list "9090" -}}
{{- with .Values.prometheusUrl -}}
  {{- $url := urlParse . -}}
  {{- $implied := eq $url.scheme "https" | ternary "443" "80" -}}
  {{- $ports = append $ports (regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default $implied) -}}
{{- end -}}
ports:
{{- range uniq $ports }}
  - {port: {{ . }}, protocol: TCP}
{{- end }}
{{- end -}}
