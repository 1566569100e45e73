"""What one look at the warehouse found to be due."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Survey:
    project_key: str
    ledger_id: str
    due: Mapping[str, str]
    """Nodes that follow their data and have a change to consume, each with why."""
    selection: tuple[str, ...]
    """What a run should select: `due`, what follows its data below it, and their tests."""
    signature: str
    """Equal between two surveys when nothing moved in between: the sources have settled."""
    waiting: Mapping[str, str]
    """Nodes that have a change to consume but are not due, each with why: a schedule, a lag,
    a failing test, a back-off or undeployed code."""
    held: frozenset[str]
    """Nodes that no automated run could build now: held, backing off or undeployed."""
    fresher_sources: frozenset[str]
    """Sources with a change that some reader has not consumed."""
    current: frozenset[str]
    """Built nodes and tests that were just verified as up to date."""
    versions: Mapping[str, str]
    """The data version of each source and built node that exists."""
    source_problems: Mapping[str, str]
    """Sources that are missing or could not be read."""
    unwatched: tuple[str, ...]
    """Sources with no signal at all."""
    appenders: frozenset[str]
    """Incrementals known to add rows on every run. See `cadences_of`."""
