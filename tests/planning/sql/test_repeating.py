import pytest

from ops_project.planning.facts import Subject
from ops_project.planning.sql.repeating import hooks_accumulate, starts_short

WHERE = (Subject("relation", "db", "main", "m"), "duckdb", "db")
NEWER = "select * from src where ts > (select max(ts) from this)"


def spelled(sql):
    return sql.replace("this", '"db"."main"."m"')


@pytest.mark.parametrize(
    ("full", "incremental", "expected"),
    [
        ("select * from src", "select * from src", False),
        ("select * from src", NEWER, False),
        ("select * from src where 1 = 1", NEWER, False),
        ("select * from src where ts >= '2020-01-01'", NEWER, False),
        ("select * from src where '2020-01-01' < ts", NEWER, False),
        ("select * from src where kind = 'a'", f"{NEWER} and kind = 'a'", False),
        ("select * from src", "select * from src where ts > current_date - 3", False),
        ("select * from src where ts < '2020-01-01'", NEWER, True),
        ("select * from src where ts between '2019-01-01' and '2020-01-01'", NEWER, True),
        ("select * from src where kind in ('a')", NEWER, True),
        ("select * from src limit 0", NEWER, True),
        ("select * from src where false", NEWER, True),
        ("select * from src where 1 = 0", NEWER, True),
        ("select id, 'first' as load from src", "select id, 'later' as load from src", True),
        ("select * from archive", NEWER, True),
    ],
)
def test_a_full_build_that_leaves_rows_for_the_next(full, incremental, expected):
    assert starts_short(spelled(full), spelled(incremental), *WHERE) is expected


@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        (["insert into this values (-1)"], True),
        (["analyze this", "insert into this select * from src"], True),
        (["update this set n = n + 1"], True),
        (["update this set n = m + 1, name = lower(name)"], False),
        (["delete from this where id = -1", "insert into this values (-1)"], False),
        (["insert into this select -1 where not exists (from this where id = -1)"], False),
        (["insert into this values (-1) on conflict do nothing"], False),
        (["insert into audit select count(*) from this"], False),
    ],
)
def test_hooks_that_add_to_their_own_table(hooks, expected):
    assert hooks_accumulate(map(spelled, hooks), *WHERE) is expected
