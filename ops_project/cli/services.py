"""Background programs that never outlive the command that started them."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ops_project.errors import OpsError

LOOPBACK = "127.0.0.1"
_START_SECONDS = 120
_STOP_SECONDS = 30
# Runs a program beside a watcher that signals it when stdin closes, as it does if we are killed.
_WATCHED = 'exec 3<&0; ( (read -r _ <&3; kill -s "$0" 0) & ); exec "$@" </dev/null 3<&-'


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def service(
    command: Sequence[str | Path],
    log: Path,
    ready: Callable[[], bool],
    *,
    stop_with: str = "TERM",
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    cwd: Path | None = None,
) -> Iterator[None]:
    """Runs for the length of the block, which is entered once `ready` says so."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["sh", "-c", _WATCHED, stop_with, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=env,
            user=user,
            cwd=cwd,
            start_new_session=True,
        )
    try:
        give_up = time.monotonic() + _START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > give_up:
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise OpsError(f"{log.stem} did not start: {last_line}", f"its log is {log}")
            time.sleep(0.1)
        yield
    finally:
        try:
            process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def logged(log: Path, words: str) -> Callable[[], bool]:
    return lambda: words in log.read_text(errors="replace")
