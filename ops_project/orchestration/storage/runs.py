"""Storage for runs, and for the ticks of schedules and sensors."""

import os
from typing import Any, ClassVar

from dagster._core.storage.runs import SqliteRunStorage
from dagster._core.storage.schedules import SqliteScheduleStorage
from dagster._core.storage.sqlite import create_db_conn_string
from sqlalchemy import Engine

from ops_project.orchestration.storage.engines import is_set_up, is_tested, open_engine

# By path and inode, and for the life of the process: each sensor tick makes a new instance.
_ENGINES: dict[tuple[str, int], Engine] = {}


class _OneFile:
    _stock: ClassVar[Any]
    _name: ClassVar[str]
    _engine: Engine

    @classmethod
    def from_config_value(cls: Any, inst_data: Any, config_value: Any) -> Any:
        folder = config_value["base_dir"]
        if not is_tested():
            return cls._stock.from_local(folder, inst_data)
        path = os.path.join(folder, f"{cls._name}.db")
        if not os.path.exists(path) or _identity(path) not in _ENGINES:
            if not is_set_up(path):
                cls._stock.from_local(folder)
            _ENGINES[_identity(path)] = open_engine(path)
        storage = cls(create_db_conn_string(folder, cls._name), inst_data)
        storage._engine = _ENGINES[_identity(path)]
        return storage

    def connect(self) -> Any:
        return self._engine.begin()


class RunStorage(_OneFile, SqliteRunStorage):
    _stock, _name = SqliteRunStorage, "runs"


class ScheduleStorage(_OneFile, SqliteScheduleStorage):
    _stock, _name = SqliteScheduleStorage, "schedules"


def _identity(path: str) -> tuple[str, int]:
    return path, os.stat(path).st_ino
