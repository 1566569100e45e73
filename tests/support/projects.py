"""Small dbt projects on a real warehouse, and commands run against them."""

import sys
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml

from ops_project.project.location import Location
from tests.support.postgres import PostgresServer
from tests.support.processes import Env, Process, Result


class DbtProject:
    """The project `shop`, with no models yet. Its targets `dev` (the default), `ci` and `prod`
    build in the schemas `analytics`, `ci` and `prod`.

    `warehouse` is a PostgreSQL server, on which it gets a new database unless given one, or None
    for a DuckDB file in the project's folder.
    """

    schema = "analytics"

    def __init__(
        self,
        path: Path,
        warehouse: PostgresServer | None = None,
        *,
        name: str = "shop",
        database: str | None = None,
        threads: int = 2,
    ) -> None:
        self.path = path.resolve()
        self.name = name
        self.server = warehouse
        self.adapter = "postgres" if warehouse else "duckdb"
        self.database = database or (warehouse.create_database() if warehouse else "warehouse")
        self.file = self.path / f"{self.database}.duckdb"
        self.env: dict[str, str | None] = {}
        """Applied to every command."""
        schemas = {"dev": self.schema, "ci": "ci", "prod": "prod"}
        outputs = {
            target: self._connection() | {"schema": schema, "threads": threads}
            for target, schema in schemas.items()
        }
        self.write("profiles.yml", {name: {"target": "dev", "outputs": outputs}})
        self.write("dbt_project.yml", {"name": name, "profile": name})

    @property
    def location(self) -> Location:
        return Location(self.path, self.path)

    def write(self, path: str, content: str | dict[str, Any]) -> Self:
        """Text is dedented; a dict is written as YAML."""
        file = self.path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        file.write_text(textwrap.dedent(content) if is_text else yaml.safe_dump(content))
        return self

    def configure(self, settings: dict[str, Any]) -> Self:
        """Set top-level keys of dbt_project.yml."""
        current = yaml.safe_load((self.path / "dbt_project.yml").read_text())
        return self.write("dbt_project.yml", current | settings)

    def sql(self, text: str) -> list[tuple]:
        """Run and commit statements, and return the last one's rows."""
        if self.server:
            return self.server.sql(text, self.database)
        import duckdb

        with duckdb.connect(self.file) as connection:
            return connection.execute(text).fetchall()

    def rows(self, relation: str) -> list[tuple]:
        """Sorted, with nulls last. A bare name is looked for in the default schema."""
        qualified = relation if "." in relation else f"{self.schema}.{relation}"
        rows = self.sql(f"select * from {qualified}")
        return sorted(rows, key=lambda row: [(value is None, value) for value in row])

    def ops(self, *args: object, env: Env | None = None, cwd: Path | None = None) -> Result:
        """Run `dbt-ops` to its end, by default in the project's folder."""
        return self.start(*args, env=env, cwd=cwd).wait()

    def dbt(self, *args: object, env: Env | None = None, cwd: Path | None = None) -> Result:
        """Run plain dbt to its end."""
        return self.start(_plain_dbt, *map(str, args), env=env, cwd=cwd).wait()

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A module-level function's result, or its exception. Takes `env` and `cwd` too."""
        return self.start(function, *args, **kwargs).value()

    def start(
        self, *args: Any, env: Env | None = None, cwd: Path | None = None, **kwargs: Any
    ) -> Process:
        """In the background: `dbt-ops` with these arguments, or a function with its own."""
        if args and callable(args[0]):
            work = partial(*args, **kwargs)
        else:
            work = partial(_dbt_ops, *map(str, args))
        return Process(work, cwd=cwd or self.path, env={**self.env, **(env or {})})

    def _connection(self) -> dict[str, Any]:
        if not self.server:
            return {"type": "duckdb", "path": str(self.file)}
        login = {key: getattr(self.server, key) for key in ("host", "port", "user", "password")}
        return {"type": "postgres", "dbname": self.database, **login}


def _dbt_ops(*args: str) -> None:
    from ops_project.cli.main import main

    sys.argv = ["dbt-ops", *args]
    sys.exit(main())


def _plain_dbt(*args: str) -> None:
    from dbt.cli.main import cli

    sys.argv = ["dbt", *args]
    cli()
