"""Resumes a target's last run, or the workflow that it was part of."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ops_project.engine.history import past_runs
from ops_project.engine.request import Listener, RunRequest
from ops_project.engine.stored import request_from
from ops_project.engine.workspace import open_workspace
from ops_project.errors import BusyError, OpsError
from ops_project.planning.outcome import RunReport
from ops_project.project.location import Location
from ops_project.redaction import MASK
from ops_project.workflows import journal
from ops_project.workflows.backfill import backfill
from ops_project.workflows.ci import ci
from ops_project.workflows.deploy import Deployed, deploy
from ops_project.workflows.last_start import last_start
from ops_project.workflows.resuming import resume
from ops_project.workflows.review import Review


def retry(
    location: Location,
    listener: Listener | None = None,
    cancel: threading.Event | None = None,
    *,
    threads: int | None = None,
) -> RunReport | Review | Deployed:
    """`location.vars` are added to the run's own."""
    given_vars = location.vars
    location = _as_last_used(location)
    with open_workspace(RunRequest(location), listener) as workspace:
        project, ledger = workspace.project, workspace.ledger
        last = next(past_runs(project, ledger), None)
        entry = journal.last_entry(project, ledger)
        if last and last.finished_at is None and workspace.is_live(last.run_id):
            raise BusyError(f"the last run, {last.run_id}, is still running", "wait for its end")
    if entry and not entry.covers(last):
        entry = None
    stored = entry or last
    if stored is None:
        raise OpsError(
            f"there is no run to retry on target {project.target.name!r}",
            "start one with `dbt-ops build`, or name another target with --target",
        )
    request = _request(stored.request, location, given_vars, threads)
    arguments = dict(entry.arguments) if entry else {}
    match entry and entry.workflow:
        case "backfill":
            start, end = (datetime.fromisoformat(arguments.pop(key)) for key in ("start", "end"))
            request = replace(request, force=False)
            return backfill(
                request, start=start, end=end, listener=listener, cancel=cancel, **arguments
            )
        case "ci":
            files = {key: Path(arguments[key]) for key in ("junit", "summary")}
            return ci(request, listener, cancel, publish=_address(arguments), **files)
        case "deploy":
            return deploy(request, listener, cancel, publish=_address(arguments))
    assert last
    return resume(project, request, last, arguments.get("ids"), listener, cancel)


def _as_last_used(location: Location) -> Location:
    """The project may not even parse without the target and the vars of its last run."""
    start = last_start(location)
    if start is None or location.target not in (None, start.target):
        return location
    profiles_dir = location.profiles_dir
    if start.profiles_dir and not (profiles_dir and (profiles_dir / "profiles.yml").is_file()):
        profiles_dir = Path(start.profiles_dir)
    return Location(
        location.project_dir,
        profiles_dir,
        start.target,
        location.profile or start.profile,
        {**start.vars, **location.vars},
    )


def _request(
    stored: Mapping[str, Any], location: Location, given: Mapping[str, Any], threads: int | None
) -> RunRequest:
    request = request_from(stored, replace(location, vars={}))
    values = {**request.location.vars, **given}
    if masked := [name for name, value in values.items() if MASK in repr(value)]:
        raise OpsError(
            f"the last run's var {masked[0]!r} held a secret, which was not kept",
            f"give it again: --vars '{{{masked[0]}: ...}}'",
        )
    return replace(
        request,
        location=replace(location, vars=values),
        threads=threads or request.threads,
        origin="cli",
        run_id=None,
        ledger_id=None,
    )


def _address(arguments: Mapping[str, Any]) -> str | None:
    publish: str | None = arguments["publish"]
    if publish and MASK in publish:
        raise OpsError("--publish held a secret, which was not kept", "run that command again")
    return publish
