"""Two more ways in which a second run on the same inputs can change a table that is kept."""

from collections.abc import Iterable, Iterator

from sqlglot import exp

from ops_project.planning.facts import Subject
from ops_project.planning.sql.filters import comparisons, is_filter
from ops_project.planning.sql.lineage import Flow, Lineage
from ops_project.planning.sql.names import subject_from
from ops_project.planning.sql.parsing import last_statement, name_parts, parse, statements

_NARROWING = (exp.Predicate, exp.Boolean, exp.Limit, exp.Fetch, exp.TableSample)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.DPipe, exp.Neg, exp.Not)


def starts_short(
    full_sql: str, incremental_sql: str, this: Subject, adapter: str, database: str
) -> bool:
    """Whether the incremental branch may change what the full one has just built."""
    if full_sql == incremental_sql:
        return False
    full, later = last_statement(full_sql, adapter), last_statement(incremental_sql, adapter)
    if full is None or later is None:
        return True
    kept = set(later.find_all(*_NARROWING))
    if any(node not in kept and _leaves_rows_out(node) for node in full.find_all(*_NARROWING)):
        return True
    if _tables(full) - _tables(later):
        return True
    reloads = not Lineage(later, this, adapter, database).reads_itself
    return reloads and not _outputs(full) >= _outputs(later)


def hooks_accumulate(hooks: Iterable[str], this: Subject, adapter: str, database: str) -> bool:
    """Whether they add to the rows or values of their own table each time that they run."""
    inserts = clears = False
    for change in _changes_to(this, hooks, adapter, database):
        if isinstance(change, exp.Update) and any(map(_builds_on_itself, change.expressions)):
            return True
        clears |= isinstance(change, exp.Delete | exp.TruncateTable)
        if isinstance(change, exp.Insert) and change.expression:
            looks = Flow.OWN in Lineage(change, this, adapter, database).tables(change.expression)
            skips = change.args.get("conflict") or change.args.get("alternative")
            inserts |= not (looks or skips)
    return inserts and not clears


def _leaves_rows_out(condition: exp.Expr) -> bool:
    """A floor is taken for the start of history, which a watermark then replaces."""
    if isinstance(condition, exp.Limit | exp.Fetch | exp.TableSample):
        return True
    if not is_filter(condition):
        return False
    if isinstance(condition, exp.Boolean):
        return not condition.this
    if isinstance(condition, exp.EQ) and condition.this == condition.expression:
        return False
    signs = {found.sign for found in comparisons(condition) if found.value.find(exp.Column)}
    return not signs or not signs <= {">", ">="}


def _tables(query: exp.Expr) -> set[tuple[str, str]]:
    ctes = {("", cte.alias) for cte in query.find_all(exp.CTE)}
    return {(table.db, table.name) for table in query.find_all(exp.Table)} - ctes


def _outputs(query: exp.Expr) -> set[exp.Expr]:
    selects = (each for each in query.find_all(exp.Select) if not each.find_ancestor(exp.Where))
    return {output for select in selects for output in select.expressions}


def _changes_to(
    this: Subject, hooks: Iterable[str], adapter: str, database: str
) -> Iterator[exp.Expr]:
    for sql in hooks:
        for tokens in statements(sql, adapter):
            tree = parse(tokens, sql, adapter)
            target = tree.find(exp.Table) if tree else None
            if tree and target and subject_from(name_parts(target), adapter, database) == this:
                yield tree


def _builds_on_itself(assignment: exp.Expr) -> bool:
    """`set n = n + 1`"""
    if not isinstance(assignment, exp.EQ):
        return False
    name = assignment.this.name.lower()
    return any(
        column.name.lower() == name and column.find_ancestor(*_ARITHMETIC) is not None
        for column in assignment.expression.find_all(exp.Column)
    )
