"""Syntax, other than a function's name, that ties a result to something outside the tables."""

from collections.abc import Callable

from sqlglot import exp

from ops_project.planning.sql.builtins import FILE_READERS
from ops_project.planning.sql.findings import Findings

Check = Callable[[exp.Expr, Findings], None]


def _check_file_reader(call: exp.Expr, found: Findings) -> None:
    named = isinstance(call, exp.Anonymous)
    if found.dialect != "duckdb" or (named and call.name.lower() not in FILE_READERS):
        return
    paths = call.this if isinstance(call, exp.ReadCSV) else call.expressions[0]
    for path in paths.expressions if isinstance(paths, exp.Array) else [paths]:
        found.read_file(path.name if path.is_string else None)


def _check_sample(sample: exp.Expr, found: Findings) -> None:
    if not sample.args.get("seed"):
        found.read_moment("samples rows without a seed")


def _always(phrase: str) -> Check:
    return lambda _node, found: found.untracked(phrase)


CHECKS: dict[type[exp.Expr], Check] = {
    exp.Anonymous: _check_file_reader,
    exp.ReadCSV: _check_file_reader,
    exp.ReadParquet: _check_file_reader,
    exp.TableSample: _check_sample,
    exp.HistoricalData: _always("uses time travel"),
    exp.Version: _always("uses time travel"),
    exp.Changes: _always("uses time travel"),
}
