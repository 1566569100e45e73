from pathlib import Path

import pytest

from tests.support.projects import DbtProject
from tests.workflows.shop import red, refused

MODELS = {
    "staging/orders": """
        {{ config(materialized='view') }}
        with renamed as (select id, state as order_status from {{ source('raw', 'orders') }})
        select * from renamed
    """,
    "stg_stores": "select id, status from {{ source('raw', 'stores') }}",
    "staging/stg_inlined": "{{ config(materialized='ephemeral') }} select 1 as id",
    "int_orders": "select 1 as id",
    "ads/sales": "select 1 as sale_id, 2 as store_id",
    "ads/returns": "select 1 as return_id, 2 as sale_id",
    "marts/finance/history": "select 1 as id, 2 as valid_from, 3 as valid_to",
    "dim_checked": "select 1 as id, 2 as valid_to",
    "misc/rpt_one": "select 1 as id",
}
PROPERTIES = """
sources:
  - name: raw
    tables:
      - name: orders
      - name: stores
        config: {loaded_at_field: at, freshness: {warn_after: {count: 1, period: day}}}
models:
  - name: orders
    columns:
      - {name: id, data_tests: [{unique: {config: {enabled: false}}}]}
  - name: stg_stores
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - {name: STATUS, data_tests: [{accepted_values: {arguments: {values: [open]}}}]}
  - name: returns
    columns:
      - {name: return_id, data_tests: [unique]}
      - name: sale_id
        data_tests: [{relationships: {arguments: {to: ref('sales'), field: sale_id}}}]
  - name: dim_checked
    config: {contract: {enforced: true}}
    columns: [{name: id, data_type: int}, {name: valid_to, data_type: int}]
"""


@pytest.fixture
def project(tmp_path: Path) -> DbtProject:
    project = DbtProject(tmp_path / "shop").write("models/schema.yml", PROPERTIES)
    for name, sql in MODELS.items():
        project.write(f"models/{name}.sql", sql)
    return project.write("tests/one.sql", "from {{ ref('dim_checked') }} where valid_to is null")


def gaps(document: dict) -> set[str]:
    return {f"{gap['unique_id'].split('.')[2]} {gap['rule']}" for gap in document["gaps"]}


def test_finds_each_layers_gaps_and_says_what_to_add(project: DbtProject):
    found = project.ops("coverage", "--json").ok().json
    assert gaps(found) == {
        *("orders not_null", "orders unique", "orders accepted_values", "orders source_freshness"),
        *("sales unique", "sales relationships"),
        *("history contract", "history assertion", "history type_2"),
    }
    assert found["percent"] == 50
    table = red(project.ops("coverage", "--strict")).stdout
    assert "orders: add an accepted_values test on order_status in models/schema.yml" in table
    assert "sales: add a relationships test on store_id in models/ads/sales.yml" in table
    assert "In no layer, so not checked: rpt_one" in table
    project.ops("coverage", "--fail-under", "50").ok()
    project.ops("coverage", "--strict", "-s", "stg_stores", "dim_checked").ok()
    assert not project.file.exists()


def test_ops_yml_overrides_layers_and_rules(project: DbtProject):
    layers = {
        "reports": {"prefixes": "rpt_", "folders": ["marts/finance"], "rules": ["any_test"]},
        "ads": {"rules": []},
    }
    settings = {"layers": layers, "status_columns": [], "exempt": {"ord*": ["unique", "not_null"]}}
    project.write("ops.yml", {"coverage": settings | {"fail_under": 90}})
    found = red(project.ops("coverage", "--json")).json
    assert gaps(found) == {"rpt_one any_test", "history any_test", "orders source_freshness"}

    project.write("ops.yml", {"coverage": {"layers": {"gold": {"rules": ["contracts"]}}}})
    message = refused(project.ops("coverage"))
    assert "coverage.layers.gold.rules" in message
    assert "did you mean 'contract'" in message
