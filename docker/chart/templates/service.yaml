apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "latentwatch.metadata" (list . "" dict) | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "latentwatch.metadata" (list . "" dict) | nindent 2 }}
data:
  latentwatch.toml: {{ toJson .Values.config }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "latentwatch.metadata" (list . "" (dict "app.kubernetes.io/component" "api")) | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
  selector:
    {{- include "latentwatch.selector" . | nindent 4 }}
    app.kubernetes.io/component: api
{{- if gt (int .Values.api.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "latentwatch.metadata" (list . "-api" dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "latentwatch.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
{{- end }}
