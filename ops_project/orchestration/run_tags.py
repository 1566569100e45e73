"""The tags on our jobs and runs."""

from dagster import DagsterRun, OpExecutionContext

PROJECT_TAG = "dbt_ops/project"
JOB_TAG = "dbt_ops/job"
MODEL_TAG = "dbt_ops/backfills"
WHY_TAG = "dbt_ops/why"
LEDGER_TAG = ".dagster/dbt_ops_ledger"
"""On the sensor's runs: the ledger that it looked at. The UI hides tags with this prefix."""
OUTCOME_TAG = "dbt_ops/outcome"
COULD_NOT_START = "could not start"
_UNFINISHED = "unfinished"
# These hold the run's own id, since a re-execution begins with a copy of its parent's tags.
_BEGAN_TAG = ".dagster/dbt_ops_began"
_WHOLE_TAG = ".dagster/dbt_ops_whole"


def mark_begun(context: OpExecutionContext) -> None:
    tags = {_BEGAN_TAG: context.run_id, OUTCOME_TAG: _UNFINISHED}
    context.instance.add_run_tags(context.run_id, tags)


def has_begun(run: DagsterRun) -> bool:
    """Whether its dbt step has started."""
    return run.tags.get(_BEGAN_TAG) == run.run_id


def mark_whole(context: OpExecutionContext) -> None:
    context.instance.add_run_tags(context.run_id, {_WHOLE_TAG: context.run_id})


def was_whole(run: DagsterRun) -> bool:
    return run.tags.get(_WHOLE_TAG) == run.run_id


def mark_outcome(context: OpExecutionContext, summary: str) -> None:
    context.instance.add_run_tags(context.run_id, {OUTCOME_TAG: summary})


def mark_ended(context: OpExecutionContext) -> None:
    """For a step that ended well with no call for dbt."""
    run = context.instance.get_run_by_id(context.run_id)
    if run and outcome_of(run) is None:
        mark_outcome(context, "nothing to build")


def outcome_of(run: DagsterRun) -> str | None:
    """None unless dbt-ops saw the run to its end, and so alerted if it had to."""
    outcome = run.tags.get(OUTCOME_TAG)
    return outcome if has_begun(run) and outcome != _UNFINISHED else None
