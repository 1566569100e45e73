"""The same histories, with real dbt on a real warehouse."""

import os
import shutil
import signal
from dataclasses import replace

from tests.engine.lockstep import statuses
from tests.histories.drawing import BAD, FIRST_ROWS, SOURCES
from tests.support.projects import DbtProject

LOGIC = {
    "copy": "select id, v from input",
    "plus": "select id, v + 1 as v from input",
    "parity": "select distinct v % 2 as id, v % 2 as v from input",
    "small": "select id, v from input where v < 3",
    "broken": "select id, no_such_column as v from input",
}
LOADS = {
    "insert": "insert into raw.{source} values ({id}, {v})",
    "update": "update raw.{source} set v = {v} where id = {id}",
    "delete": "delete from raw.{source} where id = {id}",
}


class Real:
    def __init__(self, models, folder, warehouse, twin):
        self.models = {model.name: model for model in models}
        self.project = DbtProject(folder, warehouse)
        self._twin = twin
        tables = [{"name": name} for name in SOURCES]
        self.project.write("models/raw.yml", {"sources": [{"name": "raw", "tables": tables}]})
        rows = ", ".join(map(str, FIRST_ROWS))
        fill = (
            f"create table raw.{s} (id int, v int); insert into raw.{s} values {rows}"
            for s in SOURCES
        )
        self.project.sql("; ".join(["create schema raw", *fill]))
        for model in models:
            self._write(model)

    def load(self, event):
        self.project.sql(LOADS[event.change].format(**vars(event)))

    def edit(self, event):
        self.models[event.model] = replace(self.models[event.model], logic=event.logic)
        self._write(self.models[event.model])

    def tamper(self, event):
        if self.contents(event.model) is None:
            return
        kind = "view" if self.models[event.model].kind == "view" else "table"
        if event.drop:
            self.project.sql(f"drop {kind} analytics.{event.model} cascade")
        elif kind == "table":
            self.project.sql(f"update analytics.{event.model} set v = v + 1")

    def contents(self, name):
        return _contents(self.project, name)

    def plain(self, selection):
        return _plain(self.project, selection)

    def plain_on_copy(self, selection):
        """One twin serves every history, since dbt then parses only what differs."""
        server, project, twin = self.project.server, self.project, self._twin
        if server:
            server.sql(f"drop database {twin.database}", "postgres", user=server.admin)
            copy = (
                f"create database {twin.database} template {project.database} owner {server.user}"
            )
            server.sql(copy, "postgres", user=server.admin)
        for folder in ("models", "tests"):
            shutil.rmtree(twin.path / folder, ignore_errors=True)
            if (project.path / folder).exists():
                shutil.copytree(project.path / folder, twin.path / folder)
        for file in twin.path.glob("*.duckdb*"):
            file.unlink()
        for file in project.path.glob("*.duckdb*"):
            shutil.copy(file, twin.path)
        return _plain(twin, selection), _Twin(twin)

    def crash(self, selection, writes):
        self.project.start(_build_until_killed, selection, writes).wait()

    def ops(self, selection):
        nodes = self.project.ops("build", "--json", "-s", *selection).nodes
        return {id.split(".")[2]: (node["action"], node["status"]) for id, node in nodes.items()}

    def _write(self, model):
        def relation(parent):
            if parent not in SOURCES:
                return f"{{{{ ref('{parent}') }}}}"
            return f"raw.{parent}" if model.hidden else f"{{{{ source('raw', '{parent}') }}}}"

        union = " union all ".join(f"select id, v from {relation(p)}" for p in model.parents)
        sql, key = LOGIC[model.logic].replace("input", f"({union}) as input"), ""
        if model.kind == "incremental":
            sql, key = f"select id, max(v) as v from ({sql}) as x group by id", ", unique_key='id'"
        self.project.write(
            f"models/{model.name}.sql", f"{{{{ config(materialized='{model.kind}'{key}) }}}} {sql}"
        )
        if model.tested:
            self.project.write(
                f"tests/test_{model.name}.sql",
                f"select * from {relation(model.name)} as x where v >= {BAD}",
            )


class _Twin:
    def __init__(self, project):
        self.contents = lambda name: _contents(project, name)


def _contents(project, name):
    try:
        return project.rows(name)
    except Exception:  # Each driver has its own error for a missing relation.
        return None


def _plain(project, selection):
    (project.path / "target" / "run_results.json").unlink(missing_ok=True)
    project.dbt("build", "--log-level-file", "none", "-s", *selection)
    return {id.split(".")[2]: status for id, status in statuses(project).items()}


def _build_until_killed(selection, writes):
    from ops_project.engine.request import RunRequest
    from ops_project.engine.run import run
    from ops_project.ledger.store import Ledger
    from ops_project.planning.selection import Selection
    from ops_project.project.location import locate

    save, left = Ledger.save, iter(range(writes - 1))

    def save_or_die(*args):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        save(*args)

    Ledger.save = save_or_die
    run(RunRequest(locate(), selection=Selection(select=selection)))
