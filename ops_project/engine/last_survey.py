"""The last survey, for as long as everything that it was worked out from stays the same."""

from collections.abc import Mapping
from dataclasses import dataclass

from ops_project.engine.observer import Observer
from ops_project.engine.survey_result import Survey
from ops_project.planning.facts import Observation, Subject
from ops_project.planning.record import RUNNING
from ops_project.warehouse.base import Warehouse


@dataclass(frozen=True)
class LastSurvey:
    survey: Survey
    premises: object
    """What it took from the project and the ledger."""
    observations: Mapping[Subject, Observation]

    def stands(self, premises: object, warehouse: Warehouse) -> bool:
        seen = self.observations
        return premises == self.premises and warehouse.observe(seen.keys()) == seen


def can_stand(observer: Observer) -> bool:
    """Not if the clock, a live run or a source's load stamp had a say in it."""
    nodes, records = observer.world.graph.values(), observer.records.values()
    return not (
        observer.stamps.were_read
        or any(node.lag or node.is_microbatch for node in nodes)
        or any(record.errors or record.status == RUNNING for record in records)
    )
