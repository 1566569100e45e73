"""Builds and tests what a change affects, away from production."""

import threading
from dataclasses import replace
from pathlib import Path

import orjson

from ops_project.engine.request import Listener, RunRequest
from ops_project.errors import OpsError
from ops_project.ledger.store import Ledger
from ops_project.planning.digest import digest
from ops_project.planning.facts import Subject
from ops_project.planning.graph import CI_ONLY, Kind
from ops_project.planning.record import PARTIAL
from ops_project.planning.sql.names import subject_of
from ops_project.project.loading import load_project
from ops_project.project.project import Project
from ops_project.project.state import open_project_ledger
from ops_project.workflows import ci_guard, journal, verdicts
from ops_project.workflows.building import build
from ops_project.workflows.existence import lacking
from ops_project.workflows.files import write_output
from ops_project.workflows.impact import exactly, exposures_below, in_order
from ops_project.workflows.publication import Site, site_of
from ops_project.workflows.releases import (
    Release,
    change_since,
    kept_releases,
    narrowed,
    newest,
    state_folder,
)
from ops_project.workflows.reports import noted
from ops_project.workflows.review import Review, write_outputs


def ci(
    request: RunRequest,
    listener: Listener | None = None,
    cancel: threading.Event | None = None,
    *,
    publish: str | None = None,
    junit: Path | None = None,
    summary: Path | None = None,
) -> Review:
    """Compares with `request.state`, or else with the last deploy, kept or published."""
    project = load_project(request.location)
    graph, code = project.graph, verdicts.code_names(project)
    artifacts = request.target_path or project.target_path
    junit, summary = junit or artifacts / "junit.xml", summary or artifacts / "ci_summary.md"
    with open_project_ledger(project) as ledger:
        release, known = _releases(project, ledger, request, publish)
        ci_guard.refuse_deployed_target(project, known)
        with state_folder(release) as state:
            change = change_since(project, request, release, state)
            ids = set(narrowed(request, _with_standing_tests(project, change.affected), state))
            added = lacking(request, ids, listener, cancel, moved=_deployed(project, release))
            ordered = in_order(graph, ids | added)
            ci_guard.refuse_deployed_relations(project, known, ordered, request.store_failures)
            run_id = journal.begin(
                project,
                ledger,
                "ci",
                request,
                publish=publish,
                junit=str(junit),
                summary=str(summary),
            )
            slim = replace(
                request,
                selection=exactly(request, ordered),
                run_id=run_id,
                state=state,
                # What an earlier change left in this target must not stand in for production.
                defer=state is not None,
                favor_state=state is not None,
                full_refresh=request.full_refresh or _has_leftovers(project, ledger, ids, code),
            )
            # An unwritable path is refused now, and no older result outlives a run that dies.
            for path in (junit, summary):
                write_output(path, "")
            report = build(slim, listener, cancel, alert=False)
        if not (cancel and cancel.is_set()):
            verdicts.save_verdict(project, ledger, code, report)
    edited = [node for id, node in graph.items() if id in change.edited]
    feeding = (id for id in change.affected if not graph[id].is_test)
    report = noted(replace(report, command="ci"), _notes(release, added))
    review = Review(
        project, report, release, edited, exposures_below(graph, feeding), junit, summary
    )
    write_outputs(review)
    return review


def _releases(
    project: Project, ledger: Ledger, request: RunRequest, publish: str | None
) -> tuple[Release | None, list[Release]]:
    """The one to compare with, and all that are known."""
    known = kept_releases(project, ledger)
    if request.state:
        given = Site(str(request.state), "--state").read()
        if given is None:
            raise OpsError(
                f"--state: no manifest.json in {request.state}", "give dbt's target folder"
            )
        return given, [*known, given]
    site = site_of(project, publish)
    if site and (published := site.read()):
        known.append(published)
    return newest(known), known


def _with_standing_tests(project: Project, affected: frozenset[str]) -> frozenset[str]:
    """A `cicd` test with no `ref` is below nothing, so it goes with any change."""
    tests = project.graph.of_kind(Kind.TEST) if affected else ()
    return affected | {test.id for test in tests if CI_ONLY in test.tags and not test.parents}


def _deployed(project: Project, release: Release | None) -> dict[str, Subject | None]:
    """Where a reader of each node is sent when that node is not selected."""
    entries = orjson.loads(release.baseline.manifest)["nodes"] if release else {}
    return {
        id: subject_of(entry["relation_name"], project.target.adapter, project.target.database)
        for id, entry in entries.items()
        if entry.get("relation_name")
    }


def _has_leftovers(project: Project, ledger: Ledger, ids: set[str], code: list[str]) -> bool:
    """Whether an incremental here may hold rows, or a seed columns, from other code or a sample."""
    nodes = (project.graph[id] for id in ids)
    kept = (node for node in nodes if node.materialized in ("incremental", "seed"))
    records = [
        r for node in kept if (r := ledger.record(project.target.warehouse, node.record_key))
    ]
    last = verdicts.last_verdict(project, ledger, code)
    if last and last.success and last.environment == digest(project.target.environment):
        return any(r.attempted_at > last.at or r.status == PARTIAL for r in records)
    return bool(records)


def _notes(release: Release | None, added: set[str]) -> list[str]:
    if release is None:
        return ["there is no deploy to compare with, so everything is new"]
    notes = []
    if release.deployment is None:
        notes.append(
            f"{release.origin} was not published by deploy, so changes to vars do not count"
        )
    if added:
        notes.append(
            f"unchanged parents built here, as the deployed ones are out of reach: {len(added)}"
        )
    return notes
