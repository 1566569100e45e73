"""Whether an incremental model settles: run again on the same inputs, does it stay as it is?"""

from dataclasses import dataclass

from sqlglot import exp

from ops_project.planning.facts import Subject
from ops_project.planning.sql.filters import (
    Comparison,
    both_apply,
    comparisons,
    is_anti_join,
    is_filter,
    is_negated,
)
from ops_project.planning.sql.lineage import Flow, Lineage, moves_back
from ops_project.planning.sql.parsing import function_name, last_statement

_RANKS = frozenset({"row_number", "rank", "dense_rank"})
_DATE_PARTS = frozenset({"second", "minute", "hour", "day", "week", "month", "quarter", "year"})


@dataclass(frozen=True, slots=True)
class Unsettled:
    reason: str
    appends: bool
    """It adds the same rows again on every run."""


_APPENDS = Unsettled("appends its rows on every run", appends=True)


def unsettled(
    full_sql: str,
    incremental_sql: str,
    this: Subject,
    adapter: str,
    database: str,
    *,
    inserts_only: bool,
    queried_self: bool,
) -> Unsettled | None:
    """Why another run on unchanged inputs could change the model, judged from its two branches.

    `inserts_only` means no unique key, or the append strategy. `queried_self` means that its
    Jinja queried its own table, so that watermarks show up as literals.
    """
    try:
        tree = _query(incremental_sql, adapter)
        full = _query(full_sql, adapter) if queried_self else None
        lineage = Lineage(tree, this, adapter, database)
        if not lineage.reads_itself and not queried_self:
            return _APPENDS if inserts_only else None
        return _Load(tree, full, lineage).verdict(inserts_only)
    except Exception:  # Any text can arrive here, and doubt only costs a build.
        return Unsettled("has incremental SQL that could not be followed", appends=False)


def _query(sql: str, adapter: str) -> exp.Expr:
    tree = last_statement(sql, adapter)
    if tree is None:
        raise ValueError("not parsed")
    return tree


