import pytest

from ops_project.planning.facts import Subject
from ops_project.planning.sql.incremental import unsettled

THIS = Subject("relation", "db", "main", "m")
FULL = "select * from src"
MARK = "(select max(ts) from this)"


def judge(sql, *, inserts_only, queried_self=False, full=FULL, adapter="duckdb"):
    sql = sql.replace("this", '"db"."main"."m"').replace("...", FULL)
    found = unsettled(
        full, sql, THIS, adapter, "db", inserts_only=inserts_only, queried_self=queried_self
    )
    if found is None:
        return None
    return "appends" if found.appends else found.reason.split()[0]


SETTLED = [
    f"... where ts > {MARK}",
    f"... where {MARK} < ts and ts < current_date",
    f"... where not ts <= {MARK}",
    f"... where ts > {MARK} or {MARK} is null",
    f"... where ts > {MARK} and day >= {MARK} - interval 3 day",
    f"... where ts > {MARK} or (ts = {MARK} and id > (select max(id) from this))",
    "... where ts > (select coalesce(max(ts), '1900-01-01') from main.m)",
    "... where ts > (select ts from this order by ts desc limit 1)",
    "... where day >= (select max(day) + 1 from this)",
    "... where date_trunc('day', ts) > (select date_trunc('day', max(ts)) from this)",
    "... where id not in (select id from this)",
    "... where id <> all (select id from this)",
    "... s where not exists (select 1 from this t where t.id = s.id limit 1)",
    "... s anti join this t using (id)",
    "... except select * from this",
    "... where current_date > (select max(day) from this)",
    "... where (select count(*) from this) = 0",
    "select s.* from src s left join this t on t.id = s.id where t.id is null",
    "select s.* from src s left join this t using (id) where s.hash is distinct from t.hash",
    f"... where ts >= {MARK} and id not in (select id from this)",
    "with w as (select max(ts) as latest from this) select src.* from src, w where ts > latest",
    "with w(hi) as (select max(ts) from this) ... where ts > (select * from w)",
    "with w as (from this order by ts desc limit 1) ... s cross join w where s.ts > w.ts",
    "select s.* from src s join (select k, max(ts) ts from this group by k) w "
    "on w.k = s.k and s.ts > w.ts",
    f"... where ts > {MARK} qualify row_number() over (partition by id order by ts desc) = 1",
    f"select *, (select rate from fx order by day desc limit 1) r from src where ts > {MARK}",
    f"select (select max(id) from this) + row_number() over () from src where ts > {MARK}",
    f"select * from (... order by id limit 10) where ts > {MARK}",
    f"select ts from src group by ts having max(ts) > {MARK}",
    f"select * from (select unnest(range(9)) ts) where ts > {MARK}",
    f"select * from generate_series(1, 9) g(ts) where ts > {MARK}",
    f"select * from (values (1), (2)) v(ts) where ts > {MARK}",
]

READMITTING = [
    f"... where ts >= {MARK}",
    f"... where ts > {MARK} - interval 3 day",
    f"... where ts + interval 3 day > {MARK}",
    f"... where ts > {MARK} or updated >= {MARK}",
    f"... where ts > {MARK} union all select * from other where ts >= {MARK}",
    f"... where ts between {MARK} and current_date",
    f"... where ts = {MARK}",
    "... where ts > (select dateadd(day, -3, max(ts)) from this)",
    "... where ts > (select max(ts) + interval '-3 days' from this)",
    "... where ts > (select date_trunc('day', max(ts)) from this)",
    "with w as (select max(ts) - 3 as since from this) select src.* from src, w where ts > since",
    "with w as (select max(ts) - 3 as since from this) ..., w where ts > since",
    "...",
    "... where day >= '2024-01-01' and day < '2024-02-01'",
    "... order by ts desc limit 10",
    "with m as (select 1 ts) ... where ts > (select max(ts) from m)",
    "... where ts > (select max(ts) from other.m)",
    "select s.id, coalesce(t.first_seen, s.ts) from src s left join this t using (id)",
    "select s.id, s.a + s.b, greatest(s.ts, t.ts) from src s left join this t using (id)",
]

