{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "latentwatch.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "latentwatch.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
  endpoints:
    - port: http
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ quote .Values.existingSecret }}, key: read-token}
{{- end }}
{{- if .Values.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "latentwatch.metadata" (list . "" .Values.rules.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/rules.yml" | required "files/rules.yml is missing" | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "latentwatch.metadata" (list . "-dashboards" .Values.dashboards.labels) | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  latentwatch-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
