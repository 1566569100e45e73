"""The example from an empty warehouse to a second batch, beside plain dbt."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from tests.example.retail import contents, copy_example
from tests.support.postgres import PostgresServer
from tests.support.processes import Result

BUILT = ("model", "seed", "snapshot")
FOLLOWERS = {"ads_orders", "ads_order_lines", "dim_customers", "fact_orders", "fact_hourly_sales"}
SCHEDULED = {
    *("customers_snapshot", "dim_customer_history", "fact_daily_sales", "fact_daily_traffic"),
    "fact_weekly_product_sales",
}


def relations(ids: Iterable[str]) -> set[str]:
    return {id.split(".")[2] for id in ids if id.startswith(BUILT)}


def built(result: Result) -> set[str]:
    return relations(id for id, node in result.nodes.items() if node["action"] == "build")


def test_it_builds_only_what_a_batch_affects_and_equals_plain_dbt(
    tmp_path: Path, warehouse: PostgresServer | None
) -> None:
    retail = copy_example(tmp_path / "retail", warehouse)
    plain = ("--target", "plain", "--target-path", "plain")

    first = retail.ops("build", "--json").ok()
    assert len(built(first)) == 22
    assert {node["status"] for node in first.nodes.values()} == {"success", "pass"}
    assert retail.ops("build", "--json").ok().names("build") == set()

    retail.dbt("build", *plain, "--warn-error").ok()
    assert contents(retail, "analytics") == contents(retail, "plain")

    retail.dbt("source", "freshness", *plain, "--warn-error").ok()
    shutil.copytree(retail.path / "plain", retail.path / "old")
    retail.dbt("run-operation", "land_batch", *plain).ok()
    retail.dbt("source", "freshness", *plain, "--warn-error").ok()
    fresher = ("-s", "source_status:fresher+")
    listed = retail.dbt("ls", "-q", *plain, *fresher, "--state", "old", "--output", "json").ok()
    runnable = {
        node["unique_id"]
        for node in map(json.loads, listed.stdout.splitlines())
        if node["resource_type"] not in ("source", "exposure")
        and node["config"].get("materialized") != "ephemeral"
    }
    assert set(retail.ops("plan", *fresher, "--json").ok().nodes) == runnable
    assert relations(runnable) > FOLLOWERS | SCHEDULED

    assert built(retail.ops("refresh", "--json").ok()) == FOLLOWERS
    assert built(retail.ops("build", "--json").ok()) == SCHEDULED | {"ads_channel_attribution"}
    retail.dbt("build", *plain, "--exclude-resource-type", "test", "unit_test").ok()
    assert contents(retail, "analytics") == contents(retail, "plain")
    assert len(retail.rows("fact_orders")) == 720 + 12
    assert len(retail.rows("dim_customer_history")) == 60 + 1
