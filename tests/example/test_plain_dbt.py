"""The practices that the example shows, with dbt alone."""

import shutil
import time

import duckdb
import pytest

from tests.example.retail import copy_example
from tests.support.network import wait_for
from tests.support.projects import DbtProject, _plain_dbt


@pytest.fixture(scope="module")
def retail(tmp_path_factory: pytest.TempPathFactory) -> DbtProject:
    project = copy_example(tmp_path_factory.mktemp("example") / "dbt_project")
    project.dbt("run", "-s", "+fact_orders", "stg_page_views").ok()
    shutil.copytree(project.path / "target", project.path / "production")
    return project


def test_the_hook_writes_nothing_once_the_tables_exist(retail: DbtProject) -> None:
    before = retail.file.read_bytes()
    assert "1 project hook" in retail.dbt("source", "freshness").ok().stdout
    assert retail.file.read_bytes() == before


def test_ci_defers_to_production_and_samples(retail: DbtProject) -> None:
    selection = ("-s", "stg_page_views", "fact_hourly_sales")
    retail.dbt("build", "-t", "ci", *selection, "--defer", "--state", "production").ok()
    [(whole, sampled)] = retail.sql(
        "select (select count(*) from analytics.stg_page_views), count(*) from ci.stg_page_views"
    )
    assert (whole, sampled) == (len(retail.rows("raw.page_views")), whole // 10)
    assert retail.rows("ci.fact_hourly_sales")


def test_a_window_is_recomputed_alone_and_the_sliding_test_sees_only_its_own(
    retail: DbtProject,
) -> None:
    [(day, next_day)] = retail.sql("select current_date - 20, current_date - 19")
    older = "order_date <= current_date - 19"
    retail.sql(f"update analytics.fact_orders set order_amount = -1 * order_amount where {older}")
    recent = ("test", "-s", "recent_orders_are_not_negative")
    retail.dbt(*recent).ok()
    window = f"{{window_days: 30, start_date: {day}, end_date: {next_day}}}"
    assert retail.dbt(*recent, "--vars", window).exit_code == 1

    retail.dbt("run", "-s", "fact_orders", "--vars", window).ok()
    mended = f"from analytics.fact_orders where order_amount > 0 and {older}"
    assert retail.sql(f"select distinct order_date {mended}") == [(day,)]
    retail.sql("update analytics.fact_orders set order_amount = abs(order_amount)")


def test_a_batch_lands_from_the_folder_above_and_waits_for_the_file(retail: DbtProject) -> None:
    before = len(retail.rows("raw.orders"))
    folders = ("--project-dir", "dbt_project", "--profiles-dir", "dbt_project")
    with duckdb.connect(retail.file):
        batch = retail.start(
            _plain_dbt, "run-operation", "land_batch", *folders, "--debug", cwd=retail.path.parent
        )
        wait_for(lambda: "Opening a new connection" in batch.output, "dbt to try the file")
        time.sleep(0.5)
    batch.wait().ok()
    assert len(retail.rows("raw.orders")) == before + 12


def test_it_meets_the_coverage_matrix(retail: DbtProject) -> None:
    retail.ops("coverage", "--fail-under", "100").ok()
