"""Re-execution from failure: what the failed run had already finished."""

from collections.abc import Collection, Iterator

from dagster import (
    AssetCheckKey,
    AssetMaterialization,
    DagsterEventType,
    DagsterRun,
    OpExecutionContext,
)

from ops_project.orchestration.blueprint import Blueprint
from ops_project.orchestration.dagster_compat import DATA_VERSION_TAG, RESUME_RETRY_TAG
from ops_project.orchestration.events import LAST_BUILT
from ops_project.orchestration.history import Told
from ops_project.planning.decision import Action, Reason
from ops_project.planning.outcome import Outcome

# The engine would build these again, though nothing about them has changed.
_ALWAYS = {Reason.FORCED, Reason.FULL_REFRESH, Reason.VOLATILE, Reason.UNKNOWN_SIGNAL}
_RESUMED = "built by the run that this one resumes"


def already_built(
    blueprint: Blueprint, context: OpExecutionContext, ids: Collection[str]
) -> list[Outcome]:
    """Nodes to leave out. The engine reuses the other finished ones unless they have changed."""
    graph = blueprint.project.graph
    done: dict[str, Outcome] = {}
    for event in _earlier_materializations(context):
        told = Told(0.0, event.tags or {}, event.metadata)
        if told.value("reason") not in _ALWAYS:
            continue
        for id in blueprint.catalog.ids_of([event.asset_key]):
            done[id] = Outcome(
                id,
                Action.REUSE,
                Reason.UNCHANGED,
                _RESUMED,
                status="success",
                version=told.tags.get(DATA_VERSION_TAG),
                built_at=told.value(LAST_BUILT),
                build_seconds=told.value("build_seconds"),
            )
    # A failing test is only cured by building its model again, from what has been fixed since.
    suspects = graph.ancestors(blueprint.catalog.ids_of(_failed_checks(context)))
    return [done[id] for id in graph if id in done and id in ids and id not in suspects]


def _earlier_runs(context: OpExecutionContext) -> Iterator[DagsterRun]:
    run: DagsterRun | None = context.run
    while run and run.parent_run_id and run.tags.get(RESUME_RETRY_TAG):
        if run := context.instance.get_run_by_id(run.parent_run_id):
            yield run


def _earlier_materializations(context: OpExecutionContext) -> Iterator[AssetMaterialization]:
    for run in _earlier_runs(context):
        for entry in context.instance.all_logs(run.run_id, DagsterEventType.ASSET_MATERIALIZATION):
            if entry.asset_materialization:
                yield entry.asset_materialization


def _failed_checks(context: OpExecutionContext) -> list[AssetCheckKey]:
    run = next(_earlier_runs(context), None)
    kind = DagsterEventType.ASSET_CHECK_EVALUATION
    entries = context.instance.all_logs(run.run_id, kind) if run else []
    checks = (entry.asset_check_evaluation for entry in entries)
    return [
        check.asset_check_key for check in checks if check and check.blocking and not check.passed
    ]
