"""A child process that calls dbt for a threaded parent, such as Dagster's code server."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, Self, TypeVar

from ops_project.errors import OpsError
from ops_project.memory import collect_seldom
from ops_project.redaction import redact

P = ParamSpec("P")
T = TypeVar("T")


class Worker:
    """Started on first use and kept, so that later calls find dbt imported.

    Not multiprocessing: that would import the parent's main module again in the child.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a module-level function there, under this process's present environment."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                command = [sys.executable, "-P", "-m", __name__]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            process = self._process
            assert process.stdin and process.stdout
            try:
                pickle.dump((sys.path, dict(os.environ)), process.stdin)
                pickle.dump((function, args, kwargs), process.stdin)
                process.stdin.flush()
                result, error = pickle.load(process.stdout)
            except (EOFError, BrokenPipeError):
                self._stop()
                raise OpsError(
                    "the process that runs dbt died", "it starts again on the next try"
                ) from None
            except BaseException:
                self._stop()  # Its answer would otherwise be taken for the next call's.
                raise
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return, unused-ignore]

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.terminate()


def _serve() -> None:
    collect_seldom()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that dbt's semaphores are freed
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Anything that prints must not reach the pipe.
    while requests.peek(1):
        sys.path[:], environment = pickle.load(requests)
        os.environ.clear()
        os.environ.update(environment)
        function, args, kwargs = pickle.load(requests)
        answer: tuple[Any, Exception | None]
        try:
            answer = (function(*args, **kwargs), None)
        except OpsError as error:
            answer = (None, error)
        except Exception:
            import traceback

            answer = (None, RuntimeError(redact(traceback.format_exc())))
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _serve()
