"""Which upstream columns each column of a model comes from."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, build_scope, find_all_in_scope

from ops_project.planning.sql.parsing import dialect_of

Origin = tuple[str, str]
"""A node's id and one of its columns."""
ColumnsOf = Callable[[str], Mapping[str, str] | None]
"""A node's columns by their lower-case names, where they are known."""
_LONGEST_SQL = 200_000


def column_origins(
    sql: str,
    adapter: str,
    columns: Iterable[str],
    tables: Mapping[tuple[str, str], str],
    columns_of: ColumnsOf,
) -> dict[str, set[Origin]]:
    """`tables` has node ids by lower-case schema and name. Unreadable SQL has no lineage."""
    if len(sql) > _LONGEST_SQL:
        return {}
    try:
        root = build_scope(sqlglot.parse_one(sql, dialect=dialect_of(adapter)))
        tracer = _Tracer(tables, columns_of)
        found = {name: tracer.output(root, name.lower()) for name in columns} if root else {}
    except (sqlglot.errors.SqlglotError, RecursionError):
        return {}
    return {name: origins for name, origins in found.items() if origins}


class _Guess(set[Origin]):
    """Origins that hold only if their table has such a column."""


class _Tracer:
    """Follows a column through CTEs, subqueries, unions and stars, without needing a schema."""

    def __init__(self, tables: Mapping[tuple[str, str], str], columns_of: ColumnsOf) -> None:
        self._tables = tables
        self._columns_of = columns_of
        self._seen: dict[tuple[int, str], set[Origin] | None] = {}

    def output(self, scope: Scope, name: str) -> set[Origin] | None:
        """None if the query has no such column."""
        key = (id(scope), name)
        if key not in self._seen:
            self._seen[key] = None  # a recursive CTE comes back here
            self._seen[key] = self._trace(scope, name)
        return self._seen[key]

    def _trace(self, scope: Scope, name: str) -> set[Origin] | None:
        query = scope.expression
        if isinstance(query, exp.SetOperation):
            return _merged(self._branches(scope, name))
        if not isinstance(query, exp.Select):
            return None
        for select in query.selects:
            if select.alias_or_name.lower() == name:
                return self._expression(scope, select)
        for star in (select for select in query.selects if select.is_star):
            if (found := self._column(scope, star.text("table"), name)) is not None:
                return found
        return None

    def _branches(self, scope: Scope, name: str) -> Iterator[set[Origin] | None]:
        """A union lines its columns up by position."""
        first = _output_names(scope.set_operation_scopes[0])
        for branch in scope.set_operation_scopes:
            own = _output_names(branch)
            by_position = name in first and len(own) == len(first) and "*" not in own
            query = branch.expression
            if by_position and isinstance(query, exp.Select):
                yield self._expression(branch, query.selects[first.index(name)])
            else:
                yield self.output(branch, name)

    def _expression(self, scope: Scope, expression: exp.Expr) -> set[Origin]:
        columns = (c for c in find_all_in_scope(expression, exp.Column) if not c.is_star)
        found = [self._column(scope, column.table, column.name.lower()) for column in columns]
        inner = {id(select) for select in expression.find_all(exp.Select)}
        for subquery in scope.subquery_scopes:
            if isinstance(query := subquery.expression, exp.Select) and id(query) in inner:
                found += [self._expression(subquery, select) for select in query.selects]
        return _merged(found) or set()

    def _column(self, scope: Scope, table: str, name: str) -> set[Origin] | None:
        """A table with unknown columns may have any, so it is believed only as a last resort."""
        found = []
        for alias, (_, source) in scope.selected_sources.items():
            if table and alias.lower() != table.lower():
                continue
            if isinstance(source, Scope):
                found.append(self.output(source, name))
            elif node := self._tables.get((source.text("db").lower(), source.name.lower())):
                known = self._columns_of(node)
                if known is None:
                    found.append(_Guess({(node, name)}))
                elif name in known:
                    found.append({(node, known[name])})
        offered = [origins for origins in found if origins is not None]
        certain = (origins for origins in offered if not isinstance(origins, _Guess))
        return next(certain, offered[0] if len(offered) == 1 else None)


def _output_names(scope: Scope) -> list[str]:
    query = scope.expression
    selects = query.selects if isinstance(query, exp.Query) else []
    return [select.alias_or_name.lower() for select in selects]


def _merged(parts: Iterable[set[Origin] | None]) -> set[Origin] | None:
    known = [part for part in parts if part is not None]
    return set().union(*known) if known else None
