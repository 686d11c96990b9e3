{{/* The arguments of `freshen run`. A flag whose value is empty or false is left out, so where
false or 0 is not the default, the value is made a string. */}}
{{- define "freshen.args" -}}
{{- if and .Values.namespaces (or .Values.namespaceSelector .Values.excludeNamespaces) -}}
  {{- fail "namespaces is the whole list: it goes with neither namespaceSelector nor excludeNamespaces" -}}
{{- end -}}
{{- if and .Values.prometheusUrl (.Values.prometheusUrlFrom).existingSecret -}}
  {{- fail "give prometheusUrl or prometheusUrlFrom.existingSecret, not both" -}}
{{- end -}}
{{- $shield := include "freshen.shield" . -}}
{{- $issuer := include "freshen.shield.issuer" . -}}
{{- /* An upgrade with --reuse-values may have no maxFailures, and that must not turn into 0, for never. */ -}}
{{- $flags := dict
  "all" .Values.all
  "bake" .Values.bake
  "canary" (toString .Values.canary)
  "dialects" .Values.dialects
  "dry-run" .Values.dryRun
  "exclude-namespaces" .Values.excludeNamespaces
  "kinds" (include "freshen.kinds" .)
  "kinds-file" (and .Values.extraKinds "/etc/freshen/kinds/kinds.yaml")
  "kubelet-delay" .Values.kubeletDelay
  "leader-elect" (not .Values.dryRun)
  "lease-name" (and (not .Values.dryRun) (include "freshen.fullname" .))
  "listen" .Values.listen
  "log-format" .Values.log.format
  "log-level" .Values.log.level
  "max-concurrent" (.Values.maxConcurrent | int64 | toString)
  "max-failures" (and (hasKey .Values "maxFailures") (.Values.maxFailures | int64 | toString))
  "max-restarts" (toString .Values.maxRestarts)
  "namespace-selector" .Values.namespaceSelector
  "namespaces" .Values.namespaces
  "notify-format" (and .Values.notify.existingSecret .Values.notify.format)
  "prometheus-url" .Values.prometheusUrl
  "reload-recipes" (and .Values.reloadRecipes "/etc/freshen/recipes/recipes.yaml")
  "rollout-timeout" .Values.rolloutTimeout
  "settle" .Values.settle
  "shared-sources" .Values.sharedSources
  "shield" $shield
  "sources" .Values.sources
  "surge-on-drain" .Values.surgeOnDrain
  "webhook-configuration" (and (eq $issuer "freshen") (include "freshen.shield.name" .))
  "webhook-listen" (and $shield (regexReplaceAll "[0-9]+$" .Values.listen (include "freshen.shield.port" .)))
  "webhook-tls" (and (eq $issuer "cert-manager") "/etc/freshen/tls")
  "window" .Values.window
-}}
{{- $args := list "run" -}}
{{- range $flag, $value := $flags -}}
  {{- if and $value (kindIs "bool" $value) -}}
    {{- $args = append $args (printf "--%s" $flag) -}}
  {{- else if $value -}}
    {{- $args = append $args (printf "--%s=%s" $flag (join "," $value)) -}}
  {{- end -}}
{{- end -}}
{{- concat $args (.Values.extraArgs | default list) | toYaml -}}
{{- end -}}
