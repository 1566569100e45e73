"""Finishes an ordinary run without redoing what succeeded in it."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace

from ops_project.engine.request import Listener, RunRequest
from ops_project.engine.run import plan, resolve
from ops_project.planning.decision import Action, Reason
from ops_project.planning.outcome import Outcome, RunReport
from ops_project.planning.record import PARTIAL, Record
from ops_project.project.project import Project
from ops_project.project.selecting import needs_state
from ops_project.project.state import open_project_ledger
from ops_project.workflows import journal
from ops_project.workflows.building import build
from ops_project.workflows.impact import exactly, in_order
from ops_project.workflows.last_start import last_start
from ops_project.workflows.reports import idle_report, noted

_GREEN = ("success", "pass", "warn")
# These hold on every run, so they say nothing of what has happened since the last one.
_ALWAYS = (Reason.VOLATILE, Reason.UNKNOWN_SIGNAL, Reason.PARTIAL_RUN, Reason.FORCED)


def resume(
    project: Project,
    request: RunRequest,
    last: RunReport,
    earlier: Sequence[str] | None,
    listener: Listener | None,
    cancel: threading.Event | None,
) -> RunReport:
    """`earlier` is the whole selection when `last` was itself a retry of part of it."""
    if last.success and last.finished_at:
        return _again(project, request, listener, cancel)
    graph = project.graph
    with open_project_ledger(project) as ledger:
        records = ledger.records(project.target.warehouse)
        attempted = _attempted(project, last)
        ids = _selected(project, request, earlier or attempted)
        done = _succeeded(last, records.values())
        if earlier and attempted:
            done |= set(earlier) - set(attempted)
        ordinary = replace(
            request, force=False, verify=False, full_refresh=False, store_failures=False
        )
        planned = plan(replace(ordinary, selection=exactly(request, ids))).outcomes if ids else ()
        due = {o.unique_id: o.reason for o in planned if o.action is Action.BUILD}
        # The fix for a failed test is upstream, and may be in data that gives no signal.
        tests = (o.unique_id for o in last.outcomes if o.failed and o.unique_id in graph)
        suspects = graph.ancestors(id for id in tests if graph[id].is_test) - _appenders(
            records.values()
        )
        changed = {id for id, why in due.items() if why not in _ALWAYS or id in suspects}
        left = (set(ids) - done) | changed
        left = (left | graph.descendants(left)).intersection(ids)
        run_id = journal.begin(project, ledger, "retry", request, ids=ids)
    # With no node left, the failure was a hook's.
    rest = replace(
        request if left else ordinary,
        selection=exactly(request, in_order(graph, left)),
        run_id=run_id,
    )
    report = build(rest, listener, cancel) if ids else idle_report(rest)
    outcomes = {o.unique_id: _kept(o, records.get(graph[o.unique_id].record_key)) for o in planned}
    outcomes |= {outcome.unique_id: outcome for outcome in report.outcomes}
    report = replace(report, outcomes=tuple(outcomes[id] for id in graph if id in outcomes))
    return noted(report, [f"resumed run {last.run_id}"])


def _again(
    project: Project, request: RunRequest, listener: Listener | None, cancel: threading.Event | None
) -> RunReport:
    if request.selection.ids is not None:
        request = replace(
            request, selection=exactly(request, in_order(project.graph, request.selection.ids))
        )
    return noted(build(request, listener, cancel), ["the last run was green, so this is a new one"])


def _attempted(project: Project, last: RunReport) -> list[str]:
    """A killed run reported no outcomes."""
    start = last_start(project.location)
    killed = start.ids if start and start.run_id == last.run_id else []
    return [outcome.unique_id for outcome in last.outcomes] or killed


def _selected(project: Project, request: RunRequest, then: Collection[str]) -> tuple[str, ...]:
    """The fix may have added nodes to the selection. But a state selector's state has moved."""
    if then and needs_state(project, request.selection):
        return in_order(project.graph, then)
    now = request.selection.ids
    ids = in_order(project.graph, resolve(request).ids if now is None else now)
    return tuple(
        id for id in ids if not request.automated or project.graph.is_automated(project.graph[id])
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


def _appenders(records: Collection[Record]) -> set[str]:
    return {record.node_id for record in records if record.code and record.code.appends}


def _kept(planned: Outcome, record: Record | None) -> Outcome:
    return replace(
        planned,
        action=Action.REUSE,
        reason=planned.reason if planned.action is Action.REUSE else Reason.UNCHANGED,
        detail="it succeeded in the run that is resumed",
        status=record.status if record and record.status in _GREEN else "success",
    )
