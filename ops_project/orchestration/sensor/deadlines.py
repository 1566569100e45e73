"""Whether each exposure met its last deadline, and whether it will meet the next."""

from collections.abc import Iterator
from typing import Any

from dagster import AssetObservation, DagsterRunStatus, MetadataValue, RunsFilter

from ops_project.cli.wording import short_name
from ops_project.orchestration.blueprint import Blueprint
from ops_project.orchestration.crons import last_tick, next_tick
from ops_project.orchestration.descriptions import moment, span
from ops_project.orchestration.exposures import needs
from ops_project.orchestration.history import History
from ops_project.orchestration.policies import breach_time, deadline_zone, lead_of
from ops_project.orchestration.sensor.tick import Tick
from ops_project.planning.digest import digest
from ops_project.planning.graph import Deadline, Kind, Node
from ops_project.planning.outcome import FAILED
from ops_project.workflows.alerts import report_deadline


def alert_on_deadlines(
    blueprint: Blueprint, history: History, watching_since: float, now: float
) -> None:
    """Needs no warehouse, so that a deadline missed in an outage is still reported."""
    project = blueprint.project
    if not project.config.alerts.urls:
        return
    for exposure in project.graph.of_kind(Kind.EXPOSURE):
        if exposure.deadline is None or not needs(project, exposure.id):
            continue
        spec = blueprint.catalog.specs[blueprint.catalog.keys[exposure.id]]
        last, zone = history.get(spec.key), deadline_zone(project, exposure)
        missed = breach_time(spec.freshness_policy, last.at if last else watching_since) <= now
        due = moment(last_tick(exposure.deadline.cron, zone, now), zone)
        detail = f"was not ready for its refresh at {due}" if missed else "is ready"
        link = blueprint.link(f"assets/{spec.key.to_user_string()}")
        report_deadline(project, exposure.id, missed, f"{exposure.name} {detail}", link)


def outlooks(tick: Tick, renewed: set) -> Iterator[AssetObservation]:
    """Said again when it changes, or after a materialization has covered it."""
    blueprint = tick.blueprint
    for exposure in blueprint.project.graph.of_kind(Kind.EXPOSURE):
        key = blueprint.catalog.keys[exposure.id]
        if exposure.deadline is None or not tick.events.is_ours(key):
            continue
        zone = deadline_zone(blueprint.project, exposure)
        due = next_tick(exposure.deadline.cron, zone, tick.now)
        tick.look_again_at(due)
        state, why = _outlook(tick, exposure, exposure.deadline, due, zone)
        last = tick.events.history.get(key)
        said = digest(state, why, due, last and last.version)
        if key in renewed or tick.memory.outlooks.get(exposure.id) != said:
            tick.memory.outlooks[exposure.id] = said
            metadata: dict[str, Any] = {
                "state": state,
                "why": why,
                "next_deadline": MetadataValue.timestamp(due),
            }
            yield AssetObservation(key, f"{state.capitalize()}: {why}", metadata)


def _outlook(
    tick: Tick, exposure: Node, deadline: Deadline, due: float, zone: str
) -> tuple[str, str]:
    blueprint, survey, graph = tick.blueprint, tick.survey, tick.blueprint.project.graph
    needed, lead = needs(blueprint.project, exposure.id), lead_of(deadline)
    tests = {c for id in needed for c in graph.children[id] if graph[c].is_test}
    for id in sorted(needed | {id for id in tests if graph.is_automated(graph[id])}):
        if id in tick.records and tick.records[id].status in FAILED:
            return "at risk", f"{short_name(id)} is failing"
    for id in sorted(needed & survey.held):
        return "at risk", f"{short_name(id)} is held: {survey.waiting.get(id, 'see its page')}"
    plan = next(plan for plan in blueprint.plans.values() if plan.exposure == exposure.id)
    schedule = blueprint.schedule_name(plan)
    started = schedule in tick.running_schedules or (
        blueprint.project.config.automation and not tick.running_schedules
    )
    if not started:
        return "at risk", f"{schedule} is stopped"
    green = RunsFilter(job_name=blueprint.name(plan.name), statuses=[DagsterRunStatus.SUCCESS])
    runs = tick.instance.get_run_records(green, limit=5)
    took = max((r.end_time - r.start_time for r in runs if r.end_time and r.start_time), default=0)
    if took > lead:
        return "at risk", f"its build has taken {span(took)}, and starts only {span(lead)} ahead"
    history = f", and has lately taken up to {span(took)}" if took else ""
    return "on track", f"due {moment(due, zone)}; its build starts {span(lead)} before{history}"
