"""A DuckDB table's token: its columns, and a sum of row hashes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from ops_project.planning.digest import digest
from ops_project.planning.facts import Form, Observation, Subject
from ops_project.warehouse.budget import Budget
from ops_project.warehouse.observing import Columns, Seen, chunks, literal, quoted, unknown

# Types held in one machine word, where the native hash tells all values apart.
_ONE_WORD = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|DATE|TIME|TIMESTAMP(_N?M?S| WITH TIME ZONE)?"
    r"|DECIMAL\((\d|1[0-8]),\d+\)|BLOB"
)
_FLOATING = re.compile(r"\b(FLOAT|DOUBLE)\b")
_TAGGED = re.compile(r"\bUNION\(|\bVARIANT\b")
_SMALL_ROWS = 20_000
_PER_QUERY = 40


@dataclass(frozen=True, slots=True)
class _Table:
    subject: Subject
    columns: Columns

    def query(self, index: int) -> str:
        """Functions are qualified, since a user's macro may have the same name."""
        name = quoted(*self.subject[1:])
        values = ", ".join(_hashable(quoted(column), kind) for column, kind in self.columns)
        # Only a serialized plan shows collations without a scan of the whole catalog.
        collations = (
            "system.main.regexp_extract_all("
            f"system.main.json_serialize_plan({literal(f'from {name}')})::varchar,"
            """ '"collation":"([^"]*)"', 1)"""
            if any("VARCHAR" in kind for _, kind in self.columns)
            else "[]::varchar[]"
        )
        # Hashing twice keeps two changes from cancelling out in the sum.
        total = f"system.main.sum(system.main.hash(system.main.hash({values})))"
        return f"select {index}, count(*), {total}, {collations} from {name}"


def columns_of(cursor: Any, subject: Subject) -> Columns:
    """Binds the relation without running it, so a view's columns are today's."""
    relation = cursor.sql(f"from {quoted(*subject[1:])}")
    return tuple(zip(relation.columns, map(str, relation.types), strict=True))


def observe_tables(cursor: Any, sizes: Mapping[Subject, int | None], budget: Budget) -> Seen:
    """`sizes` are estimated rows. Small tables share a query."""
    seen: Seen = {}
    small, batches = [], []
    for subject, size in sizes.items():
        try:
            table = _Table(subject, columns_of(cursor, subject))
        except duckdb.Error as error:
            seen[subject] = unknown(error)
            continue
        if not budget.allows(subject):
            seen[subject] = _over_budget(cursor, table, budget)
        elif size is not None and size < _SMALL_ROWS:
            small.append(table)
        else:
            batches.append([table])
    for batch in [*chunks(small, _PER_QUERY), *batches]:
        seen |= _hash(cursor, batch, budget)
    return seen


def _hash(cursor: Any, tables: Sequence[_Table], budget: Budget) -> Seen:
    sql = " union all ".join(table.query(index) for index, table in enumerate(tables))
    try:
        with budget.limit(cursor.interrupt):
            results = cursor.execute(sql).fetchall()
    except duckdb.Error as error:
        budget.stop_if_cancelled()
        if len(tables) > 1:
            return {each.subject: _hash(cursor, [each], budget)[each.subject] for each in tables}
        if not isinstance(error, duckdb.InterruptException):
            return {tables[0].subject: unknown(error)}
        budget.exceeded(tables[0].subject)
        return {tables[0].subject: _over_budget(cursor, tables[0], budget)}
    seen = {}
    for index, rows, total, collations in results:
        table = tables[index]
        budget.met(table.subject)
        seen[table.subject] = Observation(
            Form.STORED,
            digest(table.columns, rows, str(total), collations if any(collations) else None),
            columns=table.columns,
            rows=rows,
            approximate=any(_FLOATING.search(kind) for _, kind in table.columns),
        )
    return seen


def _over_budget(cursor: Any, table: _Table, budget: Budget) -> Observation:
    try:
        with budget.limit(cursor.interrupt, max(budget.seconds, 1)):
            [(rows,)] = cursor.execute(
                f"select count(*) from {quoted(*table.subject[1:])}"
            ).fetchall()
    except duckdb.Error:
        rows = None
    hint = None if rows is None else digest(table.columns, rows)
    return Observation(Form.STORED, None, hint, table.columns, rows, problem=budget.problem)


def _hashable(column: str, kind: str) -> str:
    """The native hash equates 0 and -0.01 in a wide decimal, [] and NULL, 'a' and 'A' under a
    collation, and more. Those go in as the bytes of their text."""
    if _ONE_WORD.fullmatch(kind):
        return column
    if _FLOATING.fullmatch(kind):
        return f"{column}, system.main.signbit({column})"
    text = f"system.main.encode({column}::varchar)"
    if _TAGGED.search(kind):  # as text, 1 and '1' look alike
        text += f", system.main.encode(system.main.to_json({column})::varchar)"
    if kind == "VARIANT":
        text += f", system.main.variant_typeof({column})"
    return text
