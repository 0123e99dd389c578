{{- if eq (empty .Values.models.url) (empty .Values.models.existingClaim) }}
{{- fail "give either models.url or models.existingClaim, because all replicas must share the models" }}
{{- end }}
{{- $name := include "latentwatch.name" . }}
{{- range $role := list "api" "scorer" }}
{{- $own := get $.Values $role }}
{{- $gpu := and (eq $role "scorer") $.Values.scorer.gpu.enabled }}
{{- $tag := $.Values.image.tag | default $.Chart.AppVersion }}
{{- $resources := deepCopy $own.resources }}
{{- if $gpu }}
{{- $tag = $own.gpu.imageTag | default (printf "%s-gpu" $tag) }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "latentwatch.metadata" (list $ (printf "-%s" $role) dict) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  {{- if eq $role "scorer" }}
  # A scorer has no port to probe. It ends if it cannot start or gets stuck, so a roll-out waits for that.
  minReadySeconds: 20
  {{- end }}
  {{- if $gpu }}
  # A new pod may need the GPU of the old one. Rows wait in Redis meanwhile.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels:
      {{- include "latentwatch.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "latentwatch.selector" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
        {{- with $.Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $.Values.config)) $.Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 45
      {{- include "latentwatch.podSettings" (list $ $own $.Values.podSecurityContext) | nindent 6 }}
      {{- if and $gpu $own.gpu.runtimeClassName }}
      runtimeClassName: {{ quote $own.gpu.runtimeClassName }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "latentwatch.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
      containers:
        - name: {{ $role }}
          image: {{ printf "%s:%s" $.Values.image.repository $tag | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - serve
            - --role={{ $role }}
            - --workers={{ $own.workers }}
            - --config=/etc/latentwatch/latentwatch.toml
            {{- if eq $role "api" }}
            - --port=8000
            {{- else }}
            - --device={{ ternary "cuda" "cpu" $gpu }}
            {{- end }}
          env:
            - {name: LATENTWATCH_MODELS, value: {{ $.Values.models.url | default "/models" | quote }}}
            - {name: LATENTWATCH_CACHE_MB, value: {{ $.Values.models.cacheMegabytes | int64 | quote }}}
            - {name: HOME, value: /var/lib/latentwatch}
            {{- if $.Values.redis.enabled }}
            {{- include "latentwatch.fromSecret" (list $ "REDIS_PASSWORD" "redis-password") | nindent 12 }}
            - {name: LATENTWATCH_REDIS, value: "redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379/0"}
            {{- else }}
            {{- include "latentwatch.fromSecret" (list $ "LATENTWATCH_REDIS" "redis-url") | nindent 12 }}
            {{- end }}
            {{- if eq $role "api" }}
            {{- range list "ingest" "read" "admin" }}
            {{- include "latentwatch.fromSecret" (list $ (printf "LATENTWATCH_%s_TOKEN" (upper .)) (printf "%s-token" .)) | nindent 12 }}
            {{- end }}
            {{- else }}
            - name: OMP_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            {{- end }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $.Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          {{- if eq $role "api" }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
          # Requests keep coming until every node has learnt that this pod is going.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          {{- end }}
          resources: {{ toJson $resources }}
          {{- include "latentwatch.containerSecurity" $ | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/latentwatch, readOnly: true}
            - {name: home, mountPath: /var/lib/latentwatch}
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.models.existingClaim }}
            - {name: models, mountPath: /models}
            {{- end }}
            {{- with $.Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with $.Values.models.existingClaim }}
        - {name: models, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- with $.Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
