"""The last run that was started from this checkout.

It tells `retry` which target is meant when none is given, and what a killed run had selected.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import orjson

from ops_project.engine.request import Listener, RunRequest
from ops_project.files import replace_file
from ops_project.project.location import Location
from ops_project.redaction import redact
from ops_project.workflows.relay import Relay

_FILE = "last_start.json"


@dataclass(frozen=True)
class LastStart:
    run_id: str
    target: str | None
    profile: str | None
    profiles_dir: str | None
    vars: dict[str, Any]
    ids: list[str]


def last_start(location: Location) -> LastStart | None:
    try:
        return LastStart(**orjson.loads((location.home / _FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _remember(request: RunRequest, ids: tuple[str, ...]) -> None:
    location = request.location
    start = LastStart(
        request.run_id or "",
        location.target,
        location.profile,
        str(location.profiles_dir) if location.profiles_dir else None,
        # Vars that hold a secret are not kept, and have to be given again.
        {k: v for k, v in location.vars.items() if redact(repr(v)) == repr(v)},
        list(ids),
    )
    with suppress(OSError, TypeError):  # The ledger has what a retry cannot do without.
        replace_file(location.home / _FILE, orjson.dumps(asdict(start), default=str))


class Remembering(Relay):
    """Remembers a run once it is under way, so that one which cannot start replaces nothing."""

    def __init__(self, request: RunRequest, outer: Listener) -> None:
        super().__init__(outer)
        self._request = request

    def selected(self, ids: tuple[str, ...]) -> None:
        _remember(self._request, ids)
        super().selected(ids)
