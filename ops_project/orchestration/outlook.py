"""Whether an exposure will meet its next deadline, as a check."""

from collections.abc import Mapping
from dataclasses import dataclass

from dagster import (
    AssetCheckEvaluation,
    AssetCheckSeverity,
    DagsterInstance,
    DagsterRunStatus,
    MetadataValue,
    RunsFilter,
)

from ops_project.cli.wording import short_name
from ops_project.engine.survey_result import Survey
from ops_project.orchestration.blueprint import Blueprint
from ops_project.orchestration.crons import next_tick
from ops_project.orchestration.dagster_compat import schedule_starts
from ops_project.orchestration.descriptions import moment, span
from ops_project.orchestration.exposures import needs
from ops_project.orchestration.plans import JobPlan, with_tests
from ops_project.orchestration.policies import deadline_zone, lead_of
from ops_project.planning.outcome import FAILED
from ops_project.planning.record import Record

_RECENT_RUNS = 5


@dataclass(frozen=True)
class Outlook:
    blueprint: Blueprint
    instance: DagsterInstance
    survey: Survey
    records: Mapping[str, Record]
    """By record key."""

    def of(self, exposure_id: str, now: float) -> AssetCheckEvaluation:
        project, spec = self.blueprint.project, self.blueprint.catalog.checks[exposure_id]
        exposure = project.graph[exposure_id]
        assert exposure.deadline is not None
        zone, lead = deadline_zone(project, exposure), lead_of(exposure.deadline)
        due = next_tick(exposure.deadline.cron, zone, now)
        plan = next(plan for plan in self.blueprint.plans.values() if plan.exposure == exposure_id)
        took = self._longest_recent_run(plan)
        risk = self._trouble_upstream(exposure_id) or self._trouble_starting(plan)
        if not risk and took > lead:
            risk = f"its build has taken {span(took)}, and starts only {span(lead)} before"
        lately = f", and has lately taken up to {span(took)}" if took else ""
        why = risk or f"its build starts {span(lead)} before{lately}"
        return AssetCheckEvaluation(
            spec.asset_key,
            spec.name,
            passed=not risk,
            severity=AssetCheckSeverity.WARN,
            description=f"{'At risk' if risk else 'On track'} for {moment(due, zone)}: {why}.",
            metadata={"next_deadline": MetadataValue.timestamp(due)},
            blocking=False,
        )

    def _trouble_upstream(self, exposure_id: str) -> str | None:
        graph = self.blueprint.project.graph
        needed = needs(self.blueprint.project, exposure_id)
        for id in sorted(with_tests(graph, needed)):
            record = self.records.get(graph[id].record_key)
            if record and record.status in FAILED:
                return f"{short_name(id)} is failing"
        held = sorted(needed & self.survey.held & self.survey.waiting.keys())
        return f"{short_name(held[0])} is held: {self.survey.waiting[held[0]]}" if held else None

    def _trouble_starting(self, plan: JobPlan) -> str | None:
        name, starts = self.blueprint.schedule_name(plan), schedule_starts(self.instance)
        # Dagster has no state for a schedule until its daemon or a user has touched it.
        on = (
            starts[name] is not None if name in starts else self.blueprint.project.config.automation
        )
        return None if on else f"{name} is stopped"

    def _longest_recent_run(self, plan: JobPlan) -> float:
        job = self.blueprint.name(plan.name)
        green = RunsFilter(job_name=job, statuses=[DagsterRunStatus.SUCCESS])
        runs = self.instance.get_run_records(green, limit=_RECENT_RUNS)
        return max(
            (r.end_time - r.start_time for r in runs if r.end_time and r.start_time), default=0
        )
