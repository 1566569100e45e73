from pathlib import Path

import pytest

from tests.support.postgres import PostgresServer
from tests.warehouse.site import Site


@pytest.fixture(scope="session")
def shared_database(postgres: PostgresServer) -> str:
    return postgres.create_database()


@pytest.fixture
def duck(tmp_path: Path) -> Site:
    site = Site(tmp_path)
    site.sql("create schema s")
    return site


@pytest.fixture
def pg(tmp_path: Path, postgres: PostgresServer, shared_database: str) -> Site:
    site = Site(tmp_path, postgres, shared_database)
    site.sql("drop schema if exists s, public cascade", admin=True)
    site.sql("create schema s; create schema public")
    return site


@pytest.fixture(params=["duck", "pg"])
def site(request: pytest.FixtureRequest) -> Site:
    return request.getfixturevalue(request.param)
