"""The conditions by which an incremental model chooses its rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from ops_project.planning.sql.lineage import Flow, Lineage

_SIGNS = {exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<=", exp.EQ: "=", exp.NEQ: "<>"}
_SIGNS |= {exp.NullSafeEQ: "=", exp.NullSafeNEQ: "<>"}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
_NEGATED = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "=": "<>", "<>": "="}
_CLAUSES = (exp.Where, exp.Join, exp.Having, exp.Qualify)


@dataclass(frozen=True, slots=True)
class Comparison:
    """`value sign bound`, with any `not` around it applied."""

    node: exp.Expr
    value: exp.Expr
    sign: str
    bound: exp.Expr


def comparisons(node: exp.Expr) -> Iterator[Comparison]:
    """What a filtering condition compares, read in both directions."""
    if isinstance(node, exp.Between):
        pairs = [(">=", node.args["low"]), ("<=", node.args["high"])]
    elif isinstance(node, exp.Binary) and type(node) in _SIGNS:
        pairs = [(_SIGNS[type(node)], node.expression)]
    else:
        return
    if not is_filter(node):
        return
    for written, bound in pairs:
        sign = _NEGATED[written] if is_negated(node) else written
        yield Comparison(node, node.this, sign, bound)
        yield Comparison(node, bound, _MIRRORED[sign], node.this)


def is_filter(node: exp.Expr) -> bool:
    return isinstance(node.find_ancestor(exp.Select, *_CLAUSES), _CLAUSES)


def is_negated(node: exp.Expr) -> bool:
    negated = bool(node.args.get("negate"))
    while isinstance(node.parent, exp.Not | exp.Paren | exp.Connector):
        node = node.parent
        negated ^= isinstance(node, exp.Not)
    return negated


def is_anti_join(node: exp.Expr, lineage: Lineage) -> bool:
    """Leaves out the rows that the model's own table already has."""
    if isinstance(node, exp.Except):
        return Flow.OWN in lineage.tables(node.expression)
    if isinstance(node, exp.Join):
        return node.kind == "ANTI" and Flow.OWN in lineage.tables(node.this)
    if isinstance(node, exp.In | exp.Exists):
        return is_negated(node) and Flow.OWN in lineage.tables(node.args.get("query") or node)
    if isinstance(node, exp.All) and isinstance(node.parent, exp.NEQ):
        return Flow.OWN in lineage.tables(node)
    if isinstance(node, exp.Is) and is_filter(node) and not is_negated(node):
        flow = lineage.flow(node.this)
        per_row = Flow.SUMMARY not in flow or isinstance(node.find_ancestor(*_CLAUSES), exp.Having)
        return Flow.OWN in flow and per_row
    return False


def both_apply(first: exp.Expr, second: exp.Expr) -> bool:
    """False if a row need pass only one of them: they are two arms of an `or` or a union."""
    above = {id(node) for node in _ancestry(first)}
    shared = next(node for node in _ancestry(second) if id(node) in above)
    in_cte = any(node.find_ancestor(exp.CTE, exp.Union) is not shared for node in (first, second))
    return not isinstance(shared, exp.Or) and (not isinstance(shared, exp.Union) or in_cte)


def _ancestry(node: exp.Expr | None) -> Iterator[exp.Expr]:
    while node is not None:
        yield node
        node = node.parent
