"""Imported once by the fork server, so that no test process pays for importing dbt."""

import gc

import dbt.adapters.duckdb
import dbt.adapters.postgres
import dbt.cli.main
import dbt.task.build
import dbt.task.freshness
import dbt.task.list  # noqa: F401
import pytest  # noqa: F401
import sqlalchemy.dialects.postgresql
import sqlalchemy.dialects.sqlite  # noqa: F401
import sqlglot.dialects.duckdb
import sqlglot.dialects.postgres  # noqa: F401

gc.freeze()
