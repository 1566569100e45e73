# A production Dagster instance. Put it in DAGSTER_HOME for the webserver, the daemon and every
# worker. docs/deployment.md lists the variables that it reads.

storage:
  postgres:
    postgres_db:
      # SQLAlchemy 2.1 takes a bare `postgresql` to mean a driver that Dagster does not install.
      scheme: postgresql+psycopg2
      hostname: {env: DAGSTER_PG_HOST}
      port: {env: DAGSTER_PG_PORT}
      db_name: {env: DAGSTER_PG_DATABASE}
      username: {env: DAGSTER_PG_USER}
      password: {env: DAGSTER_PG_PASSWORD}

run_launcher:
  module: ops_project.orchestration.celery_launcher
  class: CeleryLauncher
  config:
    broker: {env: DBT_OPS_REDIS_URL}
    backend: {env: DBT_OPS_REDIS_URL}

run_queue:
  dequeue_interval_seconds: 1
  # Ride out a code server that is restarting.
  max_user_code_failure_retries: 3

concurrency:
  runs:
    # Keep this equal to the workers' slots, so that runs wait in Dagster's queue and not in Redis.
    max_concurrent_runs: 2

run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  start_timeout_seconds: 900
  cancel_timeout_seconds: 300

# A run whose worker died starts again, and reuses what it had finished. One in which a model or
# a test failed does not: it would fail the same way.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

# The webserver cannot read a worker's disk. dbt's output is in each run's events.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# A first parse of a large project takes minutes.
code_servers:
  local_startup_timeout: 900
  reload_timeout: 900

retention:
  sensor:
    purge_after_days: {skipped: 7, failure: 30, success: 90}

telemetry:
  enabled: false
nux:
  enabled: false
