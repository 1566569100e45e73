"""An adapter's last-modified times, without the traps in dbt's batch call."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any


def last_modified(adapter: Any, relations: Sequence[Any]) -> dict[Any, datetime]:
    """Only the relations whose time is known. They must all be in one database, since dbt matches
    answers to questions by lower-cased schema and name alone."""
    from dbt.adapters.capability import Capability

    if not relations or not adapter.supports(Capability.TableLastModifiedMetadata):
        return {}
    spellings = Counter(map(_folded, relations))
    distinct = [relation for relation in relations if spellings[_folded(relation)] == 1]
    answers = {}
    try:
        answers = adapter.calculate_freshness_from_metadata_batch(distinct)[1]
    except Exception:  # some adapters implement only the single call
        for relation in distinct:
            with suppress(Exception):  # KeyError for a missing one
                answers[relation] = adapter.calculate_freshness_from_metadata(relation)[1]
    times = {relation: answer["max_loaded_at"] for relation, answer in answers.items()}
    return {relation: time for relation, time in times.items() if time and time.year > 1}


def connect_now(adapter: Any) -> None:
    """Open this thread's lazy connection, so that failing to connect is told from a bad query."""
    _ = adapter.connections.get_thread_connection().handle


def _folded(relation: Any) -> tuple[str, str]:
    return relation.schema.lower(), relation.identifier.lower()
