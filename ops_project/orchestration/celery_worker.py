"""The Celery app that executes runs: `celery -A ops_project.orchestration.celery_worker worker`."""

import os
from typing import Any

import dagster_dbt  # noqa: F401 (imported once here, rather than by each run's process)
from celery import Task
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import unpack_value
from dagster._utils.interrupts import capture_interrupts
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_execute_job_task

from ops_project.orchestration.celery_launcher import heartbeat


class _RunTask(Task):
    def __call__(self, execute_job_args_packed: dict[str, Any]) -> Any:
        run_id = unpack_value(execute_job_args_packed, ExecuteRunArgs).run_id
        # With interrupts captured, the signal that cancels a run lets it stop dbt and report.
        with capture_interrupts(), heartbeat(self.app, run_id):
            return self.run(execute_job_args_packed)


if not (_url := os.environ.get("DBT_OPS_REDIS_URL")):
    raise SystemExit("error: DBT_OPS_REDIS_URL is not set\nhint: set it to redis://HOST:6379/0")

app = make_app({"broker": _url, "backend": _url})
app.conf.update(
    worker_concurrency=1,
    # A new process for each run loads the project as it is now, and gives its memory back.
    worker_max_tasks_per_child=1,
    # A busy worker must not keep a run from an idle one.
    worker_disable_prefetch=True,
    worker_prefetch_multiplier=1,
    worker_redirect_stdouts=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)
create_execute_job_task(app, base=_RunTask)  # type: ignore[arg-type]
