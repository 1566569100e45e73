"""What an item in a `from` clause stands for: a CTE, a relation, files or something untracked."""

import re

from sqlglot import exp

from ops_project.planning.sql.findings import Findings
from ops_project.planning.sql.names import Part
from ops_project.planning.sql.parsing import function_name, name_parts
from ops_project.planning.sql.scopes import Ctes, cte_named

_FILE_NAME = re.compile(
    r"\.(?:csv|tsv|parquet|json|jsonl|ndjson|xlsx|avro|db|duckdb)(?:\.gz|\.zst)?$|://", re.I
)
_SPARK = ("databricks", "spark")
_FILE_FORMATS = frozenset({"avro", "binaryfile", "csv", "delta", "json", "orc", "parquet", "text"})


def examine_source(table: exp.Table, ctes: Ctes, found: Findings) -> None:
    parts = name_parts(table)
    if not parts:
        if not _is_transparent(table):
            found.untracked("reads a relation whose name is computed")
    elif cte_named(table, ctes, found.adapter) or _is_bare_call(parts, found):
        return
    elif found.dialect == "duckdb" and _is_file(table, parts, found):
        found.read_file(".".join(text for text, _ in parts))
    elif problem := _why_untracked(table, parts, found):
        found.untracked(problem)
    else:
        found.read(found.subject(parts))


def _is_transparent(table: exp.Table) -> bool:
    """DuckDB's `histogram(t, x)` and Snowflake's `table('t')` name a table in an argument."""
    call = table.this
    if call and function_name(call) == "table":
        call = call.expressions[0]
    if isinstance(call, exp.Dot):
        call = call.expression
    if isinstance(call, exp.Func):
        return function_name(call) != "histogram"
    return isinstance(call, exp.Values | exp.Subquery) or bool(table.args.get("rows_from"))


def _is_bare_call(parts: list[Part], found: Findings) -> bool:
    """PostgreSQL allows `from current_date`."""
    [(name, quoted), *others] = parts
    reserved = found.dialect == "postgres" and name.lower() in found.builtins.bare
    return reserved and not quoted and not others


def _is_file(table: exp.Table, parts: list[Part], found: Findings) -> bool:
    start = table.this.meta.get("start")
    if len(parts) > 1:
        return False
    return bool(_FILE_NAME.search(parts[0][0])) or (
        start is not None and found.sql[start] == "'" and "." in parts[0][0]
    )


def _why_untracked(table: exp.Table, parts: list[Part], found: Findings) -> str | None:
    names = ".".join(text for text, _ in parts).lower().split(".")
    builtins = found.builtins
    in_catalog = len(names) > 1 and names[0] in builtins.system_catalogs
    if in_catalog or not builtins.system_schemas.isdisjoint(names[-2:]):
        return f"reads the system view {'.'.join(names[-2:])}"
    if len(parts) == 1 and names[0].startswith(tuple(builtins.system_prefixes)):
        return f"reads the system view {names[0]}"
    if found.dialect in _SPARK and found.sql.startswith("@", table.this.meta.get("end", -1) + 1):
        return "uses time travel"
    if found.dialect == "duckdb" and names == ["show"] and not parts[0][1]:
        return "reads the warehouse's catalog"  # sqlglot takes `(show tables)` for a table.
    if found.dialect == "bigquery" and names[-1].endswith("*"):
        return "reads a wildcard table"
    if found.dialect in _SPARK and names[0] in _FILE_FORMATS and "/" in parts[-1][0]:
        return "reads a remote file"
    return None
