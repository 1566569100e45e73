"""For each query's result, dbt builds anew the date and number parsers that type its columns."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from dbt_common.clients import agate_helper

from ops_project.dbt_compat.levers.bytecode import Bytecode
from ops_project.patching import patch


def apply(stack: ExitStack, _: Bytecode) -> None:
    build = lru_cache(agate_helper.build_type_tester)

    def build_type_tester(
        text_columns: Iterable[str], string_null_values: Any = ("null", "")
    ) -> Any:
        return build(tuple(text_columns), string_null_values and tuple(string_null_values))

    patch(stack, agate_helper, "build_type_tester", build_type_tester)
