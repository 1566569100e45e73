# The example project on PostgreSQL, with two workers. From the repository's root:
#   export POSTGRES_PASSWORD=... REDIS_PASSWORD=...   # letters and digits: they go into URLs
#   docker compose -f deploy/compose.yaml up --build
name: dbt-ops

x-environment: &environment
  DAGSTER_PG_HOST: postgres
  DAGSTER_PG_PORT: "5432"
  DAGSTER_PG_DATABASE: dagster
  DAGSTER_PG_USER: ops
  DAGSTER_PG_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
  DBT_OPS_LEDGER: postgresql://ops:${POSTGRES_PASSWORD}@postgres:5432/ledger
  DBT_OPS_REDIS_URL: redis://:${REDIS_PASSWORD:?choose a password}@redis:6379/0
  # What the example's profile reads. Replace these with your own profile's.
  DBT_TARGET: postgres
  PGHOST: postgres
  PGUSER: ops
  PGPASSWORD: ${POSTGRES_PASSWORD}
  PGDATABASE: retail

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment: *environment
  init: true
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ops
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      POSTGRES_DB: dagster
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server only opens once it has made the databases.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ops, --dbname=dagster]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  migrate:
    <<: *service
    command: [dagster, instance, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  webserver:
    <<: *service
    # The UI has no login, so it is published on loopback only.
    ports:
      - 127.0.0.1:3000:3000

  daemon:
    <<: *service
    command: [dagster-daemon, run]

  worker:
    <<: *service
    command: [celery, -A, ops_project.orchestration.celery_worker, worker]
    # A worker that is asked to stop finishes its run first.
    stop_grace_period: 10m
    deploy:
      # Change max_concurrent_runs in dagster.yaml to match.
      replicas: 2

configs:
  databases:
    content: |
      create database ledger;
      create database retail;

volumes:
  postgres:
