"""At Python's own pace, the garbage collector keeps scanning dbt's modules and the manifest."""

import gc
from contextlib import ExitStack

from ops_project.dbt_compat.levers.bytecode import Bytecode

_THRESHOLDS = (20_000, 10, 20)


def apply(stack: ExitStack, _: Bytecode) -> None:
    stack.callback(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(*_THRESHOLDS)
