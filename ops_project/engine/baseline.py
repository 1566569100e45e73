"""The code that was last deployed to a target."""

import zlib
from dataclasses import dataclass

import orjson

from ops_project.ledger.store import Ledger

_NAME = "baseline"


@dataclass(frozen=True)
class Baseline:
    authored: dict[str, str]
    """Each node's `authored` digest."""
    manifest: bytes
    deployed_at: float
    run_id: str


def save_baseline(ledger: Ledger, environment: str, baseline: Baseline) -> None:
    """The digests go last and alone: automation reads only them, on every tick."""
    facts = {"deployed_at": baseline.deployed_at, "run_id": baseline.run_id}
    whole = orjson.dumps({**facts, "authored": baseline.authored}) + b"\n" + baseline.manifest
    ledger.put_bytes(environment, _NAME, zlib.compress(whole, level=1))
    ledger.put_bytes(environment, f"{_NAME}/authored", orjson.dumps(baseline.authored))


def load_baseline(ledger: Ledger, environment: str) -> Baseline | None:
    packed = ledger.get_bytes(environment, _NAME)
    if packed is None:
        return None
    facts, _, manifest = zlib.decompress(packed).partition(b"\n")
    return Baseline(manifest=manifest, **orjson.loads(facts))


def deployed_code(ledger: Ledger, environment: str) -> dict[str, str] | None:
    body = ledger.get_bytes(environment, f"{_NAME}/authored")
    return None if body is None else dict(orjson.loads(body))
