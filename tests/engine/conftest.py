import pytest

from tests.support.projects import DbtProject


def with_source(project, **table):
    """Adds raw.t, with the ids 1 and 2, and makes models tables by default."""
    project.sql("create schema raw; create table raw.t (id int); insert into raw.t values (1), (2)")
    sources = {"sources": [{"name": "raw", "tables": [{"name": "t", **table}]}]}
    return project.write("models/raw.yml", sources).configure(
        {"models": {"+materialized": "table"}}
    )


@pytest.fixture
def shop(dbt_project):
    """On each warehouse."""
    return with_source(dbt_project)


@pytest.fixture
def duck(tmp_path):
    return with_source(DbtProject(tmp_path / "shop"))


@pytest.fixture
def pg(tmp_path, postgres):
    return with_source(DbtProject(tmp_path / "shop", postgres))
