"""dbt turns each debug event into a protobuf message. Ours are read only if their node fails."""

from contextlib import ExitStack
from typing import Any

from dbt_common.events.base_types import BaseEvent, DebugLevel

from ops_project.dbt_compat.levers.bytecode import Bytecode
from ops_project.patching import patch


def apply(stack: ExitStack, _: Bytecode) -> None:
    patch(stack, DebugLevel, "__init__", _remember_arguments)
    patch(stack, DebugLevel, "pb_msg", _BuiltWhenRead())


def _remember_arguments(event: Any, *args: Any, **kwargs: Any) -> None:
    vars(event)["_arguments"] = args, kwargs


class _BuiltWhenRead:
    def __get__(self, event: Any, _: type | None = None) -> Any:
        if event is None:
            return self
        args, kwargs = vars(event)["_arguments"]
        BaseEvent.__init__(event, *args, **kwargs)
        return vars(event)["pb_msg"]
