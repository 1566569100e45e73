"""A copy of the example, on either warehouse."""

import shutil
from pathlib import Path

import yaml

from ops_project.project.example import example_project
from tests.support.postgres import PostgresServer
from tests.support.projects import DbtProject

_LEFTOVERS = shutil.ignore_patterns("target", "logs", ".dbt-ops", "*.duckdb*")


def copy_example(path: Path, server: PostgresServer | None = None) -> DbtProject:
    """With one more target, `plain`, which builds from the same raw tables in its own schema."""
    project = DbtProject(path, server, name="retail", database=None if server else "retail")
    shutil.copytree(example_project(), path, ignore=_LEFTOVERS, dirs_exist_ok=True)
    profiles = yaml.safe_load((path / "profiles.yml").read_text())
    outputs = profiles["retail"]["outputs"]
    outputs["plain"] = outputs["postgres" if server else "prod"] | {"schema": "plain"}
    if server:
        project.env |= {
            "DBT_TARGET": "postgres",
            "PGHOST": server.host,
            "PGPORT": str(server.port),
            "PGUSER": server.user,
            "PGPASSWORD": server.password,
            "PGDATABASE": project.database,
        }
    return project.write("profiles.yml", profiles)


def contents(project: DbtProject, schema: str) -> dict[str, list[tuple]]:
    query = f"select table_name from information_schema.tables where table_schema = '{schema}'"
    return {name: project.rows(f"{schema}.{name}") for (name,) in project.sql(query)}
