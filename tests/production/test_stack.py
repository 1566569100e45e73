"""`dbt-ops stack`."""

import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.production.dagster_api import DagsterApi
from tests.support.network import LOOPBACK, free_port, wait_for
from tests.support.projects import DbtProject


@pytest.fixture
def project():
    # Under root, PostgreSQL's account cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield DbtProject(Path(folder)).write("models/one.sql", "select 1 as n")


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def listening_hosts(processes):
    pids = {process.pid for process in processes}
    return {c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"}


def test_one_command_serves_runs_on_a_worker_and_leaves_nothing_behind(project):
    port = free_port()
    api = DagsterApi(port)
    with project.start("stack", "--port", port, "--workers", 1) as stack:
        wait_for(lambda: "Serving" in stack.output or not stack.running, "the stack", 240, pause=1)
        assert stack.running, stack.output
        run = api.launch("build_all")
        api.expect(run, "SUCCESS")
        assert "Celery" in api.log(run)
        assert project.rows("one") == [(1,)]

        second = project.ops("stack", "--port", free_port())
        assert second.exit_code == 2
        assert "already running" in second.stderr

        started = descendants(stack)
        assert {"postgres", "redis-server"} <= {process.name() for process in started}
        assert listening_hosts(started) == {LOOPBACK}
        stack.signal(signal.SIGINT)
        stopped = stack.wait().ok()
    wait_for(lambda: all_gone(started), "everything to stop")
    folder = project.location.home / "stack"
    logs = stopped.output + "".join(log.read_text() for log in folder.glob("*.log"))
    assert (folder / "password").read_text() not in logs


def test_a_killed_stack_takes_its_servers_with_it_and_starts_again(project):
    log = project.location.home / "stack" / "worker-1.log"
    for _ in range(2):
        log.unlink(missing_ok=True)
        with project.start("stack", "--port", free_port()) as stack:
            wait_for(lambda: log.exists() or not stack.running, "the servers")
            assert stack.running, stack.output
            started = descendants(stack)
        wait_for(lambda started=started: all_gone(started), "everything to stop")


def test_a_missing_server_is_named(project):
    result = project.ops("stack", "--port", free_port(), env={"PATH": ""})
    assert result.exit_code == 2
    assert "was not found" in result.stderr
