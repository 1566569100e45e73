"""Storage for runs, and for the ticks of schedules and sensors."""

import os
from functools import cached_property
from typing import Any, ClassVar

from dagster._core.storage.runs import SqliteRunStorage
from dagster._core.storage.schedules import SqliteScheduleStorage
from dagster._core.storage.sqlite import create_db_conn_string
from sqlalchemy import Engine

from ops_project.orchestration.storage.engines import is_set_up, is_tested, open_engine


class _OneFile:
    _stock: ClassVar[Any]
    _name: ClassVar[str]
    _path: str

    @classmethod
    def from_config_value(cls: Any, inst_data: Any, config_value: Any) -> Any:
        folder = config_value["base_dir"]
        path = os.path.join(folder, f"{cls._name}.db")
        if not is_tested():
            return cls._stock.from_local(folder, inst_data)
        if not is_set_up(path):
            cls._stock.from_local(folder)
        storage = cls(create_db_conn_string(folder, cls._name), inst_data)
        storage._path = path
        return storage

    def connect(self) -> Any:
        return self._engine.begin()

    def dispose(self) -> None:
        self._engine.dispose()

    @cached_property
    def _engine(self) -> Engine:
        return open_engine(self._path)


class RunStorage(_OneFile, SqliteRunStorage):
    _stock, _name = SqliteRunStorage, "runs"


class ScheduleStorage(_OneFile, SqliteScheduleStorage):
    _stock, _name = SqliteScheduleStorage, "schedules"
