"""What the sensor keeps in its cursor. Losing it costs a second look, never a build."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self


@dataclass
class Memory:
    ledger_id: str = ""
    reported_runs: int = 0
    """The ledger's number for the last finished run that was looked at."""
    mirrored: str = ""
    """A digest of the state that Dagster was last brought in step with."""
    look_again_at: float = 0.0
    """When a policy next needs attention, even if that state stands."""
    overdue: dict[str, float] = field(default_factory=dict)
    """When each job was first seen to need catching up."""
    caught_up: dict[str, str] = field(default_factory=dict)
    """What each job was last caught up for, so that it happens once."""

    @classmethod
    def read(cls, cursor: str | None, ledger_id: str) -> Self:
        try:
            memory = cls(**json.loads(cursor or "{}"))
        except (ValueError, TypeError):  # the UI lets anyone edit a cursor
            memory = cls()
        return memory if memory.ledger_id == ledger_id else cls(ledger_id)

    def cursor(self) -> str:
        return json.dumps(asdict(self))  # with spaces, so that it wraps in the UI
