{{/* The name always holds "latentwatch", because it becomes the job label that the alert rules look for.
     It leaves room for "-redis" and the hash that a StatefulSet adds to a label. */}}
{{- define "latentwatch.name" -}}
{{- if and (contains "latentwatch" .Release.Name) (le (len .Release.Name) 46) -}}
{{ .Release.Name }}
{{- else if le (len .Release.Name) 34 -}}
{{ .Release.Name }}-latentwatch
{{- else -}}
latentwatch-{{ sha256sum .Release.Name | trunc 8 }}
{{- end -}}
{{- end }}

{{- define "latentwatch.selector" -}}
app.kubernetes.io/name: latentwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context, a suffix for the name, and further labels. */}}
{{- define "latentwatch.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "latentwatch.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "latentwatch.selector" $root | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes the root context, a component's values, and the user and groups to run as. */}}
{{- define "latentwatch.podSettings" -}}
{{- $root := index . 0 -}}
automountServiceAccountToken: false
# A Service named latentwatch would otherwise set LATENTWATCH_PORT to a URL.
enableServiceLinks: false
securityContext:
  {{- $safe := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
  {{- mergeOverwrite $safe (index . 2 | default dict) | toYaml | nindent 2 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (index . 1) "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "latentwatch.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root context, a variable's name, and its key in the user's Secret. */}}
{{- define "latentwatch.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ (index . 0).Values.existingSecret | quote }}, key: {{ index . 2 }}}
{{- end }}
