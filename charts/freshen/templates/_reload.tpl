{{/* reloadRecipes as a YAML list, with each name replaced by the shipped recipe. Empty if there are none. */}}
{{- define "freshen.recipes" -}}
{{- $shipped := dict -}}
{{- range .Files.Get "recipes.yaml" | fromYamlArray -}}
  {{- $_ := set $shipped .name . -}}
{{- end -}}
{{- $recipes := dict -}}
{{- range $recipe := .Values.reloadRecipes -}}
  {{- if kindIs "string" $recipe -}}
    {{- if not (hasKey $shipped $recipe) -}}
      {{- fail (printf "reloadRecipes names %s, but the shipped recipes are %s. Give any other in full: see docs/reload.md" $recipe (keys $shipped | sortAlpha | join ", ")) -}}
    {{- end -}}
    {{- $recipe = get $shipped $recipe -}}
  {{- end -}}
  {{- if hasKey $recipes $recipe.name -}}
    {{- fail (printf "reloadRecipes has two recipes named %s" $recipe.name) -}}
  {{- end -}}
  {{- if and $recipe.exec $recipe.http -}}
    {{- fail (printf "the recipe %s has both exec and http; keep one" $recipe.name) -}}
  {{- end -}}
  {{- $_ := set $recipes $recipe.name $recipe -}}
{{- end -}}
{{- /* They go by name, so that another order does not replace freshen's pods. */ -}}
{{- range $recipes -}}
{{ list . | toYaml }}
{{ end -}}
{{- end -}}

{{/* Not empty if freshen has the rights to reload. */}}
{{- define "freshen.reloads" -}}
{{- if and .Values.reloadRecipes (not .Values.dryRun) }}true{{ end -}}
{{- end -}}

{{/* Not empty if a policy narrows those rights. It is a cluster-wide object, and the form with Roles has none. */}}
{{- define "freshen.reloads.confined" -}}
{{- if and (include "freshen.reloads" .) (include "freshen.hasPolicies" .) (not .Values.namespaces) }}true{{ end -}}
{{- end -}}
