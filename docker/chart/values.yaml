# docs/kubernetes.md shows how to install this chart.

image:
  repository: ""  # Required. Build docker/Dockerfile, and push it to your registry.
  tag: ""  # The default is the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# Required. The name of your Secret, which has the keys ingest-token, read-token and admin-token.
# It also has redis-password for the chart's Redis, or redis-url for your own.
existingSecret: ""

models:  # Give one of the first two.
  url: ""  # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX
  existingClaim: ""  # A ReadWriteMany volume.
  cacheMegabytes: 4096

# The text of the config file, with the receivers. It goes in a ConfigMap, so write a secret as { env = "NAME" }.
config: ""

# These reach the API and the scorers. Use them for the bucket's credentials and the receivers' secrets.
env: []
envFrom: []
volumes: []
volumeMounts: []

serviceAccount:
  annotations: {}  # For a cloud's workload identity.
podLabels: {}
podAnnotations: {}
podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}

service:
  type: ClusterIP
  port: 8000
  annotations: {}

# All resources below were chosen by hand, for a few monitors of tables.
api:
  replicas: 2
  workers: 1
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

scorer:
  replicas: 1
  workers: 1
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {cpu: 2, memory: 4Gi}  # A scorer uses as many threads as this limit has cores.
  gpu:
    enabled: false
    imageTag: ""  # The tag of the Dockerfile's gpu target. The default is image.tag, followed by -gpu.
    runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

redis:
  enabled: true  # With false, the key redis-url of your Secret names your own.
  image: redis:7.4.6-alpine
  maxmemory: 1gb  # Keep the limit below at twice this, because Redis forks to rewrite its file.
  resources:
    requests: {cpu: 100m, memory: 1Gi}
    limits: {memory: 2Gi}
  storage: 8Gi
  storageClassName: ""
  podSecurityContext: {runAsUser: 999, runAsGroup: 1000, fsGroup: 1000}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The first two need the Prometheus Operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
rules:
  enabled: false
  labels: {}
dashboards:  # A ConfigMap for Grafana's sidecar.
  enabled: false
  labels: {grafana_dashboard: "1"}
