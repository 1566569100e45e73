"""Whether an incremental model settles: run again on the same inputs, does it stay as it is?"""

from dataclasses import dataclass

from ops_project.planning.facts import Subject
from ops_project.planning.sql.reads import analyze


@dataclass(frozen=True, slots=True)
class Unsettled:
    reason: str
    appends: bool


def unsettled(
    full_sql: str,
    incremental_sql: str,
    this: Subject,
    adapter: str,
    database: str,
    *,
    inserts_only: bool,
    queried_self: bool,
) -> Unsettled | None:
    reads_itself = this in analyze(incremental_sql, adapter, database).reads.subjects
    if inserts_only and not reads_itself and not queried_self:
        return Unsettled("appends its rows on every run", appends=True)
    return None
