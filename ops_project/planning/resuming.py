"""What a resumed run must do again, although the failed run had finished it."""

from collections.abc import Collection, Iterable

from ops_project.planning.decision import Action, Reason
from ops_project.planning.graph import Graph
from ops_project.planning.outcome import Outcome
from ops_project.planning.record import Record

# These hold on every run, so they say nothing of what has happened since the failed one.
_ALWAYS = (Reason.FORCED, Reason.PARTIAL_RUN, Reason.VOLATILE, Reason.UNKNOWN_SIGNAL)


def to_redo(
    graph: Graph,
    planned: Iterable[Outcome],
    done: Collection[str],
    failed_tests: Iterable[str],
    records: Iterable[Record],
) -> set[str]:
    """The finished nodes that something has changed for since, and all below them."""
    appenders = {record.node_id for record in records if record.code and record.code.appends}
    # The fix for a failed test is upstream of it, and may be in data that gives no signal.
    suspects = graph.ancestors(failed_tests) - appenders
    changed = {
        outcome.unique_id
        for outcome in planned
        if outcome.action is Action.BUILD
        and outcome.unique_id in done
        and (outcome.reason not in _ALWAYS or outcome.unique_id in suspects)
    }
    return changed | graph.descendants(changed)
