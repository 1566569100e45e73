"""Finishes an ordinary run without redoing what succeeded in it."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace

from ops_project.engine.request import Listener, RunRequest
from ops_project.engine.run import plan, resolve
from ops_project.planning.decision import Action, Reason
from ops_project.planning.outcome import Outcome, RunReport
from ops_project.planning.record import PARTIAL, Record
from ops_project.planning.resuming import to_redo
from ops_project.project.project import Project
from ops_project.project.selecting import needs_state
from ops_project.project.state import open_project_ledger
from ops_project.workflows import journal
from ops_project.workflows.building import build
from ops_project.workflows.impact import exactly, in_order
from ops_project.workflows.last_start import last_start
from ops_project.workflows.reports import noted

_GREEN = ("success", "pass", "warn")


def resume(
    project: Project,
    request: RunRequest,
    last: RunReport,
    earlier: Sequence[str] | None,
    listener: Listener | None,
    cancel: threading.Event | None,
) -> RunReport:
    """`earlier` is the whole selection when `last` was itself a retry of part of it."""
    graph = project.graph
    ordinary = replace(request, force=False, verify=False, full_refresh=False, store_failures=False)
    if last.success:
        if (exact := request.selection.ids) is not None:
            ordinary = replace(ordinary, selection=exactly(request, in_order(graph, exact)))
        return noted(
            build(ordinary, listener, cancel), ["the last run was green; this is a new one"]
        )

    attempted = _attempted(project, last)
    ids = _selected(project, request, earlier or attempted)
    planned = plan(replace(ordinary, selection=exactly(request, ids)), listener).outcomes
    with open_project_ledger(project) as ledger:
        records = ledger.records(project.target.warehouse)
        run_id = journal.begin(project, ledger, "retry", request, ids=ids)
    done = _succeeded(last, records.values())
    if earlier and attempted:
        done |= set(earlier) - set(attempted)
    failed = (o.unique_id for o in last.outcomes if o.failed and o.unique_id in graph)
    tests = [id for id in failed if graph[id].is_test]
    unfinished = set(ids) - done
    due = unfinished.intersection(o.unique_id for o in planned if o.action is Action.BUILD)
    stale = graph.descendants(due) | to_redo(graph, planned, done, tests, records.values())
    left = unfinished | stale.intersection(ids)
    if not left:  # A hook failed, and dbt runs hooks only around some node.
        request = ordinary
        left = {o.unique_id for o in planned if o.action is Action.REUSE} or set(ids[-1:])
    rest = replace(request, selection=exactly(request, in_order(graph, left)), run_id=run_id)
    report = build(rest, listener, cancel)

    kept = (outcome for outcome in planned if outcome.unique_id in done)
    outcomes = {o.unique_id: _kept(o, records.get(graph[o.unique_id].record_key)) for o in kept}
    outcomes |= {outcome.unique_id: outcome for outcome in report.outcomes}
    report = replace(report, outcomes=tuple(outcomes[id] for id in graph if id in outcomes))
    return noted(report, [f"resumed run {last.run_id}"])


def _attempted(project: Project, last: RunReport) -> list[str]:
    """A killed run reported no outcomes."""
    start = last_start(project.location)
    killed = start.ids if start and start.run_id == last.run_id else []
    return [outcome.unique_id for outcome in last.outcomes] or killed


def _selected(project: Project, request: RunRequest, then: Collection[str]) -> tuple[str, ...]:
    """The fix may have added nodes to the selection. But a state selector's state has moved."""
    graph, selection = project.graph, request.selection
    if selection.ids is not None or (then and needs_state(project, selection)):
        return in_order(graph, [*then, *(selection.ids or ())])
    now = resolve(request).ids
    return in_order(
        graph, (id for id in now if graph.is_automated(graph[id]) or not request.automated)
    )


def _succeeded(last: RunReport, records: Collection[Record]) -> set[str]:
    if last.outcomes:
        ran = (Action.BUILD, Action.REUSE)
        return {o.unique_id for o in last.outcomes if o.action in ran and o.status in _GREEN}
    own = (record for record in records if record.run_id == last.run_id)
    return {
        r.node_id
        for r in own
        if r.status in _GREEN or (r.status == PARTIAL and (r.built_at or 0) > last.started_at)
    }


def _kept(planned: Outcome, record: Record | None) -> Outcome:
    return replace(
        planned,
        action=Action.REUSE,
        reason=planned.reason if planned.action is Action.REUSE else Reason.UNCHANGED,
        detail="it succeeded in the run that is resumed",
        status=record.status if record and record.status in _GREEN else "success",
    )
