{{/* Helpers that are about one component take (list $ "scheduler") or (list $ "operator"). */}}

{{- define "berth.name" -}}
{{ contains "berth" .Release.Name | ternary .Release.Name (printf "%s-berth" .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "berth.nameOf" -}}
{{ include "berth.name" (first .) }}-{{ last . }}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "berth.clusterMetadata" -}}
name: {{ include "berth.nameOf" . }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "berth.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "berth.clusterMetadata" . }}
{{- end }}

{{/*
The profiles, as JSON. With a preset, each has the preset's plugins, and its own args are merged into the preset's.
*/}}
{{- define "berth.profiles" -}}
{{- $profiles := deepCopy .Values.scheduler.config.profiles }}
{{- with .Values.scheduler.preset }}
  {{- $text := $.Files.Get (printf "presets/%s.yaml" .) | required (printf "scheduler.preset: there is no preset %q" .) }}
  {{- range $profile := $profiles }}
    {{- $preset := first (fromYaml $text).profiles }}
    {{- $byPlugin := dict }}
    {{- range concat ($preset.pluginConfig | default list) ($profile.pluginConfig | default list) }}
      {{- $_ := mergeOverwrite $byPlugin (dict .name .) }}
    {{- end }}
    {{- $pluginConfig := list }}
    {{- range $byPlugin }}{{ $pluginConfig = append $pluginConfig . }}{{ end }}
    {{- $_ := set $profile "plugins" $preset.plugins }}
    {{- $_ := set $profile "pluginConfig" $pluginConfig }}
  {{- end }}
{{- end }}
{{- toJson $profiles }}
{{- end }}

{{- define "berth.config" -}}
{{- $config := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- $_ := set $config "leaderElection" (dict "resourceName" (include "berth.name" .) "resourceNamespace" .Release.Namespace) }}
{{- if not (dig "leaderElection" "leaderElect" true .Values.scheduler.config) }}
{{- fail "scheduler.config.leaderElection.leaderElect must stay true: even one replica overlaps its successor, and two schedulers would give the same room twice" }}
{{- end }}
{{- $_ := mergeOverwrite $config (deepCopy .Values.scheduler.config) }}
{{- set $config "profiles" (include "berth.profiles" . | fromJsonArray) | toYaml }}
{{- end }}

{{/* The profiles that enable CapacityScheduling. Any other would be a way out of a quota. */}}
{{- define "berth.enforcingProfiles" -}}
{{- $names := list }}
{{- range $profile := include "berth.profiles" . | fromJsonArray }}
  {{- $plugins := $profile.plugins | default dict }}
  {{- $everywhere := dig "multiPoint" "enabled" list $plugins }}
  {{- range dig "preFilter" "disabled" list $plugins }}
    {{- if has .name (list "CapacityScheduling" "*") }}{{ $everywhere = list }}{{ end }}
  {{- end }}
  {{- range concat $everywhere (dig "preFilter" "enabled" list $plugins) }}
    {{- if eq .name "CapacityScheduling" }}{{ $names = append $names $profile.schedulerName }}{{ end }}
  {{- end }}
{{- end }}
{{- if not $names }}
{{- fail "no profile enables CapacityScheduling, so the operator has no quotas to enforce; enable it, or set operator.enabled=false" }}
{{- end }}
{{- uniq $names | toJson }}
{{- end }}

{{/* The selector's labels win, or the Deployment would not match its own pods. */}}
{{- define "berth.podLabels" -}}
{{ merge (include "berth.selector" . | fromYaml) ((first .).Values.podLabels | default dict) | toYaml }}
{{- end }}

{{/*
What the two pod specs share, up to their one container's own fields.
The security contexts have their defaults here too, because `helm upgrade --reuse-values` does not read
the new values.yaml.
*/}}
{{- define "berth.podSpec" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $own := get $values (last .) }}
{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion) }}
{{- with $values.image.digest }}{{ $image = printf "%s@%s" $values.image.repository . }}{{ end -}}
serviceAccountName: {{ include "berth.nameOf" . }}
priorityClassName: {{ $values.priorityClassName | quote }}
enableServiceLinks: false
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- with $values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- if $own.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "berth.selector" . | nindent 8 }}
securityContext:
  {{- with $values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
  {{- end }}
containers:
  - name: {{ last . }}
    image: {{ quote $image }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    resources: {{ toJson $own.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    {{- with $own.extraEnv }}
    env: {{ toJson . }}
    {{- end }}
    securityContext:
      {{- with $values.securityContext }}
      {{- toYaml . | nindent 6 }}
      {{- else }}
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      {{- end }}
    startupProbe:
      httpGet: {path: /healthz, port: metrics}
      periodSeconds: 2
      failureThreshold: 60
    livenessProbe:
      httpGet: {path: /healthz, port: metrics}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: metrics}
      periodSeconds: 5
      timeoutSeconds: 5
{{- end }}

{{/* A ServiceAccount that holds the ClusterRole of the same name, and a disruption budget. */}}
{{- define "berth.component" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "berth.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "berth.nameOf" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "berth.nameOf" . }}, namespace: {{ (first .).Release.Namespace | quote }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
{{- end }}
