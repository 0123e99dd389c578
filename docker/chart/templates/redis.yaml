{{- if .Values.redis.enabled }}
{{- $name := printf "%s-redis" (include "latentwatch.name" .) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "latentwatch.metadata" (list . "-redis" dict) | nindent 2 }}
spec:
  ports:
    - {name: redis, port: 6379, targetPort: redis}
  selector:
    {{- include "latentwatch.selector" . | nindent 4 }}
    app.kubernetes.io/component: redis
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "latentwatch.metadata" (list . "-redis" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "latentwatch.selector" . | nindent 6 }}
      app.kubernetes.io/component: redis
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              {{- include "latentwatch.selector" . | nindent 14 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "latentwatch.metadata" (list . "-redis" dict) | nindent 2 }}
data:
  start-redis: {{ .Files.Get "files/start-redis" | required "files/start-redis is missing" | toJson }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "latentwatch.metadata" (list . "-redis" dict) | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "latentwatch.selector" . | nindent 6 }}
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        {{- include "latentwatch.selector" . | nindent 8 }}
        app.kubernetes.io/component: redis
    spec:
      terminationGracePeriodSeconds: 120
      {{- include "latentwatch.podSettings" (list . .Values.redis .Values.redis.podSecurityContext) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [sh, /etc/latentwatch/start-redis]
          workingDir: /data
          env:
            {{- include "latentwatch.fromSecret" (list . "REDISCLI_AUTH" "redis-password") | nindent 12 }}
            - {name: REDIS_MAXMEMORY, value: {{ quote .Values.redis.maxmemory }}}
          ports:
            - {name: redis, containerPort: 6379}
          # There is no liveness probe: it would kill a Redis that is loading its file, or waiting for room on its disk.
          readinessProbe: {exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson .Values.redis.resources }}
          {{- include "latentwatch.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: script, mountPath: /etc/latentwatch, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: script, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .Values.redis.storage }}}}
{{- end }}
