"""Dagster's SQLite storage, in the same files, without its cost for each query.

Dagster makes an engine, opens the file and checkpoints it every time. These classes keep their
connections. On an untested Dagster, or with `DBT_OPS_LEVERS=0`, they give way to Dagster's own.
"""

from ops_project.orchestration.storage.events import EventLogStorage
from ops_project.orchestration.storage.runs import RunStorage, ScheduleStorage

__all__ = ["EventLogStorage", "RunStorage", "ScheduleStorage"]
