{{- $annotations := .Values.podAnnotations | default dict }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- /* The kinds and the recipes are read at start-up, so a change to either has to replace the pods. */}}
{{- with .Values.extraKinds }}
  {{- $annotations = merge (dict "checksum/kinds" (toYaml . | sha256sum)) $annotations }}
  {{- $source := dict "name" (printf "%s-kinds" (include "freshen.fullname" $)) }}
  {{- $volumes = append $volumes (dict "name" "kinds" "configMap" $source) }}
  {{- $mounts = append $mounts (dict "name" "kinds" "mountPath" "/etc/freshen/kinds" "readOnly" true) }}
{{- end }}
{{- with include "freshen.recipes" . }}
  {{- $annotations = merge (dict "checksum/recipes" (sha256sum .)) $annotations }}
  {{- $source := dict "name" (printf "%s-recipes" (include "freshen.fullname" $)) }}
  {{- $volumes = append $volumes (dict "name" "recipes" "configMap" $source) }}
  {{- $mounts = append $mounts (dict "name" "recipes" "mountPath" "/etc/freshen/recipes" "readOnly" true) }}
{{- end }}
{{- if eq (include "freshen.shield.issuer" .) "cert-manager" }}
  {{- $source := dict "secretName" (printf "%s-tls" (include "freshen.shield.name" .)) }}
  {{- $volumes = append $volumes (dict "name" "shield-tls" "secret" $source) }}
  {{- $mounts = append $mounts (dict "name" "shield-tls" "mountPath" "/etc/freshen/tls" "readOnly" true) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "freshen.metadata" (list .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "freshen.selector" . | nindent 6 }}
  # A new pod has read the cluster before an old one stops, so that an upgrade leaves no gap in the watching.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "freshen.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "freshen.serviceAccount" . }}
      automountServiceAccountToken: true
      # Service links would set FRESHEN_* variables, which is where freshen reads its settings.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: freshen
          image: {{ include "freshen.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "freshen.args" . | nindent 12 }}
          {{- if or .Values.notify.existingSecret (.Values.prometheusUrlFrom).existingSecret .Values.extraEnv }}
          env:
            {{- if .Values.notify.existingSecret }}
            - name: FRESHEN_NOTIFY_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.notify.existingSecret | quote }}
                  key: {{ .Values.notify.key | quote }}
            {{- end }}
            {{- if (.Values.prometheusUrlFrom).existingSecret }}
            - name: FRESHEN_PROMETHEUS_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.prometheusUrlFrom.existingSecret | quote }}
                  key: {{ .Values.prometheusUrlFrom.key | default "url" | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ include "freshen.port" . }}
          {{- if include "freshen.shield" . }}
            - name: webhook
              containerPort: {{ include "freshen.shield.port" . }}
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          # A replica leaves the Service before it stops answering, or a pod made in between would go unshielded.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          {{- end }}
          {{- end }}
          livenessProbe:
            {{- dict "httpGet" (dict "path" "/healthz" "port" "http") | merge (deepCopy .Values.livenessProbe) | toYaml | nindent 12 }}
          readinessProbe:
            {{- dict "httpGet" (dict "path" "/readyz" "port" "http") | merge (deepCopy .Values.readinessProbe) | toYaml | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toYaml | nindent 8 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "freshen.selector" $ | nindent 14 }}
        {{- end }}
      {{- range $field := list "affinity" "imagePullSecrets" "priorityClassName" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
