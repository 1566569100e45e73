"""Importing dbt generates the source of some thousands of methods, and compiles each."""

import dataclasses
import re
import sys
from contextlib import ExitStack
from typing import Any

from ops_project.dbt_compat.levers.bytecode import Bytecode
from ops_project.patching import patch

_RANDOM_NAME = re.compile(r"_[0-9a-f]{32}")


def apply(stack: ExitStack, bytecode: Bytecode) -> None:
    def cached_exec(source: str, *scopes: Any) -> None:
        def make() -> Any:
            return compile(source, "<string>", "exec", dont_inherit=True)

        recurs = not _RANDOM_NAME.search(source)
        exec(
            bytecode.get(f"python {sys.flags.optimize}", source, make) if recurs else make(),
            *scopes,
        )

    patch(stack, dataclasses, "exec", cached_exec)
    from mashumaro.core.meta.code import builder

    patch(stack, builder, "exec", cached_exec)