class _Load:
    """The incremental branch. The full one is given only if literals may be watermarks."""

    def __init__(self, tree: exp.Expr, full: exp.Expr | None, lineage: Lineage) -> None:
        self.tree, self.lineage = tree, lineage
        self.nodes = list(lineage.reach(tree))
        self.comparisons = [found for node in self.nodes for found in comparisons(node)]
        self.rendered = _conditions_added(self.nodes, full) if full else set()
        self.marks = [found for found in self.comparisons if self._is_bound_by_own(found)]

    def verdict(self, inserts_only: bool) -> Unsettled | None:
        if self._has_ceiling() or self._has_limit() or self._has_rank_cap():
            return Unsettled("loads a bounded chunk on each run", appends=False)
        guards = [node for node in self.nodes if self._excludes_loaded_rows(node)]
        guards += [mark.node for mark in self.marks if self._is_strict(mark)]
        readmits = any(
            mark.sign in (">", ">=") and not any(both_apply(mark.node, g) for g in guards)
            for mark in self.marks
        )
        if inserts_only and readmits:
            return Unsettled("has a watermark that lets it insert the same rows again", True)
        if inserts_only and not guards:
            return _APPENDS
        # A lookback is itself arithmetic, and `select *` can carry it into the output.
        adding = Flow.MIXED if readmits else Flow.COMPUTED
        if not guards and adding in self.lineage.flow(self.tree):
            return Unsettled("adds to its own values on every run", appends=False)
        return None

    def _is_bound_by_own(self, comparison: Comparison) -> bool:
        value, bound = self.lineage.flow(comparison.value), self.lineage.flow(comparison.bound)
        of_new_rows = Flow.OWN not in value or (Flow.INPUT in value and Flow.SUMMARY not in value)
        if not of_new_rows or _is_literal(comparison.value):
            return False
        fetched = id(comparison.node) in self.rendered and _is_literal(comparison.bound)
        return fetched or Flow.OWN in bound

    def _is_strict(self, mark: Comparison) -> bool:
        """No row that has been loaded passes it."""
        if mark.sign not in (">", ">="):
            return mark.sign == "<>"
        value, bound = self.lineage.flow(mark.value), self.lineage.flow(mark.bound)
        if Flow.LOWERED in bound or (Flow.TRUNCATED in bound and Flow.TRUNCATED not in value):
            return False
        if _is_literal(mark.bound) and any(map(moves_back, mark.bound.walk())):
            return False
        shifted = mark.value.unnest()
        if isinstance(shifted, exp.Add) and _is_literal(shifted.expression):
            return False
        return mark.sign == ">" or Flow.COMPUTED in bound

    def _excludes_loaded_rows(self, node: exp.Expr) -> bool:
        if id(node) in self.rendered and isinstance(node, exp.In):
            return is_negated(node)
        # `(select count(*) from this) = 0`
        is_empty = any(
            found.sign == "="
            and found.bound.name == "0"
            and Flow.OWN | Flow.SUMMARY in self.lineage.flow(found.value)
            and not isinstance(node.parent, exp.Or)
            for found in comparisons(node)
        )
        return is_empty or is_anti_join(node, self.lineage)

    def _has_ceiling(self) -> bool:
        has_floor = any(mark.sign in (">", ">=") for mark in self.marks)
        for mark in self.marks:
            bound = self.lineage.flow(mark.bound)
            literal = _is_literal(mark.bound)
            if mark.sign in ("<", "<=") and (literal or Flow.SUMMARY in bound):
                return True
            next_one = Flow.SUMMARY | Flow.COMPUTED in bound or (literal and not has_floor)
            if mark.sign == "=" and next_one:
                return True
        # `ts - (select max(ts) from this) <= 7`
        return has_floor and any(
            found.sign in ("<", "<=")
            and _is_literal(found.bound)
            and Flow.OWN | Flow.SUMMARY | Flow.INPUT in self.lineage.flow(found.value)
            for found in self.comparisons
        )

    def _is_backlog(self, query: exp.Expr | None) -> bool:
        """Input rows, narrowed by what has been loaded."""
        if query is None:
            return False
        marks = {id(mark.node) for mark in self.marks} | self.rendered
        return self.lineage.tables(query) == Flow.OWN | Flow.INPUT or any(
            id(node) in marks for node in self.lineage.reach(query)
        )

    def _has_limit(self) -> bool:
        return any(
            self._is_backlog(node.parent)
            for node in self.nodes
            if isinstance(node, exp.Limit | exp.Fetch)
            and node.arg_key == "limit"
            and not node.find_ancestor(exp.Exists, exp.Lateral, exp.Alias)
        )

    def _has_rank_cap(self) -> bool:
        for found in self.comparisons:
            if found.sign not in ("<", "<=", "="):
                continue
            for window in self._ranks(found.value):
                if not self._is_backlog(window.find_ancestor(exp.Select)):
                    continue
                keeps_one = found.bound.name == ("2" if found.sign == "<" else "1")
                deduplicates = keeps_one and window.args.get("partition_by")
                if not deduplicates or self._keeps_oldest(window):
                    return True
        return False

    def _ranks(self, value: exp.Expr) -> list[exp.Window]:
        """The ranking windows that a value is another name for."""
        stack, seen, windows = [value], set(), []
        while stack:
            node = stack.pop().unalias().unnest()
            if isinstance(node, exp.Window) and function_name(node.this) in _RANKS:
                windows.append(node)
            elif isinstance(node, exp.Column) and id(node) not in seen:
                seen.add(id(node))
                stack += self.lineage.origins(node)
        return windows

    def _keeps_oldest(self, window: exp.Window) -> bool:
        """Keeping each key's first row past the watermark leaves the rest for the next run."""
        first = window.find(exp.Ordered)
        if first is None or first.args.get("desc") or not isinstance(first.this, exp.Column):
            return False
        marked = {mark.value.name.lower() for mark in self.marks if mark.sign in (">", ">=")}
        return first.this.name.lower() in marked


def _conditions_added(nodes: list[exp.Expr], full: exp.Expr) -> set[int]:
    shared = set(full.find_all(exp.Predicate))
    return {
        id(node)
        for node in nodes
        if isinstance(node, exp.Predicate) and is_filter(node) and node not in shared
    }


def _is_literal(node: exp.Expr) -> bool:
    """A number or a date written out, perhaps cast or shifted."""
    clocks = (exp.CurrentDate, exp.CurrentTimestamp)
    for part in node.walk():
        if isinstance(part, (exp.Select, *clocks)) or function_name(part) == "now":
            return False
        if isinstance(part, exp.Column) and part.name.lower() not in _DATE_PARTS:
            return False
    return node.find(exp.Literal) is not None
