"""Fills in what a node owes to its neighbours."""

from dataclasses import replace
from graphlib import CycleError

from ops_project.errors import OpsError
from ops_project.planning.digest import digest
from ops_project.planning.facts import Reads
from ops_project.planning.graph import Graph, Kind, Node, reachable


def link(nodes: list[Node], schema: str) -> list[Node]:
    """Each node's `declared`, `compile_key`, `record_key` and lag, and sources' builders."""
    known = {node.id for node in nodes}
    nodes = [replace(n, parents=tuple(p for p in n.parents if p in known)) for n in nodes]
    try:
        graph = Graph(nodes)
    except CycleError as error:
        cycle = " --> ".join(error.args[1])
        raise OpsError(f"Found a cycle: {cycle}", "remove one of these refs") from None

    linked: dict[str, Node] = {}
    fed_by_sources: set[str] = set()
    for id, node in graph.items():
        parents = [linked[parent] for parent in node.parents]
        if node.kind is Kind.SOURCE or not fed_by_sources.isdisjoint(node.parents):
            fed_by_sources.add(id)
        declared = Reads.union([node.declared, *(_seen_by_reader(node, p) for p in parents)])
        lag = node.lag
        if lag and lag.needs_all_parents:
            fed = (_seen_by_reader(node, p) for p in parents if p.id in fed_by_sources)
            seeds = {n.subject for n in graph.of_kind(Kind.SEED) if n.subject}
            lag = replace(lag, parents=frozenset(Reads.union(fed).subjects - seeds))
        linked[id] = replace(
            node,
            declared=declared,
            lag=lag,
            compile_key=digest(node.compile_key, [_visible(node, p) for p in parents]),
            record_key=_record_key(node, declared, parents, schema),
        )
    return _link_sources(linked, graph)


def _seen_by_reader(reader: Node, parent: Node) -> Reads:
    if parent.subject is None or reader.kind is Kind.UNIT_TEST:
        return parent.declared
    return Reads(frozenset({parent.subject}))


def _visible(reader: Node, parent: Node) -> object:
    """What compiling the reader can see of a parent."""
    inlined = parent.subject is None or reader.kind is Kind.UNIT_TEST
    return parent.compile_key if inlined else (parent.subject, parent.event_time)


def _record_key(node: Node, declared: Reads, parents: list[Node], schema: str) -> str:
    if node.subject and not node.is_test:
        return digest(node.subject) + f":{node.subject}"
    where = declared.subjects | {parent.subject for parent in parents if parent.subject}
    # Targets share their sources, but not the code of a test on them.
    shared = not any(parent.is_built for parent in parents)
    return f"{node.id}:{digest(where, node.subject, shared and schema)}"


def _link_sources(nodes: dict[str, Node], graph: Graph) -> list[Node]:
    """A source that is one of the project's own relations follows the node that builds it."""
    for source in graph.of_kind(Kind.SOURCE):
        builder = graph.builders.get(source.subject) if source.subject else None
        if builder and source.id not in reachable([builder.id], lambda id: nodes[id].parents):
            nodes[source.id] = replace(nodes[source.id], parents=(builder.id,))
    return list(nodes.values())
