{{/*
An upgrade with --reuse-values may bring `shield` to a release that has no shieldWebhook, so its defaults are repeated here.
*/}}

{{/* The shielded kinds, joined by commas. Empty if the shield is off, or a dry run would leave it idle. */}}
{{- define "freshen.shield" -}}
{{- with .Values.shield -}}
  {{- if $.Values.namespaces -}}
    {{- fail "shield does not go with namespaces: its webhook is a cluster-wide object, and that form has Roles only. Use namespaceSelector instead" -}}
  {{- end -}}
  {{- range . -}}
    {{- if not (has . $.Values.sources) -}}
      {{- fail (printf "shield has %s, but sources does not: freshen can copy only what it follows" .) -}}
    {{- end -}}
  {{- end -}}
  {{- if eq (include "freshen.shield.port" $) (include "freshen.port" $) -}}
    {{- fail "shieldWebhook.port and listen need different ports" -}}
  {{- end -}}
  {{- if not $.Values.dryRun }}{{ join "," . }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* The name of each of the shield's objects. A Service's may have 63 characters. */}}
{{- define "freshen.shield.name" -}}
{{- include "freshen.fullname" . | trunc 56 | trimSuffix "-" }}-shield
{{- end -}}

{{- define "freshen.shield.port" -}}
{{- (.Values.shieldWebhook).port | default 9443 | int64 -}}
{{- end -}}

{{/* Who issues the webhook's certificate: freshen or cert-manager. Empty without the shield. */}}
{{- define "freshen.shield.issuer" -}}
{{- if include "freshen.shield" . -}}
{{- if ((.Values.shieldWebhook).certManager).enabled }}cert-manager{{ else }}freshen{{ end -}}
{{- end -}}
{{- end -}}

{{/*
The matchExpressions for the namespaces whose pods are sent to the webhook. A term of namespaceSelector that a webhook's
selector cannot express, as with < and >, is left out: freshen is then asked about more pods, and leaves them alone.
*/}}
{{- define "freshen.shield.namespaces" -}}
{{- $excluded := prepend (.Values.excludeNamespaces | default list) "kube-system" | uniq -}}
{{- $expressions := list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $excluded) -}}
{{- $operators := dict "=" "In" "==" "In" "in" "In" "!=" "NotIn" "notin" "NotIn" -}}
{{- $comparison := `^([\w./-]+)(?:\s*(==?|!=)([\w.\s-]*)|\s+(in|notin)\s*\(([\w.,\s-]*)\))$` -}}
{{- range regexFindAll `[^,(]+(\([^)]*\))?` (.Values.namespaceSelector | default "") -1 -}}
  {{- $term := trim . -}}
  {{- if regexMatch `^!?\s*[\w./-]+$` $term -}}
    {{- $operator := hasPrefix "!" $term | ternary "DoesNotExist" "Exists" -}}
    {{- $expressions = append $expressions (dict "key" (trimPrefix "!" $term | trim) "operator" $operator) -}}
  {{- else if regexMatch $comparison $term -}}
    {{- $key := regexReplaceAll $comparison $term "${1}" -}}
    {{- $operator := regexReplaceAll $comparison $term "${2}${4}" | get $operators -}}
    {{- $values := regexReplaceAll $comparison $term "${3}${5}" | nospace | splitList "," -}}
    {{- $expressions = append $expressions (dict "key" $key "operator" $operator "values" $values) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $expressions -}}
{{- end -}}
