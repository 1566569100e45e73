"""Columns are traced through the shapes that models take."""

import pytest

from ops_project.orchestration.column_lineage import column_origins

TABLES = {("s", "a"): "a", ("s", "b"): "b", ("s", "unknown"): "unknown"}
COLUMNS = {"a": {"id": "id", "x": "X"}, "b": {"id": "id", "y": "y"}}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select x + y as c from s.a join s.b using (id)", {"a.X", "b.y"}),
        ("with w as (from s.a), v as (select x as c from w) select * from v", {"a.X"}),
        ("select q.* from (select b.id as c from s.a, s.b) q", {"b.id"}),
        ("select x as c from s.a union all select y from s.b", {"a.X", "b.y"}),
        ("select (select max(y) from s.b) as c from s.a", {"b.y"}),
        ("select sum(x) over (partition by id) as c from s.a", {"a.X", "a.id"}),
        ("with u as (select * from s.unknown) select z as c from u, s.a", {"unknown.z"}),
        ("with u as (select * from s.unknown) select x as c from u, s.a", {"a.X"}),
        (
            "with recursive r as (select x as c from s.a union all select c from r) from r",
            {"a.X"},
        ),
        ("select 1 as c", set()),
        ("not (sql", set()),
    ],
)
def test_origins(sql: str, expected: set[str]) -> None:
    found = column_origins(sql, "duckdb", ["c"], TABLES, COLUMNS.get)
    assert {f"{node}.{column}" for node, column in found.get("c", ())} == expected