CHUNKED = [
    f"... where ts > {MARK} order by ts limit 100",
    f"... where ts > {MARK} order by ts fetch first 100 rows only",
    f"with fresh as (... where ts > {MARK}) select * from fresh limit 100",
    "... where id not in (select id from this) limit 100",
    f"... where day in (select distinct day from src where day > {MARK} order by 1 limit 3)",
    f"... where ts > {MARK} qualify row_number() over (order by ts) <= 100",
    f"... where ts > {MARK} qualify row_number() over (partition by id order by ts) = 1",
    f"select *, dense_rank() over (order by day) n from src where ts > {MARK} qualify n = 1",
    f"from (select *, row_number() over (order by ts) n from src where ts > {MARK}) where n < 9",
    f"... where ts > {MARK} and ts <= {MARK} + interval 1 day",
    f"... where ts between {MARK} and {MARK} + 7",
    "... where batch = (select max(batch) + 1 from this)",
    f"... where day = (select min(day) from src where day > {MARK})",
    "with w as (select max(ts) lo, max(ts) + 7 hi from this) "
    "select src.* from src join w on ts > lo and ts <= hi",
    "with w as (select max(ts) lo from this), b as (select lo, lo + 7 hi from w) "
    "select src.* from src, b where ts > lo and ts <= hi",
    f"... where ts > {MARK} and datediff('day', {MARK}, ts) <= 7",
]

ACCUMULATING = [
    "select s.id, s.n + coalesce(t.n, 0) as n from src s left join this t using (id)",
    "select s.id, concat(t.path, s.step) from src s left join this t using (id)",
    "with old as (from this), j as (select id, old.p || s.p as p from src s join old using (id)) "
    "select * from j",
    "select id, sum(n) from (select id, n from src union all select id, n from this) group by id",
    "select id, n + 1 as n from this",
    "select id, (select max(run) from this) + 1 as run from src",
    f"select s.id, s.n + t.n from src s join this t using (id) where s.ts >= {MARK}",
]


@pytest.mark.parametrize("sql", SETTLED)
@pytest.mark.parametrize("inserts_only", [True, False])
def test_ordinary_patterns_settle(sql, inserts_only):
    assert judge(sql, inserts_only=inserts_only) is None


@pytest.mark.parametrize("sql", READMITTING)
def test_loading_rows_again_needs_a_unique_key(sql):
    assert judge(sql, inserts_only=True) == "appends"
    assert judge(sql, inserts_only=False) is None


@pytest.mark.parametrize("sql", CHUNKED)
@pytest.mark.parametrize("inserts_only", [True, False])
def test_a_bounded_chunk_does_not_settle(sql, inserts_only):
    assert judge(sql, inserts_only=inserts_only) == "loads"


@pytest.mark.parametrize("sql", ACCUMULATING)
def test_accumulating_does_not_settle(sql):
    assert judge(sql, inserts_only=False) == "adds"


def test_top_is_a_limit():
    sql = f"select top 9 * from src where ts > {MARK}"
    assert judge(sql, inserts_only=False, adapter="redshift") == "loads"


@pytest.mark.parametrize(
    ("condition", "inserts_only", "expected"),
    [
        ("and ts > '2024-01-01'", True, None),
        ("and ts > timestamp '2024-01-01' and kind = 'sale'", True, None),
        ("and id not in (1, 2)", True, None),
        ("and ts >= '2024-01-01'", False, None),
        ("and ts >= '2024-01-01'", True, "appends"),
        ("and ts > '2024-01-01'::date - interval 3 day", True, "appends"),
        ("", True, "appends"),
        ("and ts > '2024-01-01' and ts <= '2024-01-08'", False, "loads"),
        ("and batch = 4", False, "loads"),
        ("and id > 7 order by id limit 9", False, "loads"),
    ],
)
def test_a_watermark_that_jinja_fetched(condition, inserts_only, expected):
    full = "select * from src where ts < '2030-01-01'"
    sql = f"{full} {condition}"
    assert judge(sql, inserts_only=inserts_only, queried_self=True, full=full) == expected


@pytest.mark.parametrize("sql", ["", "select from where", "select 'open"])
def test_sql_that_cannot_be_followed_is_built(sql):
    assert judge(sql, inserts_only=False) == "has"
