"""`source_status:fresher`: a source stays fresher until all of its readers have consumed it."""

from collections.abc import Mapping

from ops_project.planning.facts import Subject
from ops_project.planning.graph import Kind, Node, reachable
from ops_project.planning.record import COMPLETE
from ops_project.planning.world import World, moved_inputs


def fresher_sources(world: World, changed_at: Mapping[str, float]) -> frozenset[str]:
    """`changed_at` is when each source's present version was first seen."""
    graph = world.graph
    behind: dict[str, tuple[set[Subject], float] | None] = {}

    def step(id: str) -> list[str]:
        node = graph[id]
        passes_through = node.is_view or node.is_ephemeral or node.kind is Kind.SOURCE
        return graph.children[id] if passes_through else []

    def lag_of(reader: Node) -> tuple[set[Subject], float] | None:
        """The inputs that have moved, and when it last ran. None if it has consumed nothing."""
        if reader.id not in behind:
            record = world.records.get(reader.record_key)
            if record and record.status in COMPLETE:
                moved = moved_inputs(record, world.present(reader, record.code))
                behind[reader.id] = (set(moved), record.started_at)
            else:
                behind[reader.id] = (set(), 0.0) if reader.is_test and not record else None
        return behind[reader.id]

    def is_fresher(source: Node) -> bool:
        own = {source.subject} if source.subject else source.declared.subjects
        readers = [graph[id] for id in reachable([source.id], step)]
        views = {reader.subject for reader in readers if reader.is_view}
        for reader in readers:
            if not (reader.is_runnable and graph.is_automated(reader)):
                continue
            if (lag := lag_of(reader)) is None or not lag[0].isdisjoint(own):
                return True
            # A view's version does not say which of its sources moved, but the times do.
            moved_through_view = not reader.is_view and not lag[0].isdisjoint(views)
            if moved_through_view and changed_at.get(source.id, 0.0) > lag[1]:
                return True
        return False

    return frozenset(source.id for source in graph.of_kind(Kind.SOURCE) if is_fresher(source))
