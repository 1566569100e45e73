"""Lets a moving source come to rest, and backs off from runs that cannot start."""

from dagster import DagsterInstance, DagsterRunStatus, RunsFilter

from ops_project.engine.survey_result import Survey
from ops_project.ledger.store import Ledger
from ops_project.orchestration.blueprint import Blueprint
from ops_project.orchestration.run_tags import (
    COULD_NOT_START,
    outcome_of,
)

_LONGEST_BACK_OFF = 3600


def is_settled(
    blueprint: Blueprint, ledger: Ledger, survey: Survey, limit: float, now: float
) -> bool:
    """Whether nothing moved since the last tick, or things have been moving for `limit`."""
    scope, name = blueprint.project.target.warehouse, f"sensor:settling:{blueprint.op_name}"
    seen = ledger.get(scope, name)
    if not survey.due:
        if seen:
            ledger.delete(scope, name)
        return False
    since = seen["since"] if seen else now
    settled = bool(seen and seen["signature"] == survey.signature) or now - since >= limit
    if settled:
        # The next change gets its own time to settle.
        ledger.delete(scope, name)
    else:
        ledger.put(scope, name, {"signature": survey.signature, "since": since})
    return settled


def retry_time(instance: DagsterInstance, job_name: str, interval: float) -> float:
    """When to launch again after runs that never reached a node, which the ledger cannot count."""
    records = instance.get_run_records(RunsFilter(job_name=job_name), limit=12)
    failures = 0
    for run in (record.dagster_run for record in records):
        reached_nodes = outcome_of(run) not in (None, COULD_NOT_START)
        if run.status is not DagsterRunStatus.FAILURE or reached_nodes:
            break
        failures += 1
    if failures < 2:
        return 0.0
    ended = records[0].end_time or records[0].update_timestamp.timestamp()
    return ended + min(interval * 2 ** (failures - 1), _LONGEST_BACK_OFF)
