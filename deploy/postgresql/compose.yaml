# Two Planray servers that share their runs through PostgreSQL. Each has a Ray cluster of its own, inside its container.
#   export PGPASSWORD=$(openssl rand -hex 32) PLANRAY_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/postgresql/compose.yaml up --build
name: planray-postgresql

x-server: &server
  image: planray:0.2.0
  command: [planray, serve, --host, 0.0.0.0, --port, "8000", --config, deploy/postgresql/planray.toml]
  init: true
  restart: unless-stopped
  shm_size: 1gb
  stop_grace_period: 90s
  environment:
    PLANRAY_DATABASE: postgresql://planray@postgresql/planray
    PGPASSWORD: ${PGPASSWORD:?set it to a long random string}
    PLANRAY_TOKEN: ${PLANRAY_TOKEN:?set it to a long random string}
  depends_on:
    postgresql: {condition: service_healthy}
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8000/readyz"]
    interval: 10s
    start_period: 60s

services:
  planray-1:
    <<: *server
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    ports:
      - 127.0.0.1:8000:8000

  planray-2:
    <<: *server
    # It uses the image that planray-1 builds.
    pull_policy: never
    ports:
      - 127.0.0.1:8001:8000

  postgresql:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: planray
      POSTGRES_PASSWORD: ${PGPASSWORD:?set it to a long random string}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image first starts a temporary server that has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, planray]
      interval: 5s
      start_period: 30s

volumes:
  database:
