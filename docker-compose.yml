# A cluster on one host. See docs/guide/cluster.md.
#
#   echo "TILEWRIGHT_TOKEN=$(openssl rand -hex 24)" > .env
#   docker compose up --detach --scale worker=4

x-tilewright: &tilewright
  build: .
  init: true # reaps the processes of a search that was killed
  restart: unless-stopped
  stop_grace_period: 30s # longer than TILEWRIGHT_DRAIN_SECONDS
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-cluster: &cluster
  TILEWRIGHT_DATABASE_URL: postgresql://tilewright:${POSTGRES_PASSWORD:-tilewright}@postgres/tilewright
  TILEWRIGHT_BROKER_URL: redis://redis:6379/0

services:
  api:
    <<: *tilewright
    command: [tilewright, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *cluster
      TILEWRIGHT_TOKEN: ${TILEWRIGHT_TOKEN:?set TILEWRIGHT_TOKEN to a long random string}
    ports: ["${TILEWRIGHT_LISTEN:-127.0.0.1:8000}:8000"]
    networks: [default, backend]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')
      interval: 10s
      timeout: 8s
      start_period: 30s

  worker:
    <<: *tilewright
    command: [tilewright, worker, --workers, "1", --health-file, /tmp/healthy]
    environment: *cluster
    networks: [backend]
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, python, -c, "import os, time; assert time.time() < os.path.getmtime('/tmp/healthy') + 30"]
      interval: 10s
      timeout: 8s
      start_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tilewright
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tilewright}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [backend]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tilewright]
      interval: 5s
      timeout: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    volumes: ["redis:/data"]
    networks: [backend]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      timeout: 5s
      retries: 12

networks:
  backend:
    internal: true # the database, the broker and the searches reach nothing outside

volumes:
  postgres:
  redis:
