"""How an incremental model's own table flows into the values of its query."""

import re
from collections.abc import Iterable, Iterator
from enum import Flag, auto
from functools import reduce
from operator import or_

from sqlglot import exp

from ops_project.planning.facts import Subject
from ops_project.planning.sql.names import subject_from
from ops_project.planning.sql.parsing import function_name, name_parts
from ops_project.planning.sql.scopes import cte_named, walk


class Flow(Flag):
    NONE = 0
    OWN = auto()
    """Comes, at least in part, from the model's own table."""
    INPUT = auto()
    """Comes, at least in part, from another relation."""
    SUMMARY = auto()
    """The own part stands for many rows, as a watermark does."""
    COMPUTED = auto()
    """The own part went through arithmetic or concatenation."""
    MIXED = auto()
    """That computation took in an input too."""
    LOWERED = auto()
    """The own part was moved back."""
    TRUNCATED = auto()


_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow, exp.DPipe, exp.Neg)
_COMBINING = re.compile(
    r"sum|count|avg|product|list|groupconcat|.*concat.*|.*_?agg|.*_(?:append|prepend|cat)"
    r"|add.*|(?:date|time).*(?:add|sub)"
)
_AGGREGATE = re.compile(r"max|min|count|sum|avg|any_value|arg_?m(?:ax|in)|m(?:ax|in)_by")


class Lineage:
    def __init__(self, tree: exp.Expr, this: Subject, adapter: str, database: str) -> None:
        self._own: set[int] = set()
        self._ctes: dict[int, exp.Expr] = {}
        self._columns: dict[tuple[int, str], list[exp.Expr]] = {}
        self._flows: dict[int, Flow] = {}
        for node, ctes in walk(tree, adapter):
            if not isinstance(node, exp.Table):
                continue
            if cte := cte_named(node, ctes, adapter):
                self._ctes[id(node)] = cte
            elif _may_be(subject_from(name_parts(node), adapter, database), this):
                self._own.add(id(node))

    @property
    def reads_itself(self) -> bool:
        return bool(self._own)

    def reach(self, root: exp.Expr) -> Iterator[exp.Expr]:
        """Every node under the root, and under the CTEs that it uses."""
        stack, seen = [root], set()
        while stack:
            node = stack.pop()
            yield node
            cte = self._ctes.get(id(node))
            if cte and id(cte) not in seen:
                seen.add(id(cte))
                stack.append(cte)
            stack += (child for child in node.iter_expressions() if child.arg_key != "with_")

    def tables(self, root: exp.Expr) -> Flow:
        """OWN, INPUT or both: the relations that are read anywhere under the root."""
        return _merged(
            self.flow(node)
            for node in self.reach(root)
            if isinstance(node, exp.Table) and id(node) not in self._ctes
        )

    def flow(self, node: exp.Expr) -> Flow:
        if id(node) not in self._flows:
            self._flows[id(node)] = Flow.NONE  # Ends the cycle of a recursive CTE.
            flow = self._trace(node)
            summary = Flow.OWN in flow and _is_single_value(node)
            self._flows[id(node)] = flow | Flow.SUMMARY if summary else flow
        return self._flows[id(node)]

    def origins(self, column: exp.Column) -> list[exp.Expr]:
        """The projections or tables one step behind a column."""
        name, qualifier = column.name.lower(), column.table.lower()
        select = column.find_ancestor(exp.Select)
        while select:
            sources = [s for s in _sources(select) if qualifier in ("", s.alias_or_name.lower())]
            if not qualifier and column.find_ancestor(exp.Qualify, exp.Having):
                aliases = [p for p in select.expressions if p.alias.lower() == name]
                if aliases:
                    return aliases
            if origins := self._best_origins(sources, name):
                return origins
            select = select.find_ancestor(exp.Select)
        return []

    def _best_origins(self, sources: list[exp.Expr], name: str) -> list[exp.Expr]:
        """A source that is known to have the column beats tables, which merely may."""
        candidates = [origins for source in sources if (origins := self._column_of(source, name))]
        certain = [c for c in candidates if not all(isinstance(o, exp.Table) for o in c)]
        return certain[0] if certain else [origin for c in candidates for origin in c]

    def _column_of(self, source: exp.Expr, name: str) -> list[exp.Expr]:
        key = (id(source), name)
        if key not in self._columns:
            self._columns[key] = []
            self._columns[key] = self._find_column(source, name)
        return self._columns[key]

    def _find_column(self, source: exp.Expr, name: str) -> list[exp.Expr]:
        if isinstance(source, exp.Table):
            cte = self._ctes.get(id(source))
            return self._column_of(cte, name) if cte else [source]
        if isinstance(source, exp.CTE | exp.Subquery | exp.Lateral):
            renamed = [column.lower() for column in source.alias_column_names]
            if name in renamed:
                return _at_position(source.this, renamed.index(name))
            return self._column_of(source.this, name)
        if isinstance(source, exp.SetOperation):
            names = [selected.lower() for selected in source.left.named_selects]
            by_position = name in names and not source.args.get("by_name")
            right = _at_position(source.right, names.index(name)) if by_position else []
            return self._column_of(source.left, name) + (
                right or self._column_of(source.right, name)
            )
        if not isinstance(source, exp.Select):
            return []
        named = [p for p in source.expressions if p.output_name.lower() == name]
        return named or self._best_origins(_starred(source), name)

    def _trace(self, node: exp.Expr) -> Flow:
        if isinstance(node, exp.Table | exp.CTE | exp.Lateral):
            if id(node) in self._ctes:
                return self.flow(self._ctes[id(node)])
            if isinstance(node, exp.Table):
                return Flow.OWN if id(node) in self._own else Flow.INPUT
            return self.flow(node.this)
        if isinstance(node, exp.Select):
            return _merged(map(self.flow, [*node.expressions, *_starred(node)]))
        if isinstance(node, exp.Column):
            return _merged(map(self.flow, [] if node.is_star else self.origins(node)))
        if isinstance(node, exp.Star) and isinstance(node.parent, exp.Func):
            counted = node.find_ancestor(exp.Select)
            return _merged(map(self.flow, _sources(counted)[:1] if counted else []))
        if isinstance(node, exp.Predicate | exp.With | exp.Order):
            return Flow.NONE
        parts = [node.this] if isinstance(node, exp.Window) else node.iter_expressions()
        flow = _merged(map(self.flow, parts))
        if function_name(node) == "min" and self._is_next_after_own(node):
            return Flow.OWN | Flow.SUMMARY | Flow.COMPUTED
        if "trunc" in function_name(node):
            flow |= Flow.TRUNCATED
        return flow | _effect(node, flow) if Flow.OWN in flow else flow

    def _is_next_after_own(self, minimum: exp.Expr) -> bool:
        """`select min(day) from source where day > (select max(day) from this)`."""
        select = minimum.find_ancestor(exp.Select)
        if not select or select.args.get("group") or isinstance(minimum.parent, exp.Window):
            return False
        return self.tables(select) == Flow.OWN | Flow.INPUT


def _effect(node: exp.Expr, operands: Flow) -> Flow:
    """What an operation does to the own part of its operands."""
    name, effect = function_name(node), Flow.NONE
    if _AGGREGATE.fullmatch(name):
        effect |= Flow.SUMMARY
    if isinstance(node, _ARITHMETIC) or _COMBINING.fullmatch(name):
        effect |= Flow.COMPUTED | (Flow.MIXED if Flow.INPUT in operands else Flow.NONE)
    if name == "min" or moves_back(node):
        effect |= Flow.LOWERED
    return effect


def moves_back(node: exp.Expr) -> bool:
    """A subtraction, however it is spelled."""
    name = function_name(node)
    if isinstance(node, exp.Sub) or name.endswith(("sub", "subtract")):
        return True
    adds = isinstance(node, exp.Add) or "add" in name
    return adds and any(map(_is_negative, node.iter_expressions()))


def _is_negative(amount: exp.Expr) -> bool:
    wraps = isinstance(amount, exp.Paren | exp.Interval | exp.Cast | exp.Mul)
    if wraps or function_name(amount).startswith("to_"):
        return any(map(_is_negative, amount.iter_expressions()))
    return isinstance(amount, exp.Neg | exp.Sub) or (
        amount.is_string and amount.name.startswith("-")
    )


def _is_single_value(node: exp.Expr) -> bool:
    """The projection of a query that keeps one row."""
    select = node.parent
    return isinstance(select, exp.Select) and bool(select.args.get("limit"))


def _may_be(subject: Subject | None, this: Subject) -> bool:
    if subject is None or subject.name != this.name:
        return False
    return subject.database == this.database and subject.schema in ("", this.schema)


def _merged(flows: Iterable[Flow]) -> Flow:
    return reduce(or_, flows, Flow.NONE)


def _sources(select: exp.Expr) -> list[exp.Expr]:
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [clause.this for clause in clauses if clause]


def _starred(select: exp.Expr) -> list[exp.Expr]:
    qualifiers = {p.text("table").lower() for p in select.expressions if p.is_star}
    return [s for s in _sources(select) if qualifiers & {"", s.alias_or_name.lower()}]


def _at_position(query: exp.Expr, position: int) -> list[exp.Expr]:
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return _at_position(query.left, position) + _at_position(query.right, position)
    if not isinstance(query, exp.Select) or query.is_star:
        return []
    return query.expressions[position : position + 1]
