"""A project folder that cannot be written to, as in a container image."""

import ctypes
import os
import sys

import pytest

from ops_project.cli.main import main
from tests.support.projects import DbtProject


def obey_permissions():
    """Root writes anywhere, until it gives up its capabilities."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0
    assert not os.access(".", os.W_OK, effective_ids=True)


def ops(*args):
    obey_permissions()
    sys.argv = ["dbt-ops", *args]
    main()


def dagster_job():
    from ops_project import build_definitions

    obey_permissions()
    return build_definitions(".").resolve_job_def("build_all").execute_in_process().success


@pytest.fixture
def project(tmp_path, postgres):
    project = DbtProject(tmp_path / "project", postgres).write("models/one.sql", "select 1 as n")
    for path in (project.path, *project.path.rglob("*")):
        path.chmod(0o555)
    return project


def test_it_builds_with_its_state_elsewhere(project, tmp_path):
    project.env["DBT_OPS_HOME"] = str(tmp_path / "home")
    assert project.start(ops, "build", "--json").wait().ok().names("build") == {"one"}
    assert project.start(ops, "build", "--json").wait().ok().names("reuse") == {"one"}
    project.start(ops, "deploy").wait().ok()
    assert project.call(dagster_job)
    assert project.rows("one") == [(1,)]


def test_without_another_home_it_says_what_to_set(project):
    result = project.start(ops, "build").wait()
    assert result.exit_code == 2
    assert "set DBT_OPS_HOME" in result.stderr
