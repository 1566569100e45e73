"""Reduces a node's rendered SQL to the `Code` that decides reuse."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ops_project.planning.digest import digest
from ops_project.planning.facts import ANYTHING, TODAY, Code, Reads, Subject
from ops_project.planning.graph import Kind, Node
from ops_project.planning.sql.incremental import unsettled
from ops_project.planning.sql.normalize import without_comments
from ops_project.planning.sql.reads import analyze
from ops_project.planning.target import Target


@dataclass(frozen=True, slots=True)
class Rendering:
    """What compiling a node produced, and what its Jinja did meanwhile."""

    setting: str
    """A digest of everything besides its SQL that shapes the result."""
    sql: tuple[str, ...] = ()
    """Its SQL; for an incremental, the full branch and then the incremental one."""
    hooks: tuple[str, ...] = ()
    """The statements that run around it."""
    queries: tuple[str, ...] = ()
    """What its Jinja asked the warehouse."""
    env: Mapping[str, str] = field(default_factory=dict)
    looks_outside: bool = False
    asked_warehouse: bool = False
    reads_clock: bool = False
    volatile: str | None = None
    writes_unseen: bool = False
    """It runs code whose effects cannot be followed."""
    inserts_only: bool = False
    not_read: frozenset[Subject] = frozenset()
    """What something else stands in for: a deferred parent, a unit test's own model."""
    failed: bool = False
    """Some part did not compile, perhaps only because its table does not exist yet."""


def describe(node: Node, rendering: Rendering, target: Target, key: str) -> Code:
    where = (target.adapter, target.database)
    sql = [without_comments(text, target.adapter) for text in rendering.sql]
    # A function's body is not a statement. Its readers see it through the warehouse.
    statements = () if node.kind is Kind.FUNCTION else dict.fromkeys(rendering.sql)
    body = [analyze(text, *where) for text in statements]
    hooks = [analyze(text, *where, in_hook=True) for text in rendering.hooks]
    asked = [analyze(text, *where).reads for text in rendering.queries]

    own = frozenset({node.subject} if node.subject else ())
    writes = frozenset().union(*(analysis.writes for analysis in (*body, *hooks))) - own
    around = Reads.union(analysis.reads for analysis in hooks)
    reads = Reads.union(
        [
            Reads(volatile=rendering.volatile),
            node.declared,
            *(replace(a.reads, subjects=a.reads.subjects - _scratch(writes)) for a in body),
            Reads(
                around.subjects - writes, around.volatile and f"has a hook that {around.volatile}"
            ),
        ]
    )
    watches = {s for query in asked if not query.volatile for s in query.subjects}
    if node.materialized == "incremental":
        # Its fingerprint is taken again after a build, so that alone could hide such a change.
        reads = replace(reads, subjects=reads.subjects | watches)
    reads = replace(reads, subjects=reads.subjects - own - rendering.not_read)

    queried_self = any(not own.isdisjoint(query.subjects) for query in asked)
    appends = False
    if _may_not_settle(node, rendering) and node.subject:
        full, incremental = rendering.sql
        found = unsettled(
            full,
            incremental,
            node.subject,
            *where,
            inserts_only=rendering.inserts_only,
            queried_self=queried_self,
        )
        if found:
            reads, appends = replace(reads, volatile=reads.volatile or found.reason), found.appends

    if rendering.reads_clock and not reads.volatile:
        watches.add(TODAY)
    shapes: frozenset[Subject] = frozenset()
    if node.is_definition:
        shapes = reads.subjects - {TODAY}
    elif node.kind is Kind.UNIT_TEST:  # Fixtures stand in for its model's parents.
        shapes = frozenset(
            s for s in node.declared.subjects & reads.subjects if s.kind == "relation"
        )
        reads = replace(reads, subjects=reads.subjects - shapes)
    return Code(
        fingerprint=digest(rendering.setting, sql),
        reads=reads,
        shapes=shapes,
        watches=frozenset(watches - reads.subjects - own - rendering.not_read),
        writes=writes | {ANYTHING} if rendering.writes_unseen or around.volatile else writes,
        appends=appends and node.volatile is not False,
        key=None if rendering.looks_outside or rendering.failed else key,
        env=rendering.env,
    )


def _scratch(writes: frozenset[Subject]) -> frozenset[Subject]:
    """Temporary tables and functions that a hook or header makes for the model's own use."""
    return frozenset(subject for subject in writes if not subject.schema)


def _may_not_settle(node: Node, rendering: Rendering) -> bool:
    replaces_rows = node.is_microbatch or node.full_refresh is True
    return node.materialized == "incremental" and len(rendering.sql) == 2 and not replaces_rows
