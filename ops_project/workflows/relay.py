"""A listener that passes everything on, to subclass."""

from collections.abc import Mapping, Sequence

from ops_project.engine.request import Listener
from ops_project.planning.outcome import Outcome, SourceAge


class Relay(Listener):
    def __init__(self, outer: Listener) -> None:
        self.outer = outer

    def selected(self, ids: tuple[str, ...]) -> None:
        self.outer.selected(ids)

    def observed(self, source_versions: Mapping[str, str], ages: Sequence[SourceAge]) -> None:
        self.outer.observed(source_versions, ages)

    def started(self, unique_id: str) -> None:
        self.outer.started(unique_id)

    def finished(self, outcome: Outcome) -> None:
        self.outer.finished(outcome)

    def log(self, level: str, message: str) -> None:
        self.outer.log(level, message)
