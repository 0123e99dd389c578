# docker/make-env && docker compose --profile demo up --build
# See docs/containers.md.
name: latentwatch

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  latentwatch:
    <<: *service
    image: latentwatch:cpu
    build: {context: ., dockerfile: docker/Dockerfile, target: cpu, args: {EXTRAS: "${EXTRAS:-}"}}
    environment:
      LATENTWATCH_CONFIG: /etc/latentwatch/latentwatch.toml
      LATENTWATCH_REDIS: redis://:${REDIS_PASSWORD:?run docker/make-env}@redis:6379/0
      LATENTWATCH_INGEST_TOKEN: ${LATENTWATCH_INGEST_TOKEN:?run docker/make-env}
      LATENTWATCH_READ_TOKEN: ${LATENTWATCH_READ_TOKEN:?run docker/make-env}
      LATENTWATCH_ADMIN_TOKEN: ${LATENTWATCH_ADMIN_TOKEN:?run docker/make-env}
      LATENTWATCH_TOKEN: ${LATENTWATCH_ADMIN_TOKEN:?run docker/make-env}  # for commands run in the container
    env_file: [{path: docker/receivers.env, required: false}]
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, storage]
    volumes:
      - latentwatch:/var/lib/latentwatch
      - ./docker/latentwatch.toml:/etc/latentwatch/latentwatch.toml:ro
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 45s
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *service
    image: redis:7.4.6-alpine
    user: redis
    command: [sh, /etc/latentwatch/start-redis]
    stop_grace_period: 2m
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run docker/make-env}
      REDIS_MAXMEMORY: ${REDIS_MAXMEMORY:-2gb}
    networks: [storage]
    volumes: ["redis:/data", "./docker/start-redis:/etc/latentwatch/start-redis:ro"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 60s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [read_token]
    volumes:
      - prometheus:/prometheus
      - ./docker/prometheus:/etc/prometheus:ro

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - alertmanager:/alertmanager
      - ./docker/alertmanager:/etc/alertmanager:ro

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run docker/make-env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/latentwatch/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./docker/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./docker/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./docker/grafana/dashboards:/etc/latentwatch/dashboards:ro

  demo:
    <<: *service
    profiles: [demo]
    image: latentwatch:demo
    build: {context: ., dockerfile: docker/Dockerfile, target: demo}
    environment:
      LATENTWATCH_URL: http://latentwatch:8000
      LATENTWATCH_TOKEN: ${LATENTWATCH_ADMIN_TOKEN:?run docker/make-env}
    depends_on:
      latentwatch: {condition: service_healthy}

networks:
  storage: {internal: true}

secrets:
  read_token: {environment: LATENTWATCH_READ_TOKEN}

volumes:
  latentwatch:
  redis:
  prometheus:
  alertmanager:
  grafana:
