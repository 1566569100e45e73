"""Re-execution from failure: what the failed run had already finished."""

from collections.abc import Iterator
from dataclasses import replace

from dagster import (
    AssetCheckKey,
    AssetMaterialization,
    DagsterEventType,
    DagsterRun,
    OpExecutionContext,
)

from ops_project.engine.request import RunRequest
from ops_project.ledger.store import Ledger
from ops_project.orchestration.blueprint import Blueprint
from ops_project.orchestration.dagster_compat import RESUME_RETRY_TAG
from ops_project.orchestration.events import LAST_BUILT
from ops_project.orchestration.history import Told
from ops_project.planning.decision import Action, Reason
from ops_project.planning.outcome import Outcome
from ops_project.planning.resuming import to_redo

_RESUMED = "finished by the run that this one resumes"


def already_built(
    blueprint: Blueprint, context: OpExecutionContext, ledger: Ledger, request: RunRequest
) -> list[Outcome]:
    """Nodes to leave out: the failed run finished them, and nothing has changed for them since."""
    graph, catalog = blueprint.project.graph, blueprint.catalog
    done = {
        id: _as_reused(id, event)
        for event in _earlier_materializations(context)
        for id in catalog.ids_of([event.asset_key])
    }
    if not done or request.selection.ids == ():
        return []
    from ops_project.engine.run import plan

    planned = plan(replace(request, force=False, full_refresh=False)).outcomes
    records = ledger.records(blueprint.project.target.warehouse).values()
    again = to_redo(graph, planned, done, catalog.ids_of(_failed_checks(context)), records)
    return [done[o.unique_id] for o in planned if o.unique_id in done and o.unique_id not in again]


def _as_reused(id: str, event: AssetMaterialization) -> Outcome:
    told = Told(0.0, event.tags or {}, event.metadata)
    return Outcome(
        id,
        Action.REUSE,
        Reason.UNCHANGED,
        _RESUMED,
        status="success",
        version=told.version,
        built_at=told.value(LAST_BUILT),
        build_seconds=told.value("build_seconds"),
    )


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
