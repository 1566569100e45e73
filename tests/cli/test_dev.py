"""`dbt-ops dev`, with the real webserver and daemon."""

import json
import signal
import urllib.request
from pathlib import Path

import psutil

from tests.support.network import LOOPBACK, free_port, wait_for
from tests.support.projects import DbtProject

QUERY = """{
  runsOrError { ... on Runs { results { status } } }
  workspaceOrError { ... on Workspace { locationEntries {
    name locationOrLoadError { ... on PythonError { message errorChain { error { message } } } }
  } } }
}"""


def abandon_a_run(home: Path) -> None:
    from dagster import DagsterInstance, DagsterRun, DagsterRunStatus

    home.mkdir(parents=True)
    with DagsterInstance.from_config(str(home)) as instance:
        instance.add_run(DagsterRun("build_all", status=DagsterRunStatus.STARTED))


def ask(port: int) -> dict:
    request = urllib.request.Request(
        f"http://{LOOPBACK}:{port}/graphql",
        json.dumps({"query": QUERY}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["data"]


def alive(processes: list[psutil.Process]) -> list[psutil.Process]:
    return [p for p in psutil.wait_procs(processes, 1)[1] if p.status() != psutil.STATUS_ZOMBIE]


def test_dev_serves_a_broken_project_after_a_crash_and_leaves_nothing(
    shop: DbtProject, tmp_path: Path
) -> None:
    shop.write("models/broken.sql", "select * from {{ ref('no_such_model') }}")
    shop.call(abandon_a_run, shop.path / ".dbt-ops/dagster")
    port = free_port()
    args = ("dev", "--project-dir", shop.path, "--port")
    with shop.start(*args, port, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}) as dev:
        wait_for(lambda: "Serving" in dev.output or not dev.running, "the UI", timeout=300)
        assert f"Serving http://{LOOPBACK}:{port}" in dev.output
        answer = ask(port)
        assert "no_such_model" in json.dumps(answer["workspaceOrError"])
        assert answer["runsOrError"]["results"] == [{"status": "FAILURE"}]

        second = shop.ops(*args, free_port())
        assert (second.exit_code, "already serving" in second.stderr) == (2, True)

        family = psutil.Process(dev.pid).children(recursive=True)
        assert len(family) >= 3
        dev.signal(signal.SIGTERM)
        dev.wait(60).ok()
    assert alive(family) == []
