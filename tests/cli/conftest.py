from pathlib import Path

import pytest

from tests.support.projects import DbtProject


@pytest.fixture
def shop(tmp_path: Path) -> DbtProject:
    """raw.orders -> orders -> totals, with one test."""
    project = DbtProject(tmp_path / "shop").configure({"models": {"+materialized": "table"}})
    project.sql("create schema raw; create table raw.orders as select 1 as id")
    project.write("models/orders.sql", "select * from {{ source('raw', 'orders') }}")
    project.write("models/totals.sql", "select count(*) as n from {{ ref('orders') }}")
    return project.write(
        "models/schema.yml",
        {
            "sources": [{"name": "raw", "tables": [{"name": "orders"}]}],
            "models": [{"name": "orders", "columns": [{"name": "id", "data_tests": ["unique"]}]}],
        },
    )
