# A Ray head, any number of workers, and a Planray server with its journal on a volume.
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build --scale ray-worker=3
name: planray

x-node: &node
  image: planray:0.2.0
  init: true
  restart: unless-stopped
  shm_size: 1gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}

services:
  ray-head:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [ray, start, --head, --port=6379, --num-cpus=0, --object-store-memory=500000000, --block]
    healthcheck:
      test: [CMD, ray, health-check, "--address=127.0.0.1:6379"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  ray-worker:
    <<: *node
    command: [ray, start, "--address=ray-head:6379", '--resources={"worker": 4}', --object-store-memory=500000000, --block]
    depends_on:
      ray-head: {condition: service_healthy}
    deploy:
      replicas: 2

  planray:
    <<: *node
    # The server must be on one of the cluster's nodes, so this container joins as one. `exec` lets SIGTERM reach it.
    command:
      - sh
      - -c
      - >-
        ray start --address=ray-head:6379 --num-cpus=0 --object-store-memory=500000000 &&
        exec planray serve --host 0.0.0.0 --port 8000 --config deploy/planray.toml --address ray-head:6379
    # Compose stops a service before those that it depends on, so the workers outlast the drain.
    depends_on:
      ray-head: {condition: service_healthy}
      ray-worker: {condition: service_started}
    stop_grace_period: 90s
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - journal:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8000/readyz"]
      interval: 10s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v2.53.4
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    # There are no accounts: whoever reaches the port can look, and nobody can edit.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  journal:
  prometheus:
