"""Where an automated run departs from its selection."""

from collections.abc import Callable, Mapping

from ops_project.planning.graph import Graph, Kind, Node, reachable


def missing_parents(
    graph: Graph, selected: set[str], is_missing: Callable[[Node], bool]
) -> set[str]:
    """What the selected nodes read and does not exist yet, through views and ephemeral models."""

    def step(id: str) -> tuple[str, ...]:
        node = graph[id]
        reads_parents = id in selected or not node.is_built or node.is_view or is_missing(node)
        return node.parents if reads_parents else ()

    parents = reachable(selected, step) - selected
    return {id for id in parents if graph[id].is_built and is_missing(graph[id])}


def undeployed(graph: Graph, deployed: Mapping[str, str]) -> dict[str, str]:
    """Each node that must wait for a deploy, with the name of the edit that it waits for."""
    edited = {id for id, node in graph.items() if deployed.get(id) != node.authored}
    if any(node.id in edited for node in graph.of_kind(Kind.OPERATION)):
        return dict.fromkeys(graph, "a project hook")
    waiting: dict[str, str] = {}
    for id, node in graph.items():
        causes = (waiting[parent] for parent in node.parents if parent in waiting)
        if cause := node.name if id in edited else next(causes, None):
            waiting[id] = cause
    return waiting
