"""Raw connections, opened by the adapter's own code so that every profile option applies."""

import sys
from typing import Any

_DUCKDB_MODULE = "dbt.adapters.duckdb.connections"


def open_handle(credentials: Any) -> Any:
    """A new driver connection that dbt's threads know nothing of. The caller closes it."""
    from dbt.adapters.contracts.connection import Connection, ConnectionState
    from dbt.adapters.factory import get_adapter_class_by_name, load_plugin

    load_plugin(credentials.type)
    manager = get_adapter_class_by_name(credentials.type).ConnectionManager
    connection = Connection(
        type=credentials.type,
        name="dbt-ops",
        state=ConnectionState.INIT,
        transaction_open=False,
        handle=None,
        credentials=credentials,
    )
    return manager.open(connection).handle


def duckdb_is_open() -> bool:
    """Whether dbt holds a DuckDB database in this process. Imports nothing."""
    return getattr(_duckdb_environment(), "conn", None) is not None


def release_duckdb() -> None:
    """Close the database, which dbt-duckdb otherwise keeps locked until the process ends."""
    environment = _duckdb_environment()
    if environment is not None:
        sys.modules[_DUCKDB_MODULE].DuckDBConnectionManager.close_all_connections()
        # That call leaves it open if a cancelled thread never gave its handle back.
        environment.close()


def _duckdb_environment() -> Any:
    manager = getattr(sys.modules.get(_DUCKDB_MODULE), "DuckDBConnectionManager", None)
    return None if manager is None else manager._ENV
