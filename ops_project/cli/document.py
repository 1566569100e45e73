"""The `--json` document of a run or a plan."""

from dataclasses import asdict
from typing import Any

from ops_project.planning.outcome import Outcome, RunReport


def succeeded(report: RunReport) -> bool:
    """Green, with no wrong skip found by `--verify`."""
    return report.success and not (report.verification and report.verification.wrong)


def run_document(report: RunReport) -> dict[str, Any]:
    document = {
        "success": succeeded(report),
        "command": report.command,
        "run_id": report.run_id,
        "started_at": report.started_at,
        "finished_at": report.finished_at,
        "nodes": [_node(outcome) for outcome in report.outcomes],
        "errors": report.errors,
        "notes": report.notes,
        "sources": [asdict(age) for age in report.source_ages],
    }
    if report.verification:
        document["verification"] = asdict(report.verification)
    return document


def _node(outcome: Outcome) -> dict[str, Any]:
    return {
        "unique_id": outcome.unique_id,
        "action": outcome.action.value,
        "status": outcome.status,
        "reason": outcome.reason.value,
        "detail": outcome.detail,
        "message": outcome.message,
        "failures": outcome.failures,
        "seconds": round(outcome.seconds, 3),
        "rows": outcome.rows,
        "built_at": outcome.built_at,
    }
