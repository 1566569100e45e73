"""Views that a rebuild drops come back as they were."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ops_project.errors import OpsError
from tests.support.network import wait_for
from tests.warehouse.site import Site

TABLE = "create table s.t as select 1 as x, 'a'::varchar as kind;"
REBUILD = "drop table s.t cascade;" + TABLE
STATE = """
select relname, relkind, relowner::regrole::text, reloptions, relispopulated,
    array(select unnest(coalesce(relacl, acldefault('r', relowner)))::text order by 1),
    obj_description(oid),
    array(select concat(attname, attacl, col_description(c.oid, attnum), atthasdef)
        from pg_attribute where attrelid = c.oid and attnum > 0 order by attnum)
from pg_class c where relnamespace = 's'::regnamespace and relkind <> 'r' order by 1
"""


def rebuild(site: Site, sql: str = REBUILD) -> list[str]:
    with site.open() as warehouse:
        saved = warehouse.dependent_views([site.subject("s.t")])
        site.sql(sql)
        assert all(warehouse.restore(view) for view in saved)
        assert not any(warehouse.restore(view) for view in saved)
    return [view.subject.name for view in saved]


def test_everything_about_a_view_is_restored(pg: Site):
    pg.sql('create role "B I"; create role keeper; grant keeper to analyst', admin=True)
    pg.sql(
        TABLE
        + r"""
        create view s.z (n) with (security_barrier) as select x from s.t where kind like '100%\'
            with local check option;
        create view s."It's" as select n from s.z, s.t;
        create materialized view s.m as select * from s."It's";
        create materialized view s.a with (fillfactor = 50) as select * from s.m with no data;
        create unique index by_n on s.m (n);
        create view s.unrelated as select 1;
        grant select on s.z to "B I" with grant option; grant select on s.m to public;
        grant select (n) on s."It's" to "B I";
        comment on view s.z is 'it''s \ 100%'; comment on column s.m.n is 'a number';
        alter view s.z alter n set default 1;
        grant all on schema s to keeper; grant select on s.t to keeper;
        alter view s.z owner to keeper;
        alter default privileges in schema s grant select on tables to keeper, "B I";
        """.replace(r"'100%\'", r"'100%\\'")
    )
    before = pg.sql(STATE)
    assert rebuild(pg) == ["z", "It's", "m", "a"]
    assert pg.sql(STATE) == before


def test_a_restored_view_keeps_its_token(pg: Site):
    """PostgreSQL prints this query differently the second time."""
    query = "select 'a' as k from s.t where kind in ('a', 'b') union all select 'b'"
    pg.sql(f"{TABLE} create view s.v as {query}")
    before = pg.token("s.v")
    for _ in range(2):
        rebuild(pg)
        assert pg.token("s.v") == before
    pg.sql(f"drop view s.v; create view s.v as {query}")
    assert pg.token("s.v") == before


@pytest.mark.parametrize("name", ["order", "n" * 60])
def test_another_runs_swap_is_not_captured(pg: Site, name: str):
    backup = f"{name[:51]}__dbt_backup"
    pg.sql(
        f"""{TABLE} create table s."{name}" as select 1 as y;
        create view s.v as select x, y from s.t, s."{name}";
        create view s.w__dbt_tmp as select * from s.t;
        alter table s."{name}" rename to {backup}; create table s."{name}" as select 2 as y"""
    )
    assert rebuild(pg, f"drop table s.{backup} cascade; {REBUILD}") == ["v"]
    assert pg.sql("select * from s.v") == [(1, 2)]


def test_a_function_has_dependents_too(pg: Site):
    pg.sql("create function s.f() returns int return 1; create view s.v as select s.f()")
    with pg.open() as warehouse:
        [view] = warehouse.dependent_views([pg.subject("s.f()"), pg.subject("s.absent")])
    assert view.depends_on == {pg.subject("s.f()")}


def test_of_several_restores_at_once_one_creates(pg: Site):
    pg.sql(TABLE + "create view s.v as select * from s.t")
    with pg.open(lock_timeout=60) as warehouse, ThreadPoolExecutor(4) as pool:
        saved = warehouse.dependent_views([pg.subject("s.t")])
        pg.sql(REBUILD)
        assert sorted(pool.map(warehouse.restore, saved * 4)) == [False, False, False, True]


def test_a_restore_gives_way_in_a_deadlock_and_tries_again(pg: Site):
    pg.sql(TABLE + "create table s.u (y int); create view s.v as select * from s.t, s.u")
    waiting = "select 1 from pg_locks where not granted and relation = 's.u'::regclass"
    with (
        pg.open(lock_timeout=60) as warehouse,
        ThreadPoolExecutor(1) as pool,
        closing(pg.server.connect(pg.database)) as build,
    ):
        [view] = warehouse.dependent_views([pg.subject("s.t")])
        pg.sql(REBUILD)
        build.cursor().execute("lock s.u")
        restored = pool.submit(warehouse.restore, view)
        wait_for(lambda: pg.sql(waiting), "the restore to hold s.t and want s.u")
        build.cursor().execute("lock s.t")
        build.commit()
        assert restored.result()


def test_a_view_that_no_longer_fits_is_an_error(pg: Site):
    pg.sql(TABLE + "create view s.v as select kind from s.t")
    with pytest.raises(OpsError, match=r"could not restore the view s\.v: column .*kind"):
        rebuild(pg, "drop table s.t cascade; create table s.t (x int)")
