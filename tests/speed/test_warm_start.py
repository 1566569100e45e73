"""A run that the code server forks ends as one that it spawns."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import dagster as dg

from tests.support.network import wait_for
from tests.support.projects import DbtProject

_WITHOUT_A_QUEUE = """
telemetry: {enabled: false}
run_coordinator: {module: dagster._core.run_coordinator, class: DefaultRunCoordinator}
"""
_PROCESS = """
import sys

def model(dbt, session):
    return session.sql(f"select {'ops_project.orchestration.warm_imports' in sys.modules} as warm")
"""


def _launch(project: DbtProject, home: Path, levers: str) -> dict[str, Any]:
    home.mkdir()
    (home / "dagster.yaml").write_text(_WITHOUT_A_QUEUE)
    settings = {"DAGSTER_HOME": home, "DBT_PROJECT_DIR": project.path, "DBT_OPS_LEVERS": levers}
    command = ["job", "launch", "-m", "ops_project.definitions", "-j", "build_all"]
    project.sql("drop schema if exists analytics cascade")
    subprocess.run(
        [sys.executable, "-m", "dagster", *command],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        cwd=home,
        check=True,
    )
    with dg.DagsterInstance.from_config(str(home)) as instance:
        [run_id] = instance.get_run_ids()
        wait_for(lambda: "Process for run exited" in str(instance.all_logs(run_id)), "the run")
        kinds = [e.dagster_event_type.value for e in instance.all_logs(run_id) if e.dagster_event]
        return {"events": sorted(kinds), "rows": project.rows("a")}


def test_a_forked_run_leaves_the_same_tables_and_events(tmp_path: Path):
    project = DbtProject(tmp_path / "shop").write("models/process.py", _PROCESS)
    project.write("models/a.sql", "select 1 as x").write(
        "tests/t.sql", "from {{ ref('a') }} limit 0"
    )
    warm = _launch(project, tmp_path / "warm", "1")
    assert project.rows("process") == [(True,)]
    assert _launch(project, tmp_path / "cold", "0") == warm
    assert project.rows("process") == [(False,)]
    assert "PIPELINE_SUCCESS" in warm["events"]
