"""Tables that a run's own hooks write after its nodes have read them, such as audit logs.

Their readers are due, and any build brings them up to date. But if the sensor fired for them,
each of its runs would cause the next.
"""

from collections.abc import Iterable

import orjson

from ops_project.engine.observer import Observer
from ops_project.engine.workspace import Workspace
from ops_project.planning.facts import ANYTHING, Subject
from ops_project.planning.graph import Node
from ops_project.planning.world import World, subjects_for

_NAME = "echoes"


def note_echoes(
    workspace: Workspace, observer: Observer, nodes: Iterable[Node], end_hooks: list[str]
) -> None:
    """`end_hooks` are the statements that on-run-end hooks ran."""
    written = _written_by(workspace, end_hooks) if end_hooks else set()
    used: set[Subject] = set()
    for node in nodes:
        if (record := observer.records.get(node.record_key)) and record.code:
            written |= record.code.writes - {ANYTHING}
            used |= subjects_for(node, record.code)
    if echoes := written and written & observer.world.made_of(used):
        observer.forget(echoes)
        now = observer.ask(echoes, lambda: {s: observer.world.version(s).value for s in echoes})
        body = orjson.dumps([(*subject, v) for subject, v in (_kept(workspace) | now).items()])
        workspace.ledger.put_bytes(workspace.scope, _NAME, body)


def standing_echoes(workspace: Workspace, world: World) -> frozenset[Subject]:
    """Those that nobody else has written since."""
    kept = _kept(workspace).items()
    return frozenset(s for s, v in kept if not world.unseen([s]) and world.version(s).value == v)


def _kept(workspace: Workspace) -> dict[Subject, str]:
    rows = orjson.loads(workspace.ledger.get_bytes(workspace.scope, _NAME) or b"[]")
    return {Subject(*row[:-1]): row[-1] for row in rows}


def _written_by(workspace: Workspace, statements: list[str]) -> set[Subject]:
    from ops_project.planning.sql.reads import analyze

    target = workspace.project.target
    found = (analyze(sql, target.adapter, target.database, in_hook=True) for sql in statements)
    return {subject for analysis in found for subject in analysis.writes}
